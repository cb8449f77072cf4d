"""Asks the loaded driver for its devices. survey.py calls this in a child process."""

import ctypes
import os
from pathlib import Path

import pyopencl as cl

from suite.devices.drivers import VENDORS_VARIABLE
from suite.devices.platforms import describe, find_device, trial_problem, visible_devices
from suite.devices.survey import Answer, Device
from suite.digests import file_digest
from suite.libraries import loaded_libraries, with_dependencies


def default_device() -> Answer:
    return Answer([Device(describe(find_device(None)))])


def all_devices() -> Answer:
    earlier = loaded_libraries()
    found = visible_devices()
    # Before any build: what a build loads depends on the driver's cache.
    loaded = sorted(with_dependencies(loaded_libraries() - earlier)) if found else []
    digest, paths = _library_digest(loaded), tuple(map(os.fsencode, loaded))
    devices = [
        Device(describe(device), trial_problem(device), library_digest=digest, loaded=paths)
        for device in found
    ]
    return Answer(devices) if devices else Answer(problem=_why_no_device())


def _library_digest(loaded: list[Path]) -> str:
    """Of the file that the loader found for the driver's name; empty where that is unknown."""
    name = Path(os.environ.get(VENDORS_VARIABLE, "")).resolve().name
    if ".so" not in name:
        return ""
    return next((file_digest(path) for path in loaded if path.name.startswith(name)), "")


def _why_no_device() -> str:
    try:
        return f"platform {cl.get_platforms()[0].name} has no device"
    except (cl.Error, IndexError):
        pass
    try:
        # The loader keeps quiet about a library that it cannot open.
        ctypes.CDLL(os.environ[VENDORS_VARIABLE])
    except (KeyError, OSError) as error:
        return str(error) if isinstance(error, OSError) else "no platform"
    return "the library offers no OpenCL platform"
