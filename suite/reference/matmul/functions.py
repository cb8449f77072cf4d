"""The definition of matmul_gguf."""

import math

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import row_chunks
from suite.reference.gguf.functions import dequantize_gguf
from suite.reference.gguf.operands import EXPONENT, BlockFormat, format_of
from suite.reference.matmul.operands import product_of
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.types import Array

CHUNK = 1 << 19  # weights that are decoded at once: a whole float64 matrix may not fit in memory
_RUN = 256  # a multiple of every format's block


def matmul_gguf(
    x: ArrayLike, data: ArrayLike, format: str, *, arithmetic: str = "float32"
) -> Array:
    """x @ dequantize_gguf(data, format).T, summed in float64 and rounded once.

    `arithmetic` is the least precision that the caller accepts. It changes nothing here.
    """
    x, data = float_array("x", x), byte_array("data", data)
    output = product_of(x, data, format, arithmetic)  # validates, and gives y's shape and type
    rows, data = without_zero_columns(rows_of(x), data, format)
    y = np.empty((len(rows), len(data)), output.dtype)
    with np.errstate(all="ignore"):
        for chunk in row_chunks(len(data), rows.shape[1], CHUNK):
            y[:, chunk] = rows @ dequantize_gguf(data[chunk], format).astype(np.float64).T
    return y.reshape(output.shape)


def rows_of(x: Array) -> Array:
    """x as a float64 matrix, with its batch axes merged."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).astype(np.float64)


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
