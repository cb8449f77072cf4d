"""A run's exit status. It follows from the records, so it covers those before a resume too."""

from collections import defaultdict

from pytest import ExitCode  # noqa: PT013

from suite.plugin.baseline import Baseline
from suite.plugin.settings import Settings
from suite.runs.changes import Change, standing
from suite.runs.folder import Run
from suite.runs.record import COPY_LAYER, VALIDATION, Key, Record

_MOST_LISTED = 20


def outcome_of(
    run: Run, settings: Settings, baseline: Baseline | None, status: int
) -> tuple[int, list[str]]:
    """From pytest's own status to the run's, and the lines that explain it."""
    records = [each for stage in settings.stages for each in standing(run.stage(stage)).values()]
    missing = {key.in_any_round for key in run.missing if key.stage in settings.stages}
    lines = []
    if missing:
        lines.append(
            f"Incomplete: {len(missing)} cases did not finish. "
            f"The same command with `--out {run.folder.parent} --resume` finishes them."
        )
    if status not in (ExitCode.OK, ExitCode.TESTS_FAILED, ExitCode.NO_TESTS_COLLECTED):
        return status, lines
    if not records and not missing:
        return ExitCode.USAGE_ERROR, ["No case matches these options."]

    failed = [record for record in records if record.verdict.fails(settings.exact)]
    news = False
    if baseline:
        failed = [record for record in failed if baseline.change(record) is not Change.STILL_FAILS]
        changes = _changes(run, records, baseline)
        news = bool(changes[Change.NO_LONGER_RUNS])
        for change in (Change.FIXED, Change.BROKE, Change.NO_LONGER_RUNS):
            if keys := changes[change]:
                lines.append(f"Since the baseline, {len(keys)} {change.value}:")
                lines += [f"  {key.case} ({key.impl})" for key in keys[:_MOST_LISTED]]
    subjects = [record for record in records if record.layer != COPY_LAYER] or records
    # A kernel that was validated, but takes none of the benchmark's cases, has still been judged.
    everything = [*subjects, *run.stage(VALIDATION)]
    judged = any(record.ran for record in everything)
    if subjects and not any(record.ran for record in subjects):
        what = "timed" if judged else "judged"
        lines.append(f"Nothing was {what}: all is unsupported. The first: {subjects[0].headline}")
    if failed:
        lines.append(f"{len(failed)} of {len(records)} results fail.")
    bad = failed or news or missing or not judged or status == ExitCode.TESTS_FAILED
    return (ExitCode.TESTS_FAILED if bad else ExitCode.OK), lines


def _changes(run: Run, records: list[Record], baseline: Baseline) -> dict[Change, list[Key]]:
    changes: dict[Change, list[Key]] = defaultdict(list)
    for record in records:
        changes[baseline.change(record)].append(record.key)
    changes[Change.NO_LONGER_RUNS] += baseline.vanished(run)
    return changes
