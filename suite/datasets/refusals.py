"""Configurations that an operator's `validate` must refuse, and a word that its reason holds."""

import math
from dataclasses import dataclass, field

from suite.tensor.inference import MAX_DEPTH
from suite.tensor.info import TensorInfo


@dataclass(frozen=True)
class Refusal:
    layer: str
    name: str
    operator: str
    infos: tuple[TensorInfo, ...]
    word: str
    options: dict[str, object] = field(default_factory=dict)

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
_BAD_FORMATS = {
    "zero_point_above_int4": (TensorInfo(_MATRIX, "int4", 0.5, 8), "zero_point"),
    "zero_point_above_uint2": (TensorInfo(_MATRIX, "uint2", 0.5, 4), "zero_point"),
    "zero_point_of_float8": (TensorInfo(_MATRIX, "float8_e4m3fn", 0.5, 1), "must be 0"),
    "zero_block_size": (TensorInfo(_MATRIX, "int4", [[1, 2]] * 2, 0, 1, 0), "block_size"),
    "blocks_without_axis": (TensorInfo(_MATRIX, "int4", [[1, 2]] * 2, block_size=2), "axis"),
    "no_scale_for_short_block": (TensorInfo(_MATRIX, "int4", [[1], [2]], 0, 1, 2), "(2, 2)"),
    "flat_block_scales": (TensorInfo(_MATRIX, "int4", [1, 2, 3, 4], 0, 1, 2), "(2, 2)"),
    "block_scales_of_another_axis": (TensorInfo(_MATRIX, "int4", [[1, 2]] * 2, 0, 0, 2), "(1, 3)"),
    "flat_block_zero_points": (
        TensorInfo(_MATRIX, "int4", [[1, 2]] * 2, [1, 2], 1, 2),
        "zero_point",
    ),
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
_INT4, _FLOAT8 = TensorInfo(_MATRIX, "int4", 0.5), TensorInfo(_MATRIX, "float8_e5m2", 0.5)
_WEIGHTS = TensorInfo((4, 3), "int8", [1, 2, 3, 4], axis=0)
_TOO_DEEP = TensorInfo((1, MAX_DEPTH + 1), "float32"), TensorInfo((1, MAX_DEPTH + 1), "int8", 1)
_ROW, _Q8_0_BYTES = TensorInfo((2, 64), "float32"), TensorInfo((2, 68), "uint8")

_BAD_DYNAMIC = {
    "empty": ((TensorInfo((2, 0), "float32"),), "no elements"),
    "integers": ((_Q,), "int8"),
    "signed_codes": ((_X, TensorInfo(_MATRIX, "int8")), "uint8"),
}
_BAD_PRODUCTS = {
    "scalar": ((TensorInfo((), "float32"), _WEIGHTS), "last axis"),
    "integers": ((_Q, _WEIGHTS), "int8"),
    "unsigned_weights": ((_X, TensorInfo((4, 3), "uint8", 1)), "uint8"),
    "transposed_weights": ((_X, TensorInfo((3, 4), "int8", 1)), "[N, K]"),
    "flat_weights": ((_X, TensorInfo((3,), "int8", 1)), "[N, K]"),
    "depth_past_the_limit": (_TOO_DEEP, "131,072"),
    "no_scale": ((_X, TensorInfo((4, 3), "int8")), "scale"),
    "zero_scale": ((_X, TensorInfo((4, 3), "int8", 0)), "scale"),
    "too_few_scales": ((_X, TensorInfo((4, 3), "int8", [1, 2, 3], axis=0)), "scale"),
    "other_output": ((_X, _WEIGHTS, _X), "(2, 4)"),
}
# With the format, and then the word.
_BAD_GGUF_FLOATS = {
    "ragged_row": ((TensorInfo((2, 48), "float32"),), "q8_0", "multiple of 32"),
    "scalar": ((TensorInfo((), "float32"),), "q4_0", "multiple of 32"),
    "integers": ((TensorInfo((2, 64), "int8"),), "q4_0", "int8"),
    "unknown_format": ((_ROW,), "q5_0", "format"),
    "format_that_is_only_read": ((TensorInfo((256,), "float32"),), "q4_k", "format"),
    "other_length": ((_ROW, _Q8_0_BYTES), "q4_0", "(2, 36)"),
}
_BAD_GGUF_BYTES = {
    "ragged_row": ((_Q8_0_BYTES,), "q4_0", "multiple of 18"),
    "part_of_a_block": ((_Q8_0_BYTES,), "q6_k", "multiple of 210"),
    "floats": ((TensorInfo((2, 68), "float32"),), "q8_0", "uint8"),
    "unknown_format": ((_Q8_0_BYTES,), "q5_0", "format"),
    "other_length": ((_Q8_0_BYTES, _X), "q8_0", "(2, 64)"),
}

REFUSALS = [
    *(
        Refusal("quantize", name, "Quantize", (_X, q), word)
        for name, (q, word) in (_BAD_CODES | _BAD_FORMATS).items()
    ),
    *(
        Refusal("dequantize", name, "Dequantize", (q, _X), word)
        for name, (q, word) in (_BAD_CODES | _BAD_FORMATS).items()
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
    Refusal("quantize", "int32_codes", "Quantize", (_X, TensorInfo(_MATRIX, "int32", 1)), "int32"),
    Refusal(
        "quantize",
        "rounding_of_float8",
        "Quantize",
        (_X, _FLOAT8),
        "half_even",
        {"rounding": "half_away"},
    ),
    Refusal(
        "dequantize",
        "zero_point_of_int32",
        "Dequantize",
        (TensorInfo(_MATRIX, "int32", 1, 1), _X),
        "must be 0",
    ),
    Refusal("requantize", "int4_source", "Quantize", (_INT4, _Q), "int4"),
    Refusal("requantize", "float8_output", "Quantize", (_Q, _FLOAT8), "float8_e5m2"),
    *(
        Refusal(layer, name, operator, infos, word)
        for layer, operator, table in (
            ("dynamic_quantize", "DynamicQuantize", _BAD_DYNAMIC),
            ("hybrid_fully_connected", "HybridFullyConnected", _BAD_PRODUCTS),
        )
        for name, (infos, word) in table.items()
    ),
    Refusal(
        "hybrid_fully_connected",
        "short_bias",
        "HybridFullyConnected",
        (_X, _WEIGHTS),
        "bias",
        {"bias": [1.0, 2.0]},
    ),
    *(
        Refusal(layer, name, operator, infos, word, {"format": format})
        for layer, operator, table in (
            ("quantize_gguf", "QuantizeGguf", _BAD_GGUF_FLOATS),
            ("dequantize_gguf", "DequantizeGguf", _BAD_GGUF_BYTES),
        )
        for name, (infos, format, word) in table.items()
    ),
]
