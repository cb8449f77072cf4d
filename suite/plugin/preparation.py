"""The start of a run: finds the device, surveys the implementations, and claims the run folder."""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest

from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.survey import offer_of, tuned_specs
from suite.devices.drivers import environment_for, intel_extra, private_kernel_caches
from suite.devices.survey import Device
from suite.errors import InputError
from suite.plugin.baseline import Baseline
from suite.plugin.opening import folder_in, open_run, setup_of
from suite.plugin.replay import variables_for_replay
from suite.plugin.settings import Assignment, Settings
from suite.processes import lifetime
from suite.runs.claiming import out_folder, require_writable, sole_writer
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK

# `scripts/run` installs this driver where it can get no other, and a first run should then pass.
_FAILURES_OF_THE_INTEL_EXTRA = ("builtins-nan_conversions-uint",)


class Preparation(NamedTuple):
    run: Run
    assignment: Assignment
    baseline: Baseline | None
    known_failures: tuple[str, ...]  # ids of cases that are expected to fail on this driver
    notes: list[str]  # what was skipped or assumed in the user's files


def prepare(config: pytest.Config, settings: Settings) -> Preparation:
    """Sets up a run. Its temporary folders and its lock are released when pytest ends."""
    options, pytest_flags = settings.options, config.option
    if options.names_several_devices:
        raise InputError("one pytest run tests one device; `clquant run` takes several")
    if BENCHMARK in settings.stages and (pytest_flags.numprocesses or 0) > 1:
        raise InputError("the benchmark runs in one worker: more would time each other")
    if pytest_flags.benchmark_json:
        require_writable(pytest_flags.benchmark_json.parent)
    notes = settings.selection.check()

    resources = contextlib.ExitStack()
    config.add_cleanup(resources.close)
    mailboxes = tempfile.TemporaryDirectory(prefix="clquant-", ignore_cleanup_errors=True)
    resources.enter_context(mailboxes)
    if options.driver:
        resources.enter_context(private_kernel_caches())
    resources.enter_context(lifetime.interrupted_once())
    resources.enter_context(lifetime.owning_children())

    if pytest_flags.clquant_device:
        device = msgspec.json.decode(pytest_flags.clquant_device, type=Device)
    else:
        device = settings.find_device()
    settings = replace(settings, specs=tuned_specs(settings.specs, options.tuning, device.info))
    notes += [note for spec in settings.specs for note in spec.tuning_notes]
    environment = environment_for(device.library)
    offers = {
        spec.label: offer_of(spec, environment, options.case_timeout) for spec in settings.specs
    }
    baseline = None
    if options.baseline:
        baseline = Baseline(Path(options.baseline).expanduser(), settings, device.info)

    folder = folder_in(resources.enter_context(out_folder(settings.out)), device.info)
    if not pytest_flags.collectonly:
        resources.enter_context(sole_writer(folder))
    all_stages = pytest_flags.clquant_stage or settings.stages
    run = open_run(folder, setup_of(settings, device, offers, all_stages), settings)
    extra_ids = {}
    for stage in settings.stages:
        cases = extra_cases(settings.specs, settings.selection, stage, device.info, options.seed)
        extra_ids[stage] = [case.id for case in cases]
    assignment = Assignment(
        device=device,
        variables=variables_for_replay(settings, device),
        offers=offers,
        extra_cases=extra_ids,
        finished=frozenset(run.records),
        mailboxes=mailboxes.name,
        ended=run.ended,
    )
    # A user who names a driver, a layer or a case gets the plain verdict.
    is_asked_for = options.driver or options.case or options.layer
    return Preparation(
        run, assignment, baseline, () if is_asked_for else known_failures(device), notes
    )


def known_failures(device: Device) -> tuple[str, ...]:
    return _FAILURES_OF_THE_INTEL_EXTRA if device.library == intel_extra() else ()
