"""quantize, dequantize and requantize, as defined."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from suite.reference.affine.operands import codes_of, per_tensor_codes_of
from suite.reference.arithmetic import codes_for, elementwise
from suite.tensor import types
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import Quantization, blocks_shape, require_rounding
from suite.tensor.types import FLOAT_CODES, Array, DType, Shape, bits_of, code_range, dtype_of

# Looking a code up is several times faster than converting it.
_WIDENED = {
    dtype: np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32) for dtype in FLOAT_CODES
}


def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    *,
    axis: int | None = None,
    block_size: int | None = None,
    rounding: str = "half_even",
) -> Array:
    """clamp(round(x / scale) + zero_point). A NaN quotient gives the zero point.

    A float code is the nearest finite one. NaN stays NaN where the type has one.
    """
    x = float_array("x", x)
    types.require_type("x", x.dtype, types.FLOATS)
    output = TensorInfo(x.shape, dtype, scale, zero_point, axis, block_size)
    require_rounding(rounding, output.dtype)
    quantization = codes_of("the output", output)

    def formula(x: Array, scale: Array, zero_point: Array) -> Array:
        return encoded(x.astype(np.float32, copy=False) / scale, zero_point, output.dtype, rounding)

    return _by_channel(formula, output.dtype, x, quantization)


def dequantize(
    q: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "float32",
    *,
    axis: int | None = None,
    block_size: int | None = None,
) -> Array:
    """float32(q - zero_point) * scale, narrowed to nearest even."""
    q = code_array("q", q, zero_point, (*types.INTEGERS, types.INT32))
    source = TensorInfo(q.shape, q.dtype, scale, zero_point, axis, block_size)
    quantization = codes_of("q", source, types=types.READABLE_CODES)
    types.require_type("the output", dtype_of(dtype), types.FLOATS)
    return _by_channel(values_for, dtype_of(dtype), q, quantization)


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


def encoded(quotient: Array, zero_point: Array | int, dtype: DType, rounding: str) -> Array:
    if dtype not in FLOAT_CODES:
        return codes_for(quotient, zero_point, code_range(dtype), rounding)
    if dtype == types.FLOAT4_E2M1FN:  # it has no NaN
        quotient = np.where(np.isnan(quotient), np.float32(0), quotient)
    return np.asarray(np.clip(quotient, *code_range(dtype)).astype(dtype))


def values_for(q: Array, scale: Array, zero_point: Array) -> Array:
    if q.dtype in FLOAT_CODES:
        return np.asarray(_WIDENED[q.dtype].take(bits_of(q)) * scale)
    return np.asarray((q.astype(np.int32) - zero_point).astype(np.float32) * scale)


def _by_channel(
    formula: Callable[..., Array], dtype: DType, source: Array, quantization: Quantization
) -> Array:
    """Applies `formula(element, scale, zero point)` with each element's own parameters."""
    if quantization.axis is None:
        # Passed as operands, these two scalars would be copied for every element.
        only = quantization.broadcastable(())
        return elementwise(lambda piece: formula(piece, *only), dtype, source)
    result = np.empty(source.shape, dtype)
    for index, shape, *parameters in pieces_of(quantization, source.shape):
        piece = source[index].reshape(shape)
        elementwise(formula, dtype, piece, *parameters, out=result[index].reshape(shape))
    return result


def pieces_of(quantization: Quantization, shape: Shape) -> list[tuple[Any, Shape, Array, Array]]:
    """Splits a tensor into its whole blocks and its short last blocks. Without blocks, one piece.

    Each piece is (index, piece_shape, scales, zero_points). The last two broadcast over the view
    `tensor[index].reshape(piece_shape)`.
    """
    axis, size = quantization.axis, quantization.block_size
    if axis is None or size is None:
        return [(..., shape, *quantization.broadcastable(shape))]
    scales, zero_points = (
        np.expand_dims(array.reshape(blocks_shape(shape, axis, size)), axis + 1)
        for array in (quantization.scales, quantization.zero_points)
    )
    earlier_axes = (slice(None),) * axis  # an index that takes all of them
    whole_blocks, remainder = divmod(shape[axis], size)
    spans = [(0, whole_blocks, size)]  # the first block, the count of blocks, and their length
    if remainder:
        spans.append((whole_blocks, 1, remainder))
    pieces = []
    for first, count, length in spans:
        elements = (*earlier_axes, slice(first * size, first * size + count * length))
        blocks = (*earlier_axes, slice(first, first + count))
        piece_shape = (*shape[:axis], count, length, *shape[axis + 1 :])
        pieces.append((elements, piece_shape, scales[blocks], zero_points[blocks]))
    return pieces
