"""The CSV files and benchmark.json. Their columns are released, so new ones go at the end."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from suite.report.columns import STAND_IN, UNFINISHED
from suite.report.contents import Contents
from suite.report.rates import layer_benchmarks
from suite.report.results import implementations, on_one_clock, results_of
from suite.report.text import one_line
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK, VALIDATION

_VALIDATION = """case layer impl verdict elements mismatches max_error detail diagnosis
    round_trip_max_error round_trip_rms_error round_trip_snr_db replay arithmetics kernels
    failed_in"""
_BENCHMARK = """case layer impl bytes median_s gb_per_s fraction_of_peak peak_gb_per_s in_cache
    verdict clock samples q1_s q3_s wall_s build_s first_run_s upload_s download_s detail group
    form rounds work_group width items launch_s series size operations arithmetic gop_per_s
    fraction_of_arithmetic_peak peak_gop_per_s bound is_chain kernels"""
_PEERS = """case layer group impl verdict other other_verdict other_form clock time_s other_time_s
    ratio fastest_peer in_cache other_is_chain only_chains"""
_NODES = """model node operator impl verdict median_s clock is_summed case timed_case why_left_out
    multiplications rank share_of_sum time_ratio"""
_EXTRA_INFO = "verdict clock bytes gb_per_s fraction_of_peak group form stand_in"
_CASE_KEY = ["case", "model"]  # the nodes of two models may have one id
_RANKS = "among layer run impl rank time_s cases clock why_unranked hardware"


def tables_of(contents: Contents) -> dict[str, pd.DataFrame]:
    rows = contents.results[contents.results.verdict != UNFINISHED]
    tables = _of_one_run(contents, rows) if contents.is_single else _of_several_runs(contents, rows)
    if len(nodes := contents.nodes):
        columns = _NODES.split() if contents.is_single else ["run", *_NODES.split()]
        tables["nodes.csv"] = nodes.assign(run=nodes.run_number)[columns]
    numbers = {name: number for number, name in enumerate(contents.runs, 1)}
    kernels = contents.kernels.assign(run=contents.kernels.run.map(numbers))
    tables["kernels.csv"] = kernels.drop(columns="run") if contents.is_single else kernels
    return {name: table for name, table in tables.items() if len(table)}


def _of_one_run(contents: Contents, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rows = rows.assign(detail=rows.headline, failed_in=rows.failed_in.map(" ".join))
    validation, timings = rows[rows.stage == VALIDATION], rows[rows.stage == BENCHMARK]
    tables = {"validation.csv": validation[_VALIDATION.split()]}
    if timings.empty:
        return tables
    timings["detail"] = timings.detail.mask(timings.detail == "", timings.clock_note)
    timings["in_cache"] = timings.in_cache.astype("boolean").where(timings.is_timed)  # else blank
    tables["benchmark.csv"] = timings[~timings.is_driver][_BENCHMARK.split()]
    tables["peak.csv"] = timings[timings.is_driver][_BENCHMARK.split()]
    tables["peers.csv"] = contents.ratios.query("is_compared and ratio.notna()")[_PEERS.split()]
    return tables


def _of_several_runs(contents: Contents, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    timings = on_one_clock(layer_benchmarks(rows), by=_CASE_KEY)
    verdicts = timings.verdict.mask(timings.is_stand_in, STAND_IN)
    has_time = timings.is_timed & ~timings.is_stand_in
    time_or_verdict = timings.median_s.astype(object).where(has_time, verdicts)
    ratios = contents.ratios[contents.ratios.is_compared & contents.ratios.fastest_peer]
    tables = {
        "runs.csv": _runs(contents),
        "verdicts.csv": _by_case(rows[rows.stage == VALIDATION], "verdict", ["model"]),
        "times.csv": _by_case(timings.assign(time=time_or_verdict), "time", ["model", "clock"]),
        "peers.csv": ratios.assign(run=ratios.run_number)[["run", *_PEERS.split()]],
    }
    drivers = {f"drivers on {name}": ranking for name, ranking in contents.driver_rankings.items()}
    if rankings := contents.rankings | contents.kind_rankings | drivers:
        ranks = pd.concat(rankings[group].by_layer.assign(among=group) for group in rankings)
        # The file gives a run by its number. `ranks.run` here is still the run's name.
        ranks = ranks.assign(run=ranks.run_number, hardware=ranks.run.map(contents.hardware))
        tables["ranks.csv"] = ranks[_RANKS.split()]
    return tables


def benchmark_entries(run: Run) -> Iterator[tuple[dict[str, Any], dict[str, Any], list[float]]]:
    """For benchmark.json: each timed result's parameters, further facts and samples."""
    results = layer_benchmarks(results_of({"unnamed": run}))
    timed = results[results.is_timed].rename(columns={"is_stand_in": "stand_in"})
    for row in timed.astype(object).where(timed.notna(), None).to_dict("records"):
        params = {name: row[name] for name in ("case", "layer", "impl")}
        yield params, {name: row[name] for name in _EXTRA_INFO.split()}, row["samples_s"]


def csv_text(table: pd.DataFrame) -> str:
    cells = table.astype(object).where(table.notna(), "").map(text_cell)
    return cells.rename(columns=text_cell).to_csv(index=False, lineterminator="\n")


def text_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would run text that starts like a formula.
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _by_case(rows: pd.DataFrame, cell_column: str, last_columns: list[str]) -> pd.DataFrame:
    """A row for each case, and a column for each run and implementation."""
    pairs = [(row.run_number, row.impl) for row in implementations(rows).itertuples()]
    # Untimed rows have the clock "", so they sort last, and `last_columns` come from a timed row.
    timed_first = rows.sort_values("clock", ascending=False)
    cases = rows[_CASE_KEY].drop_duplicates()  # in their original order
    cases = cases.merge(timed_first.drop_duplicates(_CASE_KEY)).set_index(_CASE_KEY, drop=False)
    table = rows.pivot(index=_CASE_KEY, columns=["run_number", "impl"], values=cell_column)
    table = table.reindex(index=cases.index, columns=pairs)
    table = table.set_axis([f"{number} {impl}" for number, impl in pairs], axis=1)
    return pd.concat([cases.case, table, cases[last_columns]], axis=1)


def _runs(contents: Contents) -> pd.DataFrame:
    peaks = contents.results.groupby("run").device_peak_gb_per_s.first()
    return pd.DataFrame(
        {
            "run": number,
            "device": run.setup.device.full_name,
            "platform": run.setup.device.platform,
            "driver_version": run.setup.device.driver_version,
            "started": run.setup.started,
            "suite_version": run.setup.suite_version,
            "seed": run.setup.seed,
            "missing_results": len(run.missing),
            "peak_gb_per_s": peaks.get(name, math.nan),
            "name": name,
        }
        for number, (name, run) in enumerate(contents.runs.items(), 1)
    )
