"""What the terminal shows: a few lines after each stage, and the closing summary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import RenderableType
from rich.text import Text

from suite.report import faults, overview, terminal_speed
from suite.report.contents import Contents
from suite.report.results import RUN_IMPL, results_of, rows_of
from suite.report.summary import LONGEST_TEXT, plain, round_trips, table_of
from suite.report.text import counted, one_line, shortened
from suite.runs.changes import worst_rounds
from suite.runs.folder import Run
from suite.runs.record import PROBE_LAYER, Record, Verdict

# Each failing driver and implementation shows at least one cause. Beyond that they share the limit.
_MAX_CAUSES = 6
_FIRST_EXAMPLE_LINES, _LATER_EXAMPLE_LINES = 4, 2
_MAX_REASONS = 3
_MAX_KERNELS = 20
_STYLES = {"PASSED": "bold green", "FAILED": "bold red", "UNFINISHED": "bold yellow"}


def stage_summary(run: Run, stage: str) -> Iterator[RenderableType]:
    records = worst_rounds(run.stage(stage)).values()
    yield from round_trips(records)  # tables of the quantization error in the user's tensors
    probes = [record for record in records if record.layer == PROBE_LAYER]
    is_asked_for = PROBE_LAYER in run.setup.options.get(stage, {}).get("layers", ())
    if probes and (is_asked_for or len(probes) == len(records)):
        profile = overview.profile_of(results_of({"unnamed": run}))
        rows = ((row.topic, row.verdict, row.headline) for row in rows_of(profile))
        yield table_of(["built-in", "verdict", "what the driver does"], rows, left=3)  # left-align
    counts = Counter(record.verdict for record in records)
    if count_texts := [f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict]]:
        lines = [f"{stage.capitalize()}: {', '.join(count_texts)}.", *_why_unsupported(records)]
        yield plain("\n".join(lines))


def _why_unsupported(records: Iterable[Record]) -> Iterator[str]:
    reasons = Counter((record.impl, record.headline) for record in records if not record.ran)
    for (impl, reason), count in reasons.most_common(_MAX_REASONS):
        yield f"  {count:,} unsupported by {shortened(impl, 60)}: {shortened(reason, LONGEST_TEXT)}"
    if len(reasons) > _MAX_REASONS:
        yield f"  The CSV file has {counted(len(reasons) - _MAX_REASONS, 'more reason')}."


def closing_summary(
    runs: Sequence[Run], pages: Sequence[Path], *, passed: bool
) -> Iterator[RenderableType]:
    """What matters most comes last, where it stays on the screen. `passed` means exit status 0."""
    contents = Contents(runs)
    if contents.has_times:
        yield from terminal_speed.speed_summary(contents)
    yield from terminal_speed.model_summary(contents)
    yield from _kernels(contents)
    yield from _failures(contents.failures)
    yield _result(contents, passed) + plain("".join(f"\nReport: {page}" for page in pages))


def _kernels(contents: Contents) -> Iterator[Text]:
    for coverage in contents.coverages:
        title = plain(f"Kernels of {shortened(coverage.impl, 60)} on {coverage.run}\n", "bold")
        lines = [f"  {coverage.sentence}"]
        if unreached := coverage.unreached:
            names = ", ".join(shortened(name, 60) for name in unreached[:_MAX_KERNELS])
            rest = len(unreached) - _MAX_KERNELS
            more = f", and {rest:,} more that the page and kernels.csv list" if rest > 0 else ""
            lines.append(f"  Never launched: {names}{more}.")
        yield Text.assemble(title, plain("\n".join(lines)))


def _failures(failures: pd.DataFrame) -> Iterator[Text]:
    """The commonest causes of each failing driver, and then of each failing implementation."""
    drivers_first = failures.sort_values("is_driver", ascending=False, kind="stable")
    groups = drivers_first.groupby(RUN_IMPL, sort=False)
    limit = max(1, _MAX_CAUSES // max(1, groups.ngroups))
    for _, causes in groups:
        first, *others = rows_of(causes[:limit])
        subject = "the driver itself" if first.is_driver else shortened(first.impl, 60)
        lines = _cause_lines(first, _FIRST_EXAMPLE_LINES)
        lines += [line for row in others for line in _cause_lines(row, _LATER_EXAMPLE_LINES)]
        if len(causes) > limit:
            lines.append(f"  The page has {counted(len(causes) - limit, 'more cause')}.")
        title = plain(f"What fails on {first.run}: {subject}\n", "bold")
        yield Text.assemble(title, plain("\n".join(lines)))


def _cause_lines(row: Any, example_lines: int) -> list[str]:
    verdict = "" if row.verdict == Verdict.FAIL else f" ({row.verdict})"
    reason, layers = (shortened(text, LONGEST_TEXT) for text in (row.reason, row.layers))
    repeats = row.reason, f"In {', '.join(row.failed_in)}."  # the reason names the kernels
    example = [line for line in row.detail.splitlines() if line not in repeats][:example_lines]
    lines = [f"  {counted(row.cases, 'case')}{verdict}:  {reason}  [{layers}]"]
    about = [row.about] if row.about else []  # the shared traits and the error's size
    lines += [f"      {shortened(line, LONGEST_TEXT)}" for line in (*about, *example)]
    return [*lines, f"    $ {one_line(row.replay)}"] if row.replay else lines


def _result(contents: Contents, exits_zero: bool) -> Text:
    runs = overview.statuses(contents)
    state, sentence = overview.headline(contents, runs)
    word = "PASSED" if exits_zero else "FAILED"
    # The exit status excuses known failures, while `state` excuses none.
    any_result_fails = state == overview.FAIL
    has_new_failure = any_result_fails and not exits_zero
    if contents.unfinished and not has_new_failure:
        word, sentence = "UNFINISHED", "It is no pass until --resume has finished it"
    elif exits_zero and any_result_fails:
        are_expected = contents.results.is_expected[contents.results.fails].all()
        sentence = "Every failure was expected" if are_expected else "No new failure in this stage"
    # The run can also fail although no result does, as when a case of the baseline no longer runs.
    elif not exits_zero and state in (overview.PASS, overview.THIN):
        sentence = "No result is wrong; the cause is printed further up"
    permitted = faults.permitted_differences(contents.results)
    width, lines = max((len(run.name) for run in runs), default=0), []
    for run in runs:
        texts, was_probed = [], run.driver.state != overview.UNTESTED
        for status in [run.driver, *run.impls] if was_probed else run.impls:
            # The driver's own status has the label "".
            text = f"{shortened(status.impl, 60) or 'the driver'} {status.text}"
            if not status.tally.failed and (causes := permitted.get((run.name, status.impl))):
                commonest = shortened(next(iter(causes)), 100)
                text += f" ({status.tally['permitted']:,} permitted, such as for {commonest})"
            texts += [text, *(f"  {share}" for share in status.judged_shares)]  # on models
        if why := contents.unfinished.get(run.name):
            texts.append(f"unfinished: {why}")
        for at, text in enumerate(texts):
            lines.append(f"\n  {run.name if at == 0 else '':{width}}  {text}")
    return Text.assemble((word, _STYLES[word]), plain(f": {sentence}.{''.join(lines)}"))
