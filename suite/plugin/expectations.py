"""The failures that do not fail a run: those in --baseline, and the driver's known ones."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from suite.devices.drivers import intel_runtime_library
from suite.devices.survey import Device
from suite.errors import InputError
from suite.plugin.settings import Settings
from suite.runs.changes import Change, change_between, worst_rounds
from suite.runs.device import DeviceInfo
from suite.runs.folder import Run, folder_name, read_run, run_folders
from suite.runs.record import BENCHMARK, VALIDATION, Key, Record, Verdict

# The pip extra `intel` brings Intel's CPU runtime, which fails this probe. `scripts/run` installs
# that driver where it can get no other, and a first run should then pass.
_FAILURES_OF_THE_INTEL_EXTRA = ("builtins-nan_conversions-uint",)
_MOST_LISTED = 20


class Failures(NamedTuple):
    records: list[Record]  # each trial's worst round, whether it failed or not
    unexpected: list[Record]
    has_lost_cases: bool  # some ran in the baseline, and no longer do
    remarks: list[str]  # for the terminal and the page


class Expectations:
    def __init__(self, settings: Settings, device: Device) -> None:
        self._settings, options = settings, settings.options
        # A user who names a driver, a layer or a case gets the plain verdict.
        is_asked_for = options.driver or options.case or options.layer
        is_intel_extra = not is_asked_for and device.library == intel_runtime_library()
        self.known_failures = _FAILURES_OF_THE_INTEL_EXTRA if is_intel_extra else ()
        self._baseline: dict[Key, Record] = {}
        if options.baseline:
            run = _baseline_run(Path(options.baseline).expanduser(), device.info, options.seed)
            self._baseline = worst_rounds(run.stage(VALIDATION) + run.stage(BENCHMARK))

    def change(self, record: Record) -> Change:
        old = self._baseline.get(record.key.in_any_round)
        return change_between(old, record, exact=self._settings.options.exact)

    def failures_of(self, run: Run) -> Failures:
        all_rounds = (record for stage in self._settings.stages for record in run.stage(stage))
        records = list(worst_rounds(all_rounds).values())  # the worst round of each trial
        failed = [record for record in records if record.fails(self._settings.options.exact)]
        known = [record.case for record in failed if record.case in self.known_failures]
        others = [record for record in failed if record.case not in known]
        unexpected = [record for record in others if self.change(record) is not Change.STILL_FAILS]
        remarks = [f"Expected: {case} is a known failure of this driver." for case in known]
        if old_count := len(others) - len(unexpected):
            remarks.append(f"Expected: {old_count:,} of the failures, which the baseline has too.")
        changes: dict[Change, list[Key]] = defaultdict(list)
        for record in records:
            changes[self.change(record)].append(record.key)
        changes[Change.NO_LONGER_RUNS] += self._vanished(run)
        for change in (Change.FIXED, Change.BROKE, Change.NO_LONGER_RUNS):
            if keys := changes[change]:
                remarks.append(f"Since the baseline, {len(keys)} {change.value}:")
                remarks += [f"  {key.case} ({key.impl})" for key in keys[:_MOST_LISTED]]
        lost_cases = changes[Change.NO_LONGER_RUNS]
        return Failures(records, unexpected, has_lost_cases=bool(lost_cases), remarks=remarks)

    def _vanished(self, run: Run) -> Iterator[Key]:
        """Selected validations that ran in the baseline, and that this run has not even planned."""
        if not self._baseline or VALIDATION not in self._settings.stages:
            return
        selected = {case.id for case in self._settings.selection.validation_cases()}
        labels, planned = {spec.label for spec in self._settings.specs}, set(run.planned)
        for key, old in self._baseline.items():
            is_selected = key.stage == VALIDATION and key.impl in labels and key.case in selected
            ran_in_baseline = old.verdict is not Verdict.UNSUPPORTED and not old.is_empty
            if is_selected and ran_in_baseline and key not in planned:
                yield key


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
