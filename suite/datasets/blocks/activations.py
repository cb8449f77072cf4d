"""The x of matmul_blocks' cases. With *order-free* values, every order of summation is exact."""

import math

import numpy as np
from numpy.random import Generator

from suite.datasets.matmul.blocks import signs
from suite.reference.blocks import int8
from suite.reference.blocks.allowance import has_exact_sums
from suite.reference.blocks.functions import BlockWeights
from suite.reference.blocks.operands import INT8_ARITHMETICS
from suite.reference.layer import BLOCK_TERMS
from suite.reference.matmul.terms import LARGEST_CODE, LONG_BLOCK
from suite.tensor.types import Array

_KEPT_ON_A_RETRY = 0.6


def order_free(rng: Generator, m: int, weights: BlockWeights, is_stepped: bool) -> Array:
    """Small whole numbers, as dense as exact sums allow. `is_stepped` is as for `_with_peaks`."""
    k, params = weights.codes.shape[1], weights.parameters
    largest = {"float16": 1, "float32": 15}.get(params.arithmetic, 3)
    x = rng.integers(1, largest + 1, (m, k)) * signs(rng, (m, k))
    starts = _kept_together(weights)
    if params.arithmetic in INT8_ARITHMETICS:
        x = _with_peaks(rng, x, starts, params.block_size, is_stepped)
    return _thinned(rng, x * 2.0 ** rng.integers(-2, 1, (m, 1)), weights, starts)


def extremes(rng: Generator, m: int, weights: BlockWeights) -> Array:
    """Rows of ±127, in turn all positive, all negative and of random signs."""
    k = weights.codes.shape[1]
    x = LARGEST_CODE * np.resize([np.ones(k), -np.ones(k), signs(rng, k)], (m, k))
    return _thinned(rng, x, weights, _kept_together(weights))


def few_terms(rng: Generator, m: int, k: int, is_wanted: Array, most_terms: int) -> Array:
    """Rows of a few terms of like size, which together touch the blocks of 32 in `is_wanted`."""
    x, wanted = np.zeros((m, k)), rng.permutation(np.flatnonzero(is_wanted))
    shape = m, min(most_terms, math.ceil(wanted.size / m))
    starts = np.resize(wanted, shape) * BLOCK_TERMS
    places = starts + rng.integers(0, np.minimum(k - starts, BLOCK_TERMS))  # the last may be short
    np.put_along_axis(x, places, signs(rng, shape) * rng.uniform(0.6, 1, shape), axis=1)
    return x


def _kept_together(weights: BlockWeights) -> Array:
    """The starts of the runs that thinning keeps or zeroes whole. No int8 group splits a run."""
    k, params = weights.codes.shape[1], weights.parameters
    if params.arithmetic not in INT8_ARITHMETICS:
        return np.arange(k)
    return np.unique(np.concatenate(int8.groupings(k, params.block_size, params.arithmetic)))


def _with_peaks(
    rng: Generator, x: Array, starts: Array, block_size: int, is_stepped: bool
) -> Array:
    """Gives each run a peak of 127 times a power of two, so that every legal step is exact.

    The power changes after the longest groups, which loses nothing. If `is_stepped`, it changes
    with every block, so that taking a neighbour's step shows.
    """
    m, k = x.shape
    period = max(block_size, BLOCK_TERMS if is_stepped else LONG_BLOCK)
    if period >= k and is_stepped:
        period = BLOCK_TERMS
    moves = rng.integers(1, 3, (m, math.ceil(k / period)))  # so that neighbours differ
    steps = 0.5 ** (moves.cumsum(axis=1) % 3)[:, starts // period]
    places = starts + rng.integers(0, np.diff(starts, append=k), steps.shape)
    x = x.astype(np.float64)
    np.put_along_axis(x, places, LARGEST_CODE * steps * signs(rng, steps.shape), axis=1)
    return x


def _thinned(rng: Generator, x: Array, weights: BlockWeights, starts: Array) -> Array:
    """Zeroes ever more runs until the sums are exact. A row's first and last go last."""
    keys = rng.random((len(x), starts.size))
    keys[:, [0, -1]] -= 1
    ranks = keys.argsort(axis=1).argsort(axis=1).repeat(np.diff(starts, append=x.shape[1]), axis=1)
    kept = starts.size
    while kept > 1 and not has_exact_sums(x, weights).all():
        kept = int(kept * _KEPT_ON_A_RETRY)
        x = np.where(ranks < kept, x, 0)
    return x
