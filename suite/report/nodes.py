"""A model's nodes, from --model: each one's verdict and time, and their sums."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from suite.report.models import model_names
from suite.report.ranks import ranks_of
from suite.report.results import RUN_IMPL, WRONG, implementations, on_one_clock, rows_of
from suite.report.text import counted, shortened
from suite.report.verdicts import PASSING, WORST_FIRST, states_of
from suite.runs.folder import Node, Run
from suite.runs.record import BENCHMARK, VALIDATION, Key, Verdict

LEFT_OUT, NOT_RUN = "left out", "not run"
_MOST_OPERATORS = 4
_RANKED_BY = ("layer", "kind", "rounds_s")


def nodes_of(runs: Mapping[str, Run], results: pd.DataFrame) -> pd.DataFrame:
    """A row for each node and implementation, or one for a node that was left out.

    The verdict is the worse of both stages'. `is_summed` marks the times that count in a sum.
    All times of a model are by one clock.
    """
    models = model_names(runs)
    nodes = pd.DataFrame(
        (
            (name, models[name][node.model], *msgspec.structs.astuple(node))
            for name, run in runs.items()
            for node in run.setup.nodes
        ),
        columns=["run", "model", "file", *Node.__struct_fields__[1:]],
    ).rename(columns={"name": "node"})
    if nodes.empty:
        return nodes
    counts = [node.multiplications for run in runs.values() for node in run.setup.nodes]
    nodes["multiplications"] = pd.array(counts, "Int64")
    nodes["position"] = nodes.groupby(["run", "model"]).cumcount()
    nodes["order"] = range(len(nodes))
    results = on_one_clock(results[~results.is_driver], "model")
    results = results.assign(severity=states_of(results).map(WORST_FIRST.index).astype(float))
    validated, timed = (
        results[results.stage == stage].set_index([*RUN_IMPL, "case"])
        for stage in (VALIDATION, BENCHMARK)
    )
    is_left_out = (nodes.case == "") & (nodes.timed_case == "")
    table = nodes[~is_left_out].merge(implementations(results)[RUN_IMPL], on="run")
    table = table.join(validated.severity.rename("validated"), on=[*RUN_IMPL, "case"])
    columns = ["severity", "median_s", "clock", "is_stand_in", "layer_fails", *_RANKED_BY]
    table = table.join(timed[columns], on=[*RUN_IMPL, "timed_case"])
    worst = table[["validated", "severity"]].min(axis=1)
    table["verdict"] = worst.map(dict(enumerate(WORST_FIRST))).astype(object).fillna(NOT_RUN)
    is_unoffered = [not _offers(runs[row.run], row.impl, row.case) for row in rows_of(table)]
    table["verdict"] = table.verdict.mask(np.array(is_unoffered, bool), Verdict.UNSUPPORTED.value)
    table["fails"] = worst < WORST_FIRST.index("unfinished")
    table["failing_case"] = table.case.where(table.validated == worst, table.timed_case)
    table["is_stand_in"] = table.is_stand_in.eq(True)
    table["is_summed"] = table.median_s.notna() & ~table.fails & ~table.is_stand_in
    table["layer_fails"] = table.layer_fails.eq(True)
    flags = dict.fromkeys(("fails", "layer_fails", "is_stand_in", "is_summed"), False)
    left_out = nodes[is_left_out].assign(impl="", verdict=LEFT_OUT, clock="", **flags)
    table = pd.concat([table, left_out], ignore_index=True).fillna({"clock": ""})
    table["run_number"] = table.run.map(list(runs).index) + 1
    table = table.sort_values("order", kind="stable", ignore_index=True)
    return table.assign(rank=_ranks(table))


def _ranks(nodes: pd.DataFrame) -> "pd.Series[int]":
    """Of each time among those of its node, where there are several."""
    ranks = pd.Series(pd.NA, nodes.index, "Int64")
    rivals = nodes[nodes.is_summed & ~nodes.layer_fails]
    rivals = rivals.assign(rival=rivals.groupby(RUN_IMPL).ngroup()).sort_values("rival")
    # Equal nodes are timed once, and so ranked once.
    equals: dict[tuple[Any, ...], list[pd.Index]] = defaultdict(list)
    for (model, layer, _), own in rivals.groupby(["model", "layer", "position"]):
        if len(own) > 1:
            equals[model, layer, tuple(own.rival), tuple(own.timed_case)].append(own.index)
    for key, indices in equals.items():
        # The layer's other nodes, as timed by the same rivals, tell of the noise.
        similar = [found[0] for other, found in equals.items() if other[:3] == key[:3]]
        timings = rivals.loc[np.concatenate(similar)]
        timings = timings.assign(case=timings.position, weight=timings.index.isin(indices[0]))
        found = ranks_of(timings)["rank"].to_numpy()
        ranks.loc[np.concatenate(indices)] = np.tile(found, len(indices))
    return ranks


def fastest_of(cells: Mapping[Any, Any]) -> list[Any]:
    """Of a node's rows, those that share the first rank. The least time comes first."""
    firsts = (row for row in cells.values() if row.rank is not pd.NA and row.rank == 1)
    return sorted(firsts, key=lambda row: row.median_s)


def judged_shares(nodes: pd.DataFrame, run: str, impl: str) -> list[str]:
    """For each model, a sentence on how much of its multiplications has a verdict."""
    sentences: list[str] = []
    if nodes.empty:
        return sentences
    for model, rows in nodes[nodes.run == run].groupby("model", sort=False):
        counts = rows.drop_duplicates("position").multiplications.astype(float)
        if counts.isna().all():  # a run of an earlier release
            continue
        is_judged = (rows.impl == impl) & rows.verdict.isin([*WRONG, *PASSING])
        judged, name = (
            rows.multiplications[is_judged].astype(float).sum(),
            shortened(str(model), 80),
        )
        unknown = f"The count of {counted(int(counts.isna().sum()), 'node')} is unknown."
        if counts.sum():
            share = _percent(judged / counts.sum())
            if counts.hasnans:
                sentences.append(
                    f"Judged: {share} of the known multiplications of {name}. {unknown}"
                )
            else:
                sentences.append(f"Judged: {share} of the multiplications of {name}.")
        elif counts.hasnans:
            sentences.append(f"No multiplications of {name} are known. {unknown}")
    return sentences


def _percent(share: float) -> str:
    """Only all is 100%, and only nothing is 0%."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def node_sums(nodes: pd.DataFrame) -> pd.DataFrame:
    """For each model, run and implementation: `time_s`, and how many nodes it has and lacks."""
    nodes = nodes[nodes.verdict != LEFT_OUT]
    nodes = nodes.assign(time_s=nodes.median_s.where(nodes.is_summed))
    sums = nodes.groupby(["model", *RUN_IMPL], sort=False, as_index=False).agg(
        time_s=("time_s", "sum"),
        summed=("is_summed", "sum"),
        nodes=("node", "size"),
        failed=("fails", "sum"),
        clock=("clock", "max"),
        file=("file", "first"),
    )
    return sums.assign(lacking=sums.nodes - sums.summed)


def side_by_side(nodes: pd.DataFrame) -> tuple[list[Any], dict[Any, dict[Any, Any]]]:
    """The columns, each a run and an implementation; and each node's rows, by column."""
    judged = nodes[nodes.verdict != LEFT_OUT]
    table: dict[Any, dict[Any, Any]] = {}
    for row in rows_of(judged.sort_values("position", kind="stable")):
        table.setdefault((row.position, row.node, row.operator), {})[row.run, row.impl] = row
    return list(dict.fromkeys(zip(judged.run, judged.impl, strict=True))), table


def operators_in_words(nodes: pd.DataFrame) -> str:
    """Such as "80 Add, 12 Softmax and others"."""
    counts = nodes.operator.value_counts()
    named = [f"{n:,} {shortened(str(name), 40)}" for name, n in counts[:_MOST_OPERATORS].items()]
    return ", ".join(named) + (" and others" if len(counts) > _MOST_OPERATORS else "")


def _offers(run: Run, impl: str, case: str) -> bool:
    layer = Key(VALIDATION, case, impl).layer
    return layer in run.setup.offers.get(impl, [layer])
