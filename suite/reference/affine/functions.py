"""quantize, dequantize and requantize, as defined."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from suite.reference.arithmetic import codes_for, elementwise
from suite.tensor.arrays import code_array, float_array
from suite.tensor.inference import codes_of, per_tensor_codes_of
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import require_rounding
from suite.tensor.types import FLOATS, Array, code_range, dtype_of, require_type


def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    *,
    axis: int | None = None,
    rounding: str = "half_even",
) -> Array:
    """clamp(round(x / scale) + zero_point). A NaN quotient gives the zero point."""
    x = float_array("x", x)
    require_type("x", x.dtype, FLOATS)
    require_rounding(rounding)
    output = TensorInfo(x.shape, dtype, scale, zero_point, axis)
    parameters = codes_of("the output", output).broadcastable(x.shape)
    bounds = code_range(output.dtype)

    def formula(x: Array, scale: Array, zero_point: Array) -> Array:
        return codes_for(x.astype(np.float32) / scale, zero_point, bounds, rounding)

    return elementwise(formula, output.dtype, x, *parameters)


def dequantize(
    q: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "float32",
    *,
    axis: int | None = None,
) -> Array:
    """float32(q - zero_point) * scale, narrowed to nearest even."""
    q = code_array("q", q, zero_point)
    quantization = codes_of("q", TensorInfo(q.shape, q.dtype, scale, zero_point, axis))
    require_type("the output", dtype_of(dtype), FLOATS)
    return elementwise(values_for, dtype_of(dtype), q, *quantization.broadcastable(q.shape))


def requantize(
    q: ArrayLike,
    src_scale: ArrayLike,
    src_zero_point: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    *,
    rounding: str = "half_even",
) -> Array:
    """quantize(dequantize(q)), with one scale and zero point on each side."""
    q = code_array("q", q, src_zero_point)
    require_rounding(rounding)
    output = TensorInfo(q.shape, dtype, scale, zero_point)
    src = per_tensor_codes_of("q", TensorInfo(q.shape, q.dtype, src_scale, src_zero_point), "src_")
    dst = per_tensor_codes_of("the output", output)

    def formula(q: Array) -> Array:
        quotient = values_for(q, src.scales, src.zero_points) / dst.scales
        return codes_for(quotient, dst.zero_points, code_range(output.dtype), rounding)

    return elementwise(formula, output.dtype, q)


def values_for(q: Array, scale: Array, zero_point: Array) -> Array:
    return np.asarray((q.astype(np.int32) - zero_point).astype(np.float32) * scale)
