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
_LARGEST_ELEMENT = 60  # kernels keep the sum of 32 elements in float16, which is exact up to 2048
_FEWEST_FLOAT16_TERMS = 8  # in float16, a row of x may be thinned to so many nonzero elements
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
        # The *unit* of a row of weights is a power of two that divides all of them. A dot product
        # is about sum(|x|) * mean_in_units, and is exact up to EXACT_COUNTS. Solve for sum(|x|).
        mean_in_units = (weights.magnitudes.mean(axis=1) / weights.units).max()
        allowed_row_sum = _MARGIN * terms.EXACT_COUNTS[arithmetic] / max(mean_in_units, 1)
        if allowed_row_sum >= least_row_sum:
            break

    if extreme:  # rows are in turn all positive, all negative, and of random signs
        x = LARGEST_CODE * np.resize([np.ones(k), -np.ones(k), signs(rng, k)], (m, k))
    else:
        reserved_for_peaks = least_row_sum if is_int8 else 0
        largest = int(np.clip((allowed_row_sum - reserved_for_peaks) / k, 1, _LARGEST_ELEMENT))
        x = rng.integers(1, largest + 1, (m, k)) * signs(rng, (m, k))
        x = _with_peaks_of_127(rng, x) if is_int8 else x
    kept_share = min(allowed_row_sum / np.abs(x).sum(axis=1).max(), 1)
    x = x * 2.0 ** rng.integers(-4, 1, (m, 1))
    return _sparsified(rng, x, weights, arithmetic, kept_share, wanted), data


def _least_row_sum(arithmetic: str, k: int, extreme: bool) -> int:
    """The sum of |x| in a row whose elements are as small as they may be."""
    count = _FEWEST_FLOAT16_TERMS if arithmetic == "float16" else k
    if extreme:
        return count * LARGEST_CODE
    if arithmetic == "int8":
        # 31 ones and a peak of 127 have a mean of 5. With several long blocks, every second one
        # is doubled, which gives a mean of 7.5. That is rounded up.
        return count * (5 if k <= LONG_BLOCK else 8)
    return count


def stepped_operands(
    rng: Generator, format: BlockFormat, sizes: tuple[int, int, int]
) -> tuple[Array, Array]:
    """Operands for int8, where neighbouring short blocks of x need different scales.

    Peaks are 127 times a scale of 1/16, 1/4 or 1. The other elements are integers of at most 3,
    which are multiples of each scale. So they stay exact even if a kernel quantizes long blocks.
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


def _with_peaks_of_127(rng: Generator, x: Array) -> Array:
    """Makes x exact in int8. Every second long block is doubled, so that a wrong scale shows."""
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
    group_size = SHORT_BLOCK if arithmetic == "int8" else 1  # elements that are zeroed together
    groups_per_row = x.shape[1] // group_size
    keys = _keeping_order(rng, (len(x), groups_per_row), wanted)
    kept_groups = max(int(groups_per_row * kept_share), 1)
    while kept_groups:
        if kept_groups < groups_per_row:
            last_kept_key = np.partition(keys, kept_groups - 1, axis=1)[:, kept_groups - 1]
            is_kept = keys <= last_kept_key[:, None]
            x = x * is_kept.repeat(group_size, axis=1)
        if terms.is_order_free(x, weights, np.abs(x) @ weights.magnitudes.T, arithmetic).all():
            return x + 0.0  # a thinned negative element would be -0
        kept_groups = int(kept_groups * _MARGIN)
    raise AssertionError("even one term of each sum is not order-free")


def _keeping_order(rng: Generator, shape: Shape, wanted: Array | None) -> Array:
    """Random sort keys; the lowest are kept. `wanted` marks blocks that should keep a term."""
    keys = rng.random(shape)
    is_favoured = np.zeros(shape, bool)
    if wanted is None:
        is_favoured[:, [0, -1]] = True  # both ends of each row
    else:
        by_block = keys.reshape(len(keys), len(wanted), -1)  # [row, block, element]
        is_lowest_in_block = by_block == by_block.min(axis=2, keepdims=True)
        is_favoured = (is_lowest_in_block & wanted[:, None]).reshape(shape)
    return np.where(is_favoured, keys - 1, keys)  # keys are below 1, so the favoured come first
