"""GGUF weights for products, written byte by byte. Arrays hold one block in each row.

A weight is scale * factor * level, plus an offset in some formats. `format.halves` holds the byte
positions of the float16 scale and offset. It is empty for mxfp4, whose first byte is an exponent.
"""

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.reference.gguf.operands import BlockFormat
from suite.reference.gguf.reading import READERS
from suite.tensor.types import Array

_DEVIATION = 0.02  # of a language model's weights
_EXPONENT_BIAS = 128  # E8M0's 127, and 1 because mxfp4's levels are doubled to be integers


def random_blocks(rng: Generator, format: BlockFormat, count: int) -> Array:
    return rng.integers(0, 256, (count, format.nbytes), np.uint8)


def set_scales(blocks: Array, format: BlockFormat, scales: Array, offsets: Array) -> None:
    """A format without offsets ignores them. One with an exponent takes the nearest power."""
    if not format.halves:
        blocks[:, 0] = np.rint(np.log2(np.abs(scales))) + _EXPONENT_BIAS
    for start, values in zip(format.halves, (scales, offsets), strict=False):
        halves = values.clip(-65504, 65504).astype("<f2")  # float16's range
        blocks[:, start : start + 2] = halves[:, None].view(np.uint8)


def shrink_factors(blocks: Array, format: BlockFormat) -> None:
    """Makes each sub-block's factors two bits wide, so that longer sums stay exact."""
    for field in format.factor_bytes:  # each format lists the shift and masks that do so
        shifted = blocks[:, field.start : field.stop].view(np.int8) >> field.shift
        blocks[:, field.start : field.stop] = shifted.view(np.uint8) & field.keep | field.force


def as_in_a_model(rng: Generator, format: BlockFormat, count: int) -> Array:
    """Blocks whose weights are as large as a language model's."""
    if format.writable:
        weights = rng.standard_normal((count, format.elements), np.float32) * _DEVIATION
        return reference.quantize_gguf(weights, format.name)
    return _centred(rng, format, count, peaks=_DEVIATION * rng.uniform(2, 4, count))  # 2 to 4 sigma


def with_scales(rng: Generator, format: BlockFormat, count: int, low: float, high: float) -> Array:
    """Blocks of random codes, whose scales lie between 2^low and 2^high."""
    return _centred(rng, format, count, scales=2.0 ** rng.uniform(low, high, count))


def _centred(
    rng: Generator,
    format: BlockFormat,
    count: int,
    scales: Array | float = 1,
    peaks: Array | None = None,
) -> Array:
    """Blocks of random codes, with offsets that cancel the codes' mean as a quantizer's do.

    Give either each block's scale, or in `peaks` the magnitude of its largest weight.
    """
    blocks, ones = random_blocks(rng, format, count), np.ones(count)
    set_scales(blocks, format, ones, ones)  # so that `fields` holds the sub-blocks' factors alone
    fields = READERS[format.name].fields(blocks)
    levels = fields.scales * fields.levels
    if fields.offsets is None:
        unit_scales, offsets = signs(rng, count), ones  # these offsets are ignored
    else:
        unit_scales = ones
        offsets = -levels.mean(axis=(1, 2)) / fields.offsets.mean(axis=(1, 2))
        levels = levels + fields.offsets * offsets[:, None, None]
    factors = scales if peaks is None else peaks / np.abs(levels).max(axis=(1, 2))
    set_scales(blocks, format, unit_scales * factors, offsets * factors)
    return blocks


def signs(rng: Generator, shape: int | tuple[int, ...]) -> Array:
    return np.asarray(rng.integers(0, 2, shape) * 2 - 1)
