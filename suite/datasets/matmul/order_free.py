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
from suite.tensor.types import Array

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
    # The budget is the sum of magnitudes that a row of x may have. Plainer weights raise it.
    least_budget = _FEWEST_FLOAT16_TERMS if arithmetic == "float16" else k
    if extreme:
        least_budget *= LARGEST_CODE
    elif is_int8:
        # The mean |x| is at least 1 + 127 / 32, or 5. `_as_codes` doubles half of a long row: 8.
        least_budget *= 5 if k <= LONG_BLOCK else 8
    for octaves, has_small_factors in _WEIGHT_CHOICES:
        data = _weights(rng, format, k, n, octaves, has_small_factors, extreme)
        weights = Weights.of(data, format.name)
        # A row's unit is a power of two that divides all of its weights.
        mean = (weights.magnitudes.mean(axis=1) / weights.units).max()
        if (budget := _MARGIN * terms.EXACT_COUNTS[arithmetic] / max(mean, 1)) >= least_budget:
            break

    if extreme:
        x = LARGEST_CODE * np.resize([np.ones(k), -np.ones(k), signs(rng, k)], (m, k))
    else:
        spare_budget = budget - least_budget if is_int8 else budget  # the 127s take their share
        largest = int(np.clip(spare_budget / k, 1, _LARGEST_ELEMENT))
        x = rng.integers(1, largest + 1, (m, k)) * signs(rng, (m, k))
    if is_int8 and not extreme:
        x = _as_codes(rng, x)
    share = min(budget / np.abs(x).sum(axis=1).max(), 1)
    x = x * 2.0 ** rng.integers(-4, 1, (m, 1))
    return _sparsified(rng, x, weights, arithmetic, share, wanted), data


def stepped_operands(
    rng: Generator, format: BlockFormat, sizes: tuple[int, int, int]
) -> tuple[Array, Array]:
    """Operands for int8, where neighbouring short blocks of x need different scales.

    If a kernel quantizes long blocks instead, it rounds only the peaks, so tolerances stay tight.
    """
    m, k, n = sizes
    data = _weights(rng, format, k, n, octaves=2, has_small_factors=True, extreme=False)
    # Each block's scale is 1/16, 1/4 or 1, and never that of the block before.
    steps = 4.0 ** (rng.integers(1, 3, (m, k // SHORT_BLOCK, 1)).cumsum(axis=1) % 3 - 2)
    x = rng.choice([-3.0, -2, -1, 1, 2, 3], (m, k // SHORT_BLOCK, SHORT_BLOCK))
    places = rng.integers(0, SHORT_BLOCK, steps.shape)
    np.put_along_axis(x, places, LARGEST_CODE * steps * signs(rng, steps.shape), axis=2)
    return _sparsified(rng, x.reshape(m, k), Weights.of(data, format.name), "int8", share=1), data


def _weights(
    rng: Generator,
    format: BlockFormat,
    k: int,
    n: int,
    octaves: int,
    has_small_factors: bool,
    extreme: bool,
) -> Array:
    shape = n, k // format.elements
    blocks = random_blocks(rng, format, n * shape[1])
    if extreme:
        blocks[:] = np.resize(_EXTREME_BYTES, n).repeat(shape[1])[:, None]
    if has_small_factors:
        shrink_factors(blocks, format)
    lowest = rng.integers(-6, -1, (n, 1))  # each row's least exponent; the range is arbitrary
    scales, offsets = (
        signs(rng, shape) * 2.0 ** (lowest + rng.integers(0, octaves, shape)) for _ in range(2)
    )
    set_scales(blocks, format, scales.ravel(), offsets.ravel())
    return blocks.reshape(n, -1)


def _as_codes(rng: Generator, x: Array) -> Array:
    """Puts ±127 into each short block, so that int8 is exact. Doubles every other long block."""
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
    share: float,
    wanted: Array | None = None,
) -> Array:
    """Zeroes random elements (for int8, blocks) until the sums are order-free.

    It first keeps `share` of them: those of lowest rank. Subtracting 1 puts an element first.
    """
    length = SHORT_BLOCK if arithmetic == "int8" else 1
    count = x.shape[1] // length
    rank = rng.random((len(x), count))
    if wanted is None:
        rank[:, [0, -1]] -= 1  # a row's ends
    else:  # one element of each wanted block
        by_block = rank.reshape(len(x), len(wanted), -1)
        by_block -= (by_block == by_block.min(axis=2, keepdims=True)) * wanted[:, None]
    kept = max(int(count * share), 1)
    while kept:
        if kept < count:
            is_kept = rank <= np.partition(rank, kept - 1, axis=1)[:, kept - 1, None]
            x = x * is_kept.repeat(length, axis=1)
        if terms.is_order_free(x, weights, np.abs(x) @ weights.magnitudes.T, arithmetic).all():
            return x + 0.0  # a thinned negative element would be -0
        kept = int(kept * _MARGIN)
    raise AssertionError("even one term of each sum is not order-free")
