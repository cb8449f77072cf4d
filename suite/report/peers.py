"""The speed of a run's main implementation over that of the others in the same run."""

import numpy as np
import pandas as pd

from suite.report.columns import STAND_IN, WRONG_ELSEWHERE, is_peer
from suite.report.rates import layer_benchmarks, of_main_impl
from suite.report.results import on_one_clock, rows_of
from suite.report.text import counted, shortened, times

# With these in place of a verdict, a time is shown but counts in no mean and as no peer.
NO_RIVALS = (STAND_IN, WRONG_ELSEWHERE)


def ratios_of(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each case and other implementation. With a `ratio` above 1, `impl` is faster.

    `is_compared` marks the cases that are too large for the cache, or all where a run has none.
    `only_chains` marks those that no peer runs as a single operator or in a compiled form.
    A layer in which `impl` fails has no ratios.
    """
    rows = on_one_clock(layer_benchmarks(results), ["run", "layer"])
    verdict = rows.verdict.mask(rows.is_timed & rows.layer_fails, WRONG_ELSEWHERE)
    rows = rows.assign(verdict=verdict.mask(rows.is_stand_in, STAND_IN), time_s=rows.median_s)
    of_main = of_main_impl(rows[rows.is_timed & ~rows.is_stand_in])
    of_main = of_main[~of_main.layer_fails]
    of_main["is_compared"] = ~of_main.in_cache | of_main.groupby("run").in_cache.transform("all")
    columns = ["impl", "verdict", "detail", "form", "time_s", "is_timed", "is_chain"]
    others = rows.set_index(["run", "case"])[columns].add_prefix("other_").reset_index()
    pairs = of_main.merge(others.rename(columns={"other_impl": "other"}), on=["run", "case"])
    pairs = pairs[pairs.impl != pairs.other]
    pairs["ratio"] = (pairs.other_time_s / pairs.time_s).where(pairs.other_is_timed)
    is_rival = pairs.other_is_timed & ~pairs.other_verdict.isin(NO_RIVALS)
    peers = pairs[is_rival & pairs.other.map(is_peer).astype(bool)].groupby(["run", "case"])
    only_chains = peers.other_is_chain.transform("all").reindex(pairs.index, fill_value=False)
    pairs["fastest_peer"] = pairs.index.isin(peers.ratio.idxmin())
    return pairs.assign(only_chains=only_chains)


def mean_ratio(ratios: "pd.Series[float]") -> float:
    """The geometric mean."""
    return float(np.exp(ratios.map(np.log).mean()))


def mean_ratios(ratios: pd.DataFrame) -> list[str]:
    """A sentence on one run's ratios over each other implementation, if it has any."""
    rows = ratios[ratios.is_compared & ratios.ratio.notna() & ~ratios.other_verdict.isin(NO_RIVALS)]
    if rows.empty:
        return []
    means = (
        f"{shortened(str(other), 40)} {times(mean_ratio(own))} ({counted(len(own), 'case')})"
        for other, own in rows.groupby("other", sort=False).ratio
    )
    subject, cases = shortened(rows.impl.iloc[0], 40), "small" if rows.in_cache.any() else "large"
    return [f"Mean speed of {subject} on {cases} cases, over {', '.join(means)}."]


def conclusion(ratios: pd.DataFrame) -> list[str]:
    """Sentences on one run's ratios over the fastest peer of each case."""
    fastest = ratios[ratios.is_compared & ratios.fastest_peer]
    # A chain of operators goes through memory several times, so beating it shows little.
    fair, chains = fastest[~fastest.only_chains], fastest[fastest.only_chains]
    lines = []
    if len(fair):
        layers = fair.groupby("layer").ratio.agg(mean_ratio)
        worst = next(rows_of(fair.nsmallest(1, "ratio")))
        lines += [
            f"Over the fastest peer: {times(mean_ratio(fair.ratio))}, "
            f"the geometric mean of {counted(len(fair), 'case')}. "
            f"Worst layer: {shortened(str(layers.idxmin()), 40)}, {times(layers.min())}.",
            f"Worst case: {shortened(worst.case, 100)}, "
            f"{times(worst.ratio)} against {shortened(worst.other, 40)}.",
        ]
    if len(chains):
        lines.append(
            "Where the peers have only a chain of uncompiled operators: "
            f"{times(mean_ratio(chains.ratio))}, in {counted(len(chains), 'case')}."
        )
    return lines
