"""Configurations that the Quantize and Dequantize operators must refuse."""

import math
from functools import partial

from suite.datasets.family import refusal_maker
from suite.tensor.info import TensorInfo

_matrix = partial(TensorInfo, (2, 3))  # takes the type, scale, zero point, axis and block size
_X, _Q = _matrix("float32"), _matrix("int8", 0.5)
_PER_AXIS = _matrix("int8", [1, 2], axis=0)
_INT4, _FLOAT8 = _matrix("int4", 0.5), _matrix("float8_e5m2", 0.5)

# By name: invalid codes, and a word that the reason for refusing them must hold.
_BAD_CODES = {
    "no_scale": (_matrix("int8"), "scale"),
    "zero_scale": (_matrix("int8", 0), "scale"),
    "negative_scale": (_matrix("int8", -0.5), "scale"),
    "nan_scale": (_matrix("int8", math.nan), "scale"),
    "infinite_scale": (_matrix("int8", math.inf), "scale"),
    "scale_below_float32": (_matrix("int8", 1e-50), "scale"),
    "one_bad_channel": (_matrix("int8", [1, 0, 1], axis=1), "scale[1]"),
    "zero_point_above_type": (_matrix("int8", 0.5, 128), "zero_point"),
    "zero_point_below_type": (_matrix("uint16", 0.5, -1), "zero_point"),
    "fractional_zero_point": (_matrix("int8", 0.5, 0.5), "zero_point"),
    "scales_without_axis": (_matrix("int8", [1, 2, 3]), "axis"),
    "scales_of_another_axis": (_matrix("int8", [1, 2, 3], axis=0), "axis 0"),
    "zero_points_of_another_axis": (_matrix("int8", 1, [1, 2], 1), "zero_point"),
    "axis_beyond_rank": (_matrix("int8", [1, 2], axis=-3), "axis"),
    "int64_codes": (_matrix("int64", 0.5), "int64"),
    "other_shape": (TensorInfo((3, 2), "int8", 0.5), "shape"),
}
_SCALES = [[1, 2]] * 2  # right for blocks of 2 along axis 1; a reason names the shape it expects
_BAD_FORMATS = {
    "zero_point_above_int4": (_matrix("int4", 0.5, 8), "zero_point"),
    "zero_point_above_uint2": (_matrix("uint2", 0.5, 4), "zero_point"),
    "zero_point_of_float8": (_matrix("float8_e4m3fn", 0.5, 1), "must be 0"),
    "zero_block_size": (_matrix("int4", _SCALES, axis=1, block_size=0), "block_size"),
    "blocks_without_axis": (_matrix("int4", _SCALES, block_size=2), "axis"),
    "no_scale_for_short_block": (_matrix("int4", [[1], [2]], axis=1, block_size=2), "(2, 2)"),
    "flat_block_scales": (_matrix("int4", [1, 2, 3, 4], axis=1, block_size=2), "(2, 2)"),
    "block_scales_of_another_axis": (_matrix("int4", _SCALES, axis=0, block_size=2), "(1, 3)"),
    "flat_block_zero_points": (_matrix("int4", _SCALES, [1, 2], 1, block_size=2), "zero_point"),
}
_BAD = _BAD_CODES | _BAD_FORMATS

_quantize = refusal_maker("quantize", "Quantize")
_dequantize = refusal_maker("dequantize", "Dequantize")
_requantize = refusal_maker("requantize", "Quantize")
REFUSALS = [
    *(_quantize(name, word, _X, q) for name, (q, word) in _BAD.items()),
    *(_dequantize(name, word, q, _X) for name, (q, word) in _BAD.items()),
    *(_requantize(name, word, q, _Q) for name, (q, word) in _BAD_CODES.items()),
    _quantize("float_output", "float32", _X, _X),
    _quantize("unknown_rounding", "rounding", _X, _Q, rounding="up"),
    _quantize("int32_codes", "int32", _X, _matrix("int32", 1)),
    _quantize("rounding_of_float8", "half_even", _X, _FLOAT8, rounding="half_away"),
    _dequantize("integer_output", "int8", _Q, _Q),
    _dequantize("zero_point_of_int32", "must be 0", _matrix("int32", 1, 1), _X),
    _requantize("per_axis_source", "whole tensor", _PER_AXIS, _Q),
    _requantize("per_axis_output", "whole tensor", _Q, _PER_AXIS),
    _requantize("int4_source", "int4", _INT4, _Q),
    _requantize("float8_output", "float8_e5m2", _Q, _FLOAT8),
]
