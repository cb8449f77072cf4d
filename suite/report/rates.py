"""Picks the timings that represent a layer or a device, and warns of unsteady ones."""

import pandas as pd

from suite.report.results import ARITHMETIC, MEMORY, RUN_IMPL, implementations, rows_of
from suite.report.text import counted, rate, shortened
from suite.runs.folder import Run
from suite.runs.record import ARITHMETIC_LAYER, BENCHMARK, COPY_LAYER, REGULAR_GROUP, Verdict

# On shared cores the copy's best round is up to 1.1 times its median; 1.4 on a busy host.
_UNSTEADY_PEAK = 1.2
# The copy rate has fallen for good if the last 3 or more copies are all 15% below the earlier ones.
_MIN_COPIES_BEFORE, _MIN_COPIES_AFTER, _CLEAR_DROP = 2, 3, 0.15


def layer_benchmarks(results: pd.DataFrame) -> pd.DataFrame:
    return results[(results.stage == BENCHMARK) & ~results.is_driver]  # no probes or peaks


def of_main_impl(results: pd.DataFrame) -> pd.DataFrame:
    """The results of each run's main implementation: `tuned`, or else its first one."""
    tried = layer_benchmarks(results[results.verdict != Verdict.UNSUPPORTED])
    return results.merge(implementations(tried).drop_duplicates("run")[RUN_IMPL])


def sweeps(results: pd.DataFrame) -> pd.DataFrame:
    """The results on each layer's sweep over sizes, which is its longest regular series."""
    rows = layer_benchmarks(results)
    cases = rows[rows.median_s.notna()].drop_duplicates(["run", "case"])
    series_key = ["run", "layer", "group", "series"]
    cases["is_regular"] = cases.group == REGULAR_GROUP
    cases["series_length"] = cases.groupby(series_key).case.transform("size")
    # Prefer a regular series, then the longest one, and within that series the largest case.
    preference = ["is_regular", "series_length", "size", "footprint_bytes"]
    largest = cases.sort_values(preference, ascending=False).drop_duplicates(["run", "layer"])
    members = cases.merge(largest[[*series_key, "case"]], on=series_key, suffixes=("", "_largest"))
    members["is_largest"] = members.case == members.case_largest  # this case stands for the layer
    return rows.merge(members[["run", "case", "is_largest"]])


def representatives(results: pd.DataFrame) -> pd.DataFrame:
    """The results on up to two cases of each layer, with `label` LAYER or "LAYER (arithmetic)"."""
    rows, swept = layer_benchmarks(results), sweeps(results)
    compute_bound = rows[rows.bound == ARITHMETIC].sort_values("operations", ascending=False)
    candidates = pd.concat([swept[swept.is_largest], compute_bound], ignore_index=True)
    # A case is labelled "(arithmetic)" if arithmetic bounds it for any implementation.
    candidates["is_arithmetic"] = candidates.bound == ARITHMETIC
    is_arithmetic = candidates.groupby(["run", "case"]).is_arithmetic.transform("any")
    candidates["label"] = candidates.layer.mask(is_arithmetic, candidates.layer + " (arithmetic)")
    # Each label keeps its first candidate: the sweep's largest, or else the one of most operations.
    chosen = candidates.drop_duplicates(["run", "label"])[["run", "case", "label"]]
    rows = rows.assign(layer_order=pd.factorize(rows.layer)[0])
    return rows.merge(chosen, on=["run", "case"]).sort_values(["layer_order", "label"])


def peak_lines(results: pd.DataFrame) -> list[str]:
    copy_rate = results.gb_per_s[results.is_timed & (results.layer == COPY_LAYER)].max()
    peaks = [f"copy {rate(copy_rate)} GB/s"] if copy_rate > 0 else []
    measured = results[results.is_driver].groupby("arithmetic").peak_gop_per_s.max()
    for name, peak in measured.dropna().items():
        peaks.append(f"{shortened(str(name), 20)} {rate(peak)} Gop/s")
    lines = [f"Peaks: {', '.join(peaks)}."] if peaks else []
    rows = layer_benchmarks(of_main_impl(results))
    exceeds_cache = rows.fraction_of_peak.notna()  # a case that fits the cache has no such fraction
    is_memory_bound = rows.operations.isna() | (rows.bound == MEMORY)  # only products count ops
    large = rows[exceeds_cache & is_memory_bound & ~rows.is_stand_in]
    if len(large) > 1:
        lowest = next(rows_of(large.nsmallest(1, "fraction_of_peak")))
        share = f"{lowest.fraction_of_peak:.2f}, {shortened(lowest.case, 100)}"
        lines.append(f"Lowest share of the copy rate in {len(large)} large cases: {share}.")
    return lines


def without_roofline(products: pd.DataFrame, results: pd.DataFrame) -> dict[str, str]:
    """Why, for each run that timed products and has no roofline."""
    reasons = {}
    for run, own in products.groupby("run", sort=False):
        if ((own.bound != "") & ~own.is_stand_in).any():
            continue
        if not (own.is_timed & ~own.is_stand_in).any():
            reasons[str(run)] = "none of its products has a right result"
            continue
        has_copy_rate = own.peak_gb_per_s.notna().any()
        layer, peak = (
            (ARITHMETIC_LAYER, "arithmetic peak") if has_copy_rate else (COPY_LAYER, "copy rate")
        )
        tries = results[(results.run == run) & (results.layer == layer) & (results.headline != "")]
        cause = f": {tries.headline.iloc[0]}" if len(tries) else ""
        reasons[str(run)] = f"its {peak} was not measured{cause}"
    return reasons


def timing_warnings(run: Run, results: pd.DataFrame) -> list[str]:
    """Sentences on what makes a run's times less sure. `results` are its own."""
    copies = results[results.is_timed & (results.layer == COPY_LAYER)]
    if copies.empty:
        return []
    cases, warnings = set(copies.case), []
    rounds = pd.DataFrame(
        {"case": record.case, "at_s": record.at_s, "gb_per_s": record.timing.gb_per_s}
        for record in run.stage(BENCHMARK)
        if record.timing and record.case in cases
    )
    best_round = rounds.gb_per_s.max()
    peak = copies.gb_per_s.max()  # the best median over rounds, by which every share is divided
    if drop := _lasting_drop(rounds[rounds.at_s > 0]):  # 0 means that the moment was not recorded
        warnings.append(drop)
    elif best_round > _UNSTEADY_PEAK * peak:
        warnings.append(
            f"One round copied at {rate(best_round)} GB/s, well above the peak, so "
            "shares may be too high. Repeat the run on an idle machine."
        )
    if copies.in_cache.all():
        warnings.append("The device's memory is too small to keep its cache out of the copy rate.")
    return warnings


def clock_notes(results: pd.DataFrame) -> list[str]:
    notes = results.clock_note[(results.clock_note != "") & ~results.is_driver]  # of layers only
    count = counted(len(notes), "timing")
    commonest = notes.mode().head(1)  # empty if there are no notes
    return [f"By the wall clock, {count}: {shortened(note, 200)}." for note in commonest]


def _lasting_drop(copies: pd.DataFrame) -> str:
    """Finds the first moment after which the copy never again came near its earlier rate."""
    if copies.empty:
        return ""
    # Of the ways to copy, take the one measured most often, and then the fastest.
    methods = copies.groupby("case").gb_per_s.agg(["size", "median"])
    method = methods.sort_values(["size", "median"]).index[-1]
    copies = copies[copies.case == method].sort_values("at_s", ignore_index=True)
    for at in range(_MIN_COPIES_BEFORE, len(copies) - _MIN_COPIES_AFTER + 1):
        before, after = copies.gb_per_s[:at].median(), copies.gb_per_s[at:]
        if after.max() < (1 - _CLEAR_DROP) * before:
            return (
                f"The copy rate fell by {1 - after.median() / before:.0%} after "
                f"{copies.at_s[at]:,.0f} s of the benchmark and stayed down, from {rate(before)} "
                f"to {rate(after.median())} GB/s. The device may have heated up; later times "
                "are slower."
            )
    return ""
