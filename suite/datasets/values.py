"""Values that every family aims with."""

import math

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.tensor.types import Array, DType, Shape, bits_of, code_range

# A prime, so that a repeated pool never lines up with a tile or a row.
_POOL_SIZE = 1_000_003


def filled(pool: Array, shape: Shape) -> Array:
    """The pool, repeated: much faster than drawing every element of a large tensor."""
    result = np.empty(math.prod(shape), pool.dtype)
    for start in range(0, result.size, max(pool.size, 1)):
        result[start : start + pool.size] = pool[: result.size - start]
    return result.reshape(shape)


def pool_size(shape: Shape) -> int:
    return min(math.prod(shape), _POOL_SIZE)


def normal(rng: Generator, shape: Shape) -> Array:
    return filled(rng.standard_normal(pool_size(shape), np.float32), shape)


def scattered(rng: Generator, choices: Array, shape: Shape) -> Array:
    """Every choice once if there is room, in random places."""
    return filled(rng.permutation(filled(rng.permutation(choices), (pool_size(shape),))), shape)


def codes(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """Every value of the type if there is room; always both ends."""
    low, high = code_range(dtype)
    result = scattered(rng, np.arange(low, high + 1).astype(dtype), shape)
    if 2 < result.size <= high - low:
        result.flat[rng.choice(result.size, 2, replace=False)] = low, high
    return result


def narrowed(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype, copy=False)


def nudged(rng: Generator, x: Array, share: float = 0.5) -> Array:
    """Moves a share of the floats to a neighbour: the next, or one just past the tolerance."""
    steps = rng.choice([-1, 1, -1, 1, -2, 2, -13, 13], x.shape) * (rng.random(x.shape) < share)
    moved = np.asarray(bits_of(x) + steps).astype(bits_of(x).dtype).view(x.dtype)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(moved) & (x != 0), moved, x)


def nans(dtype: DType) -> Array:
    """Quiet ones of both signs, and one with every bit set."""
    quiet = np.array([np.nan, -np.nan], dtype)
    return np.concatenate([quiet, np.full(dtype.itemsize, 0xFF, np.uint8).view(dtype)])


def subnormals(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """From the least subnormal to just past the least normal, with either sign."""
    digits = ml_dtypes.finfo(dtype).nmant
    magnitudes = (2 ** rng.uniform(0, digits + 1, shape)).astype(np.int64)
    signs = rng.integers(0, 2, shape) << (8 * dtype.itemsize - 1)
    return np.asarray(magnitudes | signs).astype(f"u{dtype.itemsize}").view(dtype)


def edge_positions(length: int) -> list[int]:
    """Where a reduction loses elements: both ends, and either side of each tile's edge."""
    tiles = [1 << power for power in range(1, length.bit_length())]
    edges = [length - 1, 0, *(length // tile * tile for tile in tiles), *reversed(tiles)]
    nearby = [*edges[:2], *(edge + step for edge in edges for step in (0, -1, 1))]
    return list(dict.fromkeys(place for place in nearby if 0 <= place < length))
