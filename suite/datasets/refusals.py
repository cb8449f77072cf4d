"""Configurations that an operator's `validate` must refuse, and a word that its reason holds."""

import math
from dataclasses import dataclass, field

from suite.tensor.info import TensorInfo


@dataclass(frozen=True)
class Refusal:
    layer: str
    name: str
    operator: str
    infos: tuple[TensorInfo, ...]
    word: str
    options: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.layer}-refuses-{self.name}"


_MATRIX, _BLOCKS = (2, 3), (2, 3, 4, 5)
_X, _Q = TensorInfo(_MATRIX, "float32"), TensorInfo(_MATRIX, "int8", 0.5)
_BLOCK_X, _BLOCK_Q = TensorInfo(_BLOCKS, "float32"), TensorInfo(_BLOCKS, "uint8")
_PAIRS = TensorInfo((2, 2), "float32")

_BAD_CODES = {
    "no_scale": (TensorInfo(_MATRIX, "int8"), "scale"),
    "zero_scale": (TensorInfo(_MATRIX, "int8", 0), "scale"),
    "negative_scale": (TensorInfo(_MATRIX, "int8", -0.5), "scale"),
    "nan_scale": (TensorInfo(_MATRIX, "int8", math.nan), "scale"),
    "infinite_scale": (TensorInfo(_MATRIX, "int8", math.inf), "scale"),
    "scale_below_float32": (TensorInfo(_MATRIX, "int8", 1e-50), "scale"),
    "one_bad_channel": (TensorInfo(_MATRIX, "int8", [1, 0, 1], axis=1), "scale[1]"),
    "zero_point_above_type": (TensorInfo(_MATRIX, "int8", 0.5, 128), "zero_point"),
    "zero_point_below_type": (TensorInfo(_MATRIX, "uint16", 0.5, -1), "zero_point"),
    "fractional_zero_point": (TensorInfo(_MATRIX, "int8", 0.5, 0.5), "zero_point"),
    "scales_without_axis": (TensorInfo(_MATRIX, "int8", [1, 2, 3]), "axis"),
    "scales_of_another_axis": (TensorInfo(_MATRIX, "int8", [1, 2, 3], axis=0), "axis 0"),
    "zero_points_of_another_axis": (TensorInfo(_MATRIX, "int8", 1, [1, 2], 1), "zero_point"),
    "axis_beyond_rank": (TensorInfo(_MATRIX, "int8", [1, 2], axis=-3), "axis"),
    "int64_codes": (TensorInfo(_MATRIX, "int64", 0.5), "int64"),
    "other_shape": (TensorInfo((3, 2), "int8", 0.5), "shape"),
}
_BAD_BLOCKS = {
    "rank_2": (_X, "rank"),
    "float16": (TensorInfo(_BLOCKS, "float16"), "float16"),
    "empty_block": (TensorInfo((2, 3, 0, 5), "float32"), "no elements"),
}
_BAD_ROWS = {
    "scalar": (TensorInfo((), "float32"), "last axis"),
    "empty_row": (TensorInfo((2, 0), "float32"), "last axis"),
    "integers": (_Q, "int8"),
}
_PER_AXIS = TensorInfo(_MATRIX, "int8", [1, 2], axis=0)

REFUSALS = [
    *(
        Refusal("quantize", name, "Quantize", (_X, q), word)
        for name, (q, word) in _BAD_CODES.items()
    ),
    *(
        Refusal("dequantize", name, "Dequantize", (q, _X), word)
        for name, (q, word) in _BAD_CODES.items()
    ),
    *(
        Refusal("requantize", name, "Quantize", (q, _Q), word)
        for name, (q, word) in _BAD_CODES.items()
    ),
    Refusal("quantize", "float_output", "Quantize", (_X, _X), "float32"),
    Refusal("quantize", "unknown_rounding", "Quantize", (_X, _Q), "rounding", {"rounding": "up"}),
    Refusal("dequantize", "integer_output", "Dequantize", (_Q, _Q), "int8"),
    Refusal("requantize", "per_axis_source", "Quantize", (_PER_AXIS, _Q), "whole tensor"),
    Refusal("requantize", "per_axis_output", "Quantize", (_Q, _PER_AXIS), "whole tensor"),
    *(
        Refusal(layer, name, operator, (x,), word)
        for layer, operator, table in (
            ("min_max", "MinMax", _BAD_BLOCKS),
            ("range_quantize", "RangeQuantize", _BAD_BLOCKS),
            ("scale_factor_symm8", "ScaleFactorSymm8", _BAD_ROWS),
            ("quantize_symm8", "QuantizeSymm8", _BAD_ROWS),
        )
        for name, (x, word) in table.items()
    ),
    Refusal("min_max", "other_pairs", "MinMax", (_BLOCK_X, _X), "pairs"),
    Refusal("range_quantize", "float_codes", "RangeQuantize", (_BLOCK_X, _BLOCK_X), "uint8"),
    Refusal("range_dequantize", "other_pairs", "RangeDequantize", (_BLOCK_Q, _X), "pairs"),
    Refusal("range_dequantize", "float_codes", "RangeDequantize", (_BLOCK_X, _PAIRS), "uint8"),
    Refusal("scale_factor_symm8", "other_scales", "ScaleFactorSymm8", (_X, _X), "scales"),
    Refusal("quantize_symm8", "float_codes", "QuantizeSymm8", (_X, _X), "int8"),
]
