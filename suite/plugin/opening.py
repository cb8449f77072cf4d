"""Decides where a run is stored, and refuses to overwrite or mix results."""

import datetime
import importlib.metadata
import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

import suite
from suite.adapters.offer import Offer
from suite.adapters.spec import DRIVER_LABEL, SUITE_FOLDER
from suite.devices.survey import Device
from suite.digests import digest_of, file_digest, folder_digest
from suite.errors import InputError
from suite.libraries import library_digests
from suite.plugin.settings import Settings
from suite.plugin.variables import recorded_variables
from suite.runs.claiming import LOCK_FILE
from suite.runs.device import DeviceInfo
from suite.runs.folder import (
    DRIVER_LIBRARY,
    FORMAT,
    SETUP_FILE,
    Run,
    Setup,
    folder_name,
    is_archived,
    read_run,
    run_folders,
)
from suite.runs.record import BENCHMARK, VALIDATION

# A new version of one of these packages could change the reference, the data or the launches.
_PACKAGES = ("numpy", "ml_dtypes", "pyopencl")
# The options that a resumed stage must keep.
_FIXED_OPTIONS = {VALIDATION: ("repeat",), BENCHMARK: ("rounds", "time_failures")}


def folder_in(out: Path, device: DeviceInfo) -> Path:
    is_run_folder = os.path.isfile(out / SETUP_FILE)  # noqa: PTH113  (never raises)
    return out if is_run_folder else out / folder_name(device)


def open_run(folder: Path, setup: Setup, settings: Settings) -> Run:
    """A new run, or the folder's own if this one may join or resume it. Writes nothing yet."""
    resume = settings.options.resume
    if not (folder / SETUP_FILE).exists():
        if resume:
            others = "".join(f"; there is {other.name}" for other in run_folders(folder.parent))
            raise InputError(
                f"--resume: {folder.parent} holds no run of {setup.device.title}{others}"
            )
        if any(file.name != LOCK_FILE for file in folder.glob("*")):
            raise InputError(f"{folder} holds other files: choose another --out")
        return Run(folder, setup, [], {})

    if is_archived(folder):
        raise InputError(f"{folder} is archived: choose another --out, or unpack its results")
    run = read_run(folder)
    taken = [stage for stage in settings.stages if any(key.stage == stage for key in run.planned)]
    if taken and not resume:
        raise InputError(f"{folder} already holds a {taken[0]}: choose another --out, or --resume")
    if differences := _differences(run.setup, setup, taken):
        raise InputError(f"{folder} holds a run that differs in: {', '.join(differences)}")
    run.setup = msgspec.structs.replace(
        run.setup,
        implementations=run.setup.implementations | setup.implementations,
        name=setup.name or run.setup.name,
        # The benchmark's list of nodes wins: only it says which of several equal nodes is timed.
        nodes=(BENCHMARK in settings.stages and setup.nodes) or run.setup.nodes or setup.nodes,
        options=setup.options | run.setup.options,
        stages=tuple(dict.fromkeys(run.setup.stages + setup.stages)),
        offers=run.setup.offers | setup.offers,
        digests=run.setup.digests | setup.digests,
        libraries=run.setup.libraries | setup.libraries,
    )
    return run


def setup_of(
    settings: Settings, device: Device, offers: Mapping[str, Offer], stages: Sequence[str]
) -> Setup:
    """`stages` are all that the command will run on this device, in this process or after it."""
    drivers = settings.options.driver
    digests = {f"package {name}": importlib.metadata.version(name) for name in _PACKAGES}
    digests |= {f"file {n}": file_digest(path) for n, path in settings.selection.files.items()}
    if tunings := [spec.tuning_digest for spec in settings.specs if spec.tuning]:
        digests["tuning"] = digest_of(sorted(tunings))
    if device.library_digest:
        digests[DRIVER_LIBRARY] = device.library_digest
    libraries = {label: offer.libraries for label, offer in offers.items()}
    libraries[DRIVER_LABEL] = library_digests(Path(os.fsdecode(path)) for path in device.loaded)
    host = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return Setup(
        format=FORMAT,
        suite_version=suite.__version__,
        suite_digest=folder_digest(SUITE_FOLDER),
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        seed=settings.options.seed,
        implementations={label: offer.digest for label, offer in offers.items()},
        driver_digest=file_digest(Path(drivers[0]), digits=64) if drivers else None,
        options=dict.fromkeys(settings.stages, settings.stored(device.info)),
        system=f"{device.system}, through an agent from {host}" if device.agent else host,
        device=device.info,
        environment={} if device.agent else recorded_variables(),
        name=settings.options.name or "",
        nodes=settings.selection.nodes,
        stages=tuple(stages),
        offers={name: offer.layers for name, offer in offers.items() if offer.layers is not None},
        digests=digests,
        libraries={label: found for label, found in libraries.items() if found},
    )


def _differences(old: Setup, new: Setup, resumed_stages: list[str]) -> list[str]:
    """The names of all that differs and could change a result."""
    shared = old.implementations.keys() & new.implementations.keys()
    same = {
        "device": (old.device.identity, old.device.driver_version)
        == (new.device.identity, new.device.driver_version),
        "driver": old.driver_digest == new.driver_digest,
        "the driver's libraries": old.libraries.get(DRIVER_LABEL)
        == new.libraries.get(DRIVER_LABEL),
        "seed": old.seed == new.seed,
        "the model's nodes": not (old.nodes and new.nodes)
        or [node.case for node in old.nodes] == [node.case for node in new.nodes],
        "suite": (old.suite_version, old.suite_digest) == (new.suite_version, new.suite_digest),
        "environment variables": old.environment == new.environment,
        "implementations": all(old.implementations[n] == new.implementations[n] for n in shared)
        and all(
            set(old.options[stage]["implementations"]) == set(new.implementations)
            for stage in resumed_stages
        ),
    }
    for stage in resumed_stages:
        for name in _FIXED_OPTIONS[stage]:
            same[name] = old.options[stage].get(name) == new.options[stage].get(name)
    for name, digest in new.digests.items():
        same[name] = old.digests.get(name, digest) == digest
    return [name for name, is_same in same.items() if not is_same]
