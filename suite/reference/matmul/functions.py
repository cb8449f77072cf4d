"""The definitions of matmul_gguf and matmul_gguf_experts."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import row_chunks
from suite.reference.gguf.functions import dequantize_gguf
from suite.reference.gguf.operands import EXPONENT, BlockFormat, format_of
from suite.reference.matmul.operands import (
    experts_product_of,
    id_array,
    product_of,
    require_known_experts,
)
from suite.reference.matmul.routes import by_matrix
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.types import Array

CHUNK = 1 << 19  # weights that are decoded at once: a whole float64 matrix may not fit in memory
_RUN = 256  # a multiple of every format's block


def matmul_gguf(
    x: ArrayLike, data: ArrayLike, format: str, *, arithmetic: str = "float32"
) -> Array:
    """x @ dequantize_gguf(data, format).T, summed in float64 and rounded once.

    Where `data` is [B, N, bytes], each matrix serves an equal share of consecutive batches of x.
    `arithmetic` is the least precision that the caller accepts. It changes nothing here.
    """
    x, data = float_array("x", x), byte_array("data", data)
    output = product_of(x, data, format, arithmetic)  # validates, and gives y's shape and type
    return by_matrix(partial(_product, format=format), x, data).reshape(output.shape)


def matmul_gguf_experts(
    x: ArrayLike, data: ArrayLike, ids: ArrayLike, format: str, *, arithmetic: str = "float32"
) -> Array:
    """y[t, u] = dequantize_gguf(data[ids[t, u]], format) @ x[t, u % R], as in matmul_gguf."""
    x, data, ids = float_array("x", x), byte_array("data", data), id_array("ids", ids)
    output = experts_product_of(x, data, ids, format, arithmetic)
    require_known_experts(ids, len(data))
    return by_matrix(partial(_product, format=format), x, data, ids).reshape(output.shape)


@np.errstate(all="ignore")
def _product(rows: Array, data: Array, format: str) -> Array:
    rows, data = without_zero_columns(rows, data, format)
    y = np.empty((len(rows), len(data)), np.float32)
    for chunk in row_chunks(len(data), rows.shape[1], CHUNK):
        y[:, chunk] = rows @ dequantize_gguf(data[chunk], format).astype(np.float64).T
    return y


def without_zero_columns(rows: Array, data: Array, format: str) -> tuple[Array, Array]:
    """Drops each run of 256 columns where x is all zero, so its weights need no decoding."""
    layout, k = format_of(format), rows.shape[1]
    if k <= _RUN or not (rows.size and data.size):
        return rows, data
    run_is_used = np.logical_or.reduceat(rows.any(axis=0), np.arange(0, k, _RUN))
    blocks = data.reshape(len(data), -1, layout.nbytes)
    if run_is_used.all() or _may_be_infinite(blocks, layout):
        return rows, data
    column_is_kept = run_is_used.repeat(_RUN)[:k]
    # A run is made of whole blocks, so a block is kept if its first column is.
    kept_blocks = blocks.compress(column_is_kept[:: layout.elements], axis=1)
    return rows[:, column_is_kept], kept_blocks.reshape(len(data), kept_blocks[0].size)


def _may_be_infinite(blocks: Array, format: BlockFormat) -> bool:
    """Whether a scale allows an infinite or NaN weight, whose product with 0 is NaN."""
    if format.scale_type == EXPONENT:
        return bool((blocks[..., 0] > 250).any())  # a margin below 253, where weights overflow
    # A float16 is infinite or NaN if its exponent bits, 0x7C of its second byte, are all set.
    return any((blocks[..., start + 1] & 0x7C == 0x7C).any() for start in format.halves)
