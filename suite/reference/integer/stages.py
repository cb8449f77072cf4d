"""The output stages: five ways to multiply an int32 sum by a real multiplier, and round."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from suite.reference.arithmetic import elementwise, fixed_point_of, rounded
from suite.reference.integer import operands
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, SINGLE_ROUNDING, Parameters
from suite.tensor.types import Array


@dataclass(frozen=True)
class Multipliers:
    """One multiplier for each channel. `real` is about `multiplier * 2**(shift - 31)`."""

    real: Array  # float64 or float32
    multiplier: Array  # int32: 2^30 or more, or else 0
    shift: Array  # int32, from -31 to 9: a positive one is to the left


# Multiplies int64 sums, and rounds.
Rounding: TypeAlias = Callable[[Array, Multipliers], Array]


@dataclass(frozen=True)
class OutputStage:
    round: Rounding
    precision: type[np.floating] = np.float64  # of each step that gives the multiplier


def multipliers_of(given: Parameters, precision: type[np.floating] | None = None) -> Multipliers:
    """Computed in the output stage's own precision, unless `precision` names another."""
    precision = precision or STAGES[given.output_stage or DOUBLE_ROUNDING].precision
    with np.errstate(all="ignore"):
        real = given.weight_scales.astype(precision) * given.src_scale / given.scale
    real = np.minimum(real, operands.MULTIPLIER_LIMIT)  # float32 may overflow, unlike float64
    return Multipliers(real, *fixed_point_of(real))


def _shifted_ties_up(value: Array, bits: Array | int) -> Array:
    half = (np.int64(1) << bits) >> 1
    return np.asarray((value + half) >> bits)


def _high_product(sums: Array, by: Multipliers) -> Array:
    """gemmlowp's rounding doubling high multiply, after any left shift, without overflow."""
    return _shifted_ties_up(sums * by.multiplier, 31 - np.maximum(by.shift, 0))


def double_rounding(sums: Array, by: Multipliers) -> Array:
    high = _high_product(sums, by)
    return np.asarray(np.sign(high) * _shifted_ties_up(np.abs(high), np.maximum(-by.shift, 0)))


def double_rounding_up(sums: Array, by: Multipliers) -> Array:
    return _shifted_ties_up(_high_product(sums, by), np.maximum(-by.shift, 0))


def single_rounding(sums: Array, by: Multipliers) -> Array:
    return _shifted_ties_up(sums * by.multiplier, 31 - by.shift)


def in_float32(sums: Array, by: Multipliers) -> Array:
    return np.asarray(np.rint(sums.astype(np.float32) * by.real.astype(np.float32)))


def in_float64(sums: Array, by: Multipliers) -> Array:
    return rounded(sums * by.real.astype(np.float64), "half_away")


STAGES = {
    DOUBLE_ROUNDING: OutputStage(double_rounding),
    SINGLE_ROUNDING: OutputStage(single_rounding),
    FLOAT: OutputStage(in_float32, np.float32),
}


def outputs_for(
    sums: Array,
    given: Parameters,
    stage: OutputStage | None = None,
    channel: Array | slice = slice(None),
) -> Array:
    """The layer's output, from sums without their bias, whose last axis holds `channel`.

    A sum wraps where the bias takes it out of int32. Such an element is not judged.
    """
    if given.output_stage is None:
        return np.asarray(sums + given.bias[channel], np.int32)
    stage = stage or STAGES[given.output_stage]
    factors = multipliers_of(given, stage.precision)

    def formula(sums: Array, bias: Array, *multipliers: Array) -> Array:
        whole = stage.round((sums + bias).astype(np.int64), Multipliers(*multipliers))
        return np.asarray(np.clip(whole.astype(np.int64) + given.zero_point, *given.clamp))

    fixed_point = (array[channel].astype(np.int64) for array in (factors.multiplier, factors.shift))
    per_channel = given.bias[channel], factors.real[channel], *fixed_point
    return elementwise(formula, given.dtype, sums, *per_channel)
