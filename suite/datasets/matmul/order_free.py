"""Operands whose product is *order-free*: exact, and so the same in every order of summation.

Scales are powers of two, and x is whole numbers times a power of two. Values are as large as the
arithmetic can sum exactly: a longer sum gets smaller weights, then a smaller x, then a sparse x.
int8 arithmetic quantizes x in *short* blocks of 32 or *long* ones of 256, each to a peak of 127.
"""

import numpy as np
from numpy.random import Generator

from suite.datasets.matmul.blocks import random_blocks, set_scales, shrink_factors, signs
from suite.reference.gguf.operands import BlockFormat
from suite.reference.matmul import terms
from suite.reference.matmul.terms import LARGEST_CODE, LONG_BLOCK, SHORT_BLOCK, Weights
from suite.tensor.types import Array, Shape

# Tried in turn: the octaves that a row's scales span, and whether sub-block factors are small.
_WEIGHT_CHOICES = ((3, False), (2, False), (2, True))
# So that the sum of 32 elements, which kernels keep in float16, is exact there.
_LARGEST_ELEMENT = 60
_FEWEST_FLOAT16_TERMS = 8
# As codes of any format, these are the ends of their range.
_EXTREME_BYTES = np.array([0xFF, 0x80, 0x00, 0x7F, 0x77], np.uint8)
_MARGIN = 0.7  # the share of the exact range to aim for, and of the terms to keep on a retry


def operands(
    rng: Generator,
    format: BlockFormat,
    arithmetic: str,
    sizes: tuple[int, int, int],
    extreme: bool = False,
    wanted: Array | None = None,
) -> tuple[Array, Array]:
    """x and the weights' bytes, for (rows, K, N). `extreme` gives both their largest codes.

    Where x must be sparse, it keeps terms in the `wanted` blocks of 32 first.
    """
    m, k, n = sizes
    is_int8 = arithmetic == "int8"
    least_row_sum = _least_row_sum(arithmetic, k, extreme)
    # Ever plainer weights allow a larger sum of |x| in a row. If none suffice, x becomes sparse.
    for octaves, has_small_factors in _WEIGHT_CHOICES:
        data = _weights(rng, format, k, n, octaves, has_small_factors, extreme)
        weights = Weights.of(data, format.name)
        # A row's unit is a power of two that divides all of its weights.
        mean_in_units = (weights.magnitudes.mean(axis=1) / weights.units).max()
        allowed_row_sum = _MARGIN * terms.EXACT_COUNTS[arithmetic] / max(mean_in_units, 1)
        if allowed_row_sum >= least_row_sum:
            break

    if extreme:
        x = LARGEST_CODE * np.resize([np.ones(k), -np.ones(k), signs(rng, k)], (m, k))
    else:
        reserved_for_peaks = least_row_sum if is_int8 else 0
        largest = int(np.clip((allowed_row_sum - reserved_for_peaks) / k, 1, _LARGEST_ELEMENT))
        x = rng.integers(1, largest + 1, (m, k)) * signs(rng, (m, k))
        x = _as_codes(rng, x) if is_int8 else x
    kept_share = min(allowed_row_sum / np.abs(x).sum(axis=1).max(), 1)
    x = x * 2.0 ** rng.integers(-4, 1, (m, 1))
    return _sparsified(rng, x, weights, arithmetic, kept_share, wanted), data


def _least_row_sum(arithmetic: str, k: int, extreme: bool) -> int:
    """The sum of |x| in a row whose elements are as small as they may be."""
    count = _FEWEST_FLOAT16_TERMS if arithmetic == "float16" else k
    if extreme:
        return count * LARGEST_CODE
    if arithmetic == "int8":
        # 31 ones and a peak of 127 have a mean of 5. Half of a longer row is doubled, giving 7.5.
        return count * (5 if k <= LONG_BLOCK else 8)
    return count


def stepped_operands(
    rng: Generator, format: BlockFormat, sizes: tuple[int, int, int]
) -> tuple[Array, Array]:
    """Operands for int8, where neighbouring short blocks of x need different scales.

    All but the peaks are small integers, which stay exact if a kernel quantizes long blocks.
    """
    m, k, n = sizes
    data = _weights(rng, format, k, n, octaves=2, has_small_factors=True, extreme=False)
    per_block = m, k // SHORT_BLOCK, 1  # the shape of an array with one value for each block of x
    moves = rng.integers(1, 3, per_block)  # by 1 or 2 in a cycle of 3, so that neighbours differ
    scales = np.array([1 / 16, 1 / 4, 1])[moves.cumsum(axis=1) % 3]
    x = rng.choice([-3.0, -2, -1, 1, 2, 3], (m, k // SHORT_BLOCK, SHORT_BLOCK))
    peak_places = rng.integers(0, SHORT_BLOCK, per_block)
    np.put_along_axis(x, peak_places, LARGEST_CODE * scales * signs(rng, per_block), axis=2)
    weights = Weights.of(data, format.name)
    return _sparsified(rng, x.reshape(m, k), weights, "int8", kept_share=1), data


def _weights(
    rng: Generator,
    format: BlockFormat,
    k: int,
    n: int,
    octaves: int,
    has_small_factors: bool,
    extreme: bool,
) -> Array:
    """The bytes of (N, K) weights. A row's scales are among `octaves` successive powers of two."""
    shape = n, k // format.elements
    blocks = random_blocks(rng, format, n * shape[1])
    if extreme:
        byte_of_each_row = np.resize(_EXTREME_BYTES, n)
        blocks[:] = byte_of_each_row.repeat(shape[1])[:, None]
    if has_small_factors:
        shrink_factors(blocks, format)
    lowest = rng.integers(-6, -1, (n, 1))  # each row's least exponent; the range is arbitrary
    scales, offsets = (
        signs(rng, shape) * 2.0 ** (lowest + rng.integers(0, octaves, shape)) for _ in range(2)
    )
    set_scales(blocks, format, scales.ravel(), offsets.ravel())
    return blocks.reshape(n, -1)


def _as_codes(rng: Generator, x: Array) -> Array:
    """Puts ±127 into each short block, so that int8 is exact. Long blocks alternate in scale."""
    blocks = x.reshape(-1, SHORT_BLOCK)
    places = rng.integers(0, SHORT_BLOCK, len(blocks))
    blocks[np.arange(len(blocks)), places] = LARGEST_CODE * signs(rng, len(blocks))
    m, k = x.shape
    is_doubled = (np.arange(k) // LONG_BLOCK + rng.integers(0, 2, (m, 1))) % 2
    return np.asarray(blocks.reshape(m, k) * (1 + is_doubled if k > LONG_BLOCK else 1))


def _sparsified(
    rng: Generator,
    x: Array,
    weights: Weights,
    arithmetic: str,
    kept_share: float,
    wanted: Array | None = None,
) -> Array:
    """Zeroes ever more random elements (for int8, whole blocks) until the sums are order-free."""
    length = SHORT_BLOCK if arithmetic == "int8" else 1
    count = x.shape[1] // length
    rank = _keeping_order(rng, (len(x), count), wanted)
    kept = max(int(count * kept_share), 1)
    while kept:
        if kept < count:
            last_kept_rank = np.partition(rank, kept - 1, axis=1)[:, kept - 1]  # of each row
            is_kept = rank <= last_kept_rank[:, None]
            x = x * is_kept.repeat(length, axis=1)
        if terms.is_order_free(x, weights, np.abs(x) @ weights.magnitudes.T, arithmetic).all():
            return x + 0.0  # a thinned negative element would be -0
        kept = int(kept * _MARGIN)
    raise AssertionError("even one term of each sum is not order-free")


def _keeping_order(rng: Generator, shape: Shape, wanted: Array | None) -> Array:
    """Random ranks, of which the lowest are kept. `wanted` marks blocks that should keep a term."""
    rank = rng.random(shape)
    is_favoured = np.zeros(shape, bool)
    if wanted is None:
        is_favoured[:, [0, -1]] = True  # both ends of each row
    else:
        by_block = rank.reshape(len(rank), len(wanted), -1)  # [row, block, element]
        is_lowest_in_block = by_block == by_block.min(axis=2, keepdims=True)
        is_favoured = (is_lowest_in_block & wanted[:, None]).reshape(shape)
    return np.where(is_favoured, rank - 1, rank)
