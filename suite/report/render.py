"""Fills in the page's templates."""

import base64
import functools
import gzip
import urllib.parse

import jinja2
import msgspec
import pandas as pd

from suite.report import (
    PAGE_FILE,
    bars,
    curves,
    drawing,
    models,
    nodes,
    overview,
    peers,
    rates,
    text,
    verdicts,
    winners,
)
from suite.report.contents import KINDS, Contents
from suite.report.faults import faults_of, permitted_differences
from suite.report.results import (
    RUN_IMPL,
    STAND_IN,
    TUNED,
    caveat,
    implementations,
    on_one_clock,
    rows_of,
)

# Rarer causes are left to the table of all cases, so that a broken driver's page stays small.
_MAX_CAUSES_OF_A_LAYER = 5


def page_of(contents: Contents, files: list[str]) -> str:
    """The page's HTML. `files` names the CSV and PNG files that are written beside it."""
    results = contents.results
    layers = results[~results.is_driver]
    page = _template().render(
        contents=contents,
        statuses=overview.statuses(contents),
        layers=list(layers.layer.unique()),
        cells=verdicts.tally(layers, [*RUN_IMPL, "layer"]),
        permitted=permitted_differences(results),
        failures=_failures(results),
        changed_code=_changed_code(contents),
        packed_cases=_packed_cases(results),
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
    formats = text.counted, text.duration, text.first_line, text.rate, text.shortened, text.times
    for function in (*formats, caveat, on_one_clock, rows_of):
        environment.filters[function.__name__] = function
    for module in (bars, curves, drawing, models, nodes, overview, peers, rates, verdicts, winners):
        environment.globals[module.__name__.rpartition(".")[2]] = module
    environment.globals |= {"address": _address, "KINDS": KINDS}
    return environment.get_template(PAGE_FILE)


def _address(view: str, **filters: str) -> str:
    """A link to one view of the page, with filters, in the form that report.js reads."""
    query = urllib.parse.urlencode({name: value for name, value in filters.items() if value})
    return f"#{view}?{query}" if query else f"#{view}"


def _failures(results: pd.DataFrame) -> pd.DataFrame:
    """An example of each cause in each layer, so that every failing verdict can link to one."""
    by = [*RUN_IMPL, "layer"]
    failures = faults_of(results, by)
    if failures.empty:
        return failures
    groups = failures.groupby(by)
    position = groups.cumcount() + 1
    # The last cause that is shown says how many rarer ones are left out.
    rarer = (groups.case.transform("size") - position).where(position == _MAX_CAUSES_OF_A_LAYER, 0)
    shown = failures.assign(rarer=rarer)[(position <= _MAX_CAUSES_OF_A_LAYER) | failures.is_driver]
    return implementations(results).merge(shown)


def _changed_code(contents: Contents) -> list[str]:
    """The labels that stand for other code, or another tuning, in one run than in another."""
    versions: dict[str, set[object]] = {}
    for run in contents.runs.values():
        for label, digest in run.setup.implementations.items():
            tuning = run.setup.digests.get("tuning") if label.partition(":")[0] == TUNED else None
            versions.setdefault(label, set()).add((digest, tuning))
    return [label for label, found in versions.items() if len(found) > 1]


def _packed_cases(results: pd.DataFrame) -> str:
    """The table of all cases, for report.js, as JSON in gzip in base64.

    Each column is stored as its distinct values and each row's index into them.
    """
    notes = results.detail.map(text.first_line).mask(results.detail == "", results.diagnosis)
    timed = "the time of a wrong result; " + notes
    notes = notes.mask(results.is_wrong & results.median_s.notna(), timed)
    notes = notes.mask(results.is_empty & (notes == ""), "an empty case, which shows nothing")
    table = results[
        ["case", "run", "impl", "stage", "layer", "group", "form", "bound", "clock", "diagnosis"]
    ].assign(
        verdict=results.verdict.mask(results.is_stand_in, STAND_IN),
        seconds=results.median_s,
        rate=results.gb_per_s.where(results.is_timed),
        operations=results.gop_per_s.where(results.is_timed),
        share=results.share.where(results.has_share),
        detail=notes.map(lambda note: text.shortened(note, 300)),
        replay=results.replay.where(results.fails, "").map(text.printable),
    )
    # The rows of one case stand together, where they compress best.
    table = table.sort_values("case", kind="stable")
    columns = {}
    for name, column in table.items():
        if column.dtype == float:
            column = column.map(lambda number: float(f"{number:.4g}"), na_action="ignore")
        indices, values = pd.factorize(column)
        columns[name] = values.tolist(), indices.tolist()
    return base64.b64encode(gzip.compress(msgspec.json.encode(columns), 6, mtime=0)).decode()
