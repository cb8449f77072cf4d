"""The CSV files."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from suite.report.figures import fits_cache, fraction_of_peak, peak_gb_per_s
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK, COPY_LAYER, VALIDATION, Record, RoundTrip

Row = dict[str, object]


def write_tables(run: Run) -> None:
    peak, timed = peak_gb_per_s(run), run.stage(BENCHMARK)
    tables = {
        "validation": [_validation_row(record) for record in run.stage(VALIDATION)],
        "benchmark": [_timing_row(run, each, peak) for each in timed if each.layer != COPY_LAYER],
        "peak": [_timing_row(run, each, peak) for each in timed if each.layer == COPY_LAYER],
    }
    for name, rows in tables.items():
        if rows:
            _write(run.folder / f"{name}.csv", rows)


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


def _timing_row(run: Run, record: Record, peak: float | None) -> Row:
    timing = record.timing
    quartiles = np.percentile(timing.samples_s, [25, 75]) if timing else (None, None)
    return {
        "case": record.case,
        "layer": record.layer,
        "impl": record.impl,
        "bytes": timing and timing.bytes,
        "median_s": timing and timing.median_s,
        "gb_per_s": timing and timing.gb_per_s,
        "fraction_of_peak": timing and fraction_of_peak(run, timing, peak),
        "peak_gb_per_s": peak,
        "in_cache": timing and fits_cache(run, timing),
        "verdict": record.verdict.value,
        "clock": timing and timing.clock,
        "samples": timing and len(timing.samples_s),
        "q1_s": quartiles[0],
        "q3_s": quartiles[1],
        **{
            name: timing and getattr(timing, name)
            for name in ("wall_s", "build_s", "first_run_s", "upload_s", "download_s")
        },
        "detail": record.headline or (timing and timing.clock_note),
    }


def _write(path: Path, rows: list[Row]) -> None:
    cells = [{name: _cell(value) for name, value in row.items()} for row in rows]
    pd.DataFrame(cells, dtype=object).to_csv(path, index=False)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A spreadsheet would run text that starts like a formula.
    starts_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_formula else value
