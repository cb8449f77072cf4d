"""matmul_gguf, as defined."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.gguf.functions import dequantize_gguf
from suite.reference.matmul.operands import product_of
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.types import Array

# Weights that are decoded at once: a whole matrix in float64 may not fit in memory.
_CHUNK = 1 << 19


def matmul_gguf(
    x: ArrayLike, data: ArrayLike, format: str, *, arithmetic: str = "float32"
) -> Array:
    """x @ dequantize_gguf(data, format).T, summed in float64 and rounded once.

    `arithmetic` is the least precision that the caller accepts. It changes nothing here.
    """
    x, data = float_array("x", x), byte_array("data", data)
    output = product_of(x, data, format, arithmetic)
    rows = rows_of(x)
    y = np.empty((len(rows), len(data)), output.dtype)
    with np.errstate(all="ignore"):
        for chunk in chunks(len(data), rows.shape[1]):
            y[:, chunk] = rows @ dequantize_gguf(data[chunk], format).astype(np.float64).T
    return y.reshape(output.shape)


def rows_of(x: Array) -> Array:
    """As a matrix of float64."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).astype(np.float64)


def chunks(n: int, k: int) -> Iterator[slice]:
    """Of the rows of N by K weights."""
    step = max(_CHUNK // max(k, 1), 1)
    return (slice(start, start + step) for start in range(0, n, step))
