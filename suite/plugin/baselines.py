"""What --baseline names: an earlier run, or a file of expected failures."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from suite.errors import InputError
from suite.plugin.failure_file import Failure, by_trial, failure_of, label_as_word, read_lines
from suite.plugin.settings import Settings
from suite.report.text import counted
from suite.runs.changes import Change, change_between, worst_rounds
from suite.runs.device import DeviceInfo
from suite.runs.folder import Run, folder_name, read_run, run_folders
from suite.runs.record import BENCHMARK, CANNOT_START, VALIDATION, Key, Record, Verdict

_MOST_LISTED = 20


class News(NamedTuple):
    remarks: list[str]  # for the terminal and the page
    has_lost_cases: bool  # some ran in the baseline, and no longer do


class Baseline(Protocol):
    def change(self, record: Record) -> Change: ...

    def news(self, run: Run, records: list[Record]) -> News:
        """`records` are each trial's worst round, in the stages that this pytest ran."""


def baseline_of(settings: Settings, device: DeviceInfo) -> Baseline:
    if not settings.options.baseline:
        return _RunBaseline(settings, [])  # it expects no failure, and has no news
    path = Path(settings.options.baseline).expanduser()
    if not path.exists():
        raise InputError(f"--baseline {path}: no such file or folder")
    if not path.is_dir():
        return _FileBaseline(settings, path)
    run = _baseline_run(path, device, settings.options.seed)
    return _RunBaseline(settings, run.stage(VALIDATION) + run.stage(BENCHMARK))


class _RunBaseline:
    def __init__(self, settings: Settings, records: list[Record]) -> None:
        self._settings, self._old = settings, worst_rounds(records)

    def change(self, record: Record) -> Change:
        old = self._old.get(record.key.in_any_round)
        return change_between(old, record, exact=self._settings.options.exact)

    def news(self, run: Run, records: list[Record]) -> News:
        changes: dict[Change, list[Key]] = defaultdict(list)
        for record in records:
            changes[self.change(record)].append(record.key)
        changes[Change.NO_LONGER_RUNS] += self._vanished(run)
        remarks = []
        for change in (Change.FIXED, Change.BROKE, Change.NO_LONGER_RUNS):
            trials = [f"{key.case} ({key.impl})" for key in changes[change]]
            remarks += _listed(f"Since the baseline, {len(trials)} {change.value}:", trials)
        return News(remarks, has_lost_cases=bool(changes[Change.NO_LONGER_RUNS]))

    def _vanished(self, run: Run) -> Iterator[Key]:
        """Selected validations that ran in the baseline, and that this run has not even planned."""
        if not self._old or VALIDATION not in self._settings.stages:
            return
        selected = {case.id for case in self._settings.selection.validation_cases()}
        labels, planned = {spec.label for spec in self._settings.specs}, set(run.planned)
        for key, old in self._old.items():
            is_selected = key.stage == VALIDATION and key.impl in labels and key.case in selected
            ran_in_baseline = old.verdict is not Verdict.UNSUPPORTED and not old.is_empty
            if is_selected and ran_in_baseline and key not in planned:
                yield key


class _FileBaseline:
    def __init__(self, settings: Settings, path: Path) -> None:
        self._settings = settings
        self._name = path.name  # remarks get shared with the run, so they hold no path
        lines = enumerate(read_lines(path), 1)
        self._numbers = {line.failure: number for number, line in lines if line.failure}
        self._trials = {failure.trial for failure in self._numbers}

    def change(self, record: Record) -> Change:
        if not record.fails(self._settings.options.exact):
            return Change.NONE
        # A failed start stands under the first case, whose line must not excuse it.
        if CANNOT_START in record.causes:
            return Change.NEW_FAILURE
        failure = failure_of(record)
        has_improved = record.verdict is Verdict.PERMITTED and failure.trial in self._trials
        is_expected = failure in self._numbers or has_improved
        return Change.STILL_FAILS if is_expected else Change.NEW_FAILURE

    def news(self, run: Run, records: list[Record]) -> News:
        new = (record for record in records if self.change(record) is Change.NEW_FAILURE)
        texts = sorted({failure_of(one).text for one in new if CANNOT_START not in one.causes})
        remarks = _listed(f"{counted(len(texts), 'new failure')}, not in {self._name}:", texts)
        if run.unstarted_stages:  # a line holds for both stages, so the last one reports on it
            return News(remarks, has_lost_cases=False)
        fixed, lost = self._fixed_and_lost(run)
        remarks += self._lines("Fixed, so remove from", fixed)
        remarks += self._lines("Now unsupported, but listed in", lost)
        return News(remarks + self._unmatched(run), has_lost_cases=bool(lost))

    def _fixed_and_lost(self, run: Run) -> tuple[list[Failure], list[Failure]]:
        records_of, fixed, lost = by_trial(run.records.values()), [], []
        exact = self._settings.options.exact
        for failure in self._numbers:
            records = records_of.get(failure.trial)
            if not records or any(failure.is_shown_by(record, exact) for record in records):
                continue
            if all(record.verdict is Verdict.UNSUPPORTED for record in records):
                lost.append(failure)
            else:
                fixed.append(failure)
        return fixed, lost

    def _unmatched(self, run: Run) -> list[str]:
        """Remarks on the lines that match no trial: stale, mistyped, or for other options."""
        planned = {(key.case, label_as_word(key.impl)) for key in run.planned}
        unplanned = [failure for failure in self._numbers if failure.trial not in planned]
        admits = self._settings.selection.admits
        unmatched = [one for one in unplanned if admits(one.case.partition("-")[0], one.case)]
        remarks = self._lines("No such case and label in this run, but in", unmatched)
        labels = sorted({label for _, label in planned})
        if any(failure.label not in labels for failure in unmatched):
            remarks.append(f"This run's labels: {', '.join(labels)}.")
        if left_out := len(unplanned) - len(unmatched):
            remarks.append(
                f"--layer or --case left out {counted(left_out, 'line')} of {self._name}."
            )
        return remarks

    def _lines(self, title: str, failures: list[Failure]) -> list[str]:
        lines = [f"line {self._numbers[failure]}: {failure.text}" for failure in failures]
        return _listed(f"{title} {self._name}:", lines)


def _listed(title: str, entries: list[str]) -> list[str]:
    if not entries:
        return []
    lines = [title, *(f"  {entry}" for entry in entries[:_MOST_LISTED])]
    if len(entries) > _MOST_LISTED:
        lines.append(f"  and {len(entries) - _MOST_LISTED:,} more")
    return lines


def _baseline_run(path: Path, device: DeviceInfo, seed: int) -> Run:
    """The only run in `path`. Among several: this driver's, or else this device's."""
    runs = [read_run(folder) for folder in run_folders(path)]
    if not runs:
        raise InputError(f"--baseline {path} holds no run")
    same_driver = [run for run in runs if run.folder.name == folder_name(device)]
    same_device = [run for run in runs if run.setup.device.full_name == device.full_name]
    run = next((found[0] for found in (runs, same_driver, same_device) if len(found) == 1), None)
    if run is None:
        names = ", ".join(run.folder.name for run in runs)
        raise InputError(f"--baseline {path} holds several runs; name one of: {names}")
    if run.setup.seed != seed:
        raise InputError(f"--baseline {path} has seed {run.setup.seed}: give the same")
    if lack := run.shortfall:
        raise InputError(f"--baseline {path} is unfinished: {lack}. Finish it with --resume")
    return run
