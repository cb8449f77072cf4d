"""Inputs for the integer layers, with the sums that they give, so that scales can be fitted.

A *step* is a code minus its zero point. A *block* is 32 channels at one tap (kernel position).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from suite.datasets import values
from suite.reference.layer import BLOCK_TERMS
from suite.tensor.types import INT32, Array, DType, Shape, code_range

RANDOM, TIES, EXTREMES, CANCELLING, HUGE = "random", "ties", "extremes", "cancelling", "huge"
# The largest sum or bias that is put on a rounding tie. Small sums can be added within int32.
LARGEST_TIE = 2**31 - 2**20
_TERMS_PER_SPARSE_SUM = 8


@dataclass(frozen=True)
class Operand:
    """The shape, type and zero point of x or the weights."""

    shape: Shape
    dtype: DType
    zero_point: int

    @property
    def steps(self) -> Array:
        """Every code, less the zero point."""
        low, high = code_range(self.dtype)
        return np.arange(low - self.zero_point, high + 1 - self.zero_point)

    @property
    def mean(self) -> float:
        return sum(code_range(self.dtype)) / 2 - self.zero_point

    @property
    def mean_square(self) -> float:
        return self.mean**2 + (256**2 - 1) / 12  # the variance of 256 equally likely codes

    @property
    def reach(self) -> int:
        """The largest magnitude of a step."""
        return int(np.abs(self.steps).max())

    def codes_at(self, steps: Array) -> Array:
        """The codes so many steps from the zero point, or the nearest that the type has."""
        codes = np.clip(steps + self.zero_point, *code_range(self.dtype))
        return np.asarray(codes, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Pattern:
    draw: Callable[[Generator, Operand, Operand], tuple[Array, Array]]
    # The mean of a sum, and about how far sums lie from it.
    sum_statistics: Callable[[Operand, Operand], tuple[float, float]]


def terms_of(weights: Operand) -> int:
    return math.prod(weights.shape[1:])


def largest_sum(x: Operand, weights: Operand) -> int:
    return terms_of(weights) * x.reach * weights.reach


def ties(rng: Generator, multipliers: Array, limits: tuple[int, int], shape: Shape) -> Array:
    """Sums whose product with the multiplier is nearest to a rounding tie, within `limits`."""
    real = multipliers.astype(np.float64)
    largest = np.floor(LARGEST_TIE * real) + 1  # the largest rescaled sum, rounded up
    low, high = np.maximum(limits[0], -largest), np.minimum(limits[1], largest)
    halves = np.floor(rng.uniform(0, 1, shape) * (high - low) + low) + 0.5
    return np.asarray(np.rint(halves / real).clip(-LARGEST_TIE, LARGEST_TIE), np.int64)


def moved_off_ties(rng: Generator, sums: Array) -> Array:
    """Moves half of the sums off their ties: by 1 or 2, or by about a float32 ulp."""
    spacing = np.where(rng.random(sums.shape) < 0.5, 1, 1 + (np.abs(sums) >> 24))  # 24 digits
    return np.asarray(sums + rng.choice([0, 0, 0, 0, -1, 1, -2, 2], sums.shape) * spacing)


def as_int32(numbers: Array) -> Array:
    return np.asarray(np.clip(numbers, *code_range(INT32)), INT32)


def sharper(rng: Generator, x: Operand, weights: Operand, blocks: Array, effort: int) -> Array:
    """An x on which losing one of these blocks of K changes the output.

    `effort` counts the draws that have failed to show that, and selects the next strategy.
    """
    depth = weights.shape[-1]
    by_tap = blocks.reshape(-1, -(-depth // BLOCK_TERMS))
    ends = x.steps[[0, -1]]  # the lowest and the highest
    strategy = ("random", "few large terms", "whole blocks", "few unit terms")[effort % 4]
    if strategy == "random":
        return values.codes(rng, x.dtype, x.shape)
    rows = math.prod(x.shape) // depth
    if strategy != "whole blocks":
        # Large terms exceed the tolerance of float arithmetic, and ±1 suits a large multiplier.
        ends = ends if strategy == "few large terms" else np.sign(ends)
        is_wanted = by_tap.any(axis=0) | ~by_tap.any()  # every block, if none is marked
        wanted = np.flatnonzero(is_wanted)[: _TERMS_PER_SPARSE_SUM * rows]
        places = wanted * BLOCK_TERMS + rng.integers(0, BLOCK_TERMS, (rows, wanted.size))
        is_set = rng.random(places.shape) < _TERMS_PER_SPARSE_SUM / (wanted.size * len(by_tap))
        steps = np.zeros((rows, depth), int)
        np.put_along_axis(steps, places % depth, is_set * rng.choice(ends, places.shape), axis=1)
        return x.codes_at(steps)
    # Whole blocks of the lowest or highest code, which show even under a tiny multiplier.
    is_high = rng.random((rows, by_tap.shape[1])) < rng.random((rows, 1))
    return x.codes_at(ends[is_high.astype(int)].repeat(BLOCK_TERMS, axis=1)[:, :depth])


def _random(
    rng: Generator, x: Operand, weights: Operand, is_symmetric: bool = False
) -> tuple[Array, Array]:
    choices = values.every_code(weights.dtype)[1 if is_symmetric else 0 :]  # drops the lowest
    drawn = rng.choice(choices, values.pool_size(weights.shape))
    return values.codes(rng, x.dtype, x.shape), values.filled(drawn, weights.shape)


def _random_sums(x: Operand, weights: Operand) -> tuple[float, float]:
    """The mean of a sum of independent products, and about its standard deviation."""
    terms = terms_of(weights)
    return terms * x.mean * weights.mean, math.sqrt(terms * x.mean_square * weights.mean_square)


def _small(rng: Generator, x: Operand, weights: Operand) -> tuple[Array, Array]:
    """Sums of a few units. With a bias that lies on a tie, they land on and beside that tie."""
    is_set = rng.random(x.shape) < min(3 / terms_of(weights), 0.5)
    signs = rng.choice([-1, 1], x.shape)
    return x.codes_at(is_set * signs), weights.codes_at(rng.integers(-2, 3, weights.shape))


def _extremes(rng: Generator, x: Operand, weights: Operand) -> tuple[Array, Array]:
    """The largest products: all of one sign in some sums, and of either in others."""

    def ends(operand: Operand, run: int) -> Array:
        """Runs of the lowest code, of both ends mixed, and of the highest."""
        low, high = code_range(operand.dtype)
        count = math.prod(operand.shape)
        mixed = rng.choice([low, high], count)
        drawn = np.choose(np.arange(count) // max(run, 1) % 3, [low, mixed, high])
        return np.asarray(drawn, operand.dtype).reshape(operand.shape)

    is_convolution = len(weights.shape) == 4
    # An image changes after a third of its rows, so that whole windows hold one code.
    run = math.prod(x.shape[1:]) // 3 + 1 if is_convolution else x.shape[-1]
    return ends(x, run), ends(weights, terms_of(weights))


def _cancelling(rng: Generator, x: Operand, weights: Operand) -> tuple[Array, Array]:
    """Half of the channels take a sum past 2^24, where float32 rounds; the others undo that."""
    depth = weights.shape[-1]
    half, order = depth // 2, rng.permutation(depth // 2)
    farthest = x.steps[np.abs(x.steps).argmax()]
    inward = rng.integers(1, 28, (math.prod(x.shape) // depth, depth))  # small and arbitrary
    x_steps = farthest - np.sign(farthest) * inward
    reach = min(-weights.steps[0], weights.steps[-1])
    weight_steps = rng.integers(reach * 3 // 4, reach + 1, weights.shape)
    x_steps[:, half : 2 * half] = x_steps[:, order]
    weight_steps[..., half : 2 * half] = -weight_steps[..., order]
    x_steps[:, 2 * half :] = 0
    x_steps[:, 0] += rng.integers(-1, 2, len(x_steps))  # leaves a small remainder
    return x.codes_at(x_steps), weights.codes_at(weight_steps)


# Each lambda gives the sums' mean and a rough deviation, which serve only to choose a multiplier.
PRODUCTS = {
    RANDOM: Pattern(_random, _random_sums),
    # For timing, weights lack their lowest code, as a converter leaves them.
    values.REPEATED: Pattern(partial(_random, is_symmetric=True), _random_sums),
    TIES: Pattern(_small, lambda x, weights: (0, 160)),
    EXTREMES: Pattern(_extremes, lambda x, weights: (0, largest_sum(x, weights) / 2)),
    HUGE: Pattern(_random, lambda x, weights: (0, 2**28)),  # the bias makes the sums huge
    CANCELLING: Pattern(_cancelling, lambda x, w: (0, 128 * math.prod(w.shape[1:-1]) ** 0.5)),
}
