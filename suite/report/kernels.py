"""Which of a traced runtime's kernels the cases reached, so that a pass says what it covers."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from suite.report.columns import DEVICE, TUNED
from suite.report.results import rows_of
from suite.report.text import counted
from suite.runs.folder import Run

COLUMNS = "run", "impl", "kernel", "cases", "failures", "time_over_tuned"


class Coverage(NamedTuple):  # of one implementation in one run
    run: str
    impl: str
    reached: pd.DataFrame
    unreached: list[str]

    @property
    def sentence(self) -> str:
        made = counted(len(self.reached) + len(self.unreached), "kernel")
        return f"The cases launched {len(self.reached):,} of the {made} that it made."


def kernels_of(runs: Mapping[str, Run], results: pd.DataFrame) -> pd.DataFrame:
    """A row for each kernel that a traced implementation made. Those that fail most come first."""
    rows = []
    for name, run in runs.items():
        made = defaultdict[str, set[str]](set)
        for record in run.records.values():
            if record.made_kernels:
                made[record.impl].update(record.made_kernels)
        own = results[results.run == name]
        tuned = _device_times(own[own.impl == TUNED])
        for impl in made:
            by_kernel = _judged_by_kernel(own[own.impl == impl])
            entries = [_entry(kernel, by_kernel[kernel], tuned) for kernel in sorted(made[impl])]
            entries.sort(key=lambda entry: -entry[2])
            rows += [(name, impl, *entry) for entry in entries]
    return pd.DataFrame(rows, columns=COLUMNS)


def coverages(kernels: pd.DataFrame) -> list[Coverage]:
    return [
        Coverage(str(run), str(impl), rows[rows.cases > 0], list(rows.kernel[rows.cases == 0]))
        for (run, impl), rows in kernels.groupby(["run", "impl"], sort=False)
    ]


def _judged_by_kernel(results: pd.DataFrame) -> dict[str, list[Any]]:
    by_kernel = defaultdict(list)
    for row in rows_of(results[results.state != "unsupported"]):
        for kernel in row.kernels.split():
            by_kernel[kernel].append(row)
    return by_kernel


def _device_times(results: pd.DataFrame) -> dict[str, float]:
    timed = results[results.is_timed & (results.clock == DEVICE)]
    return dict(zip(timed.case, timed.median_s, strict=True))


def _entry(kernel: str, rows: list[Any], tuned: dict[str, float]) -> tuple[str, int, int, float]:
    """The time is that of whole cases, in whose timed runs the kernel took part."""
    ratios = [
        row.median_s / tuned[row.case]
        for row in rows
        if row.is_timed
        and row.clock == DEVICE
        and row.case in tuned
        and kernel in row.timed_kernels
    ]
    failures = sum(kernel in row.failed_in for row in rows)
    return (
        kernel,
        len(rows),
        failures,
        statistics.geometric_mean(ratios) if ratios else float("nan"),
    )
