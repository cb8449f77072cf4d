"""Floats and bytes aimed at GGUF's blocks. A block counts as one row."""

from functools import partial

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.datasets import values
from suite.datasets.rows import Pattern
from suite.reference.gguf.operands import FORMATS, BlockFormat
from suite.tensor.types import Array, DType, bits_of

# In steps of the scale: a block's peak, and the ties between its codes.
_PEAKS = {"q8_0": 127, "q4_0": 8, "mxfp4": 12}
_TIES = {
    "q8_0": np.arange(126) + 0.5,
    "q4_0": np.arange(8) + 0.5,
    "mxfp4": np.array([0.5, 1.5, 2.5, 3.5, 5, 7, 10]),
}
# Zeros, subnormals, the least normal, the largest, infinities and a NaN.
_ODD_HALVES = np.array([0, 0x8000, 1, 0x83FF, 0x400, 0x7BFF, 0x7C00, 0xFC00, 0x7E00], np.uint16)
_POOL_BLOCKS = 4099


def _with_peaks(rng: Generator, x: Array, peaks: Array) -> Array:
    rows, length = x.shape
    x[np.arange(rows), rng.integers(0, length, rows)] = peaks * rng.choice([-1, 1], rows)
    return x


def _under(rng: Generator, peaks: Array, length: int) -> Array:
    return _with_peaks(rng, rng.uniform(-1, 1, (peaks.size, length)) * peaks[:, None], peaks)


def _ties(format: str, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Ties and their neighbours. Every other block's scale is a power of two."""
    inexact = np.arange(rows) % 2 * (format != "mxfp4")
    scales = 2.0 ** (rng.integers(-6, 4, rows) + rng.random(rows) * inexact)
    ties = values.scattered(rng, np.concatenate([_TIES[format], -_TIES[format]]), (rows, length))
    x = values.nudged(rng, values.narrowed(ties * scales[:, None], dtype))
    return _with_peaks(rng, x, scales * _PEAKS[format])


def _both_signs(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """The largest magnitude occurs with both signs, two to four times, in any order."""
    peaks = 2.0 ** rng.uniform(-4, 4, (rows, 1))
    x = rng.uniform(-0.9, 0.9, (rows, length)) * peaks
    places = rng.permuted(np.tile(np.arange(length), (rows, 1)), axis=1)[:, :4]
    factors = np.where(rng.random((rows, 4)) < [1, 1, 0.3, 0.3], [1, -1, 1, -1], 0.5)
    np.put_along_axis(x, places, factors * peaks, axis=1)
    return x


def _half_scales(format: str, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Scales that underflow float16, are subnormal in it, lie at its ties, or overflow it."""
    kinds = [
        2.0 ** rng.uniform(-28, -13, rows),
        (rng.integers(0, 4, rows) + 0.5) * 2.0**-24,
        (rng.integers(1024, 2048, rows) + 0.5) * 2.0 ** rng.integers(-24, -4, rows),
        rng.choice([65504, 65519, 65520, 65536, 1e6], rows),
    ]
    return _under(rng, np.choose(np.arange(rows) % 4, kinds) * _PEAKS[format], length)


def _powers(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Peaks at powers of two, and so little below that their logarithm may round up."""
    limits = ml_dtypes.finfo(dtype)
    least = max(limits.minexp, -116)
    ends = np.array([least, limits.maxexp, limits.maxexp - 1, 3])
    exponents = np.where(
        rng.random(rows) < 0.2, rng.choice(ends, rows), rng.integers(least, limits.maxexp, rows)
    )
    powers = values.narrowed(2.0**exponents, dtype)
    below = np.maximum(2 ** rng.uniform(-1, 6, rows), np.isinf(powers)).astype(
        bits_of(powers).dtype
    )
    return _under(rng, (bits_of(powers) - below).view(dtype).astype(np.float64), length)


def patterns_for(format: str) -> dict[str, Pattern]:
    patterns: dict[str, Pattern] = {"ties": partial(_ties, format), "both_signs": _both_signs}
    if FORMATS[format].halves:
        return patterns | {"half_scales": partial(_half_scales, format)}
    return patterns | {"powers": _powers}


def bytes_for(pattern: str, rng: Generator, format: BlockFormat, blocks: int) -> Array:
    """Random codes under scales as models have them or, for `any_bytes`, under every scale."""
    ordinary = pattern != "any_bytes"
    count = min(blocks, _POOL_BLOCKS) if ordinary else blocks
    pool = rng.integers(0, 256, (count, format.nbytes), np.uint8)
    for offset in format.halves:
        if ordinary:
            halves = bits_of(rng.normal(0, 0.02, count).astype(np.float16))
        else:
            halves = _starting_with(rng, _ODD_HALVES, 1 << 16, count)
        pool[:, offset : offset + 2] = halves.view(np.uint8).reshape(count, 2)
    if not format.halves:
        odd = _starting_with(rng, np.array([0, 1, 2, 252, 253, 254, 255], np.uint8), 256, count)
        pool[:, 0] = rng.integers(115, 130, count) if ordinary else odd
    return values.filled(pool.ravel(), (blocks, format.nbytes))


def _starting_with(rng: Generator, firsts: Array, limit: int, count: int) -> Array:
    """`count` different numbers below `limit` if there are so many, with `firsts` among them."""
    others = rng.permutation(np.setdiff1d(np.arange(limit), firsts)).astype(firsts.dtype)
    return rng.permutation(np.resize(np.concatenate([firsts, others]), count))
