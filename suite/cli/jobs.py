"""Divides `clquant run` into jobs: one for each device and stage."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.offer import StartFailure
from suite.adapters.spec import Spec
from suite.adapters.survey import offer_of, tuned_specs
from suite.cli.common import say
from suite.datasets.case import Case
from suite.devices.drivers import private_kernel_caches
from suite.devices.survey import Device, survey_named
from suite.errors import InputError
from suite.plugin.options import Options
from suite.plugin.settings import Settings
from suite.runs.folder import REPEAT_PREFIX, folder_name, read_run, run_folders
from suite.runs.record import BENCHMARK, STAGES, VALIDATION, Verdict


class Job(NamedTuple):
    device: Device
    options: Options  # narrowed to this device
    stage: str
    out: Path  # the value of --out that its pytest gets

    @property
    def folder(self) -> Path | None:
        """Its run folder, once it exists: the device's subfolder, or `out` if that holds a run."""
        possible = (self.out, self.out / folder_name(self.device.info))
        return next((folder for folder in run_folders(self.out) if folder in possible), None)


@dataclass
class _Target:
    device: Device
    options: Options  # narrowed to this device
    subfolder: str  # of --out; empty unless an earlier device has the same folder name
    first_stage_specs: list[Spec] = field(default_factory=list)
    # Leaves out those that cannot start, since one record of a failed start is enough.
    second_stage_specs: list[Spec] = field(default_factory=list)


def jobs_of(settings: Settings, out: Path) -> Iterator[Job]:
    targets = list(_targets(settings.options))
    if len(targets) > 1:
        _refuse_failure_files(settings.options, targets)
    for target in targets:  # refuses a bad --tuning file before any device has run
        tuned_specs(settings.specs, settings.options.tuning, target.device.info)
    for spec in settings.specs:
        _assign(spec, targets, settings)
    for target in targets:
        stages = settings.stages
        if len(stages) > 1:  # a stage named with --only runs even if it has no case
            stages = _stages_with_cases(settings, target.device)
        specs_by_stage = target.first_stage_specs, target.second_stage_specs
        for stage, specs in zip(stages, specs_by_stage, strict=False):
            if specs:
                impl = [spec.text for spec in specs] if settings.options.impl else []
                options = replace(target.options, impl=impl)
                yield Job(target.device, options, stage, out / target.subfolder)


def _refuse_failure_files(options: Options, targets: list[_Target]) -> None:
    """Such a file names no device, so one device's failures would excuse another's."""
    reads_file = options.baseline and Path(options.baseline).expanduser().is_file()
    if reads_file or options.write_baseline:
        titles = "".join(f"\n  {target.device.info.title}" for target in targets)
        raise InputError(
            f"a file of expected failures is for one device. Choose one with --device:{titles}"
        )


def _assign(spec: Spec, targets: list[_Target], settings: Settings) -> None:
    """Adds the implementation to the stages that it is to run in on each target."""
    # Only starting a user's program shows if it supports a device. A lone job is never skipped.
    is_program = spec.is_users_own and not spec.has_kernels
    has_several_jobs = len(targets) > 1 or len(settings.stages) > 1
    needs_test_start = is_program and has_several_jobs
    failures = [_start_failure(spec, target) if needs_test_start else None for target in targets]
    supports_none = all(failure and failure.verdict is Verdict.UNSUPPORTED for failure in failures)
    for target, failure in zip(targets, failures, strict=True):
        # If it supports no device, the first device records a failure, so that the run cannot pass.
        must_fail_here = supports_none and target is targets[0]
        if failure is None:  # it starts, or was not tried
            target.first_stage_specs.append(spec)
            target.second_stage_specs.append(spec)
        elif failure.verdict != Verdict.UNSUPPORTED or must_fail_here or _ran_before(spec, target):
            target.first_stage_specs.append(spec)  # one stage records that it cannot start
        else:
            say(f"Skipped: {spec.label} on {target.device.info.title}: {failure.detail}")


def _start_failure(spec: Spec, target: _Target) -> StartFailure | None:
    with private_kernel_caches() if target.options.driver else contextlib.nullcontext():
        return offer_of(spec, target.device, target.options.case_timeout).refusal


def _ran_before(spec: Spec, target: _Target) -> bool:
    """Whether it ran on this device in a --baseline run. If so, it must fail and not be skipped."""
    baseline = target.options.baseline
    runs = map(read_run, run_folders(Path(baseline).expanduser())) if baseline else ()
    return any(
        record.ran and record.impl == spec.label
        for run in runs
        if run.setup.device.full_name == target.device.info.full_name
        for record in run.records.values()
    )


def _stages_with_cases(settings: Settings, device: Device) -> Sequence[str]:
    selection = settings.selection
    has_case_option = bool(selection.globs)

    def ids(stage: str, listed: list[Case]) -> set[str]:
        if has_case_option:  # --case may match only cases that were added for a manifest
            seed = settings.options.seed
            listed = [*listed, *extra_cases(settings.specs, selection, stage, device.info, seed)]
        return {case.id for case in listed}

    validated_ids = ids(VALIDATION, selection.listed_for_validation())
    timed_ids = ids(BENCHMARK, selection.listed_for_benchmark(device.info))
    named_ids = {case.id for case in selection.named_cases}
    if named_ids - validated_ids - timed_ids:  # an id that neither stage lists runs in both
        return STAGES
    if not timed_ids:
        return [VALIDATION]
    if has_case_option and not validated_ids:  # --case matches only cases of the benchmark
        return [BENCHMARK]
    return STAGES


def _targets(options: Options) -> Iterator[_Target]:
    per_driver = [replace(options, driver=[name]) for name in dict.fromkeys(options.driver)]
    per_driver += [replace(options, agent=[name]) for name in dict.fromkeys(options.agent)]
    surveys = [
        (driver_options, survey_named(driver_options.driver, driver_options.agent))
        for driver_options in per_driver or [options]
    ]
    folder_names: list[str] = []
    for driver_options, survey in surveys:
        named_devices = [survey.choose(wanted) for wanted in options.device]
        # If no device works, `choose` raises an error with advice.
        for device in dict.fromkeys(named_devices or survey.working or [survey.choose(None)]):
            folder_names.append(folder_name(device.info))
            repeat = folder_names.count(folder_names[-1])
            subfolder = f"{REPEAT_PREFIX}{repeat}" if repeat > 1 else ""
            yield _Target(device, replace(driver_options, device=[device.name]), subfolder)


def require_unused_folders(jobs: list[Job], resume: bool) -> None:
    """Refuses an --out that holds one of these stages already, before any stage has run."""
    folders = [(job.folder, job.stage) for job in jobs]
    if resume and not any(folder for folder, _ in folders):
        raise InputError("--resume: --out holds no run of these devices and drivers")
    for folder, stage in folders:
        if folder and not resume and any(key.stage == stage for key in read_run(folder).planned):
            raise InputError(f"{folder} already holds a {stage}: choose another --out, or --resume")
