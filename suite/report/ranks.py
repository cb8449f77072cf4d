"""Ranks implementations by their time on the same cases. What fails gets no rank."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from suite.report.columns import STAND_IN, WALL
from suite.report.rates import layer_benchmarks
from suite.report.results import RUN_IMPL, implementations, on_one_clock, rows_of

# Why there is no rank. docs/reports.md explains each.
WRONG_RESULT, OTHER_CASES, NOT_TIMED = "wrong result", "other cases", "not timed"
DRIVER_FAILS = "driver fails"
_Rival = tuple[str, str]  # a run and an implementation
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
    """A row for each rival, with its `time_s` and `rank`.

    `timings` has a row for each rival and case, all by one clock. A case counts `weight` times;
    with weight 0 it only helps to estimate the noise. `time_s` is the sum over the layers, or
    without `is_sum` their geometric mean.
    """
    if timings.empty:
        return timings.reindex(columns=[*RUN_IMPL, "time_s", "rank", "clock"])
    rivals = timings.drop_duplicates(RUN_IMPL)
    cases = timings.drop_duplicates("case")
    seconds = _seconds(timings)
    weights = cases.weight.to_numpy(float)
    weighted = np.flatnonzero(weights)
    layers = [
        np.tensordot(weights[weighted[of_layer]], seconds[weighted[of_layer]], 1)
        for of_layer in cases.iloc[weighted].groupby("layer").indices.values()
    ]
    totals = np.sum(layers, axis=0) if is_sum else np.exp(np.log(layers).mean(axis=0))
    # On the last axis of `seconds` and `totals`, [0] is the median and [1:] are the rounds.
    table = rivals[RUN_IMPL].assign(time_s=totals[:, 0], rank=1, clock=timings.clock.max())
    if len(rivals) > 1:
        from suite.runs.compare.shifts import ranks_with_ties  # loads scipy, which is slow

        runs = rivals.run.to_numpy()
        on_host = ((timings.clock == WALL) | (timings.kind != "gpu")).any()
        # Two runs on the host's cores may have met different loads.
        is_apart = (runs[:, np.newaxis] != runs) & on_host
        table["rank"] = ranks_with_ties(
            totals[:, 0], totals[:, 1:], seconds[..., 1:], len(weighted), is_apart
        )
    return table


def ranking_of(results: pd.DataFrame, barred_runs: Mapping[str, str]) -> Ranking | None:
    """Ranks all in `results` that took part in the benchmark. None if nothing was timed.

    `barred_runs` get no overall rank, each for the given reason.
    """
    benchmark = layer_benchmarks(results)
    wrong = results[results.fails & ~results.is_driver]
    timed = benchmark[benchmark.median_s.notna()]
    if timed.empty:
        return None
    timed = timed.assign(is_eligible=~timed.is_stand_in & ~timed.layer_fails)
    compared = pd.concat(_on_shared_cases(own) for _, own in timed.groupby("layer", sort=False))
    is_model = bool((compared.model != "").all())
    compared["weight"] = compared.equal_nodes if is_model else 1
    # A model's layers are summed, so they share a clock.
    compared = on_one_clock(compared, "stage" if is_model else "layer")
    entries, tables, ranked = implementations(benchmark), [], []
    for layer, layer_timed in timed.groupby("layer", sort=False):
        own = compared[compared.layer == layer]
        eligible = _rivals(layer_timed[layer_timed.is_eligible])
        rivals = own[own.groupby(RUN_IMPL).is_eligible.transform("all")]
        # A rival that shares no case with any other has not beaten them.
        if len(_rivals(rivals)) == 1 and len(eligible) > 1:
            rivals = rivals[:0]
        # Where several reasons for having no rank apply, the last one is given.
        reasons = dict.fromkeys(_rivals(layer_timed), OTHER_CASES)
        reasons |= dict.fromkeys(reasons.keys() - eligible, STAND_IN)
        reasons |= dict.fromkeys(_rivals(own[own.is_stand_in]), STAND_IN)
        reasons |= dict.fromkeys(_rivals(wrong[wrong.layer == layer]), WRONG_RESULT)
        totals = own.assign(time_s=own.median_s * own.weight).groupby(RUN_IMPL)
        table = entries.join(totals.agg({"time_s": "sum", "clock": "max"}), on=RUN_IMPL)
        ranks = ranks_of(rivals)[[*RUN_IMPL, "rank"]]
        tables.append(_table(table, ranks, reasons).assign(layer=layer, cases=own.case.nunique()))
        ranked.append(rivals)

    # Why a rival gets no overall rank. Here too the last reason counts.
    barred = dict.fromkeys(_rivals(timed) - _rivals(timed[~timed.is_stand_in]), STAND_IN)
    for run, why in barred_runs.items():
        barred |= dict.fromkeys(_rivals(entries[entries.run == run]), why)
    barred |= dict.fromkeys(_rivals(wrong), WRONG_RESULT)
    timings = _for_overall_rank(pd.concat(ranked), barred)
    ranks = ranks_of(on_one_clock(timings, "stage"), is_sum=is_model)
    overall = _table(entries, ranks, dict.fromkeys(_rivals(timed), OTHER_CASES) | barred)
    return Ranking(
        pd.concat(tables, ignore_index=True).fillna({"clock": ""}),
        # A stable sort keeps tied rivals in the order of the runs, in every table.
        overall.sort_values("rank", kind="stable"),
        list(timings.layer.unique()),
        list(compared.case.unique()),
        int(timings.drop_duplicates(["model", "case"]).weight.sum()) if is_model else 0,
    )


def _seconds(timings: pd.DataFrame) -> npt.NDArray[np.float64]:
    """By [case, rival]: the median, and then each round's time. A missing round is NaN."""
    cases = timings.groupby("case", sort=False).ngroup()
    rivals = timings.groupby(RUN_IMPL, sort=False).ngroup()
    shape = cases.max() + 1, rivals.max() + 1, timings.rounds_s.map(len).max() + 1
    seconds = np.full(shape, np.nan)
    seconds[cases, rivals, 0] = timings.median_s
    for case, rival, rounds_s in zip(cases, rivals, timings.rounds_s, strict=True):
        seconds[case, rival, 1 : len(rounds_s) + 1] = rounds_s
    return np.maximum(seconds, _SHORTEST_S)


def _rivals(rows: pd.DataFrame) -> set[_Rival]:
    return set(zip(rows.run, rows.impl, strict=True))


def _table(entries: pd.DataFrame, ranks: pd.DataFrame, reasons: dict[_Rival, str]) -> pd.DataFrame:
    """Gives each entry its rank, or else its reason for having none."""
    table = entries.merge(ranks, how="left").astype({"rank": "Int64"})
    why = pd.Series([reasons.get(rival, NOT_TIMED) for rival in rows_of(table[RUN_IMPL])])
    return table.assign(why_unranked=why.where(table["rank"].isna(), ""))


def _on_shared_cases(timed: pd.DataFrame) -> pd.DataFrame:
    """Of one layer's timings, those of the rivals who ran all the cases on which it is ranked.

    Those are the case that most rivals ran, and every other case that the same rivals ran. A run
    on other shapes or another seed thus loses its own rank, and leaves the others' alone.
    """
    timed = timed.assign(inputs=timed.groupby(["model", "case", "input_digest"]).ngroup())
    eligible = timed[timed.is_eligible] if timed.is_eligible.any() else timed
    rivals_of, nbytes = defaultdict(set), {}
    for inputs, run, impl, size in rows_of(eligible[["inputs", *RUN_IMPL, "bytes"]]):
        rivals_of[inputs].add((run, impl))
        nbytes[inputs] = size
    most_run = max(rivals_of, key=lambda inputs: (len(rivals_of[inputs]), nbytes[inputs]))
    shared = [inputs for inputs, rivals in rivals_of.items() if rivals == rivals_of[most_run]]
    rows = timed[timed.inputs.isin(shared)]
    return rows[rows.groupby(RUN_IMPL).case.transform("size") == len(shared)]


def _for_overall_rank(ranked: pd.DataFrame, barred: Mapping[_Rival, str]) -> pd.DataFrame:
    """The timings of the rivals in the most contested layer, in all layers that they share."""
    ranked = ranked.loc[[rival not in barred for rival in rows_of(ranked[RUN_IMPL])]]
    rivals = {layer: _rivals(own) for layer, own in ranked.groupby("layer", sort=False)}
    contenders = max(rivals.values(), key=len, default=set())
    ranked = ranked[ranked.layer.isin([layer for layer in rivals if rivals[layer] >= contenders])]
    return ranked.loc[[rival in contenders for rival in rows_of(ranked[RUN_IMPL])]]
