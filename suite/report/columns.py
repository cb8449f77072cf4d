"""The columns of one result, merged from its rounds, and the words that they hold."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict

from suite.runs.changes import severity
from suite.runs.evidence import is_exact
from suite.runs.folder import Run
from suite.runs.record import DEVICE_LAYERS, KernelSizes, Record, Timing, Verdict

TUNED, STOCK = "tuned", "stock"
WRONG = [verdict.value for verdict in Verdict if verdict.fails()]
PASSING = ("exact", "permitted")
# Words that a report shows in the place of a verdict.
UNFINISHED = "unfinished"  # it was planned and has no record
STAND_IN = "stand-in"  # a runtime's nearest operator was timed in the place of the layer
WRONG_ELSEWHERE = "wrong elsewhere"  # it is right, but another case of its layer fails
WORST_FIRST = [*WRONG, UNFINISHED, "permitted", "exact", "unsupported"]
DEVICE, WALL = "device", "wall"  # the clocks
# A case is cold if the cache was evicted before each run. A cold case of at least this size
# measures the memory. A smaller cold case measures mostly the launch.
_LEAST_COLD_BYTES = 16 << 20
_NUMBERS = """bytes footprint_bytes operations samples median_s wall_s q1_s q3_s build_s first_run_s
    upload_s download_s round_trip_max_error round_trip_rms_error round_trip_snr_db"""
_TEXTS = "clock clock_note form arithmetic"
_PER_KERNEL_TEXTS = "work_group width items launch_s"  # each lists a value for every kernel
_UNMEASURED = {
    **dict.fromkeys(_NUMBERS.split(), math.nan),
    **dict.fromkeys(_TEXTS.split() + _PER_KERNEL_TEXTS.split(), ""),
    **dict.fromkeys(
        ("rounds_s", "wall_rounds_s", "samples_s", "timed_kernels", "timed_kernels_s"), ()
    ),
    **dict.fromkeys(("is_chain", "is_cold"), False),
}


def columns_of(run: Run, rounds: Sequence[Record]) -> dict[str, Any]:
    """The worst round gives the verdict, the median one the time. docs/reports.md has the rest."""
    worst = max(rounds, key=severity)
    row: dict[str, Any] = _UNMEASURED | asdict(worst)
    del row["round"], row["at_s"], row["timing"], row["round_trip"]
    for name in ("group", "series", "size", "input_digest"):  # some rounds may lack these
        row[name] = next(filter(None, (getattr(record, name) for record in rounds)), row[name])
    row |= {"rounds": len(rounds), "layer": worst.layer, "verdict": str(worst.verdict)}
    row |= {"diagnosis": "; ".join(worst.causes), "arithmetics": " ".join(worst.arithmetics)}
    row["kernels"] = " ".join(dict.fromkeys(name for record in rounds for name in record.kernels))
    if error := worst.round_trip:
        row["round_trip_max_error"], row["round_trip_rms_error"] = error.max_error, error.rms_error
        row["round_trip_snr_db"] = error.signal_to_noise_db
    is_wrong = worst.verdict.fails()
    fails_the_run = worst.fails(is_exact(run, worst.stage))  # with --exact, "permitted" fails too
    timings = [record.timing for record in rounds if record.timing]
    is_wrong_and_untimed = is_wrong and not worst.timing  # then no round's time is shown
    if timings and not is_wrong_and_untimed:
        row |= _merged_timings(timings)
    is_timed = bool(row["rounds_s"]) and not is_wrong  # a wrong result's time is shown, not ranked
    tallied = row["verdict"]  # the verdict as the report's tallies count it
    if fails_the_run and not is_wrong:  # it is permitted, but the run had --exact
        tallied = "fail"
    elif worst.is_empty and tallied in PASSING:
        tallied = "unsupported"  # a case without output cannot be wrong, so it is no evidence
    is_cache_sized = row["footprint_bytes"] < run.setup.device.memory_bound_bytes
    is_cold_and_large = row["is_cold"] and row["footprint_bytes"] >= _LEAST_COLD_BYTES
    return row | {
        "state": tallied,
        "headline": worst.headline,
        "is_driver": worst.layer in DEVICE_LAYERS,  # a probe, a copy or an arithmetic peak
        "is_wrong": is_wrong,
        "fails": fails_the_run,
        "is_timed": is_timed,
        "is_stand_in": is_timed and worst.verdict is Verdict.UNSUPPORTED,  # stored as that verdict
        "in_cache": is_cache_sized and not is_cold_and_large,
    }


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


def _merged_timings(timings: Sequence[Timing]) -> dict[str, Any]:
    """Merges one timing per round. If any round fell back to the wall clock, all use that clock."""
    first, clocks = asdict(timings[0]), {timing.clock for timing in timings}
    kernels = first.pop("kernels")
    wall_s = tuple(timing.wall_s for timing in timings)
    medians = tuple(timing.median_s for timing in timings)  # of the samples, by each round's clock
    if len(timings) > 1 and WALL in clocks:
        medians = wall_s  # every round has this median too, as the host saw it
    if len(clocks) == 1:
        quartile_inputs = [sample for timing in timings for sample in timing.samples_s]
    else:  # samples by two clocks cannot be pooled
        quartile_inputs = list(wall_s)
    q1_s, q3_s = np.quantile(quartile_inputs, [0.25, 0.75])
    launch_s = [f"{kernel.seconds:.6g}" if kernel.seconds else "" for kernel in kernels]
    work_groups = ["x".join(map(str, kernel.local_size or ["auto"])) for kernel in kernels]
    # ITEMS is the older name of VECTORS.
    items = [_macro(kernel, "VECTORS") or _macro(kernel, "ITEMS") for kernel in kernels]
    return first | {
        "clock": WALL if WALL in clocks else first["clock"],
        "clock_note": max(timing.clock_note for timing in timings),  # any note that is not empty
        "operations": first["operations"] or math.nan,
        "median_s": statistics.median(medians),
        "wall_s": statistics.median(wall_s),
        "rounds": len(timings),
        "rounds_s": medians,
        "wall_rounds_s": wall_s,
        "samples_s": medians if len(timings) > 1 else first["samples_s"],  # for benchmark.json
        "samples": len(quartile_inputs),
        "q1_s": q1_s,
        "q3_s": q3_s,
        "timed_kernels": tuple(kernel.entry for kernel in kernels),
        "timed_kernels_s": tuple(kernel.seconds for kernel in kernels),
        "work_group": _per_kernel_text(work_groups),
        "width": _per_kernel_text([_macro(kernel, "WIDTH") for kernel in kernels]),
        "items": _per_kernel_text(items),
        "launch_s": _per_kernel_text(launch_s),
    }


def _macro(kernel: KernelSizes, name: str) -> str:
    values = dict(option.split("=", 1) for option in kernel.options if "=" in option)
    return values.get(f"-D{name}", "")


def _per_kernel_text(values: Sequence[str]) -> str:
    """One word for each kernel, so that the columns line up."""
    return " ".join(value or "none" for value in values) if any(values) else ""
