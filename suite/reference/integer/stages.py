"""The output stages: ways to multiply an int32 sum by a real multiplier, and round."""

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
    multiplier: Array  # int32: 2^30 or more, or 0 where `real` is below 2^-32
    shift: Array  # int32, from -31 to 9, since `real` is at most 2^8. Positive is to the left


Rounding: TypeAlias = Callable[[Array, Multipliers], Array]  # multiplies int64 sums, and rounds


@dataclass(frozen=True)
class OutputStage:
    round: Rounding
    precision: type[np.floating] = np.float64  # of each step that gives the multiplier


def multipliers_of(params: Parameters, precision: type[np.floating] | None = None) -> Multipliers:
    """src_scale * weight_scale / scale. `precision` defaults to that of the output stage."""
    precision = precision or STAGES[params.output_stage or DOUBLE_ROUNDING].precision
    with np.errstate(all="ignore"):
        real = params.weight_scales.astype(precision) * params.src_scale / params.scale
    real = np.minimum(real, operands.MULTIPLIER_LIMIT)  # float32 may overflow, unlike float64
    return Multipliers(real, *fixed_point_of(real))


def _shifted_ties_up(value: Array, bits: Array | int) -> Array:
    half = (np.int64(1) << bits) >> 1
    return np.asarray((value + half) >> bits)


def _high_product(sums: Array, factor: Multipliers) -> Array:
    """gemmlowp's first rounding: (sums << left_shift) * multiplier >> 31, done as one shift."""
    left_shift = np.maximum(factor.shift, 0)
    return _shifted_ties_up(sums * factor.multiplier, 31 - left_shift)


def double_rounding(sums: Array, factor: Multipliers) -> Array:
    high, right_shift = _high_product(sums, factor), np.maximum(-factor.shift, 0)
    magnitude = _shifted_ties_up(np.abs(high), right_shift)  # so ties go away from zero
    return np.asarray(np.sign(high) * magnitude)


def double_rounding_up(sums: Array, factor: Multipliers) -> Array:
    return _shifted_ties_up(_high_product(sums, factor), np.maximum(-factor.shift, 0))


def single_rounding(sums: Array, factor: Multipliers) -> Array:
    return _shifted_ties_up(sums * factor.multiplier, 31 - factor.shift)


def in_float32(sums: Array, factor: Multipliers) -> Array:
    return np.asarray(np.rint(sums.astype(np.float32) * factor.real.astype(np.float32)))


def in_float64(sums: Array, factor: Multipliers) -> Array:
    return rounded(sums * factor.real.astype(np.float64), "half_away")


STAGES = {  # those that a call can name; allowance.py accepts two more
    DOUBLE_ROUNDING: OutputStage(double_rounding),
    SINGLE_ROUNDING: OutputStage(single_rounding),
    FLOAT: OutputStage(in_float32, np.float32),
}


def outputs_for(
    sums: Array,
    params: Parameters,
    stage: OutputStage | None = None,
    channel: Array | slice = slice(None),
) -> Array:
    """The layer's output, from sums without bias. `channel` picks the last axis's channels."""
    # A sum wraps where the bias takes it out of int32. Such an element is not judged.
    if params.output_stage is None:
        return np.asarray(sums + params.bias[channel], np.int32)
    stage = stage or STAGES[params.output_stage]
    factors = multipliers_of(params, stage.precision)

    def formula(sums: Array, bias: Array, real: Array, multiplier: Array, shift: Array) -> Array:
        whole = stage.round((sums + bias).astype(np.int64), Multipliers(real, multiplier, shift))
        return np.asarray(np.clip(whole.astype(np.int64) + params.zero_point, *params.clamp))

    bias, real = params.bias[channel], factors.real[channel]
    multiplier, shift = (a[channel].astype(np.int64) for a in (factors.multiplier, factors.shift))
    return elementwise(formula, params.dtype, sums, bias, real, multiplier, shift)
