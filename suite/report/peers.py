"""The speed of a run's main implementation over that of the others in the same run."""

import numpy as np
import pandas as pd

from suite.report.columns import STAND_IN, WRONG_ELSEWHERE, is_peer
from suite.report.rates import layer_benchmarks, of_main_impl
from suite.report.results import ARITHMETIC, on_one_clock, rows_of
from suite.report.text import counted, shortened, times

# A time with one of these marks is shown, but is left out of means and is never the fastest peer.
UNCOUNTED_VERDICTS = (STAND_IN, WRONG_ELSEWHERE)


def ratios_of(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each case and `other` implementation, beside the main implementation, `impl`."""
    rows = on_one_clock(layer_benchmarks(results), by=["run", "layer"])
    verdict = rows.verdict.mask(rows.is_timed & rows.layer_fails, WRONG_ELSEWHERE)
    rows = rows.assign(verdict=verdict.mask(rows.is_stand_in, STAND_IN), time_s=rows.median_s)
    main_rows = of_main_impl(rows[rows.is_timed & ~rows.is_stand_in])
    main_rows = main_rows[~main_rows.layer_fails]  # a layer that it fails gets no ratios
    # Means use the `is_compared` cases: those too large for the cache, or all if a run has none.
    whole_run_is_cached = main_rows.groupby("run").in_cache.transform("all")
    main_rows["is_compared"] = ~main_rows.in_cache | whole_run_is_cached
    columns = ["impl", "verdict", "detail", "form", "time_s", "is_timed", "is_chain"]
    others = rows.set_index(["run", "case"])[columns].add_prefix("other_").reset_index()
    pairs = main_rows.merge(others.rename(columns={"other_impl": "other"}), on=["run", "case"])
    pairs = pairs[pairs.impl != pairs.other]
    # With a ratio above 1, the main implementation is faster. The fastest peer has the least ratio.
    pairs["ratio"] = (pairs.other_time_s / pairs.time_s).where(pairs.other_is_timed)
    is_counted = pairs.other_is_timed & ~pairs.other_verdict.isin(UNCOUNTED_VERDICTS)
    is_counted_peer = is_counted & pairs.other.map(is_peer).astype(bool)
    peers_by_case = pairs[is_counted_peer].groupby(["run", "case"])
    pairs["fastest_peer"] = pairs.index.isin(peers_by_case.ratio.idxmin())  # true or false
    # `only_chains` marks the peers' rows of a case that every peer runs as a chain of operators.
    only_chains = peers_by_case.other_is_chain.transform("all")
    return pairs.assign(only_chains=only_chains.reindex(pairs.index, fill_value=False))


def on_products_in_cache(ratios: pd.DataFrame) -> pd.DataFrame:
    """The ratios that no mean includes, although the cache does not decide their times."""
    return ratios[~ratios.is_compared & (ratios.bound == ARITHMETIC)].assign(is_compared=True)


def geometric_mean(ratios: "pd.Series[float]") -> float:
    return float(np.exp(ratios.map(np.log).mean()))


def mean_ratios(ratios: pd.DataFrame) -> list[str]:
    rows = ratios[ratios.is_compared & ratios.ratio.notna()]
    rows = rows[~rows.other_verdict.isin(UNCOUNTED_VERDICTS)]
    if rows.empty:
        return []
    means = (
        f"{shortened(str(other), 40)} {times(geometric_mean(part))} ({counted(len(part), 'case')})"
        for other, part in rows.groupby("other", sort=False).ratio
    )
    subject = shortened(rows.impl.iloc[0], 40)
    size = "small" if rows.in_cache.any() else "large"  # a run compares only one of the two
    return [f"Mean speed of {subject} on {size} cases, over {', '.join(means)}."]


def conclusion(ratios: pd.DataFrame) -> list[str]:
    fastest = ratios[ratios.is_compared & ratios.fastest_peer]
    # A chain of operators goes through memory several times, so beating it shows little.
    fused, chains = fastest[~fastest.only_chains], fastest[fastest.only_chains]
    lines = []
    if len(fused):
        layers = fused.groupby("layer").ratio.agg(geometric_mean)
        worst = next(rows_of(fused.nsmallest(1, "ratio")))
        lines += [
            f"Over the fastest peer: {times(geometric_mean(fused.ratio))}, "
            f"the geometric mean of {counted(len(fused), 'case')}. "
            f"Worst layer: {shortened(str(layers.idxmin()), 40)}, {times(layers.min())}.",
            f"Worst case: {shortened(worst.case, 100)}, "
            f"{times(worst.ratio)} against {shortened(worst.other, 40)}.",
        ]
    if len(chains):
        lines.append(
            "Where the peers have only a chain of uncompiled operators: "
            f"{times(geometric_mean(chains.ratio))}, in {counted(len(chains), 'case')}."
        )
    return lines
