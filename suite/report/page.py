"""Writes a report: the page, with the CSV files and the plots beside it."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from suite.errors import InputError
from suite.report import charts, plots, text, views
from suite.report.entrants import (
    Entrant,
    Study,
    entrants_of,
    layers_of,
    speakers_of,
    studies_of,
)
from suite.report.joint_tables import joint_tables_of
from suite.report.ranking import Ranking, ranking_of
from suite.report.tables import tables_of, write_table
from suite.runs.folder import SETUP_FILE, Run

PAGE_FILE = "report.html"
_THROUGHPUT_FILE = "throughput.png"


def write_files(run: Run) -> None:
    """All in a run's folder that follows from its records."""
    write_report([run], run.folder)


def write_report(runs: Sequence[Run], out: Path) -> Path:
    """Returns the page's path. The files of a single run are those of its own folder."""
    if (out / SETUP_FILE).exists() and [run.folder.resolve() for run in runs] != [out.resolve()]:
        raise InputError(f"{out} holds a run, whose own report would be lost: choose another --out")
    studies = studies_of(runs)
    rankings = _rankings(studies)
    if len(studies) == 1:
        tables, pictures = tables_of(studies[0]), _pictures_of_one(studies[0])
    else:
        tables, pictures = joint_tables_of(studies, rankings), _pictures_of_several(studies)
    tables = {name: rows for name, rows in tables.items() if rows}
    page = _page(studies, rankings, pictures.get(_THROUGHPUT_FILE, b""), [*tables, *pictures])
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, rows in tables.items():
            write_table(out / name, rows)
        for name, content in (pictures | {PAGE_FILE: page.encode()}).items():
            (out / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write to {error.filename or out}: {error.strerror}") from None
    return out / PAGE_FILE


def _rankings(studies: Sequence[Study]) -> dict[str, Ranking]:
    speakers = speakers_of(studies)
    everyone = [each for each in entrants_of(studies) if _was_benchmarked(each)]
    if not any(each.timed for each in everyone):
        return {}
    rankings = {"devices": ranking_of(speakers)} if len(speakers) > 1 else {}
    if len(everyone) > len(speakers) or not rankings:
        rankings["implementations"] = ranking_of(everyone)
    return rankings


def _was_benchmarked(entrant: Entrant) -> bool:
    return any(each.record.impl == entrant.impl for each in entrant.study.benchmark.measurements)


def _label(entrant: Entrant) -> str:
    return text.shortened(entrant.impl, 40)


def _name(entrant: Entrant) -> str:
    return entrant.name


def _shares(studies: Sequence[Study]) -> charts.Chart:
    if len(studies) == 1:
        return charts.shares_by_layer(studies[0].entrants, _label)
    return charts.shares_by_layer(speakers_of(studies), _name)


def _pictures_of_one(study: Study) -> dict[str, bytes]:
    if not (timed := [entrant for entrant in study.entrants if entrant.timed]):
        return {}
    subtitle = f"{study.device}, {study.driver}"
    drawn = {"share_of_peak.png": _shares([study]), "large_cases.png": charts.shares_by_case(study)}
    if study.peers:
        drawn["peers.png"] = charts.ratios_by_case(study.peers)
    return {_THROUGHPUT_FILE: plots.throughput_png(timed, _label, subtitle)} | {
        name: plots.chart_png(chart, subtitle) for name, chart in drawn.items() if chart.lines
    }


def _pictures_of_several(studies: Sequence[Study]) -> dict[str, bytes]:
    if not (speakers := [each for each in speakers_of(studies) if each.timed]):
        return {}
    drawn = {"share_of_peak.png": _shares(studies), "peers.png": charts.leads_by_run(studies)}
    return {_THROUGHPUT_FILE: plots.throughput_png(speakers, _name, "")} | {
        name: plots.chart_png(chart, "") for name, chart in drawn.items() if chart.lines
    }


def _page(
    studies: Sequence[Study], rankings: dict[str, Ranking], throughput: bytes, files: list[str]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        each.__name__: each for each in (text.counted, text.duration, text.shortened, text.times)
    }
    page = environment.get_template(PAGE_FILE).render(
        studies=studies,
        layers=layers_of(studies),
        rankings=rankings,
        shares=_shares(studies),
        throughput=base64.b64encode(throughput).decode(),
        files=files,
        charts=charts,
        views=views,
    )
    return text.printable(page)
