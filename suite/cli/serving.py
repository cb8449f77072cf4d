"""Which devices the user's implementations serve, and on which they cannot start."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from suite.adapters.spec import Spec
from suite.adapters.survey import Refusal, offer_of
from suite.cli.common import say
from suite.devices.drivers import cache_environment, environment_for
from suite.devices.survey import Device
from suite.plugin.settings import Settings
from suite.runs.folder import read_run, run_folders
from suite.runs.record import Verdict


class Serving(NamedTuple):
    """Of one device."""

    specs: list[Spec]  # those that run there
    startable: list[Spec]  # the others need one stage only, to record why they cannot start


def servings(settings: Settings, devices: Sequence[Device]) -> list[Serving]:
    """An implementation that serves no device stays on the first, where it then lacks evidence."""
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


def _refusal(spec: Spec, device: Device, settings: Settings) -> Refusal | None:
    if spec.has_kernels or not spec.path:
        return None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        environment = environment_for(device.library)
        if settings.options.driver:
            # Two builds of a driver may share a version, and with it the keys of their caches.
            environment |= cache_environment(Path(cache))
        return offer_of(spec, environment, settings.options.case_timeout).refusal


def _is_unserved(refusal: Refusal | None) -> bool:
    return refusal is not None and refusal.verdict is Verdict.UNSUPPORTED


def _ran_in_baseline(spec: Spec, device: Device, settings: Settings) -> bool:
    """Then it is news that the device is no longer served."""
    baseline = settings.options.baseline
    runs = map(read_run, run_folders(Path(baseline).expanduser())) if baseline else ()
    return any(
        record.ran and record.impl == spec.label
        for run in runs
        if run.setup.device.full_name == device.info.full_name
        for record in run.records.values()
    )
