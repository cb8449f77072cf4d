"""Asks the loaded driver for its devices. survey.py calls this in a child process."""

import contextlib
import ctypes
import os
from pathlib import Path

import pyopencl as cl

from suite.devices.platforms import describe, find_device, trial_problem, visible_devices
from suite.devices.survey import Device, Survey
from suite.digests import file_digest
from suite.libraries import loaded_libraries, with_dependencies
from suite.runs.device import DeviceInfo


def default_device() -> DeviceInfo:
    return describe(find_device(None))


def all_devices(library: str) -> Survey:
    earlier = loaded_libraries()
    if not (found := visible_devices()):
        return Survey([], {library: _why_no_device(library)})
    # Before any build: what a build loads depends on the driver's cache.
    loaded = sorted(with_dependencies(loaded_libraries() - earlier))
    digest, paths = _library_digest(library, loaded), tuple(map(os.fsencode, loaded))
    devices = [
        Device(describe(device), trial_problem(device), library, digest, loaded=paths)
        for device in found
    ]
    return Survey(devices, {})


def _library_digest(library: str, loaded: list[Path]) -> str:
    """The digest of the file that the loader found for this name; empty if that is unknown."""
    name = Path(library).resolve().name
    if ".so" not in name:
        return ""
    return next((file_digest(path) for path in loaded if path.name.startswith(name)), "")


def _why_no_device(library: str) -> str:
    with contextlib.suppress(cl.Error, IndexError):
        return f"platform {cl.get_platforms()[0].name} has no device"
    if not library:
        return "no platform"
    try:
        ctypes.CDLL(library)  # the loader keeps quiet about a library that it cannot open
    except OSError as error:
        return str(error)
    return "the library offers no OpenCL platform"
