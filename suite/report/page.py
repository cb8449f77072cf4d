"""Writes a report: the page, with the CSV files and the plots beside it."""

import base64
import functools
import gzip
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec
import pandas as pd
from markupsafe import Markup

from suite.errors import InputError
from suite.report import PAGE_FILE, bars, columns, curves, nodes, overview, peers, rates, text
from suite.report.contents import KINDS, Contents
from suite.report.faults import faults_of, permitted_differences
from suite.report.results import RUN_IMPL, implementations, on_one_clock, rows_of
from suite.report.tables import csv_text, tables_of
from suite.runs.folder import SETUP_FILE, Run

# Rarer causes are left to the table of all cases, so that a broken driver's page stays small.
_MAX_CAUSES_OF_A_LAYER = 5
_CASE_COLUMNS = """case run device kind driver impl stage layer group form bound clock diagnosis
    kernels failed_in"""
_BETWEEN_WORDS = re.compile(r"(?<=[_/])(?=\w)|(?<=\.)(?=[A-Za-z])")


def write_files(run: Run) -> None:
    write_report([run], run.folder)


def write_report(runs: Sequence[Run], out: Path) -> Path:
    """Returns the page's path. The files of a single run are those of its own folder."""
    if (out / SETUP_FILE).exists() and [run.folder.resolve() for run in runs] != [out.resolve()]:
        raise InputError(f"{out} holds a run, whose own report would be lost: choose another --out")
    contents = Contents(runs)
    files = {name: csv_text(table).encode() for name, table in tables_of(contents).items()}
    if contents.has_times or not contents.is_single:
        files |= _pictures(contents)
    files[PAGE_FILE] = page_of(contents, list(files)).encode()
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (out / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write to {error.filename or out}: {error.strerror}") from None
    return out / PAGE_FILE


def _pictures(contents: Contents) -> dict[str, bytes]:
    # These load Pillow, which a validation alone does not need.
    from suite.report import overview_picture, pictures

    results, series_column = contents.compared, contents.compared_by  # "impl" or "run"
    files, charts = {}, {"share_of_peak.png": bars.shares_by_layer(results, series_column)}
    subtitle = f"{next(iter(contents.runs))}." if contents.is_single else ""
    if contents.is_single:
        charts["large_cases.png"] = bars.shares_by_case(results)
        charts["peers.png"] = bars.ratio_chart(contents.ratios, "case")
    else:
        charts["peers.png"] = bars.peer_chart(contents.ratios)
        files["overview.png"] = overview_picture.png(overview.statuses(contents))
    for name, chart in charts.items():
        if chart.columns:
            files[name] = pictures.bars_png(chart, subtitle)
    if groups := curves.throughput(results, series_column):
        files["throughput.png"] = pictures.plots_png("Throughput against size", subtitle, groups)
    if groups := curves.rooflines(results):
        files["roofline.png"] = pictures.plots_png("Roofline", curves.ROOFLINE_NOTE, groups)
    return files


def page_of(contents: Contents, files: list[str]) -> str:
    results = contents.results
    layer_results = results[~results.is_driver]  # without the driver's probes and peaks
    page = _template().render(
        contents=contents,
        statuses=overview.statuses(contents),
        layers=list(layer_results.layer.unique()),
        cells=overview.tally(layer_results, by=["run", "impl", "layer"]),
        permitted=permitted_differences(results),
        failures=_failures(results),
        changed_code=_changed_code(contents),
        packed_cases=_compressed_case_table(results),
        winners=overview.fastest(contents),
        files=files,
    )
    return text.printable(page)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = text.counted, text.duration, text.percent, text.rate, text.shortened, text.times
    for function in (*formats, columns.caveat, on_one_clock, rows_of, breakable):
        environment.filters[function.__name__] = function
    for module in (bars, columns, curves, nodes, overview, peers, rates):
        environment.globals[module.__name__.rpartition(".")[2]] = module
    environment.globals |= {"address": _address, "KINDS": KINDS}
    return environment.get_template(PAGE_FILE)


def breakable(name: str, most: int) -> Markup:
    """Shortens a text, and lets a narrow screen break its long names between their words."""
    return Markup("<wbr>").join(_BETWEEN_WORDS.split(text.shortened(name, most)))


def _address(view: str, **filters: str) -> str:
    """A link to one view of the page, with filters, in the form that report.js reads."""
    query = urllib.parse.urlencode({name: value for name, value in filters.items() if value})
    return f"#{view}?{query}" if query else f"#{view}"


def _failures(results: pd.DataFrame) -> pd.DataFrame:
    """An example of each cause in each layer, so that every failing verdict can link to one."""
    by = [*RUN_IMPL, "layer"]
    failures = faults_of(results, by)  # a row for each cause, the most important first
    position = failures.groupby(by).cumcount() + 1
    cause_count = failures.groupby(by).case.transform("size")
    is_last_shown = position == _MAX_CAUSES_OF_A_LAYER
    failures["rarer"] = (cause_count - position).where(is_last_shown, 0)  # how many are left out
    is_shown = (position <= _MAX_CAUSES_OF_A_LAYER) | failures.is_driver  # a driver's are all shown
    return implementations(results).merge(failures[is_shown])  # in the implementations' order


def _changed_code(contents: Contents) -> list[str]:
    """The labels whose code or tuning differs between the runs."""
    versions = defaultdict(set)
    for run in contents.runs.values():
        for label in run.setup.implementations:
            versions[label].add(run.setup.code_of(label))
    return [label for label, digests in versions.items() if len(digests) > 1]


def _compressed_case_table(results: pd.DataFrame) -> str:
    """The table of all cases, for report.js, as a JSON list for each column, in gzip in base64."""
    # A row's note is the first line of its detail, or else the names of its causes.
    notes = results.headline.where(results.detail != "", results.diagnosis)
    is_wrong_but_timed = results.is_wrong & results.median_s.notna()
    notes = notes.mask(is_wrong_but_timed, "the time of a wrong result; " + notes)
    notes = notes.mask(results.is_empty & (notes == ""), "an empty case, which shows nothing")
    is_large = results.has_share | ~results.in_cache  # so that no cache speeds it up
    sizes = is_large.map({True: "large", False: "fits a cache"})
    table = results[_CASE_COLUMNS.split()].assign(
        size=sizes.where(results.is_timed & ~results.is_driver, ""),
        verdict=results.verdict.mask(results.is_stand_in, columns.STAND_IN),
        seconds=results.median_s,
        rate=results.gb_per_s.where(results.is_timed),
        operations=results.gop_per_s.where(results.is_timed),
        share=results.share.where(results.has_share),
        detail=notes.map(lambda note: text.shortened(note, 300)),
        replay=results.replay.where(results.fails, "").map(text.printable),
    )
    table = table.sort_values("case", kind="stable")  # a case's rows compress best side by side
    for name in table.select_dtypes(float):
        table[name] = table[name].map(lambda number: float(f"{number:.4g}"))
    packed = msgspec.json.encode({name: column.tolist() for name, column in table.items()})
    return base64.b64encode(gzip.compress(packed, 6, mtime=0)).decode()
