"""Test values for GGUF's blocks. A pattern fills each block as if it were a row of its own.

`format.halves` holds the byte positions of a block's float16 scale and offset. It is empty where
scales have another type. A *peak* is a block's largest magnitude, which decides its scale.
`format.peak` is the level that a peak gets, such as 127 in q8_0: peak = scale * format.peak.
"""

from functools import partial

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.datasets import values
from suite.datasets.rows import Pattern
from suite.reference.gguf.operands import EXPONENT, FLOAT8, FORMATS, BlockFormat
from suite.tensor.types import Array, DType, bits_of

# As float16 bits: zeros, subnormals, the least normal, the largest, infinities and a NaN.
_SPECIAL_BITS = np.array([0, 0x8000, 1, 0x83FF, 0x400, 0x7BFF, 0x7C00, 0xFC00, 0x7E00], np.uint16)
_POOL_BLOCKS = 4099  # ordinary data repeat after so many blocks, a prime


def _with_peaks(rng: Generator, x: Array, peaks: Array) -> Array:
    rows, length = x.shape
    x[np.arange(rows), rng.integers(0, length, rows)] = peaks * rng.choice([-1, 1], rows)
    return x


def _rows_with_peaks(rng: Generator, peaks: Array, length: int) -> Array:
    return _with_peaks(rng, rng.uniform(-1, 1, (peaks.size, length)) * peaks[:, None], peaks)


def _ties(format: BlockFormat, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Values at or beside a tie. Even rows' scales are powers of two (in mxfp4, all)."""
    has_fraction = np.arange(rows) % 2 if format.halves else 0
    scales = 2.0 ** (rng.integers(-6, 4, rows) + rng.random(rows) * has_fraction)
    positive_ties = np.array(format.ties)
    ties = values.scattered(rng, np.concatenate([positive_ties, -positive_ties]), (rows, length))
    x = values.nudged(rng, values.narrowed(ties * scales[:, None], dtype))
    return _with_peaks(rng, x, scales * format.peak)


def _both_signs(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """The largest magnitude occurs with both signs, two to four times, in any order."""
    peaks = 2.0 ** rng.uniform(-4, 4, (rows, 1))
    x = rng.uniform(-0.9, 0.9, (rows, length)) * peaks
    places = rng.permuted(np.tile(np.arange(length), (rows, 1)), axis=1)[:, :4]
    is_peak = rng.random((rows, 4)) < [1, 1, 0.3, 0.3]  # each place's chance of holding a peak
    factors = np.where(is_peak, [1, -1, 1, -1], 0.5)  # peaks alternate in sign
    np.put_along_axis(x, places, factors * peaks, axis=1)
    return x


def _half_scales(
    format: BlockFormat, rng: Generator, rows: int, length: int, dtype: DType
) -> Array:
    """Scales that underflow float16, are subnormal in it, lie at its ties, or overflow it."""
    tiny = 2.0 ** rng.uniform(-28, -13, rows)
    subnormal_ties = (rng.integers(0, 4, rows) + 0.5) * 2.0**-24  # 2^-24 is the least float16
    significands = rng.integers(1024, 2048, rows)  # of 11 bits, as float16's are
    normal_ties = (significands + 0.5) * 2.0 ** rng.integers(-24, -4, rows)
    # float16's largest value is 65504, and from 65520 on it rounds to infinity.
    near_overflow = rng.choice([65504, 65519, 65520, 65536, 1e6], rows)
    scales = np.choose(np.arange(rows) % 4, [tiny, subnormal_ties, normal_ties, near_overflow])
    return _rows_with_peaks(rng, scales * format.peak, length)


def _powers(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Peaks at powers of two, or so little below one that their log2 may round up to it."""
    limits = ml_dtypes.finfo(dtype)
    # GGUF leaves a block undefined below 2^-120. -116 leaves three octaves for the second draw,
    # which divides by 8, and one for `ulps_below`.
    least = max(limits.minexp, -116)
    favoured = np.array([least, limits.maxexp, limits.maxexp - 1, 3])  # 3 is an ordinary exponent
    exponents = np.where(
        rng.random(rows) < 0.2, rng.choice(favoured, rows), rng.integers(least, limits.maxexp, rows)
    )
    powers = values.narrowed(2.0**exponents, dtype)  # 2^maxexp becomes infinity, on purpose
    ulps_below = np.floor(2 ** rng.uniform(-1, 6, rows))  # 0 to 63, and mostly few
    ulps_below[np.isinf(powers) & (ulps_below == 0)] = 1  # the float below infinity is finite
    bits = bits_of(powers) - ulps_below.astype(bits_of(powers).dtype)
    return _rows_with_peaks(rng, bits.view(dtype).astype(np.float64), length)


def patterns_for(name: str) -> dict[str, Pattern]:
    format = FORMATS[name]
    patterns: dict[str, Pattern] = {"ties": partial(_ties, format), "both_signs": _both_signs}
    if format.halves:
        return patterns | {"half_scales": partial(_half_scales, format)}
    return patterns | {"powers": _powers}


def bytes_for(pattern: str, rng: Generator, format: BlockFormat, blocks: int) -> Array:
    """Blocks of random codes. Scales are as in a model, or for "any_bytes" have any bits."""
    ordinary = pattern != "any_bytes"
    count = min(blocks, _POOL_BLOCKS) if ordinary else blocks
    pool = rng.integers(0, 256, (count, format.nbytes), np.uint8)
    for offset in format.halves:
        if ordinary:
            halves = bits_of(rng.normal(0, 0.02, count).astype(np.float16))
        else:
            halves = _including(rng, _SPECIAL_BITS, 1 << 16, count)
        pool[:, offset : offset + 2] = halves.view(np.uint8).reshape(count, 2)
    if format.scale_type == EXPONENT:
        # mxfp4's first byte is its scale's exponent. 115 to 129 give scales of 2^-13 to 2.
        extreme = _including(rng, np.array([0, 1, 2, 252, 253, 254, 255], np.uint8), 256, count)
        pool[:, 0] = rng.integers(115, 130, count) if ordinary else extreme
    if format.scale_type == FLOAT8:  # 0x7E is the largest scale, and 0x7F would be NaN
        scales = pool[:, : format.sub_blocks]
        special = np.array([0, 1, 7, 8, 0x7E, 0x7F, 0x80, 0xFF], np.uint8)
        extreme = _including(rng, special, 256, scales.size).reshape(scales.shape)
        scales[:] = scales % 0x7F if ordinary else extreme
    return values.filled(pool.ravel(), (blocks, format.nbytes))


def _including(rng: Generator, required: Array, limit: int, count: int) -> Array:
    """`count` numbers below `limit`, with `required` among them and as few repeats as can be."""
    others = rng.permutation(np.setdiff1d(np.arange(limit), required)).astype(required.dtype)
    return rng.permutation(np.resize(np.concatenate([required, others]), count))
