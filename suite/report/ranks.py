"""Ranks rivals, each an implementation in one run, by their time on the same cases.

A timing is eligible for a rank unless it is a stand-in's or its layer fails a case.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from suite.report.columns import DEVICE, STAND_IN, WALL
from suite.report.rates import layer_benchmarks
from suite.report.results import RUN_IMPL, implementations, on_one_clock, rows_of

# Why there is no rank: see docs/reports.md.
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
    """Gives each rival a `time_s` and a `rank`, from its row for each case, all by one clock."""
    if timings.empty:
        return timings.reindex(columns=[*RUN_IMPL, "time_s", "rank", "clock"])
    rivals = timings.drop_duplicates(RUN_IMPL)
    cases = timings.drop_duplicates("case")
    # By [case, rival, entry], in the order of the tables above. Entry 0 is the median, then rounds.
    seconds = _seconds(timings)
    weights = cases.weight.to_numpy(float)  # a case of weight 0 only helps to estimate the noise
    layer_sums = []  # each layer's weighted sum over its cases, by [rival, entry]
    for layer in sorted(set(cases.layer[weights > 0])):
        in_layer = (cases.layer == layer).to_numpy() & (weights > 0)
        layer_sums.append(np.tensordot(weights[in_layer], seconds[in_layer], axes=1))
    # The total is the sum over the layers, or else their geometric mean.
    totals = np.sum(layer_sums, axis=0) if is_sum else np.exp(np.log(layer_sums).mean(axis=0))
    median_s, rounds_s = totals[:, 0], totals[:, 1:]
    clock = WALL if (timings.clock == WALL).any() else DEVICE
    table = rivals[RUN_IMPL].assign(time_s=median_s, rank=1, clock=clock)  # a lone rival has rank 1
    if len(rivals) > 1:
        from suite.runs.compare.shifts import ranks_with_ties  # loads scipy, which is slow

        runs = rivals.run.to_numpy()
        on_host = clock == WALL or (timings.kind != "gpu").any()
        # Two runs on the host's cores may have met different loads, so they tie more easily.
        add_margin = (runs[:, np.newaxis] != runs) & on_host  # by [rival, rival]
        case_rounds_s, case_count = seconds[..., 1:], int(np.count_nonzero(weights))
        table["rank"] = ranks_with_ties(median_s, rounds_s, case_rounds_s, case_count, add_margin)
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
    # A model's layers are summed, so all of them share one clock.
    compared = on_one_clock(compared, by=None if is_model else "layer")
    rivals, tables, ranked = implementations(benchmark), [], []
    for layer, layer_timed in timed.groupby("layer", sort=False):
        layer_compared = compared[compared.layer == layer]
        wrong_rivals = _rivals_in(wrong[wrong.layer == layer])
        table, ranked_timings = _rank_layer(rivals, layer_timed, layer_compared, wrong_rivals)
        tables.append(table.assign(layer=layer, cases=layer_compared.case.nunique()))
        ranked.append(ranked_timings)

    # These rivals get no overall rank. A later reason overwrites an earlier one.
    only_stand_ins = _rivals_in(timed) - _rivals_in(timed[~timed.is_stand_in])
    barred = dict.fromkeys(only_stand_ins, STAND_IN)
    for run, why in barred_runs.items():
        barred |= dict.fromkeys(_rivals_in(rivals[rivals.run == run]), why)
    barred |= dict.fromkeys(_rivals_in(wrong), WRONG_RESULT)
    timings = _for_overall_rank(pd.concat(ranked), barred)
    ranks = ranks_of(on_one_clock(timings), is_sum=is_model)  # the layers' clocks may differ
    # OTHER_CASES is the default reason. A reason is shown only for a rival that got no rank.
    overall = _table(rivals, ranks, dict.fromkeys(_rivals_in(timed), OTHER_CASES) | barred)
    return Ranking(
        by_layer=pd.concat(tables, ignore_index=True).fillna({"clock": ""}),
        overall=overall.sort_values("rank", kind="stable"),  # tied rivals keep the runs' order
        overall_layers=list(timings.layer.unique()),
        cases=list(compared.case.unique()),
        nodes=int(timings.drop_duplicates(["model", "case"]).weight.sum()) if is_model else 0,
    )


def _rank_layer(
    rivals: pd.DataFrame, timed: pd.DataFrame, compared: pd.DataFrame, wrong: set[_Rival]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns a layer's table and the ranked timings. `compared` is `timed` on the shared cases."""
    eligible = _rivals_in(timed[timed.is_eligible])
    # A rival is ranked only if it is eligible on every shared case.
    to_rank = compared[compared.groupby(RUN_IMPL).is_eligible.transform("all")]
    # A rival that shares no case with any other has not beaten them.
    if len(_rivals_in(to_rank)) == 1 and len(eligible) > 1:
        to_rank = to_rank.head(0)  # no rows, so nobody is ranked
    # The reason for no rank is a wrong result; else a stand-in on a shared case, or on all of the
    # rival's cases; else that it ran other cases. Each step below overwrites the one before.
    reasons = dict.fromkeys(_rivals_in(timed), STAND_IN) | dict.fromkeys(eligible, OTHER_CASES)
    reasons |= dict.fromkeys(_rivals_in(compared[compared.is_stand_in]), STAND_IN)
    reasons |= dict.fromkeys(wrong, WRONG_RESULT)
    weighted = compared.assign(time_s=compared.median_s * compared.weight)
    sums = weighted.groupby(RUN_IMPL).agg({"time_s": "sum", "clock": "max"})  # all clocks are equal
    ranks = ranks_of(to_rank)[[*RUN_IMPL, "rank"]]
    return _table(rivals.join(sums, on=RUN_IMPL), ranks, reasons), to_rank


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


def _table(rivals: pd.DataFrame, ranks: pd.DataFrame, reasons: dict[_Rival, str]) -> pd.DataFrame:
    table = rivals.merge(ranks, how="left").astype({"rank": "Int64"})
    why = pd.Series([reasons.get(rival, NOT_TIMED) for rival in rows_of(table[RUN_IMPL])])
    return table.assign(why_unranked=why.where(table["rank"].isna(), ""))


def _on_shared_cases(timed: pd.DataFrame) -> pd.DataFrame:
    """Chooses the cases on which one layer is ranked, and keeps the rivals that ran them all."""
    timed = timed.assign(case_number=timed.groupby(["model", "case", "input_digest"]).ngroup())
    # If no timing is eligible, cases are still chosen, so that their times can be shown.
    eligible = timed[timed.is_eligible] if timed.is_eligible.any() else timed
    rivals_of, nbytes = defaultdict(set), {}
    for case_number, run, impl, size in rows_of(eligible[["case_number", *RUN_IMPL, "bytes"]]):
        rivals_of[case_number].add((run, impl))
        nbytes[case_number] = size
    # Take the case that most rivals ran (of several, the largest), and all cases with those rivals.
    commonest_case = max(rivals_of, key=lambda case: (len(rivals_of[case]), nbytes[case]))
    shared = [case for case, rivals in rivals_of.items() if rivals == rivals_of[commonest_case]]
    rows = timed[timed.case_number.isin(shared)]
    cases_of_rival = rows.groupby(RUN_IMPL).case.transform("size")
    return rows[cases_of_rival == len(shared)]  # an ineligible rival may lack some of them


def _for_overall_rank(ranked: pd.DataFrame, barred: Mapping[_Rival, str]) -> pd.DataFrame:
    """Keeps the rivals of the layer that has the most rivals, and the layers that they all ran."""
    ranked = ranked.loc[[rival not in barred for rival in rows_of(ranked[RUN_IMPL])]]
    rivals = {layer: _rivals_in(rows) for layer, rows in ranked.groupby("layer", sort=False)}
    contenders = max(rivals.values(), key=len, default=set())
    shared_layers = [layer for layer in rivals if rivals[layer].issuperset(contenders)]
    ranked = ranked[ranked.layer.isin(shared_layers)]
    return ranked.loc[[rival in contenders for rival in rows_of(ranked[RUN_IMPL])]]
