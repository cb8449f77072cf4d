"""Probes of loads and stores (kernels/memory.cl). Each cites its section of the specification."""

from functools import partial

import numpy as np

from suite.backend.interface import Backend
from suite.harness.probes.experiment import Experiment, Probe, at_every_width, shuffled_and_repeated
from suite.reference.layer import Band
from suite.reference.tolerance import flushed, point
from suite.tensor.types import Array

_TYPES = ("int8", "int16", "float32")
_EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def _flushing(context: Backend, halves: Array) -> list[Band]:
    may_flush = context.info.embedded_profile
    return [point("flushed float16 subnormals", flushed(halves))] if may_flush else []


def _half_loads(context: Backend) -> Experiment:
    halves = shuffled_and_repeated(_EVERY_HALF)
    results, permitted = {"vload_half": halves.astype(np.float32)}, _flushing(context, halves)
    return at_every_width("memory.cl", "HALF_LOADS", halves, results, permitted=permitted)


def _half_stores(context: Backend) -> Experiment:
    """Halves of every exponent, the ties between them, and the floats next to both."""
    # Every 61st finite half (0x7C00 is infinity), then the ends of the subnormal and normal ranges.
    lower = np.append(_EVERY_HALF[1:0x7C00:61], _EVERY_HALF[[1, 2, 0x3FF, 0x400, 0x7BFF]])
    # The distance to the next half: it has 11 significant bits, and its least step is 2^-24.
    steps = np.ldexp(1.0, np.maximum(np.frexp(lower.astype(np.float64))[1] - 11, -24))
    x = np.concatenate([lower, lower + steps / 2, [2.0**-25, 1e-20, 1e6]]).astype(np.float32)
    x = np.concatenate([x, np.nextafter(x, np.float32(0)), np.nextafter(x, np.float32(np.inf))])
    specials = np.array([0, np.inf, -np.inf, np.nan], np.float32)
    x = shuffled_and_repeated(np.concatenate([x, -x, specials]))
    nearest, infinity = x.astype(np.float16), np.float16(np.inf)
    up = np.where(nearest < x, np.nextafter(nearest, infinity), nearest)
    down = np.where(nearest > x, np.nextafter(nearest, -infinity), nearest)
    toward_zero = np.where(x > 0, down, up)
    modes = {"": nearest, "_rte": nearest, "_rtz": toward_zero, "_rtp": up, "_rtn": down}
    results = {f"vstore_half{mode}": halves for mode, halves in modes.items()}
    permitted = _flushing(context, np.stack(list(modes.values()))[:, None])  # [mode, 1, element]
    if context.info.embedded_profile:
        is_default = np.array([mode == "" for mode in modes]).reshape(-1, 1, 1)
        permitted.append(point("rounds toward zero by default", toward_zero, is_default))
    return at_every_width("memory.cl", "HALF_STORES", x, results, permitted=permitted)


def _unaligned(dtype: str, context: Backend) -> Experiment:
    x = shuffled_and_repeated(np.arange(-120, 120).astype(dtype))  # arbitrary values that fit int8
    return at_every_width("memory.cl", "UNALIGNED", x, {"vloadn": x, "vstoren": x})


PROBES = [
    Probe("half", "loads", "The half Data Type", _half_loads),
    Probe("half", "stores", "Vector Data Load and Store Functions", _half_stores),
    *(Probe("unaligned", name, "Alignment of Types", partial(_unaligned, name)) for name in _TYPES),
]
