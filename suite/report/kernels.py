"""Which of a traced runtime's kernels the cases reached, so that a pass says what it covers."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from suite.report.columns import PASSING, TUNED
from suite.report.results import on_one_clock, rows_of
from suite.report.text import counted
from suite.runs.folder import Run


class _Kernel(NamedTuple):
    kernel: str
    cases: int  # the judged ones that launched it, for loading and reading too
    failures: int  # those whose failing run launched it
    time_over_tuned: float  # of whole cases, in whose timed runs it took part
    passes: int
    cause: str  # the commonest among its failures
    share_of_time: float  # its launches' part in the time of its cases' launches


class Coverage(NamedTuple):  # of one implementation in one run
    run: str
    impl: str
    reached: pd.DataFrame
    unreached: list[str]
    other_failures: int  # those that name no kernel, such as a build that fails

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
        for impl in made:
            own = results[(results.run == name) & results.impl.isin([impl, TUNED])]
            own = on_one_clock(own, by=["stage", "case"])
            tuned = own[(own.impl == TUNED) & own.is_timed]
            tuned_s = dict(zip(tuned.case, tuned.median_s, strict=True))
            by_kernel = _judged_by_kernel(own[own.impl == impl])
            names = sorted(made[impl] | by_kernel.keys())
            kernels = [_entry(kernel, by_kernel[kernel], tuned_s) for kernel in names]
            kernels.sort(key=lambda kernel: -kernel.failures)
            rows += [(name, impl, *kernel) for kernel in kernels]
    return pd.DataFrame(rows, columns=["run", "impl", *_Kernel._fields])


def coverages(kernels: pd.DataFrame, results: pd.DataFrame) -> list[Coverage]:
    failing = rows_of(results[results.fails])
    without_kernel = Counter((row.run, row.impl) for row in failing if not row.failed_in)
    found = []
    for (run, impl), rows in kernels.groupby(["run", "impl"], sort=False):
        reached, unreached = rows[rows.cases > 0], list(rows.kernel[rows.cases == 0])
        found.append(Coverage(str(run), str(impl), reached, unreached, without_kernel[run, impl]))
    return found


def _judged_by_kernel(results: pd.DataFrame) -> dict[str, list[Any]]:
    by_kernel = defaultdict(list)
    for row in rows_of(results[results.state != "unsupported"]):
        for kernel in row.kernels.split():
            by_kernel[kernel].append(row)
    return by_kernel


def _entry(kernel: str, rows: list[Any], tuned_s: dict[str, float]) -> _Kernel:
    failing = [row for row in rows if kernel in row.failed_in]
    causes = Counter(cause for row in failing for cause in row.causes)
    timed = [row for row in rows if row.is_timed and kernel in row.timed_kernels]
    ratios = [row.median_s / tuned_s[row.case] for row in timed if row.case in tuned_s]
    shares = [share for row in timed if (share := _share_of_time(kernel, row))]
    return _Kernel(
        kernel,
        cases=len(rows),
        failures=len(failing),
        time_over_tuned=statistics.geometric_mean(ratios) if ratios else math.nan,
        passes=sum(row.state in PASSING for row in rows),
        cause=max(causes, key=causes.__getitem__, default=""),
        share_of_time=statistics.mean(shares) if shares else math.nan,
    )


def _share_of_time(kernel: str, row: Any) -> float:
    """0 where the device did not time each launch."""
    if not all(row.timed_kernels_s):
        return 0
    launches = zip(row.timed_kernels, row.timed_kernels_s, strict=True)
    own_s: float = sum(seconds for name, seconds in launches if name == kernel)
    return own_s / math.fsum(row.timed_kernels_s)
