"""min_max, range_quantize and range_dequantize, as defined."""

import math

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import codes_for, elementwise, extremes
from suite.reference.ranged.operands import BLOCK_RANK, pairs_of, require_ranged_codes
from suite.tensor.arrays import code_array, float_array
from suite.tensor.types import UINT8, Array


def min_max(x: ArrayLike) -> Array:
    """One (min, max) for each block of the last three axes. NaNs are skipped."""
    x = float_array("x", x)
    shape = pairs_of(x).shape  # this validates x too
    return np.stack(extremes(blocks_of(x)), axis=-1).reshape(shape)


def range_quantize(x: ArrayLike) -> tuple[Array, Array]:
    """uint8 clamp(trunc((x - min) / (max - min) * 256)), and the (min, max) pairs."""
    x = float_array("x", x)
    pairs = min_max(x)

    def formula(x: Array, low: Array, high: Array) -> Array:
        return bin_for((x - low) / (high - low))

    return elementwise(formula, UINT8, x, *bounds_of(pairs)), pairs


def range_dequantize(q: ArrayLike, pairs: ArrayLike) -> Array:
    """float32(q) * ((max - min) / 255) + min."""
    q, pairs = code_array("q", q, types=[UINT8]), float_array("pairs", pairs)
    require_ranged_codes(q, pairs)

    def formula(q: Array, low: Array, high: Array) -> Array:
        return np.asarray(q.astype(np.float32) * ((high - low) / np.float32(255)) + low)

    return elementwise(formula, np.float32, q, *bounds_of(pairs))


def bin_for(share: Array) -> Array:
    """Which of 256 equal bins holds this share of a block's range. 1 falls in the last."""
    return codes_for(share * np.float32(256), zero_point=0, bounds=(0, 255), rounding="toward_zero")


def block_count(x: Array) -> int:
    return math.prod(x.shape[:-BLOCK_RANK])


def blocks_of(x: Array) -> Array:
    return x.reshape(block_count(x), math.prod(x.shape[-BLOCK_RANK:]))


def bounds_of(pairs: Array) -> tuple[Array, Array]:
    """The minima and maxima, shaped to broadcast over their blocks."""
    return pairs[..., 0, None, None, None], pairs[..., 1, None, None, None]
