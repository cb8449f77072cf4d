"""The trace for a Python file: layer.c, which the file's OpenCL loader takes up by itself."""

import ctypes
import functools
import os
import shutil
import sys
from pathlib import Path

from suite.adapters.compiling import SHARED, compiled
from suite.agent.source import SOURCE_FOLDER
from suite.devices.drivers import pyopencls_loader
from suite.runs.device import DeviceInfo

_LIBRARY_VARIABLE, NOTES_VARIABLE = "CLQUANT_TRACE", "CLQUANT_TRACE_NOTES"


def trace_variables(device: DeviceInfo) -> dict[str, str]:
    """They put a new process under the trace. Raises InputError if that cannot be compiled."""
    if sys.platform != "linux":
        return {}
    library = str(compiled("trace.so", _write_sources, SHARED))
    # The last layer is nearest to the runtime, so the trace sees what the user's own layers show.
    layers = [*filter(None, [os.environ.get("OPENCL_LAYERS")]), library]
    variables = {
        _LIBRARY_VARIABLE: library,
        "OPENCL_LAYERS": os.pathsep.join(layers),
        "CLQUANT_PLATFORM_NAME": device.platform,
        "CLQUANT_DEVICE_NAME": device.name,
        "CLQUANT_DEVICE_ORDINAL": str(device.ordinal),
    }
    if "PYOPENCL_CTX" in os.environ:  # it counts devices, of which there is now one
        variables["PYOPENCL_CTX"] = "0"
    return variables


def _write_sources(folder: Path) -> None:
    shared = [SOURCE_FOLDER / name for name in ("opencl.h", "trace.h", "trace.c")]
    for file in (*shared, Path(__file__).with_suffix(".c")):
        shutil.copyfile(file, folder / file.name)


@functools.cache
def own_trace() -> ctypes.CDLL | None:
    """The trace of this process, if it has one. Call it before the user's code loads OpenCL."""
    if _LIBRARY_VARIABLE not in os.environ:
        return None
    if loader := pyopencls_loader():
        # Linked code then calls this loader, and not one that may know no layers, such as CUDA's.
        ctypes.CDLL(loader, ctypes.RTLD_GLOBAL)
    trace = ctypes.CDLL(os.environ[_LIBRARY_VARIABLE])
    trace.trace_stop_timing.restype = ctypes.c_char_p
    return trace
