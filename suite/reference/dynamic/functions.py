"""dynamic_quantize, as defined."""

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import codes_for, elementwise, extremes
from suite.reference.dynamic.operands import dynamic_codes_of
from suite.tensor.arrays import float_array
from suite.tensor.types import UINT8, Array

BOUNDS = (0, 255)


def dynamic_quantize(x: ArrayLike) -> tuple[Array, Array, Array]:
    """uint8 codes over the tensor's range and zero, their scale and their zero point."""
    x = float_array("x", x)
    dynamic_codes_of(x)  # validates x
    low, high = range_of(x)
    with np.errstate(all="ignore"):
        scale = np.where(high == low, np.float32(1), (high - low) / np.float32(255))
        zero_point = code_for(-low / scale).astype(UINT8)
    q = elementwise(lambda piece: code_for(piece.astype(np.float32) / scale, zero_point), UINT8, x)
    return q, scale, zero_point


def range_of(x: Array) -> tuple[Array, Array]:
    """The minimum and maximum of x and 0. NaNs are skipped."""
    low, high = extremes(x.reshape(1, -1))
    return np.minimum(low, 0).reshape(()), np.maximum(high, 0).reshape(())


def code_for(quotient: Array, zero_point: Array | int = 0) -> Array:
    return codes_for(quotient, zero_point, BOUNDS, "half_even")
