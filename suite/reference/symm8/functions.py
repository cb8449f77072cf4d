"""scale_factor_symm8 and quantize_symm8, as defined."""

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import codes_for, elementwise, extremes
from suite.reference.symm8.operands import scales_of
from suite.tensor.arrays import float_array
from suite.tensor.types import Array

BOUNDS = (-127, 127)


def scale_factor_symm8(x: ArrayLike) -> Array:
    """max(abs(x)) / 127 over the last axis. NaNs are skipped."""
    x = float_array("x", x)
    scales_of(x)  # validates x
    with np.errstate(under="ignore"):
        return np.asarray(largest_magnitudes(x) / np.float32(127))


def quantize_symm8(x: ArrayLike) -> tuple[Array, Array]:
    """int8 clamp(round(x / scale), -127, 127) at each row's scale, and the scales."""
    x = float_array("x", x)
    scales = scale_factor_symm8(x)

    def formula(x: Array, scale: Array) -> Array:
        return code_for(x.astype(np.float32, copy=False) / scale)

    return elementwise(formula, np.int8, x, scales[..., None]), scales


def code_for(quotient: Array) -> Array:
    return codes_for(quotient, 0, BOUNDS, "half_even")


def rows_of(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def largest_magnitudes(x: Array) -> Array:
    return np.reshape(np.abs(extremes(rows_of(x))).max(axis=0), x.shape[:-1])
