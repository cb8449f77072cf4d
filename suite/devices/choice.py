"""The order of devices, which one a user's words mean, and the advice if none works."""

import platform
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from suite.devices.drivers import cache_folders, conda_pocl
from suite.errors import InputError
from suite.host import write_error
from suite.runs.device import DeviceInfo

T = TypeVar("T")
_NO_DEVICE = "no OpenCL device can build and run a kernel"


def in_listing_order(devices: Iterable[T], info: Callable[[T], DeviceInfo]) -> list[T]:
    """Each device once: GPUs first, then by platform, the newest driver first."""
    unique: dict[object, T] = {}
    for device in devices:
        unique.setdefault(info(device).identity, device)
    newest_first = sorted(unique.values(), key=lambda d: info(d).platform_version, reverse=True)
    return sorted(newest_first, key=lambda d: (info(d).kind != "gpu", info(d).platform.casefold()))


def full_names(devices: Sequence[DeviceInfo]) -> list[str]:
    """A --device value for each device, whatever its index: its title, numbered if repeated."""
    titles = [device.title for device in devices]
    repeats = [titles[:index].count(title) for index, title in enumerate(titles)]
    return [f"{title} #{n + 1}" if n else title for title, n in zip(titles, repeats, strict=True)]


def matching_index(wanted: str, devices: Sequence[DeviceInfo]) -> int:
    """`wanted` is an index, "cpu", "gpu" or part of a name, in any letter case."""
    words = wanted.strip().casefold()
    if words.isdecimal() and int(words) < len(devices):
        return int(words)
    if words in (names := [name.casefold() for name in full_names(devices)]):
        return names.index(words)
    if words in ("cpu", "gpu"):
        found = [index for index, device in enumerate(devices) if device.kind == words]
    elif words.isdecimal() and len(words) < 3:
        # A short number is an index out of range, not part of a name. "4090" does match a name.
        found = []
    else:
        found = [index for index, device in enumerate(devices) if words in device.title.casefold()]
    if len(found) == 1:
        return found[0]
    trouble = f"{len(found)} devices match" if found else "no device matches"
    listing = "".join(f"\n  {index}: {device.title}" for index, device in enumerate(devices))
    raise InputError(f"{trouble} {wanted!r}. The devices are:{listing or ' none'}")


def conda_advice() -> str:
    python = shlex.quote(sys.executable)
    return (
        "To add a current PoCL for the CPU to this Python environment:\n"
        f"  {python} -m pip install py-rattler && {python} -m suite.devices.conda"
    )


def no_device_advice() -> str:
    for folder in cache_folders():
        if error := write_error(folder):
            return (
                f"{_NO_DEVICE}: drivers keep their builds in {folder}, which cannot be written "
                f"({error.strerror}). Mend that, or set HOME or XDG_CACHE_HOME to another folder"
            )
    if sys.platform == "darwin":
        return (
            f"{_NO_DEVICE}. On macOS the pyopencl wheel sees only Apple's own driver. To use PoCL, "
            "install clquant in a conda environment that has conda-forge's pyopencl and pocl"
        )
    advice = f"{_NO_DEVICE}. Install your GPU's driver"
    if sys.platform == "win32":
        return f"{advice}, or the Intel CPU Runtime for OpenCL Applications"
    advice += ", or PoCL for the CPU (Debian and Ubuntu: pocl-opencl-icd; Fedora and Arch: pocl)"
    if platform.machine() == "x86_64":
        advice += ", or Intel's CPU runtime with this package's `intel` extra"
    return advice if conda_pocl() else f"{advice}. {conda_advice()}"
