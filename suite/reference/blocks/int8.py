"""How far a kernel may move x by quantizing it to int8.

A *group* is the elements that share a step, and a *grouping* lists where a row's groups start.
"""

import numpy as np

from suite.reference.matmul.terms import LARGEST_CODE, LARGEST_HALF
from suite.reference.tolerance import is_power_of_two
from suite.tensor.types import Array

_LENGTHS = (16, 32, 64, 128, 256)
_LEAST_PEAK = 0.001  # OpenVINO takes no smaller one
_STEP_ERROR = 2.0**-10  # of a step in float16, and of one more rounding to that type


def groupings(k: int, block_size: int, arithmetic: str) -> list[Array]:
    """The legal ones: the weights' blocks, or a usual length along the row or within blocks."""
    positions = np.arange(k)
    lengths = (*_LENGTHS, k) if arithmetic == "int8_rows" else _LENGTHS
    masks = [positions % length == 0 for length in (*lengths, block_size)]
    masks += [positions % block_size % length == 0 for length in _LENGTHS]
    return [np.flatnonzero(mask) for mask in {mask.tobytes(): mask for mask in masks}.values()]


def steps_in(x: Array, starts: Array) -> Array:
    """Each element's step, which takes the largest magnitude of its group to 127."""
    peaks = np.maximum.reduceat(np.abs(x), starts, axis=1)
    return np.asarray((peaks / LARGEST_CODE).repeat(np.diff(starts, append=x.shape[1]), axis=1))


def errors(x: Array, block_size: int, arithmetic: str, underflow: float) -> tuple[Array, Array]:
    """Each element's greatest error, and for each row whether all its legal steps are exact.

    Such a row errs only by what a legal grouping really loses. `underflow` is float16's error.
    """
    largest_steps, losses = np.zeros((2, *x.shape))
    has_exact_steps = np.ones((len(x), 1), bool)
    for starts in groupings(x.shape[1], block_size, arithmetic):
        steps = steps_in(x, starts)
        is_exact = is_power_of_two(steps) & (steps >= 2.0**-14) & (steps <= LARGEST_HALF)
        has_exact_steps &= (is_exact | (steps == 0)).all(axis=1, keepdims=True)
        largest_steps, losses = (
            np.maximum(largest_steps, steps),
            np.maximum(losses, _lost(x, steps)),
        )
    if arithmetic == "int8_rows":  # with a zero point, the step is a 255th of the row's range
        spans = x.max(axis=1, initial=0, keepdims=True) - x.min(axis=1, initial=0, keepdims=True)
        losses = np.maximum(losses, _lost(x, spans / 255))
    half_steps = np.maximum(largest_steps, _LEAST_PEAK / LARGEST_CODE) / 2
    at_worst = half_steps + LARGEST_CODE * underflow + _STEP_ERROR * np.abs(x)
    return np.where(has_exact_steps, losses, at_worst * (x != 0)), has_exact_steps


def _lost(x: Array, steps: Array) -> Array:
    return np.asarray(np.abs(x - np.nan_to_num(np.rint(x / steps)) * steps))
