"""Asks the loaded driver for its devices. survey.py calls this in a child process."""

import contextlib
import ctypes
import os
from pathlib import Path

import pyopencl as cl

from suite.devices.platforms import describe, find_device, self_test_failure, visible_devices
from suite.devices.survey import Device, Survey
from suite.digests import file_digest
from suite.libraries import loaded_libraries, with_dependencies
from suite.runs.device import DeviceInfo


def default_device() -> DeviceInfo:
    return describe(find_device(None))


def all_devices(library: str) -> Survey:
    loaded_before = loaded_libraries()
    if not (found := visible_devices()):
        return Survey([], {library: _why_no_device(library)})
    # Libraries are listed before the self-test, whose build loads more only if its cache misses.
    loaded = sorted(with_dependencies(loaded_libraries() - loaded_before))
    digest, paths = _library_digest(library, loaded), tuple(map(os.fsencode, loaded))
    devices = [
        Device(describe(device), self_test_failure(device), library, digest, loaded=paths)
        for device in found
    ]
    return Survey(devices, {})


def _library_digest(library: str, loaded: list[Path]) -> str:
    """The digest of the file that the loader found for this name; empty if that is unknown."""
    name = Path(library).resolve().name
    if ".so" not in name:  # as for the system's loader, which names no library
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
