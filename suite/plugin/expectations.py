"""The failures that do not fail a run: those in --baseline, and the driver's known ones."""

from pathlib import Path
from typing import NamedTuple

from suite.devices.drivers import intel_runtime_library
from suite.devices.survey import Device
from suite.errors import InputError
from suite.plugin import failure_file
from suite.plugin.baselines import baseline_of
from suite.plugin.settings import Settings
from suite.report.text import counted
from suite.runs.changes import Change, worst_rounds
from suite.runs.claiming import require_writable
from suite.runs.evidence import why_unfinished
from suite.runs.folder import Run
from suite.runs.record import CANNOT_START, Record

# The pip extra `intel` brings Intel's CPU runtime, which fails this probe. `scripts/run` installs
# that driver where it can get no other, and a first run should then pass.
_FAILURES_OF_THE_INTEL_EXTRA = ("builtins-nan_conversions-uint",)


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
        self._baseline = baseline_of(settings, device.info)
        self._file_to_write = _writable(options.write_baseline) if options.write_baseline else None

    def change(self, record: Record) -> Change:
        return self._baseline.change(record)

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
        news = self._baseline.news(run, records)
        return Failures(records, unexpected, news.has_lost_cases, remarks + news.remarks)

    def write_file(self, run: Run) -> list[str]:
        """Carries out --write-baseline after the run's last stage. Returns what to say of it."""
        path, records = self._file_to_write, run.records.values()
        if path is None or run.unstarted_stages:
            return []
        if why := why_unfinished(run):
            return [f"{path} was not written, since the run is unfinished: {why}."]
        if unstarted := [record.impl for record in records if CANNOT_START in record.causes]:
            return [f"{path} was not written, since {unstarted[0]} cannot start."]
        exact = self._settings.options.exact
        added, removed = failure_file.update(path, failure_file.by_trial(records), exact)
        return [f"Wrote {path}: {counted(added, 'failure')} added, {removed:,} removed."]


def _writable(name: str) -> Path:
    """Refuses before the run what could not be written after it, and a file of something else."""
    path = Path(name).expanduser()
    if path.is_dir():
        raise InputError(f"--write-baseline {path} is a folder: name a file")
    require_writable(path.parent)
    if path.exists():
        failure_file.read_lines(path)
    return path
