"""Which devices the user's implementations serve, and on which they cannot start."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from suite.adapters.offer import StartFailure
from suite.adapters.spec import Spec
from suite.adapters.survey import offer_of
from suite.cli.common import say
from suite.devices.drivers import environment_for, private_kernel_caches
from suite.devices.survey import Device
from suite.plugin.settings import Settings
from suite.runs.folder import read_run, run_folders
from suite.runs.record import Verdict


class Serving(NamedTuple):
    """The implementations for one device."""

    specs: list[Spec]  # those of its first stage
    startable: list[Spec]  # those of its second stage: one record of a failed start is enough


def servings(settings: Settings, devices: Sequence[Device]) -> list[Serving]:
    """An implementation that serves no device is kept for the first, so that the run fails."""
    # With one device and one stage nothing could be left out, so no implementation is tried.
    if len(devices) == len(settings.stages) == 1:
        return [Serving(settings.specs, settings.specs)]
    found = [Serving([], []) for _ in devices]
    for spec in settings.specs:
        refusals = [_refusal(spec, device, settings) for device in devices]
        serves_none = all(map(_is_unserved, refusals))
        for device, refusal, serving in zip(devices, refusals, found, strict=True):
            is_last_resort = serves_none and serving is found[0]
            may_skip = _is_unserved(refusal) and not is_last_resort
            if refusal and may_skip and not _ran_in_baseline(spec, device, settings):
                say(f"Skipped: {spec.label} on {device.info.title}: {refusal.detail}")
                continue
            serving.specs.append(spec)
            if not refusal:
                serving.startable.append(spec)
    return found


def _refusal(spec: Spec, device: Device, settings: Settings) -> StartFailure | None:
    if spec.has_kernels or not spec.is_users_own:
        return None
    with private_kernel_caches() if settings.options.driver else contextlib.nullcontext():
        environment = environment_for(device.library)
        return offer_of(spec, environment, settings.options.case_timeout).refusal


def _is_unserved(refusal: StartFailure | None) -> bool:
    return refusal is not None and refusal.verdict is Verdict.UNSUPPORTED


def _ran_in_baseline(spec: Spec, device: Device, settings: Settings) -> bool:
    """If it did, then no longer serving the device is a failure, and must not be skipped."""
    baseline = settings.options.baseline
    runs = map(read_run, run_folders(Path(baseline).expanduser())) if baseline else ()
    return any(
        record.ran and record.impl == spec.label
        for run in runs
        if run.setup.device.full_name == device.info.full_name
        for record in run.records.values()
    )
