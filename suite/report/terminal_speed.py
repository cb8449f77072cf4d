"""The closing summary's tables of times: by layer, and by the nodes of a model."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import RenderableType

from suite.report import peers, rates, winners
from suite.report.contents import Contents
from suite.report.models import input_sizes
from suite.report.nodes import LEFT_OUT, NOT_RUN, node_sums, operators_in_words
from suite.report.results import (
    ARITHMETIC,
    WRONG_ELSEWHERE,
    caveat,
    implementations,
    on_one_clock,
    rows_of,
)
from suite.report.rounds import WALL
from suite.report.summary import LONGEST_TEXT, plain, table_of
from suite.report.text import counted, duration, rate, shortened, times

_MAX_CASES, _MAX_NODES, _MAX_REASONS = 12, 16, 6


def speed_summary(contents: Contents) -> Iterator[RenderableType]:
    rows = on_one_clock(rates.layer_benchmarks(contents.compared), "layer")
    rows = rows[rows.case.isin(rows.case[rows.median_s.notna()])]
    # A model's nodes have a table of their own.
    if len(rows) and contents.nodes.empty:
        yield from _one_run(rows, contents.ratios) if contents.is_single else _several_runs(rows)
    results, lines = contents.results, []
    for name in contents.runs:
        own = contents.ratios[contents.ratios.run == name]
        ratios, conclusion = peers.mean_ratios(own), peers.conclusion(own)
        notes = contents.timing_warnings[name] + rates.clock_notes(results[results.run == name])
        if contents.is_single:
            lines += [*rates.peak_lines(results), *ratios, *conclusion, *notes]
        else:
            lines += [f"{name}: {line}" for line in (*ratios, *conclusion[:1], *notes)]
    for first in winners.fastest(contents):
        lines.append(f"Fastest {first.among}: {first.name or 'none'}. {first.remark}")
    if lines:
        yield plain("\n".join(lines))


def model_summary(contents: Contents) -> Iterator[RenderableType]:
    if contents.nodes.empty:
        return
    for (model, run), nodes in contents.nodes.groupby(["model", "run"], sort=False):
        title = f"The nodes of {shortened(str(model), 80)} on {run}"
        sizes = input_sizes(contents.runs[str(run)], nodes.file.iloc[0])
        title += f", with {sizes}" if sizes else ""
        yield plain(f"{title}, by the {clock} clock" if (clock := nodes.clock.max()) else title)
        judged, left_out = nodes[nodes.verdict != LEFT_OUT], nodes[nodes.verdict == LEFT_OUT]
        # --layer and --case choose among the nodes.
        chosen = judged[judged.position.isin(judged.position[judged.verdict != NOT_RUN])]
        unchosen = judged.position.nunique() - chosen.position.nunique()
        lines = [f"Not run: {counted(unchosen, 'node')}."] if unchosen else []
        if len(chosen):
            table, remarks = _node_table(chosen)
            yield table
            lines += remarks
        if lines := [*lines, *_why_left_out(left_out)]:
            yield plain("\n".join(lines))
    if not contents.is_single and len(sums := node_sums(contents.nodes).query("summed > 0")):
        yield plain("The sums of the nodes' times")
        yield table_of(
            ["model", "run", "implementation", "sum", "clock", "nodes"],
            (
                [*row[:3], duration(row.time_s), row.clock, f"{row.summed:,} of {row.nodes:,}"]
                for row in rows_of(sums.sort_values(["model", "failed", "lacking", "time_s"]))
            ),
            left=3,
        )


def _why_left_out(nodes: pd.DataFrame) -> Iterator[str]:
    reasons = nodes.why_left_out.value_counts()
    for why, count in reasons[:_MAX_REASONS].items():
        operators = operators_in_words(nodes[nodes.why_left_out == why])
        reason = shortened(str(why), LONGEST_TEXT)
        yield f"Left out, {counted(count, 'node')}: {reason} ({operators})"
    if rest := int(reasons[_MAX_REASONS:].sum()):
        yield f"Left out for other reasons, which nodes.csv gives: {rest:,}"


def _one_run(rows: pd.DataFrame, ratios: pd.DataFrame) -> Iterator[RenderableType]:
    """The main implementation's time and rates, then each other one's time and ratio."""
    if rows.case.nunique() > _MAX_CASES:
        rows, heading = rates.representatives(rows), "layer"
        title = "Speed, on each layer's largest regular case."
    else:
        rows, heading, title = rows.assign(label=rows.case), "case", "Speed."
    impls = list(dict.fromkeys([*ratios.impl[:1], *implementations(rows).impl]))
    of_right_results = ratios[ratios.other_verdict != WRONG_ELSEWHERE]
    ratio_of = of_right_results.set_index(["case", "other"]).ratio.to_dict()
    table = []
    for case, own in rows.groupby("case", sort=False):
        by_impl = {row.impl: row for row in rows_of(own)}
        cells = [_time(by_impl.get(impl)) for impl in impls]
        for at, other in enumerate(impls):
            if (ratio := ratio_of.get((case, other), math.nan)) > 0:
                cells[at] += f" {times(ratio):>6}"
        of_main_impl = by_impl.get(impls[0])
        table.append([own.label.iloc[0], cells[0], *_rates(of_main_impl), *cells[1:]])
    if ratios.ratio.notna().any():
        title += f" With a ratio above 1, {shortened(impls[0], 40)} is faster."
    title += _clock_note(rows)
    headers = [heading, impls[0], "GB/s", "Gop/s", "of peak", "bound by", *impls[1:]]
    # Empty columns are dropped.
    used = [at for at in range(len(headers)) if any(row[at] for row in table)]
    yield plain(title)
    yield table_of([headers[at] for at in used], ([row[at] for at in used] for row in table))


def _several_runs(rows: pd.DataFrame) -> Iterator[RenderableType]:
    """A column of rates for each run. Times would mislead: the largest case varies by device."""

    def cell(row: Any) -> str:
        if not row.is_timed:
            return _time(row)
        is_arithmetic = row.bound == ARITHMETIC
        text = f"{rate(row.gop_per_s)} Gop/s" if is_arithmetic else f"{rate(row.gb_per_s)} GB/s"
        text += _marks(row)
        return f"{text} ({share})" if (share := _share(row)) else text

    rows = rates.representatives(rows)
    rows = rows.assign(text=[cell(row) for row in rows_of(rows)])
    table = rows.pivot_table("text", "label", "run", "first", fill_value="-", sort=False)
    impls = shortened(" or ".join(rows.impl.unique()), 80)
    yield plain(
        f"Speed of {impls} on each layer's largest regular case, and its share of the peak."
        + _clock_note(rows)
    )
    yield table_of(["layer", *table.columns], table.itertuples())


def _time(row: Any) -> str:
    if row is None or math.isnan(row.median_s):
        return row.verdict if row and row.is_wrong else "-"
    return duration(row.median_s) + _marks(row)


def _marks(row: Any) -> str:
    return (" w" if row.clock == WALL else "") + caveat(row, row.is_wrong)


def _clock_note(rows: pd.DataFrame) -> str:
    return " w: the whole row is by the wall clock." if (rows.clock == WALL).any() else ""


def _rates(row: Any) -> list[str]:
    if row is None or not row.is_timed:
        return ["", "", "", ""]
    operations = rate(row.gop_per_s) if row.gop_per_s > 0 else ""
    return [rate(row.gb_per_s), operations, _share(row), row.bound]


def _share(row: Any) -> str:
    if row.has_share:
        return f"{row.share:.2f}"
    return "in cache" if row.in_cache else ""


def _node_table(nodes: pd.DataFrame) -> tuple[RenderableType, list[str]]:
    """Equal nodes with equal verdicts share a row. Also returns what the table leaves out."""

    def cell(row: Any) -> str:
        if math.isnan(row.median_s):
            return str(row.verdict)
        return f"{row.verdict}, {duration(row.median_s)}{caveat(row, row.fails)}"

    by_node = nodes.groupby("position", as_index=False).agg(
        fails=("fails", "any"),
        time_s=("median_s", "first"),
        timed_case=("timed_case", "first"),
        verdicts=("verdict", " ".join),
    )
    equal_nodes = by_node.groupby(["timed_case", "verdicts"], sort=False).agg(
        position=("position", "first"),
        fails=("fails", "first"),
        time_s=("time_s", "sum"),
        nodes=("position", "size"),
    )
    chosen = equal_nodes.sort_values(["fails", "time_s"], ascending=False)[:_MAX_NODES]
    table = []
    for row in rows_of(chosen.sort_values("position")):
        of_node = list(rows_of(nodes[nodes.position == row.position]))
        equals = f" and {row.nodes - 1:,} equal" if row.nodes > 1 else ""
        name = shortened(of_node[0].node, 60) + equals
        table.append([name, of_node[0].operator, *map(cell, of_node)])
    sums = node_sums(nodes)
    totals = [duration(row.time_s) if row.summed else "-" for row in rows_of(sums)]
    if sums.summed.any():
        table.append([f"sum over {counted(len(by_node), 'node')}", "", *totals])
    remarks = []
    if more := len(by_node) - int(chosen.nodes.sum()):
        which = "slowest" if nodes.median_s.notna().any() else "first"
        remarks.append(f"These are any that fail, and the {which}. nodes.csv has {more:,} more.")
    for row in rows_of(sums[(sums.lacking > 0) & (sums.summed > 0)]):
        remarks.append(
            f"The sum of {shortened(row.impl, 40)} lacks {row.lacking:,} of {row.nodes:,} nodes."
        )
    return table_of(["node", "operator", *sums.impl], table, left=2), remarks
