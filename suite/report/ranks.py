"""Ranks implementations by their time on the same cases. A wrong result gets no rank."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from suite.report.rates import layer_benchmarks
from suite.report.results import RUN_IMPL, UNFINISHED, implementations

WRONG, STAND_IN, OTHER_CASES, NOT_TIMED = "wrong result", "stand-in", "other cases", "not timed"
_ENTRY = ["layer", *RUN_IMPL]
_INPUTS = ["layer", "case", "input_digest"]


@dataclass(frozen=True)
class Ranking:
    # A row for each layer, run and implementation: rank, time_s, cases, clock and why_unranked.
    by_layer: pd.DataFrame
    # A row for each run and implementation, the best first: rank, time_s and why_unranked.
    # The time is the geometric mean over `overall_layers`, or their sum where `nodes` is set.
    overall: pd.DataFrame
    overall_layers: list[str]
    cases: list[str]  # that were compared
    nodes: int = 0  # of a model, in the overall time


def ranking_of(
    results: pd.DataFrame, unfinished_runs: Collection[str], nodes: Mapping[str, int]
) -> Ranking | None:
    """Among all in `results` that took part in the benchmark. None if nothing was timed.

    `nodes` says for how many of a model's nodes each case stands.
    """
    benchmark = layer_benchmarks(results)
    wrong = results[results.is_wrong & ~results.is_driver]
    timed = benchmark[benchmark.median_s.notna()]
    if timed.empty:
        return None
    timed = timed.assign(is_eligible=~timed.is_stand_in & ~_is_in(timed, wrong, _ENTRY))
    shared = _shared_cases(timed)
    is_model = bool(shared.case.isin(list(nodes)).all())
    shared["weight"] = shared.case.map(nodes) if is_model else 1
    entries = implementations(benchmark)
    table = timed[["layer"]].drop_duplicates().merge(entries, how="cross")
    table["cases"] = table.layer.map(shared.layer.value_counts())
    table = table.merge(_total_times(timed.merge(shared), shared), on=_ENTRY, how="left")
    table = table.fillna({"clock": "", "is_eligible": False}).astype({"is_eligible": bool})

    has_eligible = _is_in(table, timed[timed.is_eligible], _ENTRY)
    rivals = has_eligible.groupby(table.layer).transform("sum")
    # One that shares no case with any of its rivals has not beaten them.
    is_alone = (table.is_eligible.groupby(table.layer).transform("sum") == 1) & (rivals > 1)
    is_ranked = table.is_eligible & ~is_alone
    table["rank"] = table.time_s.where(is_ranked).groupby(table.layer).rank(method="min")
    reasons = {
        "": is_ranked,
        WRONG: _is_in(table, wrong, _ENTRY),
        NOT_TIMED: ~_is_in(table, timed, _ENTRY),
        STAND_IN: ~has_eligible | (table.time_s.notna() & ~table.is_eligible),
    }
    table["why_unranked"] = np.select(list(reasons.values()), list(reasons), OTHER_CASES)
    reasons = {
        WRONG: _is_in(entries, wrong, RUN_IMPL),
        UNFINISHED: entries.run.isin(unfinished_runs),
        NOT_TIMED: ~_is_in(entries, timed, RUN_IMPL),
        STAND_IN: ~_is_in(entries, timed[~timed.is_stand_in], RUN_IMPL),
    }
    entries["why_unranked"] = np.select(list(reasons.values()), list(reasons), "")
    overall, layers = _overall(table[is_ranked], entries, is_model)
    summed = int(shared.weight[shared.layer.isin(layers)].sum()) if is_model else 0
    return Ranking(table.astype({"rank": "Int64"}), overall, layers, list(shared.case), summed)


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


def _total_times(timed: pd.DataFrame, shared: pd.DataFrame) -> pd.DataFrame:
    """Of those who ran all of a layer's shared cases. One wall clock puts the layer on it."""
    timed = timed.assign(median_s=timed.median_s * timed.weight, wall_s=timed.wall_s * timed.weight)
    totals = timed.groupby(_ENTRY, as_index=False).agg(
        ran=("case", "size"),
        is_eligible=("is_eligible", "all"),
        clock=("clock", "max"),
        median_s=("median_s", "sum"),
        wall_s=("wall_s", "sum"),
    )
    totals = totals[totals.ran == totals.layer.map(shared.layer.value_counts())]
    is_wall = totals.clock == "wall"
    is_wall |= (is_wall & totals.is_eligible).groupby(totals.layer).transform("any")
    return totals.assign(
        time_s=totals.median_s.mask(is_wall, totals.wall_s),
        clock=totals.clock.mask(is_wall, "wall"),
    )[[*_ENTRY, "is_eligible", "time_s", "clock"]]


def _overall(
    ranked: pd.DataFrame, entries: pd.DataFrame, is_model: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Among those ranked in the layer with the most ranks, over all layers that they share."""
    ranked = ranked.merge(entries[entries.why_unranked == ""][RUN_IMPL])
    times = ranked.pivot_table("time_s", RUN_IMPL, "layer", sort=False)
    if not times.empty:
        times = times.dropna(subset=[times.count().idxmax()]).dropna(axis=1)
    combined = times.sum(axis=1) if is_model else times.map(np.log).mean(axis=1).map(np.exp)
    overall = entries.join(combined.astype(float).rename("time_s"), on=RUN_IMPL)
    overall["rank"] = overall.time_s.rank(method="min").astype("Int64")
    overall.loc[overall.time_s.isna() & (overall.why_unranked == ""), "why_unranked"] = OTHER_CASES
    return overall.sort_values("rank", kind="stable"), list(times.columns)
