"""What OpenCL promises a kernel, given its device and its build options."""

import functools
import os
import re
from collections.abc import Sequence

from suite.backend.launch import Launch
from suite.devices.drivers import OPTION_VARIABLES
from suite.reference.layer import Rules
from suite.runs.device import DeviceInfo
from suite.sources import code_of

_FAST = "-cl-fast-relaxed-math"
_RELAXING = {_FAST, "-cl-unsafe-math-optimizations"}
_FINITE_ONLY = {_FAST, "-cl-finite-math-only"}
_FLUSHING = {*_RELAXING, "-cl-denorms-are-zero"}


def rules_for(device: DeviceInfo, launches: Sequence[Launch] = ()) -> Rules:
    options = {option for launch in launches for option in launch.options}
    options.update(word for name in OPTION_VARIABLES for word in os.environ.get(name, "").split())
    asks_to_flush = bool(options & _FLUSHING)
    # vload_half and vstore_half need no extension, and may not flush.
    computes_in_half = "cl_khr_fp16" in device.extensions and any(
        _enables_half(launch.source) for launch in launches
    )
    flushes_in_half = computes_in_half and (asks_to_flush or not device.keeps_half_subnormals)
    return Rules(
        quotient_ulps=6.5 if device.embedded_profile else 5.5,
        log2_ulps=4 if device.embedded_profile else 3,
        flushes_float32=asks_to_flush or not device.keeps_subnormals,
        flushes_float16=device.embedded_profile or flushes_in_half,
        relaxed_math=bool(options & _RELAXING),
        finite_only=bool(options & _FINITE_ONLY) or not device.has_inf_nan,
    )


def flushes_in_float16(device: DeviceInfo) -> bool:
    """Whether a runtime may flush float16 subnormals on this device."""
    return device.embedded_profile or not device.keeps_half_subnormals


@functools.lru_cache(maxsize=64)
def _enables_half(source: str) -> bool:
    return bool(re.search(r"EXTENSION\s+cl_khr_fp16\s*:\s*enable", code_of(source)))
