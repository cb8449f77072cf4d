"""The product of floats and block-scaled integer weights: ONNX Runtime's MatMulNBits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from suite.reference.blocks import allowance, variants
from suite.reference.blocks.functions import matmul_blocks
from suite.reference.blocks.operands import ARITHMETICS, blocks_shape_of, default_zero_point
from suite.reference.layer import Blocks, Call, DerivedNames, product_layer
from suite.tensor.packing import stored_as
from suite.tensor.types import dtype_of

_TABLES = "scale", "zero_point", "offset", "bias"  # each may also be one value, or None
_OPERATION_TYPES = {"int8_rows": "int8", "bfloat16": "float16"}  # by arithmetic, where it differs


def _parameter_bytes(call: Call) -> dict[str, int]:
    arrays = {name: value for name, value in call.parameters.items() if np.ndim(value)}
    return {name: stored_as(np.asarray(value)).nbytes for name, value in arrays.items()}


def _operation_type(call: Call) -> str:
    arithmetic = str(call.parameters.get("arithmetic", "float32"))
    return _OPERATION_TYPES.get(arithmetic, arithmetic)


def _blocks(values: Mapping[str, Any]) -> tuple[object, ...]:
    codes = values["codes"]
    _, blocks = blocks_shape_of(codes, values["block_size"])
    tables = [name for name in _TABLES if isinstance(values[name], list)]
    return blocks, default_zero_point(dtype_of(codes.dtype)), tables


LAYERS = (
    product_layer(
        matmul_blocks,
        "codes",  # the operand that holds the weights
        allowance.products,
        variants=variants.MATMUL,
        is_inexact=True,
        blocks=Blocks(variants.with_lost_blocks, variants.idle_blocks),
        declarable_arithmetics=("float32", "int8", "int8_rows", "float16", "bfloat16"),
        choices={"arithmetic": ARITHMETICS},
        derived_names=[DerivedNames("blocks middle_code tables", _blocks)],
        bytes_read=_parameter_bytes,
        has_cold_constants=True,
        arithmetic=_operation_type,
    ),
)
