"""A model's nodes, from --model: each one's verdict and time, and their sums."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from suite.report.columns import PASSING, WORST_FIRST, WRONG
from suite.report.names import input_sizes, model_names
from suite.report.ranks import ranks_of
from suite.report.results import RUN_IMPL, implementations, on_one_clock, rows_of
from suite.report.text import counted, shortened
from suite.runs.folder import Node, Run
from suite.runs.record import BENCHMARK, VALIDATION, Key, Verdict

LEFT_OUT, NOT_RUN = "left out", "not run"
_MOST_OPERATORS = 4
# The columns that a node takes from its benchmark case, with their values where it has none.
_UNTIMED = {"median_s": math.nan, "rounds_s": (), "is_stand_in": False, "layer_fails": False}
_UNTIMED |= dict.fromkeys(("clock", "layer", "kind"), "")


def nodes_of(runs: Mapping[str, Run], results: pd.DataFrame) -> pd.DataFrame:
    """A row for each node and implementation, or a single row for a node that was left out."""
    if not any(run.setup.nodes for run in runs.values()):
        return pd.DataFrame(columns=["model", "run", "is_summed"])
    models, rows = model_names(runs), []
    results = on_one_clock(results[~results.is_driver], by="model")  # one clock for each model
    node_results = rows_of(results[results.model != ""])
    by_key = {(row.run, row.impl, row.stage, row.case): row for row in node_results}
    for number, (name, run) in enumerate(runs.items(), 1):
        impls = implementations(results[results.run == name]).impl
        next_position = Counter[str]()  # of a node within its model
        for node in run.setup.nodes:
            model = models[name][node.model]  # the name to show; `node.model` is the file's name
            node_columns = msgspec.structs.asdict(node) | {"run": name, "run_number": number}
            node_columns |= {"model": model, "sizes": input_sizes(run, node.model)}
            node_columns |= {"node": node.name, "position": next_position[model]}
            next_position[model] += 1
            is_left_out = not (node.case or node.timed_case)
            for impl in [""] if is_left_out else impls:  # "" stands for no implementation
                validated = by_key.get((name, impl, VALIDATION, node.case))
                timed = by_key.get((name, impl, BENCHMARK, node.timed_case))
                rows.append(node_columns | _outcome(run, node, impl, validated, timed))
    table = pd.DataFrame(rows).astype({"multiplications": "Int64"})
    table["rank"] = _ranks(table)
    summed_s = table.median_s.where(table.is_summed)
    sums = summed_s.groupby([table.model, table.run, table.impl]).transform("sum")
    table["share_of_sum"] = summed_s / sums
    table["is_base"], table["time_ratio"] = _ratios(table)
    return table.assign(is_fastest=table["rank"].isin([1]))  # == would give NA for no rank


def _outcome(run: Run, node: Node, impl: str, validated: Any, timed: Any) -> dict[str, Any]:
    """The worse verdict of the node's two result rows (either may be None), and the node's time."""
    row = {column: getattr(timed, column, default) for column, default in _UNTIMED.items()}
    verdict, failing_case = NOT_RUN if impl else LEFT_OUT, ""
    if stages := [stage for stage in (validated, timed) if stage]:
        worst = min(stages, key=lambda stage: WORST_FIRST.index(stage.state))
        verdict, failing_case = worst.state, worst.case
    layer = Key(VALIDATION, node.case, impl).layer
    # An implementation that is absent from `offers` offers every layer.
    if impl in run.setup.offers and layer not in run.setup.offers[impl]:
        verdict = Verdict.UNSUPPORTED.value
    fails = verdict in WRONG
    row |= {"impl": impl, "verdict": verdict, "fails": fails, "failing_case": failing_case}
    # `is_summed` marks a time that counts in the sum over the model's nodes.
    return row | {"is_summed": bool(row["rounds_s"]) and not fails and not row["is_stand_in"]}


def _ratios(nodes: pd.DataFrame) -> tuple["pd.Series[bool]", "pd.Series[float]"]:
    """Which rows are of the base, a model's first timed rival; and each time over the base's."""
    times = nodes.median_s.where(nodes.is_summed & ~nodes.layer_fails)
    rivals = nodes.groupby(RUN_IMPL, sort=False).ngroup()
    is_base = rivals == rivals.where(times.notna()).groupby(nodes.model).transform("first")
    base_times = times.where(is_base).groupby([nodes.model, nodes.position]).transform("first")
    return is_base, times / base_times


def _ranks(nodes: pd.DataFrame) -> "pd.Series[int]":
    """Ranks the rivals on each node that has several. A rival is an implementation in one run."""
    ranks = pd.Series(pd.NA, nodes.index, "Int64")
    rivals = nodes[nodes.is_summed & ~nodes.layer_fails]
    rivals = rivals.assign(rival=rivals.groupby(RUN_IMPL).ngroup()).sort_values("rival")
    contests = defaultdict(list)  # the nodes of one model and layer that have the same rivals
    for (model, layer, _), node_rows in rivals.groupby(["model", "layer", "position"]):
        if len(node_rows) > 1:
            contests[model, layer, tuple(node_rows.rival)].append(node_rows)
    for contest in contests.values():
        equal_nodes = defaultdict(list)  # by timed cases: the row index of each copy of a node
        for node_rows in contest:
            equal_nodes[tuple(node_rows.timed_case)].append(node_rows.index)
        timings = rivals.loc[np.concatenate([copies[0] for copies in equal_nodes.values()])]
        timings["case"] = timings.position  # a node's case id may differ between runs
        for copies in equal_nodes.values():
            # Only the first copy is ranked. Other nodes, of weight 0, help to estimate the noise.
            is_this_node = timings.index.isin(copies[0])
            node_ranks = ranks_of(timings.assign(weight=is_this_node))["rank"]  # sorted by rival
            ranks.loc[np.concatenate(copies)] = np.tile(node_ranks, len(copies))  # for every copy
    return ranks


def judged_shares(nodes: pd.DataFrame, run: str, impl: str) -> list[str]:
    sentences = []
    for model, rows in nodes[nodes.run == run].groupby("model", sort=False):
        counts = rows.drop_duplicates("position").multiplications.astype(float)
        if counts.isna().all():  # a run of an earlier release
            continue
        is_judged = (rows.impl == impl) & rows.verdict.isin([*WRONG, *PASSING])
        judged = rows.multiplications[is_judged].astype(float).sum()
        name = shortened(str(model), 80)
        unknown = f"The count of {counted(int(counts.isna().sum()), 'node')} is unknown."
        share = _percent(judged / (counts.sum() or 1))
        if counts.sum() and counts.hasnans:
            sentences.append(f"Judged: {share} of the known multiplications of {name}. {unknown}")
        elif counts.sum():
            sentences.append(f"Judged: {share} of the multiplications of {name}.")
        elif counts.hasnans:
            sentences.append(f"No multiplications of {name} are known. {unknown}")
    return sentences


def _percent(share: float) -> str:
    """Never rounded to 0% or 100%, which would mean nothing or all."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def node_sums(nodes: pd.DataFrame) -> pd.DataFrame:
    """For each model, run and implementation: the total time of its rightly computed nodes."""
    nodes = nodes[nodes.verdict != LEFT_OUT]
    nodes = nodes.assign(time_s=nodes.median_s.where(nodes.is_summed))
    sums = nodes.groupby(["model", *RUN_IMPL], sort=False, as_index=False).agg(
        time_s=("time_s", "sum"),
        summed_count=("is_summed", "sum"),
        nodes=("node", "size"),
        failed=("fails", "sum"),
        clock=("clock", "max"),  # the model's one clock; max skips the "" of untimed nodes
        sizes=("sizes", "first"),  # of the model's inputs, as text
    )
    return sums.assign(unsummed_count=sums.nodes - sums.summed_count)


def operators_in_words(nodes: pd.DataFrame) -> str:
    counts = nodes.operator.value_counts()  # shown as in "80 Add, 12 Softmax and others"
    named = [f"{n:,} {shortened(str(name), 40)}" for name, n in counts[:_MOST_OPERATORS].items()]
    return ", ".join(named) + (" and others" if len(counts) > _MOST_OPERATORS else "")
