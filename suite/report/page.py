"""Writes a report: the page, with the CSV files and the plots beside it."""

import base64
import gzip
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec
import pandas as pd

from suite.errors import InputError
from suite.report import charts, curves, peers, plots, rates, tables, text, verdicts
from suite.report.names import by_name
from suite.report.ranks import Ranking, ranking_of
from suite.report.results import results_of, rows_of
from suite.runs.folder import SETUP_FILE, Run

PAGE_FILE = "report.html"


def write_files(run: Run) -> None:
    """All in a run's folder that follows from its records."""
    write_report([run], run.folder)


def write_report(runs: Sequence[Run], out: Path) -> Path:
    """Returns the page's path. The files of a single run are those of its own folder."""
    if (out / SETUP_FILE).exists() and [run.folder.resolve() for run in runs] != [out.resolve()]:
        raise InputError(f"{out} holds a run, whose own report would be lost: choose another --out")
    named = by_name(runs)
    results = results_of(named)
    main, ratios = rates.of_main_impl(results), peers.ratios_of(results)
    rankings = _rankings(named, results, main)
    if len(runs) == 1:
        found, shown, column = tables.tables_of_one(results), results, "impl"
        bars = {"large_cases": charts.shares_by_case(results)}
        bars["peers"] = charts.ratio_chart(ratios, "case")
    else:
        found, shown, column = tables.tables_of_several(named, results, rankings), main, "run"
        bars = {"peers": charts.peer_chart(ratios)}
    bars["share_of_peak"] = charts.shares_by_layer(shown, column)
    subtitle = f"{next(iter(named))}." if len(runs) == 1 else ""
    files = {
        f"{n}.png": plots.chart_png(each, subtitle) for n, each in bars.items() if each.columns
    }
    if groups := curves.throughput(shown, column):
        files["throughput.png"] = plots.plots_png("Throughput against size", subtitle, groups)
    files |= {name: tables.csv_text(table).encode() for name, table in found.items() if len(table)}
    files[PAGE_FILE] = _page(
        runs=named,
        results=results,
        ratios=ratios,
        rankings=rankings,
        shares=bars["share_of_peak"],
        throughput=base64.b64encode(files.get("throughput.png", b"")).decode(),
        files=sorted(files),
        cases=_packed_cases(results),
    ).encode()
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (out / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write to {error.filename or out}: {error.strerror}") from None
    return out / PAGE_FILE


def _rankings(
    runs: dict[str, Run], results: pd.DataFrame, main: pd.DataFrame
) -> dict[str, Ranking]:
    fields = {"devices": main} if main.run.nunique() > 1 else {}
    if not fields or len(rates.layer_benchmarks(main)) < len(rates.layer_benchmarks(results)):
        fields["implementations"] = results
    unfinished = [name for name, run in runs.items() if run.shortfall]
    return {among: each for among, rows in fields.items() if (each := ranking_of(rows, unfinished))}


def _packed_cases(results: pd.DataFrame) -> str:
    """The table of all cases, as cases.js reads it: JSON, gzip, base64."""
    table = results[["stage", "case", "run_number", "impl"]].assign(
        verdict=results.verdict.mask(results.is_stand_in, "stand-in"),
        seconds=results.median_s,
        rate=results.gb_per_s.round(3),
        share=results.fraction_of_peak.round(3),
        detail=results.detail.map(text.first_line),
        replay=results.replay.where(results.fails, ""),
    )
    rows = msgspec.json.encode(table.sort_values("case").to_numpy().tolist())
    return base64.b64encode(gzip.compress(rows, 6, mtime=0)).decode()


def _page(**values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = text.counted, text.duration, text.first_line, text.shortened, text.times, rows_of
    environment.filters |= {each.__name__: each for each in filters}
    modules = {"charts": charts, "peers": peers, "rates": rates, "verdicts": verdicts}
    return text.printable(environment.get_template(PAGE_FILE).render(**values, **modules))
