"""A comparison for the terminal, as Markdown and as CSV."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import RenderableType

from suite.report.figures import grouped
from suite.report.summary import plain, table_of
from suite.report.tables import text_cell
from suite.report.text import counted, duration, one_line, shortened, times
from suite.runs.compare import Comparison
from suite.runs.compare.findings import Finding, Outcome, Speed
from suite.runs.folder import Run

_MOST_NEWS, _MOST_OTHERS = 40, 8
_NEWS = list(Outcome)[: list(Outcome).index(Outcome.INCONCLUSIVE)]
_LONGEST_CELL = 120
_NOTABLE_RATIO = 1.2
_CSV_COLUMNS = (
    *("run", "outcome", "regression", "stage", "case", "layer", "impl", "old", "new"),
    *("old_s", "new_s", "ratio", "low", "high", "drift", "p_value", "note"),
)


@dataclass(frozen=True)
class _Section:
    title: str
    lines: Sequence[str] = ()
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    is_heading: bool = False


def for_terminal(found: Sequence[Comparison], alone: Sequence[Run]) -> Iterator[RenderableType]:
    for section in _sections(found, alone):
        title = plain(f"\n{one_line(section.title)}")
        title.stylize("bold")
        yield title
        if section.rows:
            yield table_of(section.headers, section.rows, left=len(section.headers))
        yield from (plain(one_line(line)) for line in section.lines)


def as_markdown(found: Sequence[Comparison], alone: Sequence[Run]) -> str:
    blocks = []
    for section in _sections(found, alone):
        blocks.append(f"{'##' if section.is_heading else '###'} {_escaped(section.title)}")
        if section.rows:
            rows = [[_code(cell) for cell in row] for row in section.rows]
            table = [section.headers, ["---"] * len(section.headers), *rows]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in table))
        blocks += map(_escaped, section.lines)
    return "\n\n".join(blocks) + "\n"


def as_csv(found: Sequence[Comparison], alone: Sequence[Run]) -> str:
    rows = [row for comparison in found for row in _csv_rows(comparison)]
    rows += [{"run": run.folder.name, "outcome": "no counterpart"} for run in alone]
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: text_cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _csv_rows(comparison: Comparison) -> Iterator[dict[str, object]]:
    run = {"run": comparison.new.folder.name}
    for what, old, new in comparison.differences:
        yield {**run, "outcome": "set-up", "note": what, "old": old, "new": new}
    for shortfall in comparison.shortfalls:
        yield {**run, "outcome": Outcome.UNFINISHED.value, "regression": True, "note": shortfall}
    for method, ratio in comparison.speeds.copies.items():
        yield {**run, "outcome": "copy", "note": method, "ratio": ratio}
    for each in comparison.findings:
        yield {
            **run,
            "outcome": each.outcome.value,
            "regression": each.outcome.is_regression,
            **{name: getattr(each.key, name) for name in ("stage", "case", "layer", "impl")},
            **{name: getattr(each, name) for name in ("old", "new", "note")},
            **(vars(each.speed) if each.speed else {}),
        }


def _sections(found: Sequence[Comparison], alone: Sequence[Run]) -> Iterator[_Section]:
    for comparison in found:
        old, new = comparison.old.setup, comparison.new.setup
        title = " against ".join(dict.fromkeys([new.device.title, old.device.title]))
        yield _Section(title, [f"Old: {old.started}. New: {new.started}."], is_heading=True)
        if comparison.differences:
            yield _Section("Set-ups", (), ("differs", "old", "new"), comparison.differences)
        else:
            yield _Section("Set-ups", ["Nothing differs."])
        if pace := list(_pace(comparison)):
            yield _Section("Overall pace, as new time over old", pace)
        for outcome, findings in grouped(comparison.findings, lambda each: each.outcome).items():
            if outcome is not Outcome.SAME_SPEED:
                yield _listing(outcome, findings)
        yield _Section("Result", [_conclusion(comparison)])
    if alone:
        rows = [(run.folder.name, run.setup.device.title) for run in alone]
        yield _Section("Runs without a counterpart", (), ("folder", "device"), rows, True)


def _pace(comparison: Comparison) -> Iterator[str]:
    speeds = comparison.speeds
    for name, ratios in (("Copies", speeds.copies), ("The median case", speeds.typical)):
        if ratios:
            yield f"{name}: {', '.join(f'{n} {times(ratio)}' for n, ratio in ratios.items())}."
    excused = any(each.outcome is Outcome.INCONCLUSIVE for each in speeds.findings)
    if excused and max([*speeds.copies.values(), *speeds.typical.values()]) > _NOTABLE_RATIO:
        yield (
            "Much got slower at once. A busier machine does that, and so does a slower driver or "
            "a lower clock rate. Run the old set-up again: if it keeps its pace, the loss is real."
        )


def _listing(outcome: Outcome, findings: list[Finding]) -> _Section:
    most = _MOST_NEWS if outcome in _NEWS else _MOST_OTHERS
    shown = sorted(findings, key=lambda each: -abs(math.log(each.speed.ratio)) if each.speed else 0)
    if findings[0].speed:
        headers = ["case", "impl", "old", "new", "ratio", "95% interval", "drift", "note"]
    else:
        headers = ["stage", "case", "impl", "old", "new", "note"]
    rows = [[shortened(cell, _LONGEST_CELL) for cell in _row(each)] for each in shown[:most]]
    used = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    return _Section(
        f"{outcome.value.capitalize()}: {len(findings):,}",
        [f"And {len(findings) - most:,} more, which the CSV format lists."] * (len(shown) > most),
        [headers[at] for at in used],
        [[row[at] for at in used] for row in rows],
    )


def _row(finding: Finding) -> list[str]:
    key = finding.key
    if finding.speed:
        return [key.case, key.impl, *_speed_cells(finding.speed), finding.note]
    return [key.stage, key.case, key.impl, finding.old, finding.new, finding.note]


def _speed_cells(speed: Speed) -> list[str]:
    seconds = [duration(each) if each else "" for each in (speed.old_s, speed.new_s)]
    return [
        *seconds,
        times(speed.ratio),
        f"{speed.low:.3g} to {speed.high:.3g}",
        times(speed.drift),
    ]


def _conclusion(comparison: Comparison) -> str:
    if not comparison.shared:
        return " ".join([*comparison.shortfalls, "The runs share no case."])
    counts = Counter(each.outcome for each in comparison.findings)
    listed = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    regressions = len(comparison.regressions)
    answer = counted(regressions, "regression") if regressions else "No regression"
    if comparison.shortfalls:
        so_far = counted(regressions, "regression")
        answer = f"{' '.join(comparison.shortfalls)} That is no pass. So far, {so_far}"
    return f"{answer} in {counted(comparison.shared, 'shared result')}. {listed or 'No change'}."


def _escaped(text: str) -> str:
    """Besides markup, a forge acts on mentions, references and bare addresses."""
    marked = re.sub(r"([\\`*_\[\]<>&|~#$!])", r"\\\1", one_line(text))
    return re.sub(r"(@|#|:(?=\S\D)|(?<=www)\.)", "\\1\u200b", marked)


def _code(text: str) -> str:
    """Nothing is markup in a code span, but the table's own bar."""
    line = one_line(text).replace("`", "'").replace("\\|", "\\ |").replace("|", "\\|")
    return f"`{line}`" if line.strip() else ""
