"""A comparison for the terminal, as Markdown and as CSV."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from rich.console import RenderableType

from suite.report.summary import plain, table_of
from suite.report.tables import csv_text
from suite.report.text import counted, duration, one_line, shortened, times
from suite.runs.changes import Change
from suite.runs.compare import FINDING_COLUMNS, RunComparison, Unpaired
from suite.runs.record import Key

# Change starts with the definite changes, such as "broke". Their tables may list more rows.
_DEFINITE_CHANGES = list(Change)[: list(Change).index(Change.INCONCLUSIVE)]
_MAX_ROWS_IF_DEFINITE, _MAX_ROWS_OTHERWISE = 40, 8
_LONGEST_CELL = 120
_MUCH_SLOWER = 1.2  # new time over old, of a copy or of the median case


@dataclass(frozen=True)
class _Section:
    title: str
    lines: Sequence[str] = ()
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    is_heading: bool = False


def for_terminal(
    paired: Sequence[RunComparison], unpaired: Sequence[Unpaired]
) -> Iterator[RenderableType]:
    for section in _sections(paired, unpaired):
        yield plain(f"\n{one_line(section.title)}", "bold")
        if section.rows:
            yield table_of(section.headers, section.rows, left=len(section.headers))
        yield from (plain(one_line(line)) for line in section.lines)


def as_markdown(paired: Sequence[RunComparison], unpaired: Sequence[Unpaired]) -> str:
    blocks = []
    for section in _sections(paired, unpaired):
        blocks.append(f"{'##' if section.is_heading else '###'} {_escaped(section.title)}")
        if section.rows:
            rows = [[_code(cell) for cell in row] for row in section.rows]
            table = [section.headers, ["---"] * len(section.headers), *rows]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in table))
        blocks += map(_escaped, section.lines)
    return "\n\n".join(blocks) + "\n"


def as_csv(paired: Sequence[RunComparison], unpaired: Sequence[Unpaired]) -> str:
    tables = [_csv_rows(pair).assign(run=pair.new.folder.name) for pair in paired]
    for lone in unpaired:
        rows = [pd.DataFrame({"outcome": ["no counterpart"]}), _failures_of(lone)]
        tables.append(pd.concat(rows).assign(run=lone.run.folder.name))
    return csv_text(pd.concat(tables, ignore_index=True).reindex(columns=["run", *FINDING_COLUMNS]))


def _csv_rows(comparison: RunComparison) -> pd.DataFrame:
    rows: list[dict[str, object]] = []
    for what, old, new in comparison.differences:
        rows.append({"outcome": "set-up", "note": what, "old": old, "new": new})
    for shortfall in comparison.shortfalls:
        rows.append({"outcome": Change.UNFINISHED, "regression": True, "note": shortfall})
    for method, ratio in comparison.speeds.copies.items():
        rows.append({"outcome": "copy", "note": method, "ratio": ratio})
    return pd.concat([pd.DataFrame(rows, dtype=object), comparison.findings.astype(object)])


def _sections(paired: Sequence[RunComparison], unpaired: Sequence[Unpaired]) -> Iterator[_Section]:
    for comparison in paired:
        old, new = comparison.old.setup, comparison.new.setup
        title = " against ".join(dict.fromkeys([new.device.title, old.device.title]))
        yield _Section(title, [f"Old: {old.started}. New: {new.started}."], is_heading=True)
        lines = [] if comparison.differences else ["Nothing differs."]
        yield _Section("Set-ups", lines, ("differs", "old", "new"), comparison.differences)
        if overall := list(_overall_speed(comparison)):
            yield _Section("Overall speed, as new time over old", overall)
        for outcome, findings in comparison.findings.groupby("outcome", sort=False):
            if outcome != Change.SAME_SPEED:
                yield _listing(Change(str(outcome)), findings)
        yield _Section("Result", [_conclusion(comparison)])
    if unpaired:
        headers = "folder", "device"
        rows = [(lone.run.folder.name, lone.run.setup.device.title) for lone in unpaired]
        yield _Section("Runs without a counterpart", (), headers, rows, is_heading=True)
    for lone in unpaired:
        if lone.failures:
            title = f"{counted(len(lone.failures), 'regression')} in {lone.run.folder.name}"
            yield replace(_listing(Change.NEW_FAILURE, _failures_of(lone)), title=title)


def _failures_of(lone: Unpaired) -> pd.DataFrame:
    rows = pd.DataFrame(
        ((*record.key, record.layer, record.verdict, record.headline) for record in lone.failures),
        columns=[*Key._fields, "layer", "new", "note"],
    )
    rows = rows.assign(outcome=Change.NEW_FAILURE, regression=True)
    return rows.reindex(columns=FINDING_COLUMNS).astype(object)


def _overall_speed(comparison: RunComparison) -> Iterator[str]:
    speeds = comparison.speeds
    for name, ratios in (("Copies", speeds.copies), ("The median case", speeds.typical)):
        if ratios:
            yield f"{name}: {', '.join(f'{kind} {times(ratios[kind])}' for kind in ratios)}."
    is_unsettled = (comparison.findings.outcome == Change.INCONCLUSIVE).any()
    if is_unsettled and max([*speeds.copies.values(), *speeds.typical.values()]) > _MUCH_SLOWER:
        yield (
            "Much got slower at once. A busier machine does that, and so does a slower driver or "
            "a lower clock rate. Run the old set-up again: if it is as fast as before, the loss is "
            "real."
        )


def _listing(outcome: Change, findings: pd.DataFrame) -> _Section:
    limit = _MAX_ROWS_IF_DEFINITE if outcome in _DEFINITE_CHANGES else _MAX_ROWS_OTHERWISE
    table = findings[["stage", "case", "impl", "old", "new", "note"]][:limit]
    if findings.ratio.notna().any():  # these are changes of speed, of which the largest are shown
        shown = findings.assign(change=np.abs(np.log(findings.ratio))).nlargest(limit, "change")
        table = shown[["case", "impl"]]
        table[["old", "new"]] = shown[["old_s", "new_s"]].map(duration, na_action="ignore")
        table["ratio"] = shown.ratio.map(times)
        table["95% interval"] = shown.low.map("{:.3g} to ".format) + shown.high.map("{:.3g}".format)
        table["drift"] = shown.drift.map(times)  # the ratio that the machine's own speed explains
        table["note"] = shown.note
    table = table.astype(object).fillna("").map(lambda cell: shortened(str(cell), _LONGEST_CELL))
    table = table.loc[:, (table != "").any()]  # drops the empty columns
    more = len(findings) - limit
    lines = [f"And {more:,} more, which the CSV format lists."] if more > 0 else []
    title = f"{outcome.capitalize()}: {len(findings):,}"
    return _Section(title, lines, list(table.columns), table.to_numpy().tolist())


def _conclusion(comparison: RunComparison) -> str:
    if not comparison.shared and not comparison.regressions:
        return " ".join([*comparison.shortfalls, "The runs share no case."])
    counts = comparison.findings.outcome.value_counts(sort=False)
    listed = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    regressions = counted(comparison.regressions, "regression")
    if comparison.shortfalls:  # sentences that say which run is unfinished
        answer = f"{' '.join(comparison.shortfalls)} That is no pass. So far, {regressions}"
    else:
        answer = regressions if comparison.regressions else "No regression"
    return f"{answer} in {counted(comparison.shared, 'shared result')}. {listed or 'No change'}."


def _escaped(text: str) -> str:
    """Escapes Markdown. A zero-width space disarms GitHub's @name, #1, :emoji:, :// and www."""
    marked = re.sub(r"([\\`*_\[\]<>&|~#$!])", r"\\\1", one_line(text))
    return re.sub(r"(@|#|:(?=\S\D)|(?<=www)\.)", "\\1\u200b", marked)  # \D spares times, as 12:30


def _code(text: str) -> str:
    """A table cell as code. A backslash before | gets a space, so that | can then be escaped."""
    line = one_line(text).replace("`", "'").replace("\\|", "\\ |").replace("|", "\\|")
    return f"`{line}`" if line.strip() else ""
