"""The CSV files of one run."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from suite.report.entrants import Study
from suite.report.figures import Measurement
from suite.report.peers import SideBySide
from suite.report.text import one_line
from suite.runs.record import VALIDATION, Record, RoundTrip, Timing

Row = dict[str, object]


def tables_of(study: Study) -> dict[str, list[Row]]:
    benchmark, peak = study.benchmark, study.benchmark.peak_gb_per_s
    return {
        "validation.csv": [_validation_row(record) for record in study.run.stage(VALIDATION)],
        "benchmark.csv": [_timing_row(each, peak) for each in benchmark.measurements],
        "peak.csv": [_timing_row(each, peak) for each in benchmark.copies],
        "peers.csv": ratio_rows(study.peers) if study.peers else [],
    }


def write_table(path: Path, rows: list[Row]) -> None:
    """Every row has the first one's columns, in its order."""
    lines: list[Iterable[object]] = [rows[0], *(row.values() for row in rows)]
    with path.open("w", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(map(text_cell, line) for line in lines)


def ratio_rows(peers: SideBySide) -> list[Row]:
    fastest = {id(ratio) for ratio in peers.over_fastest_peer}
    return [
        {
            "case": ratio.subject.record.case,
            "layer": ratio.subject.record.layer,
            "group": ratio.subject.record.group,
            "impl": peers.subject,
            "verdict": ratio.subject.standing,
            "other": ratio.other.record.impl,
            "other_verdict": ratio.other.standing,
            "other_form": ratio.other.timing.form,
            "clock": ratio.clock,
            "time_s": ratio.subject_s,
            "other_time_s": ratio.other_s,
            "ratio": ratio.speed,
            "fastest_peer": id(ratio) in fastest,
            "in_cache": peers.in_cache,
        }
        for ratio in peers.ratios
    ]


def signal_to_noise_db(error: RoundTrip) -> float:
    return 20 * math.log10(error.signal_rms / error.rms_error) if error.rms_error else math.inf


def _validation_row(record: Record) -> Row:
    error = record.round_trip
    return {
        "case": record.case,
        "layer": record.layer,
        "impl": record.impl,
        "verdict": record.verdict.value,
        "elements": record.elements,
        "mismatches": record.mismatches,
        "max_error": record.max_error,
        "detail": record.headline,
        "diagnosis": "; ".join(record.causes),
        "round_trip_max_error": error and error.max_error,
        "round_trip_rms_error": error and error.rms_error,
        "round_trip_snr_db": error and signal_to_noise_db(error),
        "replay": record.replay,
    }


def _timing_row(measured: Measurement, peak: float | None) -> Row:
    record, timing = measured.record, measured.record.timing or measured.wrong_timing
    quartiles = np.percentile(measured.samples_s, [25, 75]) if timing else (None, None)
    return {
        "case": record.case,
        "layer": record.layer,
        "impl": record.impl,
        "bytes": timing and timing.bytes,
        "median_s": timing and timing.median_s,
        "gb_per_s": timing and timing.gb_per_s,
        "fraction_of_peak": measured.fraction_of_peak,
        "peak_gb_per_s": peak,
        "in_cache": record.timing and measured.in_cache,
        "verdict": record.verdict.value,
        "clock": timing and timing.clock,
        "samples": timing and len(measured.samples_s),
        "q1_s": quartiles[0],
        "q3_s": quartiles[1],
        **{
            name: timing and getattr(timing, name)
            for name in ("wall_s", "build_s", "first_run_s", "upload_s", "download_s")
        },
        "detail": record.headline or (timing and timing.clock_note),
        "group": record.group,
        "form": timing and timing.form,
        "rounds": measured.rounds,
        "work_group": timing and _work_groups(timing),
        "width": timing and _defined(timing, "WIDTH"),
        "items": timing and _defined(timing, "ITEMS"),
    }


def _work_groups(timing: Timing) -> str:
    sizes = (kernel.local_size or ["auto"] for kernel in timing.kernels)
    return " ".join("x".join(map(str, size)) for size in sizes)


def _defined(timing: Timing, macro: str) -> str:
    """A word for each kernel, so that the columns line up."""
    values = [
        dict(option.partition("=")[::2] for option in kernel.options).get(f"-D{macro}")
        for kernel in timing.kernels
    ]
    return " ".join(value or "none" for value in values) if any(values) else ""


def text_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would run text that starts like a formula.
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
