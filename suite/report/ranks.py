"""Ranks rivals, each an implementation in one run, by their time on the same cases.

A timing is eligible for a rank unless it is a stand-in's or its layer fails a case. The maximum of
a `clock` column is "wall" if any row has that, and else "device".
"""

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
    cases: list[str]  # the ids of the compared cases
    nodes: int = 0  # how many of a model's nodes the overall time sums; 0 without a model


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
    seconds = _seconds(timings)  # by [case, rival, 0 for the median or 1 + round]
    weights = cases.weight.to_numpy(float)
    counted = np.flatnonzero(weights)  # the indices of the cases that count
    by_layer = [counted[at] for at in cases.iloc[counted].groupby("layer").indices.values()]
    layer_sums = [np.tensordot(weights[at], seconds[at], axes=1) for at in by_layer]
    totals = np.sum(layer_sums, axis=0) if is_sum else np.exp(np.log(layer_sums).mean(axis=0))
    median_s, rounds_s = totals[:, 0], totals[:, 1:]
    table = rivals[RUN_IMPL].assign(time_s=median_s, rank=1, clock=timings.clock.max())
    if len(rivals) > 1:
        from suite.runs.compare.shifts import ranks_with_ties  # loads scipy, which is slow

        runs = rivals.run.to_numpy()
        on_host = ((timings.clock == WALL) | (timings.kind != "gpu")).any()
        # Two runs on the host's cores may have met different loads, so they tie more easily.
        add_margin = (runs[:, np.newaxis] != runs) & on_host
        case_rounds_s = seconds[..., 1:]
        table["rank"] = ranks_with_ties(median_s, rounds_s, case_rounds_s, len(counted), add_margin)
    return table


def ranking_of(results: pd.DataFrame, barred_runs: Mapping[str, str]) -> Ranking | None:
    """None if nothing was timed. `barred_runs` get no overall rank, each for the given reason."""
    benchmark = layer_benchmarks(results)
    wrong = results[results.fails & ~results.is_driver]
    timed = benchmark[benchmark.median_s.notna()]
    if timed.empty:
        return None
    timed = timed.assign(is_eligible=~timed.is_stand_in & ~timed.layer_fails)
    compared = pd.concat(_on_shared_cases(rows) for _, rows in timed.groupby("layer", sort=False))
    is_model = bool((compared.model != "").all())
    compared["weight"] = compared.equal_nodes if is_model else 1  # the nodes that a case stands for
    # A model's layers are summed, so they share a clock. All rows have the same stage.
    compared = on_one_clock(compared, by="stage" if is_model else "layer")
    entries, tables, ranked = implementations(benchmark), [], []
    for layer, layer_timed in timed.groupby("layer", sort=False):
        layer_rows = compared[compared.layer == layer]
        eligible = _rivals_in(layer_timed[layer_timed.is_eligible])
        to_rank = layer_rows[layer_rows.groupby(RUN_IMPL).is_eligible.transform("all")]
        # A rival that shares no case with any other has not beaten them.
        if len(_rivals_in(to_rank)) == 1 and len(eligible) > 1:
            to_rank = to_rank.head(0)
        # Where several reasons for having no rank apply, the last one is given.
        reasons = dict.fromkeys(_rivals_in(layer_timed), OTHER_CASES)
        reasons |= dict.fromkeys(reasons.keys() - eligible, STAND_IN)
        reasons |= dict.fromkeys(_rivals_in(layer_rows[layer_rows.is_stand_in]), STAND_IN)
        reasons |= dict.fromkeys(_rivals_in(wrong[wrong.layer == layer]), WRONG_RESULT)
        totals = layer_rows.assign(time_s=layer_rows.median_s * layer_rows.weight).groupby(RUN_IMPL)
        table = entries.join(totals.agg({"time_s": "sum", "clock": "max"}), on=RUN_IMPL)
        ranks = ranks_of(to_rank)[[*RUN_IMPL, "rank"]]
        table = _table(table, ranks, reasons)
        tables.append(table.assign(layer=layer, cases=layer_rows.case.nunique()))
        ranked.append(to_rank)

    # Why a rival gets no overall rank. Here too the last reason counts.
    barred = dict.fromkeys(_rivals_in(timed) - _rivals_in(timed[~timed.is_stand_in]), STAND_IN)
    for run, why in barred_runs.items():
        barred |= dict.fromkeys(_rivals_in(entries[entries.run == run]), why)
    barred |= dict.fromkeys(_rivals_in(wrong), WRONG_RESULT)
    timings = _for_overall_rank(pd.concat(ranked), barred)
    ranks = ranks_of(on_one_clock(timings, "stage"), is_sum=is_model)
    overall = _table(entries, ranks, dict.fromkeys(_rivals_in(timed), OTHER_CASES) | barred)
    return Ranking(
        by_layer=pd.concat(tables, ignore_index=True).fillna({"clock": ""}),
        # A stable sort keeps tied rivals in the order of the runs, in every table.
        overall=overall.sort_values("rank", kind="stable"),
        overall_layers=list(timings.layer.unique()),
        cases=list(compared.case.unique()),
        nodes=int(timings.drop_duplicates(["model", "case"]).weight.sum()) if is_model else 0,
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


def _rivals_in(rows: pd.DataFrame) -> set[_Rival]:
    return set(zip(rows.run, rows.impl, strict=True))


def _table(entries: pd.DataFrame, ranks: pd.DataFrame, reasons: dict[_Rival, str]) -> pd.DataFrame:
    """Gives each entry its rank, or else its reason for having none."""
    table = entries.merge(ranks, how="left").astype({"rank": "Int64"})
    why = pd.Series([reasons.get(rival, NOT_TIMED) for rival in rows_of(table[RUN_IMPL])])
    return table.assign(why_unranked=why.where(table["rank"].isna(), ""))


def _on_shared_cases(timed: pd.DataFrame) -> pd.DataFrame:
    """Chooses the cases on which one layer is ranked, and keeps the rivals that ran them all.

    It takes the case that most rivals ran (of several, the largest), and all cases with the same
    rivals. A run on other shapes or another seed thus loses its rank, and the others keep theirs.
    """
    timed = timed.assign(case_number=timed.groupby(["model", "case", "input_digest"]).ngroup())
    # If no timing is eligible, cases are still chosen, so that their times can be shown.
    eligible = timed[timed.is_eligible] if timed.is_eligible.any() else timed
    rivals_of, nbytes = defaultdict(set), {}
    for case_number, run, impl, size in rows_of(eligible[["case_number", *RUN_IMPL, "bytes"]]):
        rivals_of[case_number].add((run, impl))
        nbytes[case_number] = size
    commonest_case = max(rivals_of, key=lambda case: (len(rivals_of[case]), nbytes[case]))
    shared = [case for case, rivals in rivals_of.items() if rivals == rivals_of[commonest_case]]
    rows = timed[timed.case_number.isin(shared)]
    return rows[rows.groupby(RUN_IMPL).case.transform("size") == len(shared)]


def _for_overall_rank(ranked: pd.DataFrame, barred: Mapping[_Rival, str]) -> pd.DataFrame:
    """Takes the rivals of the layer that has most, and keeps their timings in the shared layers."""
    ranked = ranked.loc[[rival not in barred for rival in rows_of(ranked[RUN_IMPL])]]
    rivals = {layer: _rivals_in(rows) for layer, rows in ranked.groupby("layer", sort=False)}
    contenders = max(rivals.values(), key=len, default=set())
    ranked = ranked[ranked.layer.isin([layer for layer in rivals if rivals[layer] >= contenders])]
    return ranked.loc[[rival in contenders for rival in rows_of(ranked[RUN_IMPL])]]
