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
# The largest sum or bias that is put on a rounding tie. It leaves room in int32 to add small sums.
LARGEST_TIE = 2**31 - 2**20
_TERMS_PER_SPARSE_SUM = 8


@dataclass(frozen=True)
class Operand:
    shape: Shape
    dtype: DType
    zero_point: int

    @property
    def steps(self) -> Array:
        """The step of every code, in ascending order."""
        low, high = code_range(self.dtype)
        return np.arange(low - self.zero_point, high + 1 - self.zero_point)

    @property
    def mean(self) -> float:
        return sum(code_range(self.dtype)) / 2 - self.zero_point

    @property
    def mean_square(self) -> float:
        return self.mean**2 + (256**2 - 1) / 12  # the variance of 256 equally likely codes

    @property
    def reach(self) -> int:  # the largest magnitude of a step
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
    """Picks outputs of k + 0.5 steps within `limits`, and returns the sums nearest to them."""
    multiplier = multipliers.astype(np.float64)
    most_steps = np.floor(LARGEST_TIE * multiplier) + 1  # LARGEST_TIE as an output, rounded up
    low, high = np.maximum(limits[0], -most_steps), np.minimum(limits[1], most_steps)
    tie_outputs = np.floor(rng.uniform(0, 1, shape) * (high - low) + low) + 0.5
    return np.asarray(np.rint(tie_outputs / multiplier).clip(-LARGEST_TIE, LARGEST_TIE), np.int64)


def moved_off_ties(rng: Generator, sums: Array) -> Array:
    """Moves half of the sums off their ties: by 1 or 2, or by about a float32 ulp."""
    ulps = 1 + (np.abs(sums) >> 24)  # float32 has 24 significant bits
    spacing = np.where(rng.random(sums.shape) < 0.5, 1, ulps)
    return np.asarray(sums + rng.choice([0, 0, 0, 0, -1, 1, -2, 2], sums.shape) * spacing)


def as_int32(numbers: Array) -> Array:
    return np.asarray(np.clip(numbers, *code_range(INT32)), INT32)


def sharper(rng: Generator, x: Operand, weights: Operand, blocks: Array, effort: int) -> Array:
    """An x on which losing a block of K changes the output, for the blocks in the mask `blocks`.

    `effort` counts the draws that have failed to show that, and selects the next strategy.
    """
    depth = weights.shape[-1]
    rows, blocks_per_tap = math.prod(x.shape) // depth, math.ceil(depth / BLOCK_TERMS)
    is_wanted = blocks.reshape(-1, blocks_per_tap)  # [tap, block]
    lowest, highest = x.steps[0], x.steps[-1]
    match effort % 4:
        case 0:  # plain random codes come first, whichever blocks are wanted
            return values.codes(rng, x.dtype, x.shape)
        case 1:  # a few large terms exceed the tolerance of float arithmetic
            steps = _sparse_steps(rng, (rows, depth), is_wanted, np.array([lowest, highest]))
        case 2:  # whole blocks of the lowest or highest code show even under a tiny multiplier
            is_high = rng.random((rows, blocks_per_tap)) < rng.random((rows, 1))
            steps = np.where(is_high, highest, lowest).repeat(BLOCK_TERMS, axis=1)[:, :depth]
        case _:  # a few terms of ±1 do not saturate under a large multiplier
            steps = _sparse_steps(rng, (rows, depth), is_wanted, np.sign([lowest, highest]))
    return x.codes_at(steps)


def _sparse_steps(rng: Generator, shape: Shape, is_wanted: Array, choices: Array) -> Array:
    """Rows of zeros, with one of `choices` in a few of the blocks that `is_wanted` marks.

    Any tap may read a row, so a block is wanted if any tap wants it. If none is wanted, all are.
    """
    (rows, depth), (taps, blocks_per_tap) = shape, is_wanted.shape
    wanted = np.flatnonzero(is_wanted.any(axis=0)) if is_wanted.any() else np.arange(blocks_per_tap)
    wanted = wanted[: _TERMS_PER_SPARSE_SUM * rows]  # the rows have no room for more
    columns = wanted * BLOCK_TERMS + rng.integers(0, BLOCK_TERMS, (rows, wanted.size))
    columns %= depth  # the last block may be short
    chance_of_a_term = _TERMS_PER_SPARSE_SUM / (wanted.size * taps)  # a sum reads `taps` rows
    is_term = rng.random(columns.shape) < chance_of_a_term
    steps = np.zeros(shape, int)
    np.put_along_axis(steps, columns, is_term * rng.choice(choices, columns.shape), axis=1)
    return steps


def _random(
    rng: Generator, x: Operand, weights: Operand, is_symmetric: bool = False
) -> tuple[Array, Array]:
    every_code = values.every_code(weights.dtype)
    choices = every_code[1:] if is_symmetric else every_code  # symmetric int8 lacks -128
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

    def runs(operand: Operand, run_length: int) -> Array:
        """Runs of the lowest code, of both ends mixed, and of the highest."""
        low, high = code_range(operand.dtype)
        count = math.prod(operand.shape)
        mixed = rng.choice([low, high], count)
        run_numbers = np.arange(count) // max(run_length, 1)
        drawn = np.choose(run_numbers % 3, [low, mixed, high])
        return np.asarray(drawn, operand.dtype).reshape(operand.shape)

    is_convolution = len(weights.shape) == 4
    # In an image a run is a third of the pixels, to fill whole windows. In a matrix it is a row.
    run_length = math.prod(x.shape[1:]) // 3 + 1 if is_convolution else x.shape[-1]
    return runs(x, run_length), runs(weights, terms_of(weights))


def _cancelling(rng: Generator, x: Operand, weights: Operand) -> tuple[Array, Array]:
    """Half of the channels take a sum past 2^24, where float32 rounds; the others undo that."""
    depth = weights.shape[-1]
    rows, half, shuffle = math.prod(x.shape) // depth, depth // 2, rng.permutation(depth // 2)
    # x lies 1 to 27 codes inside the end farthest from its zero point. Weights are large and > 0.
    extreme_step = x.steps[np.abs(x.steps).argmax()]
    x_steps = extreme_step - np.sign(extreme_step) * rng.integers(1, 28, (rows, depth))
    largest_weight = min(-weights.steps.min(), weights.steps.max())  # its negative fits too
    weight_steps = rng.integers(largest_weight * 3 // 4, largest_weight + 1, weights.shape)
    # The second half of the channels is a shuffled copy of the first, with negated weights.
    x_steps[:, half : 2 * half] = x_steps[:, shuffle]
    weight_steps[..., half : 2 * half] = -weight_steps[..., shuffle]
    x_steps[:, 2 * half :] = 0  # an odd last channel has no partner
    x_steps[:, 0] += rng.integers(-1, 2, len(x_steps))  # leaves a small remainder
    return x.codes_at(x_steps), weights.codes_at(weight_steps)


def _cancelled_sums(x: Operand, weights: Operand) -> tuple[float, float]:
    taps = math.prod(weights.shape[1:-1])
    # A tap's products cancel but for about one weight of up to 128, so the sum is a random walk.
    return 0, 128 * taps**0.5


# Each has a function that draws (x, weights), and one that gives the sums' (mean, deviation).
PRODUCTS = {
    RANDOM: Pattern(_random, _random_sums),
    # For timing, weights lack their lowest code, as a converter leaves them.
    values.REPEATED: Pattern(partial(_random, is_symmetric=True), _random_sums),
    TIES: Pattern(_small, lambda x, weights: (0, 160)),  # 160 makes a fitted multiplier 0.3
    EXTREMES: Pattern(_extremes, lambda x, weights: (0, largest_sum(x, weights) / 2)),
    HUGE: Pattern(_random, lambda x, weights: (0, 2**28)),  # the bias makes the sums huge
    CANCELLING: Pattern(_cancelling, _cancelled_sums),
}
