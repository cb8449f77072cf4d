"""The CSV files of several runs. Each run's folder holds its details."""

from collections import defaultdict
from collections.abc import Sequence

from suite.report.entrants import Study, entrants_of
from suite.report.ranking import Ranking
from suite.report.tables import Row, ratio_rows
from suite.runs.record import VALIDATION


def joint_tables_of(studies: Sequence[Study], rankings: dict[str, Ranking]) -> dict[str, list[Row]]:
    return {
        "runs.csv": [_run_row(study) for study in studies],
        "verdicts.csv": _verdict_rows(studies),
        "times.csv": _time_rows(studies),
        "ranks.csv": [row for among, each in rankings.items() for row in _rank_rows(among, each)],
        "peers.csv": [
            {"run": study.number} | row
            for study in studies
            if study.peers
            for row in ratio_rows(study.peers)
            if row["fastest_peer"]
        ],
    }


def _run_row(study: Study) -> Row:
    setup = study.run.setup
    return {
        "run": study.number,
        "device": setup.device.name,
        "platform": setup.device.platform,
        "driver_version": setup.device.driver_version,
        "started": setup.started,
        "suite_version": setup.suite_version,
        "seed": setup.seed,
        "missing_results": len(study.missing),
        "peak_gb_per_s": study.benchmark.peak_gb_per_s,
    }


def _verdict_rows(studies: Sequence[Study]) -> list[Row]:
    cells: dict[str, Row] = defaultdict(dict)
    columns: Row = {}
    for study in studies:
        for record in study.run.stage(VALIDATION):
            columns[column := f"{study.number} {record.impl}"] = None
            cells[record.case][column] = record.verdict.value
    return [{"case": case} | columns | row for case, row in cells.items()]


def _time_rows(studies: Sequence[Study]) -> list[Row]:
    cells: dict[str, Row] = defaultdict(dict)
    columns: Row = {}
    for entrant in entrants_of(studies):
        column = f"{entrant.study.number} {entrant.impl}"
        for each in entrant.study.benchmark.measurements:
            if each.record.impl == entrant.impl:
                columns[column] = None
                counts = each.record.timing and not each.is_stand_in
                cells[each.record.case][column] = each.timing.median_s if counts else each.standing
    return [{"case": case} | columns | row for case, row in cells.items()]


def _rank_rows(among: str, ranking: Ranking) -> list[Row]:
    return [
        {
            "among": among,
            "layer": contest.layer,
            "run": entrant.study.number,
            "impl": entrant.impl,
            "rank": place.rank,
            "time_s": place.seconds,
            "cases": len(contest.cases),
            "clock": place.clock,
            "why_unranked": place.why_unranked,
        }
        for contest in ranking.contests
        for entrant, place in zip(ranking.entrants, contest.places, strict=True)
    ]
