"""ONNX's products of floats and quantized weights: MatMulNBits, and the QDQ form."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from suite.datasets.nodes import operations
from suite.datasets.nodes.graphs import Codes, ModelTensor, NotCoveredError, Operation, constant
from suite.datasets.nodes.onnx_options import attributes_of
from suite.datasets.nodes.onnx_products import as_rows
from suite.tensor.packing import unpacked
from suite.tensor.types import FLOAT16, UINT2, UINT4, UINT8, DType, bit_width

_CODE_TYPES = {2: UINT2, 4: UINT4, 8: UINT8}  # by `bits`
_ARITHMETICS = {1: "float32", 2: "float16", 3: "bfloat16", 4: "int8"}  # by `accuracy_level`


def matmul_nbits(node: Any, input_at: Callable[[int], ModelTensor | None]) -> Operation:
    x, stored, scale, zero_point, group_index, bias = map(input_at, range(6))
    if not (x and stored and scale):
        raise ValueError("it lacks one of its first three inputs")
    attributes = attributes_of(node)
    n, k, block_size = attributes["N"], attributes["K"], attributes["block_size"]
    if not (dtype := _CODE_TYPES.get(bits := attributes.get("bits", 4))):
        raise NotCoveredError(f"its codes have {bits} bits, and the layer takes 2, 4 or 8")
    if group_index:
        raise NotCoveredError("its g_idx puts the weights of a block apart")
    if stored.dtype != UINT8:
        raise NotCoveredError(f"its weights are stored as {stored.dtype}")
    if min(n, k, block_size) < 1 or block_size * bits % 8:
        raise ValueError(f"its N, K and block_size are {n}, {k} and {block_size}")
    blocks = math.ceil(k / block_size)
    codes = _unpacked_rows("weights", stored, dtype, (n, k), blocks * block_size)
    if zero_point and zero_point.dtype == UINT8:
        zero_point = _unpacked_rows("zero points", zero_point, dtype, (n, blocks), blocks)
    for name, table in (("scales", scale), ("zero points", zero_point)):
        if table and math.prod(table.shape) != n * blocks:
            raise ValueError(f"its {name} do not fit its N and K")
    tables = scale.reshaped((n, blocks)), zero_point and zero_point.reshaped((n, blocks))
    arithmetic = _ARITHMETICS.get(attributes.get("accuracy_level", 0), _own_arithmetic(x))
    return operations.matmul_blocks(x, Codes(codes, *tables, 1, block_size), bias, arithmetic)


def qdq_product(node: Any, x: ModelTensor, weights: Codes, bias: ModelTensor | None) -> Operation:
    """A Gemm or a MatMul of floats, whose weights come from a DequantizeLinear."""
    if weights.block_size and len(weights.tensor.shape) != 2:
        raise NotCoveredError("its second input is not one matrix")
    attributes = attributes_of(node)
    scale = weights.scale
    zero_point = weights.zero_point or constant(np.zeros((), weights.tensor.dtype))  # in any type
    if weights.block_size and not attributes.get("transB"):
        scale, zero_point = _transposed(scale), _transposed(zero_point)
    rows = as_rows(attributes, weights)
    weights = Codes(rows.tensor, scale, zero_point, rows.axis, rows.block_size)
    return operations.matmul_blocks(x, weights, bias, _own_arithmetic(x))


def _own_arithmetic(x: ModelTensor) -> str:
    """Where a node says nothing else, it may compute in its input's type."""
    return "float16" if x.dtype == FLOAT16 else "float32"


def _transposed(tensor: ModelTensor) -> ModelTensor:
    read = tensor.read
    return ModelTensor(tensor.shape[::-1], tensor.dtype, read and (lambda: read().T.copy()))


def _unpacked_rows(
    what: str, stored: ModelTensor, dtype: DType, shape: tuple[int, int], stored_length: int
) -> ModelTensor:
    """Each row holds `stored_length` codes, low bits first, and is padded to whole bytes."""
    (rows, length), read = shape, stored.read
    per_byte = 8 // bit_width(dtype)
    row_bytes = math.ceil(stored_length / per_byte)
    if math.prod(stored.shape) != rows * row_bytes:
        raise ValueError(f"its {what} do not fit its N and K")
    padded = ModelTensor((rows, row_bytes * per_byte), dtype)
    return ModelTensor(
        shape, dtype, read and (lambda: unpacked(read().ravel(), padded)[:, :length])
    )
