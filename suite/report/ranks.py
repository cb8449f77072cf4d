"""Ranks implementations by their time on the same cases. What fails gets no rank."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from suite.report.rates import layer_benchmarks
from suite.report.results import RUN_IMPL, UNFINISHED, WALL, implementations, on_one_clock

WRONG, STAND_IN, OTHER_CASES, NOT_TIMED = "wrong result", "stand-in", "other cases", "not timed"
DRIVER_FAILS = "driver fails"
_ENTRY = ["layer", *RUN_IMPL]
_INPUTS = ["layer", "model", "case", "input_digest"]
_SHORTEST_S = 1e-12  # a logarithm needs more than 0


@dataclass(frozen=True)
class Ranking:
    # A row for each layer, run and implementation: rank, time_s, cases, clock and why_unranked.
    by_layer: pd.DataFrame
    # A row for each run and implementation, the best first: rank, time_s, clock and why_unranked.
    # The time is the geometric mean over `overall_layers`, or their sum where `nodes` is set.
    overall: pd.DataFrame
    overall_layers: list[str]
    cases: list[str]  # that were compared
    nodes: int = 0  # of a model, in the overall time


def ranks_of(timings: pd.DataFrame, *, is_sum: bool = True) -> pd.DataFrame:
    """Every rank in a report is from here. A row for each run and impl, with time_s and rank.

    `timings` has a row for each of them and each case, on one clock. A case counts `weight` times;
    with 0 it only tells of the noise. The layers' times are summed, or else their geometric mean
    is taken.
    """
    rivals = timings.drop_duplicates(RUN_IMPL)
    cases = timings.drop_duplicates("case")
    seconds = _seconds(timings)
    weights = cases.weight.to_numpy(float)
    counted = np.flatnonzero(weights)
    layers = [
        np.tensordot(weights[counted[own]], seconds[counted[own]], 1)
        for own in cases.iloc[counted].groupby("layer").indices.values()
    ]
    totals = np.sum(layers, axis=0) if is_sum else np.exp(np.log(layers).mean(axis=0))
    table = rivals[RUN_IMPL].assign(time_s=totals[:, 0], rank=1, clock=timings.clock.max())
    if len(rivals) > 1:
        from suite.runs.compare.ties import ranks_with_ties  # loads scipy, which is slow

        runs = rivals.run.to_numpy()
        on_host = ((timings.clock == WALL) | (timings.kind != "gpu")).any()
        is_apart = (runs[:, np.newaxis] != runs) & on_host
        table["rank"] = ranks_with_ties(
            totals[:, 0], totals[:, 1:], seconds[..., 1:], len(counted), is_apart
        )
    return table


def ranking_of(
    results: pd.DataFrame, barred_runs: Mapping[str, str], nodes: Mapping[tuple[str, str], int]
) -> Ranking | None:
    """Among all in `results` that took part in the benchmark. None if nothing was timed.

    `barred_runs` get no overall rank, each for the given reason.
    `nodes` says, by model and case, for how many nodes the case stands.
    """
    benchmark = layer_benchmarks(results)
    wrong = results[results.fails & ~results.is_driver]
    timed = benchmark[benchmark.median_s.notna()]
    if timed.empty:
        return None
    timed = timed.assign(is_eligible=~timed.is_stand_in & ~timed.layer_fails)
    shared = _shared_cases(timed)
    is_model = bool((shared.model != "").all())
    keys = zip(shared.model, shared.case, strict=True)
    shared["weight"] = [nodes.get(key, 1) for key in keys] if is_model else 1
    compared = timed.merge(shared)
    has_all = compared.groupby(_ENTRY).case.transform("size") == compared.layer.map(
        shared.layer.value_counts()
    )
    # A model's layers are summed, so they share a clock.
    compared = on_one_clock(compared[has_all], "stage" if is_model else "layer")
    entries = implementations(benchmark)
    table = timed[["layer"]].drop_duplicates().merge(entries, how="cross")
    table["cases"] = table.layer.map(shared.layer.value_counts())
    table = table.merge(_total_times(compared), on=_ENTRY, how="left")
    table = table.fillna({"clock": "", "is_eligible": False}).astype({"is_eligible": bool})

    has_eligible = _is_in(table, timed[timed.is_eligible], _ENTRY)
    rivals = has_eligible.groupby(table.layer).transform("sum")
    # One that shares no case with any of its rivals has not beaten them.
    is_alone = (table.is_eligible.groupby(table.layer).transform("sum") == 1) & (rivals > 1)
    is_ranked = table.is_eligible & ~is_alone
    ranked = compared.merge(table[is_ranked][_ENTRY])
    table["rank"] = pd.NA
    for layer, timings in ranked.groupby("layer"):
        own = table[table.layer == layer].drop(columns="rank")
        ranks = ranks_of(timings).set_index(RUN_IMPL)["rank"].astype("Int64")
        table.loc[own.index, "rank"] = own.join(ranks, on=RUN_IMPL)["rank"]
    reasons = {
        "": is_ranked,
        WRONG: _is_in(table, wrong, _ENTRY),
        NOT_TIMED: ~_is_in(table, timed, _ENTRY),
        STAND_IN: ~has_eligible | (table.time_s.notna() & ~table.is_eligible),
    }
    table["why_unranked"] = np.select(list(reasons.values()), list(reasons), OTHER_CASES)
    reasons = {
        WRONG: _is_in(entries, wrong, RUN_IMPL),
        **{why: entries.run.map(barred_runs.get) == why for why in (DRIVER_FAILS, UNFINISHED)},
        NOT_TIMED: ~_is_in(entries, timed, RUN_IMPL),
        STAND_IN: ~_is_in(entries, timed[~timed.is_stand_in], RUN_IMPL),
    }
    entries["why_unranked"] = np.select(list(reasons.values()), list(reasons), "")
    overall, layers = _overall(ranked, entries, is_model)
    summed = int(shared.weight[shared.layer.isin(layers)].sum()) if is_model else 0
    return Ranking(table.astype({"rank": "Int64"}), overall, layers, list(shared.case), summed)


def _seconds(timings: pd.DataFrame) -> npt.NDArray[np.float64]:
    """By [case, rival]: the median, and then each round's time. A missing round is NaN."""
    cases = timings.groupby("case", sort=False).ngroup()
    rivals = timings.groupby(RUN_IMPL, sort=False).ngroup()
    shape = cases.max() + 1, rivals.max() + 1, timings.rounds_s.map(len).max() + 1
    seconds = np.full(shape, np.nan)
    for case, rival, median_s, rounds_s in zip(
        cases, rivals, timings.median_s, timings.rounds_s, strict=True
    ):
        seconds[case, rival, : len(rounds_s) + 1] = median_s, *rounds_s
    return np.maximum(seconds, _SHORTEST_S)


def _is_in(rows: pd.DataFrame, others: pd.DataFrame, columns: list[str]) -> "pd.Series[bool]":
    found = pd.MultiIndex.from_frame(rows[columns]).isin(pd.MultiIndex.from_frame(others[columns]))
    return pd.Series(found, rows.index)


def _shared_cases(timed: pd.DataFrame) -> pd.DataFrame:
    """In each layer, the cases common to all who ran its most widely run case.

    So a run on other shapes or another seed loses its own rank, and takes no one else's.
    """
    timed = timed[timed.is_eligible | ~timed.groupby("layer").is_eligible.transform("any")]
    counts = timed.assign(entries=timed.groupby(_INPUTS).case.transform("size"))
    widest = counts.sort_values(["entries", "bytes"], ascending=False).drop_duplicates("layer")
    compared = timed.merge(timed.merge(widest[_INPUTS])[_ENTRY])
    entries = compared.groupby(_INPUTS).case.transform("size")
    is_shared = entries == entries.groupby(compared.layer).transform("max")
    return compared[is_shared][_INPUTS].drop_duplicates()


def _total_times(compared: pd.DataFrame) -> pd.DataFrame:
    weighted = compared.assign(time_s=compared.median_s * compared.weight)
    return weighted.groupby(_ENTRY, as_index=False).agg(
        is_eligible=("is_eligible", "all"), time_s=("time_s", "sum"), clock=("clock", "max")
    )


def _overall(
    ranked: pd.DataFrame, entries: pd.DataFrame, is_model: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Among those ranked in the layer with the most ranks, over all layers that they share."""
    ranked = ranked.merge(entries[entries.why_unranked == ""][RUN_IMPL])
    overall, layers = entries.assign(time_s=np.nan, rank=np.nan, clock=""), []
    if len(ranked):
        times = ranked.pivot_table("median_s", RUN_IMPL, "layer", sort=False)
        times = times.dropna(subset=[times.count().idxmax()]).dropna(axis=1)
        layers = list(times.columns)
        timings = ranked[ranked.layer.isin(layers)].merge(times.index.to_frame(index=False))
        ranks = ranks_of(on_one_clock(timings, "stage"), is_sum=is_model)
        overall = entries.join(ranks.set_index(RUN_IMPL), on=RUN_IMPL)
    overall.loc[overall.time_s.isna() & (overall.why_unranked == ""), "why_unranked"] = OTHER_CASES
    # Tied ones keep the order of the runs, so that no two tables order them oppositely.
    return overall.astype({"rank": "Int64"}).sort_values("rank", kind="stable"), layers
