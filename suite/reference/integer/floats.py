"""The bounds for a runtime that dequantizes, computes in floats, and quantizes again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suite.reference import tolerance
from suite.reference.integer.functions import Operands
from suite.reference.integer.stages import multipliers_of
from suite.reference.layer import Band, Rules
from suite.tensor.types import Array

_RULES = {"float32": tolerance.IN_FLOAT32, "float16": tolerance.IN_FLOAT16}
ARITHMETICS = tuple(_RULES)
# Roundings besides those of the sum: of the scales, the operands, the bias and the quotient.
_FURTHER_ROUNDINGS = 16
_CODES = 256


def bands(
    arithmetic: str, rules: Rules, operands: Operands, index: Array, biased: Array
) -> Iterator[Band]:
    """The outputs that float rounding errors can explain.

    `biased` holds the exact sums plus the bias, at the flat indices `index`.
    """
    given, limits = operands.parameters, np.finfo(arithmetic)
    channel = index % operands.shape[-1]
    multiplier = multipliers_of(given, np.float64).real[channel]
    scales = np.array(
        np.broadcast_arrays(given.src_scale, given.weight_scales[channel], given.scale), np.float64
    )
    src_scale, weight_scale, output_scale = scales
    magnitude, terms = _magnitudes(operands, index)
    magnitude = magnitude + np.abs(given.bias[channel].astype(np.int64))

    roundoff, least_normal = float(limits.eps) / 2, float(limits.smallest_normal)
    flushes = rules.flushes_float16 if arithmetic == "float16" else rules.flushes_float32
    underflow = least_normal if flushes else least_normal * roundoff
    roundings = terms + _FURTHER_ROUNDINGS
    # A subnormal scale has fewer digits, which adds to the relative error.
    relative = roundings * roundoff + (underflow / scales * (scales < least_normal)).sum(axis=0)
    # The error bound in codes. The last term allows adding the zero point before rounding.
    bound = relative * magnitude * multiplier + roundings * underflow / output_scale
    bound += _CODES * roundoff

    # With powers of two for scales and small enough sums, floats are exact in any order.
    sum_scale = src_scale * weight_scale
    is_order_free = (np.frexp(scales)[0] == 0.5).all(axis=0)
    is_order_free &= np.minimum(sum_scale, scales.min(axis=0)) >= least_normal
    is_order_free &= (magnitude + _CODES / multiplier) * roundoff <= 1
    center = biased * multiplier + given.zero_point
    low, high = (
        np.where(is_order_free, np.rint(center), whole).clip(*given.clamp)
        for whole in (np.ceil(center - bound - 0.5), np.floor(center + bound + 0.5))
    )
    largest = np.maximum(magnitude * sum_scale, _CODES * scales.max(axis=0))
    overflows = np.maximum(largest, magnitude * multiplier) > limits.max
    yield tolerance.anything(tolerance.OVERFLOW, overflows)
    yield Band(_RULES[arithmetic], low, high)


def _magnitudes(operands: Operands, index: Array) -> tuple[Array, Array | int]:
    """For each sum: the sum of its terms' magnitudes, and the count of terms with a nonzero x."""
    given = operands.parameters
    if operands.weights is None:
        return np.abs(operands.sums_at(index).astype(np.int64)), 0
    x = np.abs(operands.x.astype(np.int16) - given.src_zero_point)
    weights = np.abs(operands.weights.astype(np.int16) - given.weight_zero_point)
    plain = replace(operands, parameters=replace(given, src_zero_point=0, weight_zero_point=0))
    return (
        replace(plain, x=x, weights=weights).sums_at(index).astype(np.int64),
        replace(plain, x=np.sign(x), weights=np.ones_like(weights)).sums_at(index),
    )
