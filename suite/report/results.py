"""The table that every report is made from: a row for each result, with its rounds merged."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from suite.report.columns import DEVICE, TUNED, UNFINISHED, WALL, columns_of
from suite.report.names import model_names
from suite.runs.folder import Run
from suite.runs.record import ARITHMETIC_LAYER, COPY_LAYER, Key, Verdict, record_for

MEMORY, ARITHMETIC = "memory", "arithmetic"  # what bounds a product
# No float16 peak is measured, so float16 products are held against the float32 peak.
SUBSTITUTE_PEAK = {"float16": "float32"}
RUN_IMPL = ["run", "impl"]  # the columns that name an implementation in one run


def results_of(runs: Mapping[str, Run]) -> pd.DataFrame:
    """`runs` are by name. The rows keep the order of the runs, and of each run's plan."""
    models, tables = model_names(runs), []
    for number, (name, run) in enumerate(runs.items(), 1):
        device = run.setup.device
        about = {"run": name, "run_number": number, "device": device.full_name, "kind": device.kind}
        about["driver"] = f"{device.platform} {device.driver_version}"
        tables.append(_results(run, about, models[name]))
    return _add_rates(pd.concat(tables, ignore_index=True))


def on_one_clock(results: pd.DataFrame, by: str | list[str] | None = None) -> pd.DataFrame:
    """If a row has only a wall time, its whole group uses wall times. No `by` means one group."""
    marked = results.assign(is_wall=results.clock == WALL)
    has_wall = marked.groupby(by).is_wall.transform("any") if by else WALL in set(results.clock)
    changes_clock = (results.clock == DEVICE) & has_wall
    if not changes_clock.any():
        return results
    results = results.copy()
    results["clock"] = results.clock.mask(changes_clock, WALL)
    results["median_s"] = results.median_s.mask(changes_clock, results.wall_s)
    results["rounds_s"] = results.rounds_s.mask(changes_clock, results.wall_rounds_s)
    return _add_rates(results)


def rows_of(table: pd.DataFrame) -> Iterator[Any]:
    return iter(table.itertuples(index=False))  # named tuples, which mypy cannot type


def implementations(results: pd.DataFrame) -> pd.DataFrame:
    table = results[["run_number", *RUN_IMPL]].drop_duplicates()
    order = table.assign(is_other=table.impl != TUNED).sort_values(["run_number", "is_other"])
    return table.loc[order.index]  # `tuned` comes first in its run


def legend_names(results: pd.DataFrame, by: str) -> "pd.Series[str]":
    """`by` is "impl" or "run". A run's name alone would not say whose times a chart shows."""
    return results.impl if by == "impl" else results.run + ": " + results.impl


def _results(run: Run, about: dict[str, Any], models: Mapping[str, str]) -> pd.DataFrame:
    records_of = defaultdict(list)  # a record for each round
    for key, record in sorted(run.records.items(), key=lambda item: item[0].round):
        records_of[key.in_any_round].append(record)  # `in_any_round` is the key with round 0
    model_of = {node.case: models[node.model] for node in run.setup.nodes}
    model_of |= {node.timed_case: models[node.model] for node in run.setup.nodes}
    # Equal nodes of a model share one benchmark case, which counts once for each of them.
    equal_nodes = Counter((models[node.model], node.timed_case) for node in run.setup.nodes)

    def row_of(key: Key) -> dict[str, Any]:
        if key in records_of:
            row = columns_of(run, records_of[key])
        else:
            row = columns_of(run, [record_for(key, Verdict.UNSUPPORTED)])  # only to get the columns
            row |= {"verdict": UNFINISHED, "state": UNFINISHED, "rounds": 0}
        model = model_of.get(key.case, "")
        return about | row | {"model": model, "equal_nodes": equal_nodes.get((model, key.case), 1)}

    rows = [row_of(key) for key in dict.fromkeys(key.in_any_round for key in run.planned)]
    integer_dtypes = dict.fromkeys(("bytes", "footprint_bytes", "operations", "samples"), "Int64")
    # A blank row gives the columns their types even if nothing was planned. It is dropped at once.
    table = pd.DataFrame([row_of(Key("", "", "")), *rows]).iloc[1:].astype(integer_dtypes)
    table["layer_fails"] = table.groupby(["impl", "layer"]).fails.transform("any")
    return _add_peaks(table)


def _add_peaks(table: pd.DataFrame) -> pd.DataFrame:
    """Adds the device's peaks by both clocks, since a rate and its peak must share a clock."""
    copies = table[table.is_timed & (table.layer == COPY_LAYER) & (table.bytes > 0)]
    peak_runs = table[table.is_timed & (table.layer == ARITHMETIC_LAYER)]
    for clock, seconds in ((DEVICE, "median_s"), (WALL, "wall_s")):
        op_per_s = peak_runs.operations.astype(float) / peak_runs[seconds]
        peak_by_type = op_per_s.groupby(peak_runs.arithmetic).max()
        peak_op_per_s = table.arithmetic.replace(SUBSTITUTE_PEAK).map(peak_by_type).astype(float)
        table[f"{clock}_peak_gb_per_s"] = (copies.bytes.astype(float) / copies[seconds]).max() / 1e9
        table[f"{clock}_peak_gop_per_s"] = peak_op_per_s / 1e9
    return table


def _add_rates(table: pd.DataFrame) -> pd.DataFrame:
    """`share` is the rate over its peak. `has_share` is false if a cache may have inflated it."""
    table["gb_per_s"] = table.bytes.astype(float) / table.median_s / 1e9
    table["gop_per_s"] = table.operations.astype(float) / table.median_s / 1e9
    for peak in ("peak_gb_per_s", "peak_gop_per_s"):
        table[peak] = table[f"{DEVICE}_{peak}"].mask(table.clock == WALL, table[f"{WALL}_{peak}"])
    copy_share = (table.gb_per_s / table.peak_gb_per_s).where(table.is_timed)
    compute_share = (table.gop_per_s / table.peak_gop_per_s).where(table.is_timed)
    # A case is bound by the peak of which it has the larger share. If a share is NaN, neither
    # comparison holds, and `bound` stays empty. It also stays empty for the driver's own tests.
    table["bound"] = pd.Series("", table.index, str)
    table.loc[~table.is_driver & (compute_share > copy_share), "bound"] = ARITHMETIC
    table.loc[~table.is_driver & (compute_share <= copy_share), "bound"] = MEMORY
    table["fraction_of_peak"] = copy_share.mask(table.in_cache)  # of the copy rate; NaN if cached
    table["fraction_of_arithmetic_peak"] = compute_share
    table["share"] = copy_share.mask(table.bound == ARITHMETIC, compute_share)
    table["has_share"] = table.share.notna() & ((table.bound == ARITHMETIC) | ~table.in_cache)
    return table
