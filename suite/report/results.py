"""The table that every report is made from: a row for each result, with its rounds merged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from suite.report.causes import parsed_causes
from suite.report.models import model_names
from suite.report.rounds import DEVICE, WALL, merged
from suite.runs.changes import gravity
from suite.runs.evidence import is_exact
from suite.runs.folder import Run
from suite.runs.record import (
    ARITHMETIC_LAYER,
    COPY_LAYER,
    DEVICE_LAYERS,
    Key,
    Record,
    Verdict,
    record_for,
)

TUNED, STOCK = "tuned", "stock"
WRONG = [verdict.value for verdict in Verdict if verdict.fails()]
PASSING = ("exact", "permitted")
# Words that a report shows in the place of a verdict.
UNFINISHED = "unfinished"  # it was planned and has no record
STAND_IN = "stand-in"  # a runtime's nearest operator was timed in the place of the layer
WRONG_ELSEWHERE = "wrong elsewhere"  # it is right, but another case of its layer fails
MEMORY, ARITHMETIC = "memory", "arithmetic"  # what bounds a product
# float16 has no peak of its own. A product that may use it may use float32 too.
PEAK_OF = {"float16": "float32"}
RUN_IMPL = ["run", "impl"]  # the columns that name an implementation in one run
# Weights that were evicted from the cache come from memory. Below this size, though, their time is
# that of the launch.
_LEAST_COLD_BYTES = 16 << 20


def results_of(runs: Mapping[str, Run]) -> pd.DataFrame:
    """`runs` are by name. The rows keep the order of the runs, and of each run's plan."""
    models = model_names(runs)
    tables = []
    for number, (name, run) in enumerate(runs.items(), 1):
        device = run.setup.device
        about = {"run": name, "run_number": number, "device": device.full_name, "kind": device.kind}
        about["driver"] = f"{device.platform} {device.driver_version}"
        tables.append(_results(run, about, models[name]))
    return _with_rates(pd.concat(tables, ignore_index=True))


def on_one_clock(results: pd.DataFrame, by: str | list[str]) -> pd.DataFrame:
    """Rows with equal `by` get one clock: the wall clock, if any of them has no other."""
    has_wall = results.assign(is_wall=results.clock == WALL).groupby(by).is_wall.transform("any")
    changes_clock = has_wall & (results.clock == DEVICE)
    if not changes_clock.any():
        return results
    return _with_rates(
        results.assign(
            clock=results.clock.mask(changes_clock, WALL),
            median_s=results.median_s.mask(changes_clock, results.wall_s),
            rounds_s=results.rounds_s.mask(changes_clock, results.wall_rounds_s),
        )
    )


def rows_of(table: pd.DataFrame) -> Iterator[Any]:
    """The rows as named tuples. Their type is Any, since pandas' own is of no use to mypy."""
    return iter(table.itertuples(index=False))


def caveat(row: Any, is_wrong: bool) -> str:
    """The remark in brackets after a time that gets no rank."""
    if is_wrong:
        return " (wrong)"
    if row.is_stand_in:
        return f" ({STAND_IN})"
    return f" ({WRONG_ELSEWHERE})" if row.layer_fails else ""


def is_peer(label: str) -> bool:
    """Whether it is another project's implementation or the user's, and none of the suite's own."""
    return label.partition(":")[0] not in (TUNED, STOCK)


def implementations(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each run and implementation, with `tuned` first in its run."""
    table = results[["run_number", *RUN_IMPL]].drop_duplicates()
    order = table.assign(is_other=table.impl != TUNED).sort_values(["run_number", "is_other"])
    return table.loc[order.index]


def _results(run: Run, about: dict[str, Any], models: Mapping[str, str]) -> pd.DataFrame:
    rounds = defaultdict(list)
    for key, record in sorted(run.records.items(), key=lambda item: item[0].round):
        rounds[key.in_any_round].append(record)
    model_of = {node.case: models[node.model] for node in run.setup.nodes}
    model_of |= {node.timed_case: models[node.model] for node in run.setup.nodes}
    # A blank first row gives the columns their types, even if nothing was planned.
    keys = [Key("", "", ""), *dict.fromkeys(key.in_any_round for key in run.planned)]
    records = [rounds.get(key) or [record_for(key, Verdict.UNSUPPORTED)] for key in keys]
    worst = [max(own, key=gravity) for own in records]
    rows = []
    for key, own, record, causes in zip(keys, records, worst, parsed_causes(worst), strict=True):
        row = about | merged(own) | {"causes": causes, "model": model_of.get(key.case, "")}
        row |= _flags(run, record, row)
        if key not in rounds:
            row |= {"verdict": UNFINISHED, "state": UNFINISHED, "rounds": 0}
        rows.append(row)
    counts = dict.fromkeys(("bytes", "footprint_bytes", "operations", "samples"), "Int64")
    table = pd.DataFrame(rows).iloc[1:].astype(counts)
    table["layer_fails"] = table.groupby(["impl", "layer"]).fails.transform("any")
    return _with_peaks(table)


def _flags(run: Run, worst: Record, row: Mapping[str, Any]) -> dict[str, Any]:
    """docs/reports.md explains these columns."""
    is_wrong, fails = worst.verdict.fails(), worst.fails(is_exact(run, worst.stage))
    is_timed = bool(row["rounds_s"]) and not is_wrong
    state = row["verdict"]
    if fails and not is_wrong:
        state = "fail"
    elif worst.is_empty and state in PASSING:
        state = "unsupported"  # a case without output cannot be wrong, so its pass is no evidence
    is_small = row["footprint_bytes"] < run.setup.device.memory_bound_bytes
    comes_from_memory = row["is_cold"] and row["footprint_bytes"] >= _LEAST_COLD_BYTES
    return {
        "state": state,
        "is_driver": worst.layer in DEVICE_LAYERS,
        "is_wrong": is_wrong,
        "fails": fails,
        "is_timed": is_timed,
        "is_stand_in": is_timed and worst.verdict is Verdict.UNSUPPORTED,
        "in_cache": is_small and not comes_from_memory,
    }


def _with_peaks(table: pd.DataFrame) -> pd.DataFrame:
    """Adds the device's peaks by both clocks, since a rate and its peak must share a clock."""
    copies = table[table.is_timed & (table.layer == COPY_LAYER) & (table.bytes > 0)]
    peak_runs = table[table.is_timed & (table.layer == ARITHMETIC_LAYER)]
    for clock, seconds in ((DEVICE, "median_s"), (WALL, "wall_s")):
        op_per_s = peak_runs.operations.astype(float) / peak_runs[seconds]
        peaks = op_per_s.groupby(peak_runs.arithmetic).max()
        arithmetic = table.arithmetic.replace(PEAK_OF).map(peaks).astype(float)
        table[f"{clock}_peak_gb_per_s"] = (copies.bytes.astype(float) / copies[seconds]).max() / 1e9
        table[f"{clock}_peak_gop_per_s"] = arithmetic / 1e9
    return table


def _with_rates(table: pd.DataFrame) -> pd.DataFrame:
    """Adds rates. `share` is of the peak that bounds the case; `has_share` if no cache helps."""
    gb_per_s = table.bytes.astype(float) / table.median_s / 1e9
    gop_per_s = table.operations.astype(float) / table.median_s / 1e9
    is_wall = table.clock == WALL
    copy_peak = table.device_peak_gb_per_s.mask(is_wall, table.wall_peak_gb_per_s)
    arithmetic_peak = table.device_peak_gop_per_s.mask(is_wall, table.wall_peak_gop_per_s)
    of_copy = (gb_per_s / copy_peak).where(table.is_timed)
    of_arithmetic = (gop_per_s / arithmetic_peak).where(table.is_timed)
    # The roofline: the bound is the peak at which the case would take longer.
    bounds = [table.is_driver, of_arithmetic > of_copy, of_arithmetic <= of_copy]
    bound = np.select(bounds, ["", ARITHMETIC, MEMORY], "")
    share = of_copy.mask(bound == ARITHMETIC, of_arithmetic)
    return table.assign(
        gb_per_s=gb_per_s,
        peak_gb_per_s=copy_peak,
        fraction_of_peak=of_copy.mask(table.in_cache),
        gop_per_s=gop_per_s,
        peak_gop_per_s=arithmetic_peak,
        fraction_of_arithmetic_peak=of_arithmetic,
        bound=pd.Series(bound, table.index, str),
        share=share,
        has_share=share.notna() & ((bound == ARITHMETIC) | ~table.in_cache),
    )
