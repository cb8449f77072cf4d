"""What to install where no device works."""

import platform
import sys


def intel_extra_can_serve() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


def no_device_advice() -> str:
    if sys.platform == "linux":
        driver = "PoCL for the CPU (Debian and Ubuntu: pocl-opencl-icd; Fedora and Arch: pocl)"
    elif sys.platform == "win32":
        driver = "the Intel CPU Runtime for OpenCL Applications"
    else:
        driver = "PoCL for the CPU (Homebrew or conda-forge: pocl)"
    advice = f"no OpenCL device can build and run a kernel. Install your GPU's driver, or {driver}"
    if intel_extra_can_serve():
        advice += ", or Intel's CPU runtime with this package's `intel` extra"
    return advice
