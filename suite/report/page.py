"""Writes a report: the page, with the CSV files and the plots beside it."""

from collections.abc import Sequence
from pathlib import Path

from suite.errors import InputError
from suite.report import PAGE_FILE, bars, curves, overview
from suite.report.contents import Contents
from suite.report.render import page_of
from suite.report.tables import csv_text, tables_of
from suite.runs.folder import SETUP_FILE, Run


def write_files(run: Run) -> None:
    """Writes a run's own report into its folder."""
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
    from suite.report import pictures  # loads Pillow, which a validation alone does not need

    compared, by = contents.compared, contents.compared_by
    files, charts = {}, {"share_of_peak.png": bars.shares_by_layer(compared, by)}
    if contents.is_single:
        subtitle = f"{next(iter(contents.runs))}."
        charts["large_cases.png"] = bars.shares_by_case(compared)
        charts["peers.png"] = bars.ratio_chart(contents.ratios, "case")
    else:
        subtitle = ""
        charts["peers.png"] = bars.peer_chart(contents.ratios)
        files["overview.png"] = pictures.overview_png(overview.statuses(contents))
    for name, chart in charts.items():
        if chart.columns:
            files[name] = pictures.bars_png(chart, subtitle)
    if groups := curves.throughput(compared, by):
        files["throughput.png"] = pictures.plots_png("Throughput against size", subtitle, groups)
    if groups := curves.rooflines(compared):
        files["roofline.png"] = pictures.plots_png("Roofline", curves.ROOFLINE_NOTE, groups)
    return files
