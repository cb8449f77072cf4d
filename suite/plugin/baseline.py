"""--baseline: an earlier run's failures are expected, so that only news fails."""

from collections.abc import Iterator
from pathlib import Path

from suite.errors import InputError
from suite.plugin.settings import Settings
from suite.runs.changes import Change, change_between, standing
from suite.runs.device import DeviceInfo
from suite.runs.folder import Run, folder_name, read_run, run_folders
from suite.runs.record import VALIDATION, Key, Record


class Baseline:
    def __init__(self, path: Path, settings: Settings, device: DeviceInfo) -> None:
        self._run, self._settings = _run_for(path, device), settings
        self._records = standing(self._run.records.values())
        if self._run.setup.seed != settings.options.seed:
            raise InputError(f"--baseline {path} has seed {self._run.setup.seed}: give the same")
        if self._run.shortfall:
            raise InputError(
                f"--baseline {path} is unfinished: {self._run.shortfall}. Finish it with --resume"
            )

    def change(self, record: Record) -> Change:
        old = self._records.get(record.key.in_any_round)
        return change_between(old, record, exact=self._settings.options.exact)

    def vanished(self, run: Run) -> Iterator[Key]:
        """Selected trials that ran in the baseline, and that this run has not even planned."""
        settings, planned = self._settings, set(run.planned)
        if VALIDATION not in settings.stages:
            return
        selected = {case.id for case in settings.selection.validation_cases()}
        labels = {spec.label for spec in settings.specs}
        for old in self._run.stage(VALIDATION):
            is_gone = change_between(old, None) is Change.NO_LONGER_RUNS and old.key not in planned
            if is_gone and old.impl in labels and old.case in selected:
                yield old.key


def _run_for(path: Path, device: DeviceInfo) -> Run:
    """The only run in `path`. Among several: this driver's, or else this device's."""
    runs = [read_run(folder) for folder in run_folders(path)]
    if not runs:
        raise InputError(f"--baseline {path} holds no run")
    same_driver = [run for run in runs if run.folder.name == folder_name(device)]
    same_device = [run for run in runs if run.setup.device.full_name == device.full_name]
    for candidates in (runs, same_driver, same_device):
        if len(candidates) == 1:
            return candidates[0]
    names = ", ".join(run.folder.name for run in runs)
    raise InputError(f"--baseline {path} holds several runs; name one of: {names}")
