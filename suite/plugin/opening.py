"""Decides where a run is stored, and refuses to overwrite or mix results."""

import datetime
import hashlib
import itertools
import os
import platform
import tempfile
from pathlib import Path

import msgspec

import suite
from suite.adapters.spec import SUITE_FOLDER, folder_digest
from suite.errors import InputError
from suite.plugin.settings import Settings
from suite.runs.device import DeviceInfo
from suite.runs.folder import (
    FORMAT,
    SETUP_FILE,
    Run,
    Setup,
    folder_name,
    is_archived,
    read_run,
    run_folders,
)
from suite.runs.record import BENCHMARK

# Variables that change how kernels are built or run. Those that hold paths are left out.
_BUILD_VARIABLES = (
    "PYOPENCL_BUILD_OPTIONS",
    "POCL_",
    "RUSTICL_",
    "LP_",
    "OCLGRIND_",
    "CL_CONFIG_",
    "AMD_OCL_",
    "IGC_",
    "CLVK_",
    "CUDA_VISIBLE_DEVICES",
)


def new_out_folder() -> Path:
    stamp = datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    names = itertools.chain([stamp], (f"{stamp}_{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("reports", name)).exists())


def open_run(settings: Settings, device: DeviceInfo) -> Run:
    """Nothing is written yet."""
    out = settings.out or new_out_folder()
    setup = _setup(settings, device)
    is_run_folder = os.path.isfile(out / SETUP_FILE)  # noqa: PTH113  (never raises)
    folder = out if is_run_folder else out / folder_name(device)
    require_writable(folder)
    if not (folder / SETUP_FILE).exists():
        if settings.resume:
            others = "".join(f"; there is {each.name}" for each in run_folders(out))
            raise InputError(f"--resume: {out} holds no run of {device.title}{others}")
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files: choose another --out")
        return Run(folder, setup, [], {})

    if is_archived(folder):
        raise InputError(f"{folder} is archived: choose another --out, or unpack its results")
    run = read_run(folder)
    taken = [stage for stage in settings.stages if any(key.stage == stage for key in run.planned)]
    if taken and not settings.resume:
        raise InputError(f"{folder} already holds a {taken[0]}: choose another --out, or --resume")
    if differences := _differences(run.setup, setup, taken):
        raise InputError(f"{folder} holds a run that differs in: {', '.join(differences)}")
    run.setup = msgspec.structs.replace(
        run.setup,
        implementations=run.setup.implementations | setup.implementations,
        options=setup.options | run.setup.options,
    )
    return run


def require_writable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"cannot write to {existing}: {error.strerror}") from None


def _setup(settings: Settings, device: DeviceInfo) -> Setup:
    driver_digest = None
    if settings.driver:
        with Path(settings.driver).open("rb") as library:
            driver_digest = hashlib.file_digest(library, "sha256").hexdigest()
    return Setup(
        format=FORMAT,
        suite_version=suite.__version__,
        suite_digest=folder_digest(SUITE_FOLDER),
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        seed=settings.seed,
        implementations={spec.label: spec.digest() for spec in settings.specs},
        driver_digest=driver_digest,
        options=dict.fromkeys(settings.stages, settings.stored(device)),
        system=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        device=device,
        environment={
            name: value
            for name, value in sorted(os.environ.items())
            if name.startswith(_BUILD_VARIABLES) and not name.endswith(("_DIR", "_PATH", "_LOG"))
        },
    )


def _differences(old: Setup, new: Setup, resumed_stages: list[str]) -> list[str]:
    shared = old.implementations.keys() & new.implementations.keys()
    same = {
        "device": (old.device.identity, old.device.driver_version)
        == (new.device.identity, new.device.driver_version),
        "driver": old.driver_digest == new.driver_digest,
        "seed": old.seed == new.seed,
        "suite": (old.suite_version, old.suite_digest) == (new.suite_version, new.suite_digest),
        "rounds": BENCHMARK not in resumed_stages
        or old.options[BENCHMARK].get("rounds") == new.options[BENCHMARK]["rounds"],
        "environment variables": old.environment == new.environment,
        "implementations": all(old.implementations[n] == new.implementations[n] for n in shared)
        and all(
            set(old.options[stage]["implementations"]) == set(new.implementations)
            for stage in resumed_stages
        ),
    }
    return [name for name, is_same in same.items() if not is_same]
