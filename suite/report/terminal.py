"""The end of a stage, for the terminal."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import RenderableType

from suite.report import charts, peers, rates
from suite.report.results import RUN_IMPL, implementations, results_of, rows_of
from suite.report.summary import LONGEST_TEXT, plain, round_trips, table_of
from suite.report.text import duration, first_line, one_line, shortened
from suite.report.verdicts import causes_of, permitted_differences, profile_of
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK

_MAX_CAUSES, _MAX_CASES = 12, 24


def stage_summary(run: Run, stage: str, *, with_examples: bool) -> Iterator[RenderableType]:
    results = results_of({"": run})
    results = results[results.stage == stage]
    yield from round_trips(run.stage(stage))
    if len(profile := profile_of(results)):
        rows = ((row.topic, row.verdict, first_line(row.detail)) for row in rows_of(profile))
        yield table_of(["built-in", "verdict", "what the driver does"], rows, left=3)
    yield from _speeds(run, results) if stage == BENCHMARK else _counts(results[~results.is_driver])
    yield from _causes(causes_of(results[results.fails], RUN_IMPL), with_examples)
    yield from _causes(permitted_differences(results), with_examples=False)


def _counts(results: pd.DataFrame) -> Iterator[RenderableType]:
    def text(verdicts: "pd.Series[str]") -> str:
        return ", ".join(f"{count} {name}" for name, count in verdicts.value_counts().items())

    if len(results):
        table = results.pivot_table("verdict", "layer", "impl", text, fill_value="", sort=False)
        yield table_of(["layer", *table.columns], table.itertuples(), left=1 + len(table.columns))


def _causes(causes: pd.DataFrame, with_examples: bool) -> Iterator[RenderableType]:
    for (impl, verdict), found in causes.groupby(["impl", "verdict"], sort=False):
        lines = [f"{shortened(str(impl), LONGEST_TEXT)}, {verdict}:"]
        for row in rows_of(found[:_MAX_CAUSES]):
            lines.append(f"{row.cases:6}  {shortened(row.cause, LONGEST_TEXT)}  [{row.layers}]")
            shown = row.detail.splitlines()[:12] if with_examples else []
            lines += [f"        {shortened(line, LONGEST_TEXT)}" for line in shown]
            if row.fails:
                lines.append(f"        {one_line(row.replay)}")
        if len(found) > _MAX_CAUSES:
            lines.append(f"        and {len(found) - _MAX_CAUSES} rarer causes, in the CSV file")
        yield plain("\n".join(lines))


def _speeds(run: Run, results: pd.DataFrame) -> Iterator[RenderableType]:
    rows = rates.layer_benchmarks(results)
    rows, label = rows[rows.case.isin(rows.case[rows.median_s.notna()])], "case"
    if rows.empty:
        return
    if rows.case.nunique() > _MAX_CASES:
        rows, label = rates.sweeps(rows).query("is_largest"), "layer"
    rows = rows.assign(text=[_time(row, rows.clock.nunique() > 1) for row in rows_of(rows)])
    table = rows.pivot_table("text", label, "impl", "first", fill_value="-", sort=False)
    yield plain("The median time, and its share of the peak. w: by the wall clock.")
    table = table[implementations(rows).impl]
    yield table_of([label, *table.columns], table.itertuples())
    lines = [f"The peak is the best copy rate: {rows.peak_gb_per_s.max():,.1f} GB/s."]
    lines.append(rates.peak_warning(run))
    for row in rows_of(rates.lowest_shares(rates.of_main_impl(results))):
        lines.append(
            f"Lowest share of {shortened(row.impl, 40)} in {row.cases} large "
            f"{shortened(row.group, 40)} cases: {row.share:.2f}, {shortened(row.case, 100)}"
        )
    for note, count in results.clock_note[results.clock_note != ""].value_counts().items():
        lines.append(f"{count} timings are by the wall clock: {shortened(str(note), LONGEST_TEXT)}")
    yield plain("\n".join(filter(None, lines)))
    ratios = peers.ratios_of(results)
    if (chart := charts.ratio_chart(ratios, "layer")).columns:
        cells = (
            [name, *(bar.text if bar else "-" for bar in bars)] for _, name, bars in chart.rows()
        )
        yield plain(f"{chart.title}.\n{chart.note}")
        yield table_of(["layer", *chart.columns], cells, left=1 + len(chart.columns))
        yield plain("\n".join([*peers.stand_ins(ratios), *peers.conclusion(ratios)]))


def _time(row: Any, has_both_clocks: bool) -> str:
    if pd.isna(row.median_s):
        return row.verdict if row.is_wrong else "-"
    time = duration(row.median_s) + (" w" if has_both_clocks and row.clock == "wall" else "")
    if row.is_wrong or row.is_stand_in or row.in_cache:
        return f"{time} ({'wrong' if row.is_wrong else 'stand-in' if row.is_stand_in else 'cache'})"
    return f"{time} ({row.share:.2f})" if row.share > 0 else time
