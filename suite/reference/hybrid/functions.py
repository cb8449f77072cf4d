"""hybrid_fully_connected, as defined."""

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import row_chunks
from suite.reference.hybrid.operands import product_of, scales_and_bias
from suite.reference.symm8.functions import quantize_symm8, rows_of
from suite.tensor.arrays import code_array, float_array
from suite.tensor.types import INT8, Array

_EXACT_DEPTH = 1024  # so many products of a code and a weight sum exactly in float32, in any order
_TILE = 1 << 22  # weights that are converted to float32 at once


def hybrid_fully_connected(
    x: ArrayLike, weights: ArrayLike, weight_scale: ArrayLike, bias: ArrayLike | None = None
) -> Array:
    """quantize_symm8(x) times int8 weights [N, K], summed exactly, rescaled, plus the bias."""
    x, weights = float_array("x", x), code_array("weights", weights, types=[INT8])
    shape = product_of(x, weights).shape
    weight_scales, offsets = scales_and_bias(weights, weight_scale, bias)
    q, scales = quantize_symm8(rows_of(x))
    with np.errstate(all="ignore"):
        y = rescaled(exact_sums(q, weights), scales[:, None], weight_scales, offsets)
    return y.reshape(shape)


def rescaled(sums: Array, row_scale: Array, weight_scale: Array, bias: Array) -> Array:
    return np.asarray(sums.astype(np.float32) * (row_scale * weight_scale) + bias)


def exact_sums(q: Array, weights: Array) -> Array:
    """q @ weights.T for whole numbers within ±128. It uses floats, as BLAS has no integers."""
    sums = np.zeros((len(q), len(weights)), np.int64)
    for start in range(0, q.shape[1], _EXACT_DEPTH):
        depth = slice(start, start + _EXACT_DEPTH)
        codes = q[:, depth].astype(np.float32)
        for tile in row_chunks(len(weights), codes.shape[1], _TILE):
            sums[:, tile] += (codes @ weights[tile, depth].astype(np.float32).T).astype(np.int64)
    return sums
