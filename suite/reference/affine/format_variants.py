"""Known wrong ways with packed types, float codes and blocks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from suite.reference.affine.functions import dequantize, quantize
from suite.reference.arithmetic import rounded
from suite.reference.layer import Variant
from suite.reference.mistakes import TRUNCATION, in_half, require_applicable
from suite.tensor import types
from suite.tensor.info import TensorInfo
from suite.tensor.packing import is_packed
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT_CODES, Array, DType, bit_width, bits_of, dtype_of

_Encoding = Callable[[Array, DType], Array]  # from quotients to the values of float codes
_HIGH_FIRST = "packed with the high bits first"
_ROWS_PADDED = "each row starts a new byte"


def _float_codes(encode: _Encoding, x: Array, dtype: str, **parameters: Any) -> Array:
    require_applicable(dtype_of(dtype) in FLOAT_CODES)
    info = TensorInfo(x.shape, dtype, **parameters)
    scales, _ = quantization_of(info).broadcastable(x.shape)
    return encode(x.astype(np.float32) / scales, info.dtype).astype(info.dtype)


def _saturated(quotient: Array, dtype: DType) -> Array:
    return np.asarray(np.clip(quotient, *types.code_range(dtype)))


def _rounded_by(rounding: str, quotient: Array, dtype: DType) -> Array:
    limits, quotient = ml_dtypes.finfo(dtype), _saturated(quotient, dtype)
    exponent = np.maximum(np.frexp(quotient)[1] - 1, limits.minexp)  # minexp if subnormal
    ulp = np.ldexp(1.0, exponent - limits.nmant)
    return np.asarray(rounded(quotient / ulp, rounding) * ulp)


def _without_subnormals(codes: Array) -> Array:
    require_applicable(codes.dtype in FLOAT_CODES)
    subnormal = np.abs(codes) < ml_dtypes.finfo(codes.dtype).smallest_normal
    return np.where(subnormal, np.zeros((), codes.dtype), codes)


def _high_bits_first(codes: Array) -> Array:
    require_applicable(is_packed(codes))
    per_byte = 8 // bit_width(codes.dtype)
    padded = np.pad(bits_of(codes).ravel(), (0, -codes.size % per_byte))
    swapped = padded.reshape(-1, per_byte)[:, ::-1].ravel()
    return swapped[: codes.size].view(codes.dtype).reshape(codes.shape)


def _row_padding(codes: Array) -> int:
    """How many elements would fill up the last byte of a row."""
    require_applicable(is_packed(codes) and codes.ndim > 1)
    return int(-codes.shape[-1] % (8 // bit_width(codes.dtype)))


def _written_with_padding(codes: Array) -> Array:
    padding = _row_padding(codes)
    rows = np.pad(bits_of(codes).reshape(-1, codes.shape[-1]), ((0, 0), (0, padding)))
    return rows.ravel()[: codes.size].view(codes.dtype).reshape(codes.shape)


def _read_with_padding(codes: Array) -> Array:
    padding, length = _row_padding(codes), codes.shape[-1]
    flat = np.pad(bits_of(codes).ravel(), (0, codes.size // length * padding))
    return flat.reshape(-1, length + padding)[:, :length].view(codes.dtype).reshape(codes.shape)


def _unsigned(codes: Array, first: int = 0, step: int = 1) -> Array:
    """Every `step`th element from `first` on loses its sign extension."""
    require_applicable(codes.dtype in (types.INT4, types.INT2))
    wide = codes.astype(np.int8).ravel()
    wide[first::step] &= (1 << bit_width(codes.dtype)) - 1
    return wide.reshape(codes.shape)


def _through_int16(codes: Array) -> Array:
    require_applicable(codes.dtype == types.INT32)
    return codes.astype(np.int16)


def _nan_as_a_number(q: Array, scale: Any, **rest: Any) -> Array:
    """Decoded like any other code, float8_e4m3fn's NaN (all ones after the sign) gives ±480."""
    require_applicable(q.dtype == types.FLOAT8_E4M3FN)
    as_number = np.where(bits_of(q) > 127, -480, 480).astype(np.int16)
    return np.where(np.isnan(q), dequantize(as_number, scale, **rest), dequantize(q, scale, **rest))


def _after_quantize(change: Callable[[Array], Array], dtype: str, **rest: Any) -> Array:
    # Every `change` refuses all but packed and float codes. Checking first saves quantizing.
    require_applicable(bit_width(dtype_of(dtype)) < 8 or dtype_of(dtype) in FLOAT_CODES)
    return change(quantize(dtype=dtype, **rest))


def _before_dequantize(change: Callable[[Array], Array], q: Array, **rest: Any) -> Array:
    return dequantize(change(q), **rest)


_SHORT_JOINED = "the short last block takes the parameters of the one before"
_SHORT_UNCOUNTED = "the short last block is not counted"
_FLAT = "blocks taken as runs of the flat tensor"
_INTERLEAVED = "blocks interleaved along the axis"
_BLOCK_MISTAKES = _SHORT_JOINED, _SHORT_UNCOUNTED, _FLAT, _INTERLEAVED


def _with_wrong_block(function: Callable[..., Array], mistake: str, **arguments: Any) -> Array:
    """quantize or dequantize, where elements take the scale and zero point of a wrong block."""
    block_size = arguments.pop("block_size", None)
    require_applicable(block_size and np.size(arguments["scale"]) > 1)
    shape = arguments["x" if "x" in arguments else "q"].shape
    axis = arguments["axis"] % len(shape)
    length, inner_size = shape[axis], math.prod(shape[axis + 1 :])
    block_count, whole_count = math.ceil(length / block_size), length // block_size
    # The tensor is taken as [outer, along, inner], and so its scales are [outer, block, inner].
    outer, along, inner = np.ogrid[: math.prod(shape[:axis]), :length, :inner_size]
    block = along // block_size
    if mistake == _SHORT_JOINED:
        block = np.minimum(block, max(whole_count - 1, 0))
    elif mistake == _INTERLEAVED:
        block = along % block_count
    elif mistake == _SHORT_UNCOUNTED:  # each later outer row then starts too early in the scales
        block_count = whole_count
    flat_index = (outer * block_count + block) * inner_size + inner
    if mistake == _FLAT:  # this mistake ignores the axis, so it replaces the whole index
        flat_index = np.arange(math.prod(shape)) // block_size
    for name in ("scale", "zero_point"):  # an index beyond the end takes the last value
        arguments[name] = np.take(arguments[name], flat_index.reshape(shape), mode="clip")
    return function(block_size=1, **arguments)  # each element now has its own parameters


_FLOAT_ENCODINGS: dict[str, _Encoding] = {
    "no saturation: overflow gives NaN or infinity": lambda quotient, dtype: quotient,
    "infinity is not saturated": lambda quotient, dtype: np.where(
        np.isinf(quotient), quotient, _saturated(quotient, dtype)
    ),
    "ties away from zero": partial(_rounded_by, "half_away"),
    TRUNCATION: partial(_rounded_by, "toward_zero"),
    "rounded twice, through float16": lambda quotient, dtype: in_half(_saturated(quotient, dtype)),
}
_low_unsigned, _high_unsigned = (partial(_unsigned, first=first, step=2) for first in (0, 1))
_SUBNORMAL_CODES = "subnormal codes taken for zero"

QUANTIZE: list[Variant] = [
    *((name, partial(_float_codes, encode)) for name, encode in _FLOAT_ENCODINGS.items()),
    (_SUBNORMAL_CODES, partial(_after_quantize, _without_subnormals)),
    (_HIGH_FIRST, partial(_after_quantize, _high_bits_first)),
    (_ROWS_PADDED, partial(_after_quantize, _written_with_padding)),
    *((name, partial(_with_wrong_block, quantize, name)) for name in _BLOCK_MISTAKES),
]
DEQUANTIZE: list[Variant] = [
    (_SUBNORMAL_CODES, partial(_before_dequantize, _without_subnormals)),
    ("the NaN code read as 480", _nan_as_a_number),
    (_HIGH_FIRST, partial(_before_dequantize, _high_bits_first)),
    (_ROWS_PADDED, partial(_before_dequantize, _read_with_padding)),
    ("no sign extension", partial(_before_dequantize, _unsigned)),
    ("no sign extension of the low nibble", partial(_before_dequantize, _low_unsigned)),
    ("no sign extension of the high nibble", partial(_before_dequantize, _high_unsigned)),
    ("int32 codes cut to 16 bits", partial(_before_dequantize, _through_int16)),
    *((name, partial(_with_wrong_block, dequantize, name)) for name in _BLOCK_MISTAKES),
]
