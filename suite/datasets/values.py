"""Test values, and scales for a user's tensor. A *pool* of values is repeated to fill a tensor."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.tensor import types
from suite.tensor.types import BFLOAT16, INT32, Array, DType, Shape, bits_of, code_range

_POOL_SIZE = 1_000_003  # a prime, so that a repeated pool never lines up with a tile or a row
# The pattern for timing: one pool, repeated whatever the rows and channels, so it costs one copy.
REPEATED = "repeated"
ORDINARY_SCALE = 0.012345678  # uses all of a float's digits
_LEAST_SCALE = 2.0**-126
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
    shuffled = rng.permutation(choices)  # so that a pool without room for all gets random ones
    pool = filled(shuffled, (pool_size(shape),))
    return filled(rng.permutation(pool), shape)


def codes(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """Random codes. All occur if there is room; else at least both ends, from 3 elements on."""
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
    # An odd number of 25 bits lies halfway between two float32, which have 24.
    odd_25_bits = 2 * rng.integers(2**23, 2**24, 254) + 1
    ties = (odd_25_bits << rng.integers(0, 7, 254)) * np.resize([1, -1], 254)
    return np.concatenate([anywhere, ties, code_range(INT32)]).astype(INT32)


def narrowed(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        wide = np.asarray(values)
        if wide.dtype == np.float64 and dtype == BFLOAT16:
            wide = _rounded_to_odd(wide)  # ml_dtypes before 0.7 would round twice
        return wide.astype(dtype, copy=False)


def _rounded_to_odd(wide: Array) -> Array:
    """As float32. An inexact value gets an odd last bit, so it is no tie of a narrower type."""
    near = wide.astype(np.float32)
    toward_wide = np.where(wide > near, np.float32(np.inf), np.float32(-np.inf))
    stays = (near == wide) | (bits_of(near) & 1 == 1) | ~np.isfinite(near)
    return np.where(stays, near, np.nextafter(near, toward_wide))


def nudged(rng: Generator, x: Array, share: float = 0.5) -> Array:
    """Moves a share of the floats by 1 or 2 ulps, or by 13, which exceeds the tolerance."""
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
    # Read as an integer, the bits of the smallest normal are 2^digits.
    magnitude_bits = (2 ** rng.uniform(0, digits + 1, shape)).astype(np.int64)
    sign_bits = rng.integers(0, 2, shape) << (8 * dtype.itemsize - 1)
    return np.asarray(magnitude_bits | sign_bits).astype(f"u{dtype.itemsize}").view(dtype)


def edge_positions(length: int) -> list[int]:
    """Positions that a faulty reduction may skip, the most important first."""
    tile_sizes = [1 << power for power in range(1, length.bit_length())]
    row_ends, tail_starts = [length - 1, 0], [length // tile * tile for tile in tile_sizes]
    # A tile's size is also the position at which the second such tile starts.
    edges = [*row_ends, *tail_starts, *reversed(tile_sizes)]
    places = [*row_ends, *(edge + step for edge in edges for step in (0, -1, 1))]
    return list(dict.fromkeys(place for place in places if 0 <= place < length))


def calibrated(x: Array, dtype: DType, axis: int | None = None) -> dict[str, Any]:
    """Scale and zero point for x. Per axis and for float codes they are symmetric."""
    lowest, highest = code_range(dtype)
    others = tuple(other for other in range(x.ndim) if other != axis)
    with np.errstate(invalid="ignore"):
        x = x.astype(np.float32, copy=False)
        finite = np.isfinite(x)
    low = np.min(x, others, initial=0, where=finite).astype(np.float64)
    high = np.max(x, others, initial=0, where=finite).astype(np.float64)
    symmetric = axis is not None or dtype in types.FLOAT_CODES
    scale = _nonzero_scale(
        np.maximum(high, -low) / highest if symmetric else (high - low) / (highest - lowest)
    )
    if axis is not None:
        return {"scale": scale, "zero_point": np.zeros(scale.shape, dtype), "axis": axis}
    zero_point = np.clip(np.rint(lowest - low / scale), lowest, highest)
    return {"scale": float(scale), "zero_point": 0 if symmetric else int(zero_point)}


def calibrated_by_block(x: Array, dtype: DType, size: int) -> dict[str, Any]:
    """Symmetric scales for blocks along the last axis."""
    with np.errstate(invalid="ignore"):
        magnitudes = np.nan_to_num(np.abs(x, dtype=np.float32), copy=False, posinf=0)
    peaks = np.maximum.reduceat(magnitudes, np.arange(0, x.shape[-1], size), axis=-1)
    scale = _nonzero_scale(peaks / code_range(dtype)[1])
    zero_point = np.zeros(scale.shape, dtype)
    return {"scale": scale, "zero_point": zero_point, "axis": -1, "block_size": size}


def _nonzero_scale(step: Array) -> Array:
    return np.where(step == 0, 1, np.maximum(step, _LEAST_SCALE)).astype(np.float32)
