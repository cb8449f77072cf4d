"""The table that every report is made from: a row for each result, with its rounds merged."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from suite.report.models import model_names
from suite.report.summary import signal_to_noise_db
from suite.runs.changes import standing
from suite.runs.evidence import is_exact
from suite.runs.folder import Run
from suite.runs.record import (
    ARITHMETIC_LAYER,
    BENCHMARK,
    COPY_LAYER,
    DEVICE_LAYERS,
    STAGES,
    KernelSizes,
    Record,
    Timing,
    Verdict,
)

TUNED, STOCK = "tuned", "stock"
UNFINISHED = "unfinished"  # stands as the verdict of what was planned and has no record
WRONG_ELSEWHERE = "wrong elsewhere"  # marks a right result of a layer that fails in another case
DEVICE, WALL = "device", "wall"  # the clocks
WRONG = [verdict.value for verdict in Verdict if verdict.fails()]
_LEAST_COLD_BYTES = 16 << 20
MEMORY, ARITHMETIC = "memory", "arithmetic"  # what bounds a product
# float16 has no peak of its own. A product that may use it may use float32 too.
PEAK_OF = {"float16": "float32"}
# An implementation in one run.
RUN_IMPL = ["run", "impl"]

_KEY = ["stage", "case", "impl"]
# Each column's value where a result has none.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("group", "series", "input_digest", "detail", "replay", "diagnosis"), ""),
    **dict.fromkeys(("clock", "clock_note", "form", "arithmetic"), ""),
    **dict.fromkeys(("size", "elements", "mismatches", "rounds"), 0),
    **{"verdict": UNFINISHED, "is_empty": False, "is_chain": False, "max_error": 0.0},
    **{"is_unavoidable": False, "is_in_codes": False, "nans": 0, "infinities": 0},
    **dict.fromkeys(("data", "likely_cause", "arithmetics"), ""),
}
_COUNTS = ("bytes", "footprint_bytes", "operations", "samples")
_SECONDS = (
    "median_s",
    "wall_s",
    "q1_s",
    "q3_s",
    "build_s",
    "first_run_s",
    "upload_s",
    "download_s",
)


def results_of(runs: Mapping[str, Run]) -> pd.DataFrame:
    """`runs` are by name. The rows keep the order of the runs, and of each run's plan."""
    models = model_names(runs)
    tables = [
        _results(run, name, number, models[name])
        for number, (name, run) in enumerate(runs.items(), 1)
    ]
    return pd.concat(tables, ignore_index=True)


def on_one_clock(results: pd.DataFrame, by: str | list[str]) -> pd.DataFrame:
    """Where one result of a group has only the wall clock, all its times and rates are by that."""
    has_wall = results.assign(is_wall=results.clock == WALL).groupby(by).is_wall.transform("any")
    moves = has_wall & (results.clock == DEVICE)
    return _with_rates(
        results.assign(
            clock=results.clock.mask(moves, WALL),
            median_s=results.median_s.mask(moves, results.wall_s),
            rounds_s=results.rounds_s.mask(moves, results.wall_rounds_s),
        )
    )


def timed_rounds(run: Run) -> pd.DataFrame:
    """A row for each round that has a timing."""
    records = sorted((each for each in run.stage(BENCHMARK) if each.timing), key=_round)
    timings = [record.timing for record in records if record.timing]
    rounds = _table(Record, records)[[*_KEY, "at_s"]].join(_table(Timing, timings))
    return rounds.assign(median_s=np.array([timing.median_s for timing in timings], float))


def rows_of(table: pd.DataFrame) -> Iterator[Any]:
    """Named tuples, without pandas' vague type for each field."""
    return iter(table.itertuples(index=False))


def caveat(row: Any, is_wrong: bool) -> str:
    """What follows a time that can win nothing."""
    if is_wrong:
        return " (wrong)"
    if row.is_stand_in:
        return " (stand-in)"
    return f" ({WRONG_ELSEWHERE})" if row.layer_fails else ""


def is_peer(label: str) -> bool:
    """Whether it is another project's implementation or the user's, and none of the suite's own."""
    return label.partition(":")[0] not in (TUNED, STOCK)


def implementations(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each run and implementation, with `tuned` first in its run."""
    table = results[["run_number", *RUN_IMPL]].drop_duplicates()
    order = table.assign(is_other=table.impl != TUNED).sort_values(["run_number", "is_other"])
    return table.loc[order.index]


def _results(run: Run, name: str, number: int, models: Mapping[str, str]) -> pd.DataFrame:
    device = run.setup.device
    keys = dict.fromkeys((key.stage, key.case, key.impl, key.layer) for key in run.planned)
    planned = pd.DataFrame(list(keys), columns=[*_KEY, "layer"])
    verdicts = _verdicts(run)
    # One round that failed without a timing takes away the times of the others.
    keeps_times = verdicts.pop("timing").notna() | ~verdicts.verdict.isin(WRONG)
    timings = verdicts[keeps_times][_KEY].merge(_timings(timed_rounds(run)))
    table = planned.merge(verdicts, on=_KEY, how="left").merge(timings, on=_KEY, how="left")
    table["rounds"] = table.pop("timed_rounds").astype(float).fillna(table.rounds)
    table = table.fillna(_DEFAULTS).astype(
        {column: type(default) for column, default in _DEFAULTS.items()}
        | dict.fromkeys(planned.columns, str)
        | dict.fromkeys(_COUNTS, "Int64")
        | dict.fromkeys(_SECONDS, float)
    )
    table["is_driver"] = table.layer.isin(DEVICE_LAYERS)
    table["is_wrong"] = table.verdict.isin(WRONG)
    exact_stages = [stage for stage in STAGES if is_exact(run, stage)]
    is_inexact = (table.verdict == Verdict.PERMITTED) & table.stage.isin(exact_stages)
    table["fails"] = table.is_wrong | (is_inexact & ~table.is_unavoidable)
    table["is_timed"] = table.median_s.notna() & ~table.is_wrong
    table["is_stand_in"] = table.is_timed & (table.verdict == Verdict.UNSUPPORTED)
    table["layer_fails"] = table.groupby(["impl", "layer"]).fails.transform("any")
    model_of = {node.case: models[node.model] for node in run.setup.nodes}
    model_of |= {node.timed_case: models[node.model] for node in run.setup.nodes}
    table["model"] = table.case.map(lambda case: model_of.get(case, "")).astype(str)
    is_small = table.footprint_bytes.astype(float) < device.memory_bound_bytes
    # Cold weights come from memory, but the time of a few of them is that of the launch.
    is_streamed = table.footprint_bytes.astype(float) >= _LEAST_COLD_BYTES
    table["in_cache"] = is_small & ~(table.is_cold.eq(True) & is_streamed)
    table = _with_rates(_with_peaks(table))
    about: dict[str, str | int] = {
        "run": name,
        "run_number": number,
        "device": device.full_name,
        "kind": device.kind,
        "driver": f"{device.platform} {device.driver_version}",
    }
    first = [*about, "stage", "case", "layer", "impl", "verdict", "diagnosis", "median_s"]
    return table.assign(**about)[list(dict.fromkeys([*first, *table.columns]))]


def _with_peaks(table: pd.DataFrame) -> pd.DataFrame:
    """By each clock, since a rate counts against the peak by its own."""
    table = table.assign(operations=table.operations.mask(table.operations == 0))
    copies = table[table.is_timed & (table.layer == COPY_LAYER) & (table.bytes > 0)]
    sums = table[table.is_timed & (table.layer == ARITHMETIC_LAYER)]
    for clock, seconds in ((DEVICE, "median_s"), (WALL, "wall_s")):
        peaks = (sums.operations.astype(float) / sums[seconds]).groupby(sums.arithmetic).max()
        arithmetic = table.arithmetic.replace(PEAK_OF).map(peaks).astype(float)
        table[f"{clock}_peak_gb_per_s"] = (copies.bytes.astype(float) / copies[seconds]).max() / 1e9
        table[f"{clock}_peak_gop_per_s"] = arithmetic / 1e9
    return table


def _with_rates(table: pd.DataFrame) -> pd.DataFrame:
    """`share` is of the peak that bounds the case. `has_share` says that no cache distorts it."""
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


def _verdicts(run: Run) -> pd.DataFrame:
    """The worst round gives the verdict. Only the first is sure to describe the case."""
    records = sorted(run.records.values(), key=_round)
    worst = _table(Record, standing(records).values())
    rounds = _table(Record, records)
    described = ["group", "series", "size", "input_digest"]
    by_key = rounds[[*_KEY, *described]].replace("", None).groupby(_KEY)
    table = worst.drop(columns=[*described, "round", "at_s"])
    table = table.join(by_key.first().assign(rounds=by_key.size()), on=_KEY)
    errors = table.pop("round_trip").dropna()
    return table.assign(
        verdict=table.verdict.map(str),
        diagnosis=table.causes.map("; ".join),
        arithmetics=table.arithmetics.map(" ".join),
        round_trip_max_error=errors.map(lambda error: error.max_error).astype(float),
        round_trip_rms_error=errors.map(lambda error: error.rms_error).astype(float),
        round_trip_snr_db=errors.map(signal_to_noise_db).astype(float),
    )


def _timings(rounds: pd.DataFrame) -> pd.DataFrame:
    """The median of the rounds' medians. If any round used the wall clock, all are read from it."""
    by_key = rounds.groupby(_KEY, sort=False)
    has_several = by_key.clock.transform("size") > 1
    clock = by_key.clock.transform("max")
    median_s = rounds.median_s.mask(has_several & (clock == WALL), rounds.wall_s)
    # Samples of the device's clock cannot stand among the host's.
    is_mixed = by_key.clock.transform("min") != clock
    rounds = rounds.assign(median_s=median_s, samples_s=rounds.samples_s.mask(is_mixed, median_s))
    by_key = rounds.groupby(_KEY, sort=False)
    samples = rounds.explode("samples_s").astype({"samples_s": float}).groupby(_KEY).samples_s
    table = by_key.first().drop(columns="at_s")
    table = table.assign(
        clock=by_key.clock.max(),
        clock_note=by_key.clock_note.max(),
        median_s=by_key.median_s.median(),
        wall_s=by_key.wall_s.median(),
        timed_rounds=by_key.size(),
        rounds_s=by_key.median_s.agg(tuple),
        wall_rounds_s=by_key.wall_s.agg(tuple),
        samples_s=table.samples_s.where(by_key.size() == 1, by_key.median_s.agg(tuple)),
        samples=samples.size(),
        q1_s=samples.quantile(0.25),
        q3_s=samples.quantile(0.75),
        work_group=table.kernels.map(_work_groups),
        width=table.kernels.map(lambda kernels: _macro(kernels, "WIDTH")),
        items=table.kernels.map(lambda kernels: _macro(kernels, "VECTORS", "ITEMS")),
        launch_s=table.kernels.map(_launch_times),
    )
    return table.drop(columns="kernels").reset_index()


def _table(kind: type[msgspec.Struct], structs: Iterable[msgspec.Struct]) -> pd.DataFrame:
    return pd.DataFrame(map(msgspec.structs.astuple, structs), columns=kind.__struct_fields__)


def _round(record: Record) -> int:
    return record.round


def _work_groups(kernels: Iterable[KernelSizes]) -> str:
    return " ".join("x".join(map(str, kernel.local_size or ["auto"])) for kernel in kernels)


def _launch_times(kernels: Iterable[KernelSizes]) -> str:
    seconds = [kernel.seconds for kernel in kernels]
    return " ".join(f"{each:.6g}" if each else "none" for each in seconds) if any(seconds) else ""


def _macro(kernels: Iterable[KernelSizes], *names: str) -> str:
    """A word for each kernel, so that the columns line up. Later names are a macro's older ones."""
    values = []
    for kernel in kernels:
        macros = dict(option.partition("=")[::2] for option in kernel.options)
        values.append(next((macros[f"-D{n}"] for n in names if f"-D{n}" in macros), ""))
    return " ".join(value or "none" for value in values) if any(values) else ""
