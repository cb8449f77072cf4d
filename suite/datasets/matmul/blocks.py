"""GGUF weights for products, written byte by byte. Arrays hold one block in each row.

A weight is scale * factor * level, plus an offset in some formats. `format.halves` holds the byte
positions of the float16 scale and offset. It is empty where scales have another type.
"""

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.reference.gguf.operands import EXPONENT, FLOAT8, BlockFormat
from suite.reference.gguf.reading import READERS
from suite.tensor.types import Array

_DEVIATION = 0.02  # of a language model's weights
_EXPONENT_BIAS = 128  # E8M0's 127, and 1 because mxfp4's levels are doubled to be integers
_FLOAT8_BIAS, _LARGEST_FLOAT8 = 8, 0x7E  # likewise E4M3's 7 and 1; and the byte below NaN's


def random_blocks(rng: Generator, format: BlockFormat, count: int) -> Array:
    return rng.integers(0, 256, (count, format.nbytes), np.uint8)


def set_scales(blocks: Array, format: BlockFormat, scales: Array, offsets: Array) -> None:
    """A format without offsets ignores them. One without a float16 takes the nearest power."""
    if format.scale_type == EXPONENT:
        blocks[:, 0] = np.rint(np.log2(np.abs(scales))) + _EXPONENT_BIAS
    if format.scale_type == FLOAT8:  # each sub-block keeps its three bits of fraction, as a factor
        exponents = (np.rint(np.log2(np.abs(scales))) + _FLOAT8_BIAS).clip(0, 15)
        float8s = blocks[:, : format.sub_blocks]
        float8s[:] = np.minimum(exponents[:, None] * 8 + (float8s & 7), _LARGEST_FLOAT8)
    for start, values in zip(format.halves, (scales, offsets), strict=False):
        halves = values.clip(-65504, 65504).astype("<f2")  # float16's range
        blocks[:, start : start + 2] = halves[:, None].view(np.uint8)


def shrink_factors(blocks: Array, format: BlockFormat) -> None:
    """Makes each sub-block's factors two bits wide, so that longer sums stay exact."""
    for field in format.factor_bytes:
        factors = blocks[:, field.start : field.stop]
        shifted = factors.view(np.int8) >> field.shift  # as int8, so that signs are kept
        # `keep` masks the bits that stay, and `force` sets those that the format's encoding needs.
        factors[:] = (shifted.view(np.uint8) & field.keep) | field.force


def as_in_a_model(rng: Generator, format: BlockFormat, count: int) -> Array:
    if format.writable:  # the reference has a quantizer for this format
        weights = rng.standard_normal((count, format.elements), np.float32) * _DEVIATION
        return reference.quantize_gguf(weights, format.name)
    peaks = _DEVIATION * rng.uniform(2, 4, count)  # each block's largest magnitude
    return _zero_mean(rng, format, peaks, are_peaks=True)


def with_scales(rng: Generator, format: BlockFormat, count: int, low: float, high: float) -> Array:
    """Blocks of random codes, whose scales lie between 2^low and 2^high."""
    return _zero_mean(rng, format, 2.0 ** rng.uniform(low, high, count), are_peaks=False)


def _zero_mean(rng: Generator, format: BlockFormat, sizes: Array, *, are_peaks: bool) -> Array:
    """Random blocks. `sizes` holds their largest magnitudes if `are_peaks`, else their scales."""
    blocks, ones = random_blocks(rng, format, len(sizes)), np.ones(len(sizes))
    set_scales(blocks, format, scales=ones, offsets=ones)
    # With a block's scale and offset at 1, `fields.scales` and `.offsets` hold only the factors.
    fields = READERS[format.name].fields(blocks)
    unit_weights = fields.scales * fields.levels  # at a scale of 1, by [block, sub-block, element]
    in_a_block = (1, 2)  # the axes of sub-blocks and elements
    if fields.offsets is None:  # without offsets, a quantizer's scales have either sign
        scale_signs, offset_per_scale = signs(rng, len(sizes)), ones
    else:  # solves mean(unit_weights + offset_per_scale * fields.offsets) = 0 for each block
        scale_signs = ones
        offset_per_scale = -unit_weights.mean(in_a_block) / fields.offsets.mean(in_a_block)
        unit_weights = unit_weights + fields.offsets * offset_per_scale[:, None, None]
    scales = sizes / np.abs(unit_weights).max(in_a_block) if are_peaks else sizes
    set_scales(blocks, format, scale_signs * scales, offset_per_scale * scales)
    return blocks


def signs(rng: Generator, shape: int | tuple[int, ...]) -> Array:
    return np.asarray(rng.integers(0, 2, shape) * 2 - 1)
