"""The output stages: five ways to multiply an int32 sum by a real multiplier, and round."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from suite.reference.arithmetic import elementwise, fixed_point_of, rounded
from suite.reference.integer.operands import (
    DOUBLE_ROUNDING,
    FLOAT,
    MULTIPLIER_LIMIT,
    SINGLE_ROUNDING,
    Parameters,
)
from suite.tensor.types import Array

# R(a), from int64 sums, the real multiplier M, and its fixed-point form m and e.
Rounding: TypeAlias = Callable[[Array, Array, Array, Array], Array]


@dataclass(frozen=True)
class Multipliers:
    """For each channel. `real` is about `multiplier * 2**(shift - 31)`."""

    real: Array  # float64 or float32
    multiplier: Array  # int32: 2^30 or more, or else 0
    shift: Array  # int32, from -31 to 9: a positive one is to the left


@dataclass(frozen=True)
class Stage:
    round: Rounding
    precision: type[np.floating] = np.float64  # of each step that gives the multiplier


def multipliers_of(given: Parameters, precision: type[np.floating] | None = None) -> Multipliers:
    """As the output stage defines them, unless `precision` says otherwise."""
    precision = precision or STAGES[given.output_stage or DOUBLE_ROUNDING].precision
    with np.errstate(all="ignore"):
        real = given.weight_scales.astype(precision) * given.src_scale / given.scale
    real = np.minimum(real, MULTIPLIER_LIMIT)  # float32 may overflow where float64 does not
    return Multipliers(real, *fixed_point_of(real))


def shifted_ties_up(value: Array, bits: Array | int) -> Array:
    return np.asarray((value + (np.int64(1) << bits >> 1)) >> bits)


def shifted_ties_away(value: Array, bits: Array) -> Array:
    return np.asarray(np.sign(value) * shifted_ties_up(np.abs(value), bits))


def high_product(a: Array, m: Array, e: Array) -> Array:
    """(a * 2^max(e, 0) * m + 2^30) >> 31. Shifting less is the same, and stays within int64."""
    return shifted_ties_up(a * m, 31 - np.maximum(e, 0))


def double_rounding(a: Array, real: Array, m: Array, e: Array) -> Array:
    return shifted_ties_away(high_product(a, m, e), np.maximum(-e, 0))


def double_rounding_up(a: Array, real: Array, m: Array, e: Array) -> Array:
    return shifted_ties_up(high_product(a, m, e), np.maximum(-e, 0))


def single_rounding(a: Array, real: Array, m: Array, e: Array) -> Array:
    return shifted_ties_up(a * m, 31 - e)


def in_float32(a: Array, real: Array, m: Array, e: Array) -> Array:
    return np.asarray(np.rint(a.astype(np.float32) * real.astype(np.float32)))


def in_float64(a: Array, real: Array, m: Array, e: Array) -> Array:
    return rounded(a * real.astype(np.float64), "half_away")


STAGES = {
    DOUBLE_ROUNDING: Stage(double_rounding),
    SINGLE_ROUNDING: Stage(single_rounding),
    FLOAT: Stage(in_float32, np.float32),
}


def outputs_for(
    sums: Array, given: Parameters, stage: Stage | None = None, channel: Array | slice = slice(None)
) -> Array:
    """The layer's output, from sums without their bias, whose last axis holds `channel`.

    A sum wraps where the bias takes it out of int32. Such an element is not judged.
    """
    if given.output_stage is None:
        return np.asarray(sums + given.bias[channel], np.int32)
    stage = stage or STAGES[given.output_stage]
    factors = multipliers_of(given, stage.precision)

    def formula(sums: Array, bias: Array, real: Array, m: Array, e: Array) -> Array:
        whole = stage.round((sums + bias).astype(np.int64), real, m, e).astype(np.int64)
        return np.asarray(np.clip(whole + given.zero_point, *given.clamp))

    fixed_point = (each[channel].astype(np.int64) for each in (factors.multiplier, factors.shift))
    operands = given.bias[channel], factors.real[channel], *fixed_point
    return elementwise(formula, given.dtype, sums, *operands)
