"""What to do where no device works."""

import platform
import shlex
import sys

from suite.devices.drivers import cache_folders, conda_pocl
from suite.host import write_error

_NO_DEVICE = "no OpenCL device can build and run a kernel"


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
    if sys.platform == "win32":
        return (
            f"{_NO_DEVICE}. Install your GPU's driver, "
            "or the Intel CPU Runtime for OpenCL Applications"
        )
    advice = (
        f"{_NO_DEVICE}. Install your GPU's driver, or PoCL for the CPU "
        "(Debian and Ubuntu: pocl-opencl-icd; Fedora and Arch: pocl)"
    )
    if platform.machine() == "x86_64":
        advice += ", or Intel's CPU runtime with this package's `intel` extra"
    return advice if conda_pocl() else f"{advice}. {conda_advice()}"
