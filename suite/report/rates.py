"""Which timings stand for a layer or a device, and what casts doubt on them."""

import pandas as pd

from suite.report.results import RUN_IMPL, implementations, timed_rounds
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK, COPY_LAYER, REGULAR_GROUP, Verdict

# On shared cores the copy's best round is up to 1.1 times its median; 1.4 on a busy host.
_UNSTEADY_PEAK = 1.2


def layer_benchmarks(results: pd.DataFrame) -> pd.DataFrame:
    return results[(results.stage == BENCHMARK) & ~results.is_driver]


def of_main_impl(results: pd.DataFrame) -> pd.DataFrame:
    """The results that stand for each device: `tuned`'s, or else its first implementation's."""
    tried = layer_benchmarks(results[results.verdict != Verdict.UNSUPPORTED])
    return results.merge(implementations(tried).drop_duplicates("run")[RUN_IMPL])


def sweeps(results: pd.DataFrame) -> pd.DataFrame:
    """The results on each layer's sweep, which is its longest series of regular cases.

    `is_largest` marks the sweep's largest case, which stands for the layer.
    """
    rows = layer_benchmarks(results)
    cases = rows[rows.median_s.notna()].drop_duplicates(["run", "case"])
    series = ["run", "layer", "group", "series"]
    cases = cases.assign(
        is_regular=cases.group == REGULAR_GROUP,
        length=cases.groupby(series).case.transform("size"),
    )
    order = ["is_regular", "length", "size", "footprint_bytes"]
    largest = cases.sort_values(order, ascending=False).drop_duplicates(["run", "layer"])
    members = cases.merge(largest[[*series, "case"]], on=series, suffixes=("", "_largest"))
    members["is_largest"] = members.case == members.case_largest
    return rows.merge(members[["run", "case", "is_largest"]])


def lowest_shares(results: pd.DataFrame) -> pd.DataFrame:
    """In each group of large cases, the one furthest below the copy rate, and `cases` in all."""
    large = layer_benchmarks(results[results.fraction_of_peak.notna() & ~results.is_stand_in])
    groups = large.groupby([*RUN_IMPL, "group"], sort=False)
    large = large.assign(cases=groups.case.transform("size"))
    lowest = large.loc[groups.fraction_of_peak.idxmin()]
    return lowest[lowest.cases > 1]


def peak_warning(run: Run) -> str:
    """A sentence, where a round shows that the device copies faster than its peak says."""
    rounds = timed_rounds(run)
    copies = rounds[rounds.case.map(lambda case: case.partition("-")[0]) == COPY_LAYER]
    rates = copies.bytes / copies.median_s / 1e9
    peak = (copies.bytes / copies.groupby("case").median_s.transform("median") / 1e9).max()
    if not rates.max() > _UNSTEADY_PEAK * peak:
        return ""
    return (
        f"One round copied at {rates.max():,.1f} GB/s, well above the peak, so shares may be "
        "too high. Repeat the run on an idle machine."
    )
