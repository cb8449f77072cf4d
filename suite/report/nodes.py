"""A model's nodes, from --model: each one's verdict and time, and their sums."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from suite.report.results import RUN_IMPL, implementations, rows_of
from suite.report.text import shortened
from suite.report.verdicts import WORST_FIRST, states_of
from suite.runs.folder import Node, Run
from suite.runs.record import BENCHMARK, VALIDATION, Key, Verdict

LEFT_OUT, NOT_RUN = "left out", "not run"
_MOST_OPERATORS = 4


def nodes_of(runs: Mapping[str, Run], results: pd.DataFrame) -> pd.DataFrame:
    """A row for each node and implementation, or one for a node that was left out.

    The verdict is the worse of both stages'. `is_summed` marks the times that count in a sum.
    """
    nodes = pd.DataFrame(
        (
            (name, position, *msgspec.structs.astuple(node))
            for name, run in runs.items()
            for position, node in enumerate(run.setup.nodes)
        ),
        columns=["run", "position", *Node.__struct_fields__],
    ).rename(columns={"name": "node"})
    if nodes.empty:
        return nodes
    results = results[~results.is_driver]
    results = results.assign(severity=states_of(results).map(WORST_FIRST.index).astype(float))
    validated, timed = (
        results[results.stage == stage].set_index([*RUN_IMPL, "case"])
        for stage in (VALIDATION, BENCHMARK)
    )
    is_left_out = (nodes.case == "") & (nodes.timed_case == "")
    table = nodes[~is_left_out].merge(implementations(results)[RUN_IMPL], on="run")
    table = table.join(validated.severity.rename("validated"), on=[*RUN_IMPL, "case"])
    columns = ["severity", "median_s", "clock", "is_stand_in"]
    table = table.join(timed[columns], on=[*RUN_IMPL, "timed_case"])
    worst = table[["validated", "severity"]].min(axis=1)
    table["verdict"] = worst.map(dict(enumerate(WORST_FIRST))).astype(object).fillna(NOT_RUN)
    is_unoffered = [not _offers(runs[row.run], row.impl, row.case) for row in rows_of(table)]
    table["verdict"] = table.verdict.mask(np.array(is_unoffered, bool), Verdict.UNSUPPORTED.value)
    table["fails"] = worst < WORST_FIRST.index("unfinished")
    table["failing_case"] = table.case.where(table.validated == worst, table.timed_case)
    table["is_stand_in"] = table.is_stand_in.eq(True)
    table["is_summed"] = table.median_s.notna() & ~table.fails & ~table.is_stand_in
    flags = dict.fromkeys(("fails", "is_stand_in", "is_summed"), False)
    left_out = nodes[is_left_out].assign(impl="", verdict=LEFT_OUT, clock="", **flags)
    table = pd.concat([table, left_out], ignore_index=True).fillna({"clock": ""})
    table["run_number"] = table.run.map(list(runs).index) + 1
    return table.sort_values(["run_number", "position"], ignore_index=True)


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
    )
    return sums.assign(lacking=sums.nodes - sums.summed)


def side_by_side(nodes: pd.DataFrame) -> tuple[list[Any], dict[Any, dict[Any, Any]]]:
    """The columns, each a run and an implementation; and each node's rows, by column."""
    judged = nodes[nodes.verdict != LEFT_OUT]
    table: dict[Any, dict[Any, Any]] = {}
    for row in rows_of(judged.sort_values("position", kind="stable")):
        table.setdefault((row.position, row.node, row.operator), {})[row.run, row.impl] = row
    return list(dict.fromkeys(zip(judged.run, judged.impl, strict=True))), table


def input_sizes(run: Run, model: str) -> str:
    """What the model's dynamic dimensions were set to; empty if it has none."""
    stored = (options.get("models") for options in run.setup.options.values())
    sizes = (each.get(model) for each in stored if isinstance(each, dict))
    return shortened(str(next(filter(None, sizes), "")), 300)


def operators_in_words(nodes: pd.DataFrame) -> str:
    """Such as "80 Add, 12 Softmax and others"."""
    counts = nodes.operator.value_counts()
    named = [f"{n:,} {shortened(str(name), 40)}" for name, n in counts[:_MOST_OPERATORS].items()]
    return ", ".join(named) + (" and others" if len(counts) > _MOST_OPERATORS else "")


def _offers(run: Run, impl: str, case: str) -> bool:
    layer = Key(VALIDATION, case, impl).layer
    return layer in run.setup.offers.get(impl, [layer])
