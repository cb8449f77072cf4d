"""Merges the rounds of one case and implementation into the columns of one row."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict

from suite.runs.changes import gravity
from suite.runs.record import KernelSizes, Record, Timing

DEVICE, WALL = "device", "wall"  # the clocks
_NUMBERS = """bytes footprint_bytes operations samples median_s wall_s q1_s q3_s build_s first_run_s
    upload_s download_s round_trip_max_error round_trip_rms_error round_trip_snr_db"""
_WORDS = "clock clock_note form arithmetic work_group width items launch_s"
_UNMEASURED = {
    **dict.fromkeys(_NUMBERS.split(), math.nan),
    **dict.fromkeys(_WORDS.split(), ""),
    **dict.fromkeys(("rounds_s", "wall_rounds_s", "samples_s"), ()),
    **dict.fromkeys(("is_chain", "is_cold"), False),
}


def merged(rounds: Sequence[Record]) -> dict[str, Any]:
    """The worst round gives the verdict, and the median round the time."""
    worst = max(rounds, key=gravity)
    row = _UNMEASURED | asdict(worst) | {"rounds": len(rounds), "layer": worst.layer}
    del row["round"], row["at_s"], row["timing"], row["round_trip"]
    # A later round, or one that crashed, may lack these.
    for name in ("group", "series", "size", "input_digest"):
        row[name] = next(filter(None, (getattr(record, name) for record in rounds)), row[name])
    row["verdict"], row["diagnosis"] = str(worst.verdict), "; ".join(worst.causes)
    row["arithmetics"] = " ".join(worst.arithmetics)
    if error := worst.round_trip:
        row["round_trip_max_error"], row["round_trip_rms_error"] = error.max_error, error.rms_error
        row["round_trip_snr_db"] = error.signal_to_noise_db
    timings = [record.timing for record in rounds if record.timing]
    # One round that failed without a timing takes away the times of the others.
    if timings and (worst.timing or not worst.verdict.fails()):
        row |= _merged_timings(timings)
    return row


def _merged_timings(timings: Sequence[Timing]) -> dict[str, Any]:
    """If any round fell back to the wall clock, all are read from it."""
    first, clocks = asdict(timings[0]), {timing.clock for timing in timings}
    kernels = first.pop("kernels")
    wall_s = tuple(timing.wall_s for timing in timings)
    medians = tuple(timing.median_s for timing in timings)
    if WALL in clocks and len(timings) > 1:
        medians = wall_s
    samples = [sample for timing in timings for sample in timing.samples_s]
    if len(clocks) > 1:
        samples = list(medians)  # samples by two clocks cannot be pooled
    q1_s, q3_s = np.quantile(samples, [0.25, 0.75])
    launch_s = [f"{kernel.seconds:.6g}" if kernel.seconds else "" for kernel in kernels]
    return first | {
        "clock": WALL if WALL in clocks else first["clock"],
        "clock_note": max(timing.clock_note for timing in timings),
        "operations": first["operations"] or math.nan,
        "median_s": statistics.median(medians),
        "wall_s": statistics.median(wall_s),
        "rounds": len(timings),
        "rounds_s": medians,
        "wall_rounds_s": wall_s,
        "samples_s": medians if len(timings) > 1 else first["samples_s"],
        "samples": len(samples),
        "q1_s": q1_s,
        "q3_s": q3_s,
        "work_group": _words(
            ["x".join(map(str, kernel.local_size or ["auto"])) for kernel in kernels]
        ),
        "width": _words([_macro(kernel, "WIDTH") for kernel in kernels]),
        # ITEMS is the older name.
        "items": _words(
            [_macro(kernel, "VECTORS") or _macro(kernel, "ITEMS") for kernel in kernels]
        ),
        "launch_s": _words(launch_s),
    }


def _macro(kernel: KernelSizes, name: str) -> str:
    macros = dict(option.partition("=")[::2] for option in kernel.options)
    return macros.get(f"-D{name}", "")


def _words(values: Sequence[str]) -> str:
    """One word for each kernel, so that the columns line up."""
    return " ".join(value or "none" for value in values) if any(values) else ""
