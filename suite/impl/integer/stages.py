"""The host's side of stage.h. A stage table holds each output channel's output stage, in three
rows: biases, multipliers and shifts."""

from typing import NamedTuple

import numpy as np

from suite.backend.launch import Value
from suite.impl.skeletons.planning import Kernel
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, Parameters
from suite.tensor.types import INT32, UINT8, Array

_USUAL_SUMS = 1 << 29
# With a shift up to the first, a sum of _USUAL_SUMS saturates. The second keeps shifts below 32.
_SATURATING_RIGHT, _USUAL_RIGHT = 18, 28


class _FixedPoint(NamedTuple):  # for each channel
    multipliers: Array
    left: Array
    right: Array


def staged_kernel(file: str, entry: str, params: Parameters, terms: int | None) -> Kernel:
    """For sums of so many products of bytes or, with None, for any sums that the kernel is given.

    Bytes are read as they are, and a clamped code is stored as its low byte, so the build for
    uint8 serves int8 too.
    """
    src = INT32 if terms is None else UINT8
    dst = INT32 if params.output_stage is None else UINT8
    return Kernel(f"integer/{file}", entry, src, dst, {"STAGE": _cheapest_stage(params, terms)})


def limits_of(params: Parameters) -> Value:
    rounds_twice = params.output_stage == DOUBLE_ROUNDING
    return Value(np.array([params.zero_point, *params.clamp, rounds_twice], np.int32))


def stage_table(params: Parameters, extra_bias: int = 0) -> Array:
    table = np.zeros((3, len(params.bias)), np.uint32)
    table[0] = params.bias.view(np.uint32) + np.uint32(extra_bias % (1 << 32))
    if params.output_stage == FLOAT:
        with np.errstate(under="ignore"):
            table[1] = (params.src_scale * params.weight_scales / params.scale).view(np.uint32)
    elif params.output_stage is not None:  # without a stage, the output is the sums
        table[1], left, right = _fixed_point(params)
        # The second rounding belongs to the shift right, which only a negative exponent has.
        rounds_twice = (left == 0) & (params.output_stage == DOUBLE_ROUNDING)
        table[2] = right | (left << 8) | (rounds_twice.astype(np.int64) << 31)
    return table


def _cheapest_stage(params: Parameters, terms: int | None) -> str:
    if params.output_stage in (None, FLOAT):
        return "FLOAT" if params.output_stage else "NO_STAGE"
    _, left, right = _fixed_point(params)
    if terms is None:
        fits = right <= _SATURATING_RIGHT
    else:
        largest_sums = np.abs(params.bias.astype(np.int64)) + terms * 255 * 255
        fits = (largest_sums < _USUAL_SUMS) & (right <= _USUAL_RIGHT)
    return "USUAL_FIXED_POINT" if fits.all() and not left.any() else "FIXED_POINT"


def _fixed_point(params: Parameters) -> _FixedPoint:
    """Each channel's multiplier and shifts, where real = multiplier * 2^(exponent - 31)."""
    real = float(params.src_scale) * params.weight_scales.astype(np.float64) / float(params.scale)
    # Round off 22 of the double's 52 fraction bits. That leaves its exponent and 30 fraction bits.
    rounded_bits = (real.view(np.int64) + (1 << 21)) >> 22
    # A double's bias is 1023. One less gives the exponent for a fraction in [1/2, 1).
    exponents = (rounded_bits >> 30) - 1022
    # Adding 2^30 restores the implicit leading 1. A `real` below 2^-32 rounds every sum to zero.
    multipliers = np.where(exponents < -31, 0, rounded_bits % (1 << 30) + (1 << 30))
    # The kernel shifts left by `left`, right by `right`, and right by one more bit to round. So
    # left - right - 1 = exponent: exponent 0 gives left 1, right 0; -3 gives left 0, right 2.
    left = np.maximum(exponents + 1, 0)
    right = np.clip(-exponents - 1, 0, 30)
    return _FixedPoint(multipliers, left, right)
