"""Divides `clquant run` into jobs: one for each device and stage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.survey import tuned_specs
from suite.cli.serving import servings
from suite.datasets.case import Case
from suite.devices.survey import Device, survey_named
from suite.errors import InputError
from suite.plugin.options import Options
from suite.plugin.settings import Settings
from suite.runs.folder import REPEAT_PREFIX, folder_name, read_run, run_folders
from suite.runs.record import BENCHMARK, STAGES, VALIDATION


class Job(NamedTuple):
    device: Device
    options: Options  # narrowed to this device
    stage: str
    place: Path  # its --out

    @property
    def folder(self) -> Path | None:
        """Its run folder, once there is one."""
        own = (self.place, self.place / folder_name(self.device.info))
        return next((folder for folder in run_folders(self.place) if folder in own), None)


def jobs_of(settings: Settings, out: Path) -> Iterator[Job]:
    targets = list(_targets(settings.options))
    devices = [device for device, _, _ in targets]
    for device in devices:  # refuses a bad --tuning file before any device has run
        tuned_specs(settings.specs, settings.options.tuning, device.info)
    for target, serving in zip(targets, servings(settings, devices), strict=True):
        (device, options, subfolder), stages = target, settings.stages
        if len(stages) > 1:
            stages = _stages_with_cases(settings, device)
        # The second stage leaves out an implementation whose failed start the first records.
        for stage, specs in zip(stages, (serving.specs, serving.startable), strict=False):
            impl = [spec.text for spec in specs] if options.impl else []
            if specs:
                yield Job(device, replace(options, impl=impl), stage, out / subfolder)


def _stages_with_cases(settings: Settings, device: Device) -> Sequence[str]:
    """An id that one stage lists runs in that stage alone. One that neither lists runs in both."""
    selection = settings.selection

    def ids(stage: str, listed: list[Case]) -> set[str]:
        added = extra_cases(settings.specs, selection, stage, device.info, settings.options.seed)
        return {case.id for case in (*listed, *(added if selection.globs else ()))}

    judged = ids(VALIDATION, selection.listed_for_validation())
    timed = ids(BENCHMARK, selection.listed_for_benchmark(device.info))
    if any(case.id not in judged | timed for case in selection.named_cases):
        return STAGES
    if not timed:
        return [VALIDATION]
    return [BENCHMARK] if selection.globs and not judged else STAGES


def _targets(options: Options) -> Iterator[tuple[Device, Options, str]]:
    """Each device, the options that choose it, and a subfolder if an earlier one has its name."""
    per_driver = [replace(options, driver=[name]) for name in dict.fromkeys(options.driver)]
    per_driver += [replace(options, agent=[name]) for name in dict.fromkeys(options.agent)]
    surveys = [
        (narrowed, survey_named(narrowed.driver, narrowed.agent))
        for narrowed in per_driver or [options]
    ]
    folder_names: list[str] = []
    for chosen_by, found in surveys:
        named = [found.choose(wanted) for wanted in options.device]
        for device in dict.fromkeys(named or found.working or [found.choose(None)]):
            folder_names.append(folder_name(device.info))
            repeat = folder_names.count(folder_names[-1])
            own = replace(chosen_by, device=[device.name])
            yield device, own, f"{REPEAT_PREFIX}{repeat}" if repeat > 1 else ""


def require_room(jobs: list[Job], resume: bool) -> None:
    """Refuses an --out that holds one of these stages already, before any stage has run."""
    folders = [(job.folder, job.stage) for job in jobs]
    if resume and not any(folder for folder, _ in folders):
        raise InputError("--resume: --out holds no run of these devices and drivers")
    for folder, stage in folders:
        if folder and not resume and any(key.stage == stage for key in read_run(folder).planned):
            raise InputError(f"{folder} already holds a {stage}: choose another --out, or --resume")
