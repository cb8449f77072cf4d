"""The rules that a result is judged by: what OpenCL promises, and the declared arithmetics."""

import functools
import os
import re
from collections.abc import Iterable, Sequence

from suite.adapters.interface import Problem
from suite.backend.launch import Launch
from suite.devices.drivers import OPTION_VARIABLES
from suite.errors import InputError, UnsupportedError
from suite.reference import LAYERS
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
    flushes_in_half = computes_in_half and (asks_to_flush or flushes_in_float16(device))
    return Rules(
        quotient_ulps=6.5 if device.embedded_profile else 5.5,  # a reciprocal, then a product
        log2_ulps=4 if device.embedded_profile else 3,  # the specification's limits
        flushes_float32=asks_to_flush or not device.keeps_subnormals,
        flushes_float16=device.embedded_profile or flushes_in_half,
        relaxed_math=bool(options & _RELAXING),
        finite_only=bool(options & _FINITE_ONLY) or not device.has_inf_nan,
    )


def flushes_in_float16(device: DeviceInfo) -> bool:
    """Whether arithmetic in float16 may flush subnormals on this device, without being asked."""
    return device.embedded_profile or not device.keeps_half_subnormals


@functools.lru_cache(maxsize=64)
def _enables_half(source: str) -> bool:
    return bool(re.search(r"EXTENSION\s+cl_khr_fp16\s*:\s*enable", code_of(source)))


def declared(names: Iterable[object], layer: str) -> tuple[str, ...]:
    """Checks the names of declared arithmetics, and sorts them with the most precise first."""
    offered, names = LAYERS[layer].declarable_arithmetics, [str(name).lower() for name in names]
    for name in names:
        if name not in offered:
            choices = f"it must be one of {', '.join(offered)}" if offered else "it has none"
            raise InputError(f"{name!r} is no arithmetic of {layer}: {choices}")
    return tuple(name for name in offered if name in names)


def judged_arithmetics(own: tuple[str, ...], problem: Problem) -> tuple[str, ...]:
    """The arithmetics that may be met. `own` are those that the implementation declares."""
    has_arithmetic_parameter = "arithmetic" in problem.layer.arguments.parameters
    if not (own and has_arithmetic_parameter):
        return own  # nothing is declared, or this layer's cases cannot ask for an arithmetic
    asked = problem.call.parameters.get("arithmetic", "float32")
    if asked in own:
        return own  # the implementation chooses among these by itself, so meeting any one passes
    if own == ("float32",):
        return (asked,)  # float32 is more precise than the case asks, so the looser bound applies
    raise UnsupportedError(f"it computes in {' or '.join(own)}, and the case asks for {asked}")
