"""The closing summary's tables of times: by layer, and by the nodes of a model."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import RenderableType

from suite.report import overview, peers, rates
from suite.report.columns import WALL, WRONG_ELSEWHERE, caveat
from suite.report.contents import Contents
from suite.report.nodes import LEFT_OUT, NOT_RUN, node_sums, operators_in_words
from suite.report.results import ARITHMETIC, implementations, on_one_clock, rows_of
from suite.report.summary import LONGEST_TEXT, plain, table_of
from suite.report.text import counted, duration, rate, shortened, times

_MAX_CASES, _MAX_NODES, _MAX_REASONS = 12, 16, 6


def speed_summary(contents: Contents) -> Iterator[RenderableType]:
    rows = on_one_clock(rates.layer_benchmarks(contents.compared), "layer")
    timed_cases = rows.case[rows.median_s.notna()]  # by any implementation
    rows = rows[rows.case.isin(timed_cases)]
    if len(rows) and contents.nodes.empty:  # a model's nodes have a table of their own
        yield from _one_run(rows, contents.ratios) if contents.is_single else _several_runs(rows)
    results, lines = contents.results, []
    for name in contents.runs:
        run_ratios = contents.ratios[contents.ratios.run == name]
        means, conclusion = peers.mean_ratios(run_ratios), peers.conclusion(run_ratios)
        notes = contents.timing_warnings[name] + rates.clock_notes(results[results.run == name])
        if contents.is_single:
            lines += [*rates.peak_lines(results), *means, *conclusion, *notes]
        else:  # several runs each get only the conclusion's first line, to stay short
            lines += [f"{name}: {line}" for line in (*means, *conclusion[:1], *notes)]
    for winner in overview.fastest(contents):
        lines.append(f"Fastest {winner.among}: {winner.name}. {winner.remark}")
    if lines:
        yield plain("\n".join(lines))


def model_summary(contents: Contents) -> Iterator[RenderableType]:
    for (model, run), nodes in contents.nodes.groupby(["model", "run"], sort=False):
        title = f"The nodes of {shortened(str(model), 80)} on {run}"
        title += f", with {input_sizes}" if (input_sizes := nodes.sizes.iloc[0]) else ""
        clock = nodes.clock.max()  # the model's one clock; max skips the "" of untimed nodes
        yield plain(f"{title}, by the {clock} clock" if clock else title)
        covered, left_out = nodes[nodes.verdict != LEFT_OUT], nodes[nodes.verdict == LEFT_OUT]
        # There is a row for each node and implementation. A node is shown if any of them ran it.
        positions_run = covered.position[covered.verdict != NOT_RUN]
        chosen = covered[covered.position.isin(positions_run)]
        unchosen = covered.position.nunique() - chosen.position.nunique()
        lines = [f"Not run: {counted(unchosen, 'node')}."] if unchosen else []
        if len(chosen):
            table, remarks = _node_table(chosen)
            yield table
            lines += remarks
        if lines := [*lines, *_why_left_out(left_out)]:
            yield plain("\n".join(lines))
    if not contents.is_single and contents.nodes.is_summed.any():
        sums = node_sums(contents.nodes).query("summed_count > 0")
        yield plain("The sums of the nodes' times")
        rows = []
        for row in rows_of(sums.sort_values(["model", "failed", "unsummed_count", "time_s"])):
            summed = f"{row.summed_count:,} of {row.nodes:,}"
            rows.append([row.model, row.run, row.impl, duration(row.time_s), row.clock, summed])
        yield table_of(["model", "run", "implementation", "sum", "clock", "nodes"], rows, left=3)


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
    main_impl = list(ratios.impl.unique())  # ratios compare this one `impl` with each `other`
    impls = list(dict.fromkeys([*main_impl, *implementations(rows).impl]))  # the main one is first
    # An implementation that fails another case of the layer gets no ratio.
    shown = ratios[(ratios.other_verdict != WRONG_ELSEWHERE) & (ratios.ratio > 0)]  # NaN is not > 0
    ratio_of = {(row.case, row.other): f" {times(row.ratio):>6}" for row in rows_of(shown)}
    table = []
    for case, case_rows in rows.groupby("case", sort=False):
        by_impl = {row.impl: row for row in rows_of(case_rows)}
        cells = [_time(by_impl.get(impl)) + ratio_of.get((case, impl), "") for impl in impls]
        main_rates = _rates(by_impl.get(impls[0]))
        table.append([case_rows.label.iloc[0], cells[0], *main_rates, *cells[1:]])
    if ratios.ratio.notna().any():
        title += f" With a ratio above 1, {shortened(impls[0], 40)} is faster."
    headers = [heading, impls[0], "GB/s", "Gop/s", "of peak", "bound by", *impls[1:]]
    used = [at for at in range(len(headers)) if any(line[at] for line in table)]  # nonempty columns
    yield plain(title + _clock_note(rows))
    yield table_of([headers[at] for at in used], ([line[at] for at in used] for line in table))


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
    # Each "label" (a layer) becomes a row and each "run" a column, with the first "text" as cell.
    table = rows.pivot_table("text", "label", "run", "first", fill_value="-", sort=False)
    impls = shortened(" or ".join(rows.impl.unique()), 80)
    title = f"Speed of {impls} on each layer's largest regular case, and its share of the peak."
    yield plain(title + _clock_note(rows))
    yield table_of(["layer", *table.columns], table.itertuples())


def _time(row: Any) -> str:
    if row is None:
        return "-"
    if math.isnan(row.median_s):
        return row.verdict if row.is_wrong else "-"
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
    """Equal nodes with equal verdicts share a line. Also returns remarks on what is left out."""

    def cell(row: Any) -> str:
        if math.isnan(row.median_s):
            return str(row.verdict)
        return f"{row.verdict}, {duration(row.median_s)}{caveat(row, row.fails)}"

    # A node is known by its position in the model. Equal nodes are timed by the same case.
    results_at, equal_nodes = {}, defaultdict(list)
    for position, group in itertools.groupby(rows_of(nodes), lambda row: row.position):
        rows = results_at[position] = list(group)  # one for each implementation
        equal_nodes[rows[0].timed_case, *(row.verdict for row in rows)].append(position)
    count_at = {positions[0]: len(positions) for positions in equal_nodes.values()}  # by first node

    def importance(position: int) -> tuple[bool, float]:  # failure first, then the total time
        seconds = next((row.median_s for row in results_at[position] if row.median_s > 0), 0)
        return any(row.fails for row in results_at[position]), seconds * count_at[position]

    shown = sorted(count_at, key=importance, reverse=True)[:_MAX_NODES]
    table, node_count = [], nodes.position.nunique()
    for position in sorted(shown):
        rows, repeats = results_at[position], count_at[position] - 1
        name = shortened(rows[0].node, 60) + (f" and {repeats:,} equal" if repeats else "")
        table.append([name, rows[0].operator, *map(cell, rows)])
    sums = node_sums(nodes)
    totals = [duration(row.time_s) if row.summed_count else "-" for row in rows_of(sums)]
    if sums.summed_count.any():
        table.append([f"sum over {counted(node_count, 'node')}", "", *totals])
    remarks = []
    if more := node_count - sum(count_at[position] for position in shown):
        which = "slowest" if nodes.median_s.notna().any() else "first"
        remarks.append(f"These are any that fail, and the {which}. nodes.csv has {more:,} more.")
    for row in rows_of(sums[(sums.unsummed_count > 0) & (sums.summed_count > 0)]):
        impl = shortened(row.impl, 40)
        remarks.append(f"The sum of {impl} lacks {row.unsummed_count:,} of {row.nodes:,} nodes.")
    return table_of(["node", "operator", *sums.impl], table, left=2), remarks
