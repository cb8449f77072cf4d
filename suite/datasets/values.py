"""Generators of test values that all families share. A *pool* is repeated to fill a tensor."""

import math

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.tensor import types
from suite.tensor.types import INT32, Array, DType, Shape, bits_of, code_range

# A prime, so that a repeated pool never lines up with a tile or a row.
_POOL_SIZE = 1_000_003
# The pattern for timing: one pool, repeated whatever the rows and channels, so it costs one copy.
REPEATED = "repeated"
ORDINARY_SCALE = 0.012345678  # uses all of a float's digits
FLOATS_OF_16_BITS = (types.FLOAT16, types.BFLOAT16)


def filled(pool: Array, shape: Shape) -> Array:
    """Repeats the pool to fill the shape, which is much faster than drawing every element."""
    count = math.prod(shape)
    repeated = np.tile(bits_of(pool), -(-count // max(pool.size, 1)))  # faster on NumPy's own types
    return repeated[:count].view(pool.dtype).reshape(shape)


def pool_size(shape: Shape) -> int:
    return min(math.prod(shape), _POOL_SIZE)


def normal_pool(rng: Generator, shape: Shape) -> Array:
    return rng.standard_normal(pool_size(shape), np.float32)


def normal(rng: Generator, shape: Shape) -> Array:
    return filled(normal_pool(rng, shape), shape)


def scattered(rng: Generator, choices: Array, shape: Shape) -> Array:
    """Fills the shape with the choices in random order. All occur, if there is room."""
    pool = filled(rng.permutation(choices), (pool_size(shape),))  # a short pool is a random subset
    return filled(rng.permutation(pool), shape)


def codes(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """Random codes. Three or more include both ends of the type; enough include every value."""
    choices = _int32_test_values(rng) if dtype == INT32 else every_code(dtype)
    result = scattered(rng, choices, shape)
    if 2 < result.size < choices.size:
        result.flat[rng.choice(result.size, 2, replace=False)] = code_range(dtype)
    return result


def every_code(dtype: DType) -> Array:
    """Every value of the type, including a float type's NaNs and infinities."""
    if dtype in types.FLOAT_CODES:
        return np.arange(1 << types.bit_width(dtype), dtype=np.uint8).view(dtype)
    low, high = code_range(dtype)
    return np.arange(low, high + 1).astype(dtype)


def _int32_test_values(rng: Generator) -> Array:
    """int32 values of every bit length, and some that lie halfway between two float32."""
    anywhere = rng.integers(-(2**31), 2**31, 768) >> rng.integers(0, 32, 768)
    # An odd number of 25 bits is a tie for float32's 24. The counts add up to 1,024.
    odd_25_bits = 2 * rng.integers(2**23, 2**24, 254) + 1
    ties = (odd_25_bits << rng.integers(0, 7, 254)) * np.resize([1, -1], 254)
    return np.concatenate([anywhere, ties, code_range(INT32)]).astype(INT32)


def narrowed(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype, copy=False)


def nudged(rng: Generator, x: Array, share: float = 0.5) -> Array:
    """Moves a share of the floats by 1 or 2 ulps, or by 13, which is just past the tolerance."""
    steps = rng.choice([-1, 1, -1, 1, -2, 2, -13, 13], x.shape) * (rng.random(x.shape) < share)
    moved = np.asarray(bits_of(x) + steps).astype(bits_of(x).dtype).view(x.dtype)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(moved) & (x != 0), moved, x)


def nans(dtype: DType) -> Array:
    """Quiet NaNs of both signs, and the NaN with every bit set."""
    quiet = np.array([np.nan, -np.nan], dtype)
    return np.concatenate([quiet, np.full(dtype.itemsize, 0xFF, np.uint8).view(dtype)])


def subnormals(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """Floats from the smallest subnormal to just past the smallest normal, of either sign."""
    digits = ml_dtypes.finfo(dtype).nmant
    magnitudes = (2 ** rng.uniform(0, digits + 1, shape)).astype(np.int64)
    signs = rng.integers(0, 2, shape) << (8 * dtype.itemsize - 1)
    return np.asarray(magnitudes | signs).astype(f"u{dtype.itemsize}").view(dtype)


def edge_positions(length: int) -> list[int]:
    """Positions that a faulty reduction may skip. A case of few rows uses only the first ones."""
    tiles = [1 << power for power in range(1, length.bit_length())]
    row_ends, tail_starts = [length - 1, 0], [length // tile * tile for tile in tiles]
    edges = [*row_ends, *tail_starts, *reversed(tiles)]  # a first tile ends at its own size
    nearby = [*row_ends, *(edge + step for edge in edges for step in (0, -1, 1))]
    return list(dict.fromkeys(place for place in nearby if 0 <= place < length))
