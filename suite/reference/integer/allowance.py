"""What the rules accept from an integer layer: any of five output stages that runtimes use.

A runtime that declares that it dequantizes, computes in floats and quantizes again gets a bound.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suite.reference import tolerance
from suite.reference.integer import stages
from suite.reference.integer.functions import Operands, operands_in
from suite.reference.integer.operands import DOUBLE_ROUNDING
from suite.reference.integer.stages import STAGES, OutputStage, multipliers_of, outputs_for
from suite.reference.layer import Band, Call, Outcome, Rules
from suite.tensor.types import Array

TIES_UPWARD = "double rounding with ties upward"
_STAGES_IN_USE = {
    **STAGES,
    TIES_UPWARD: OutputStage(stages.double_rounding_up),
    "float64 with ties away from zero": OutputStage(stages.in_float64),
}
# Each output stage has its usual multiplier first, so that a diagnosis prefers that.
LEGAL_STAGES = {f"{tolerance.STAGE}: {name}": stage for name, stage in _STAGES_IN_USE.items()}
for name, stage in list(LEGAL_STAGES.items()):
    other = np.float32 if stage.precision is np.float64 else np.float64
    LEGAL_STAGES[f"{name}, from a {other.__name__} multiplier"] = replace(stage, precision=other)

_FLOAT_RULES = {"float32": tolerance.IN_FLOAT32, "float16": tolerance.IN_FLOAT16}
ARITHMETICS = tuple(_FLOAT_RULES)
# Roundings besides those of the sum: of the scales, the operands, the bias and the quotient.
_FURTHER_ROUNDINGS = 16
_CODE_COUNT = 256  # in an 8-bit type


def outputs(outcome: Outcome, index: Array) -> Iterator[Band]:
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    parameters, sums = operands.parameters, operands.sums_at(index)
    channel = index % operands.shape[-1]
    totals = sums.astype(np.int64) + parameters.bias[channel]
    yield tolerance.anything(tolerance.OVERFLOW, totals != totals.astype(np.int32))
    for arithmetic in outcome.rules.arithmetics:
        yield from _float_bands(arithmetic, outcome.rules, operands, index, totals)
    if parameters.output_stage:
        for name, stage in LEGAL_STAGES.items():
            rule = name.partition(", from a")[0]  # one element seldom reveals the precision
            yield tolerance.point(rule, outputs_for(sums, parameters, stage, channel))


def _float_bands(
    arithmetic: str, rules: Rules, operands: Operands, index: Array, totals: Array
) -> Iterator[Band]:
    """The outputs that float rounding errors can explain.

    `totals` holds the exact sums plus the bias, at the flat indices `index`.
    """
    parameters, limits = operands.parameters, np.finfo(arithmetic)
    channel = index % operands.shape[-1]
    multiplier = multipliers_of(parameters, np.float64).real[channel]
    all_scales = parameters.src_scale, parameters.weight_scales[channel], parameters.scale
    scales = np.array(np.broadcast_arrays(*all_scales), np.float64)
    src_scale, weight_scale, output_scale = scales
    magnitude, terms = _magnitudes(operands, index)  # Σ |term|, and the count of terms
    magnitude = magnitude + np.abs(parameters.bias[channel].astype(np.int64))

    roundoff, least_normal = float(limits.eps) / 2, float(limits.smallest_normal)
    flushes = rules.flushes_float16 if arithmetic == "float16" else rules.flushes_float32
    underflow = least_normal if flushes else least_normal * roundoff
    roundings = terms + _FURTHER_ROUNDINGS
    # A subnormal scale has fewer digits, which adds to the relative error.
    relative = roundings * roundoff + (underflow / scales * (scales < least_normal)).sum(axis=0)
    # The error bound in codes. The last term allows adding the zero point before rounding.
    bound = relative * magnitude * multiplier + roundings * underflow / output_scale
    bound += _CODE_COUNT * roundoff

    # Floats are exact in any order if the scales are normal powers of two, and the sum plus a zero
    # point, counted in units of the sum, fits the 1 / roundoff integers that the type holds.
    sum_scale = src_scale * weight_scale
    is_order_free = tolerance.is_power_of_two(scales).all(axis=0)
    is_order_free &= np.minimum(sum_scale, scales.min(axis=0)) >= least_normal
    is_order_free &= (magnitude + _CODE_COUNT / multiplier) * roundoff <= 1
    center = totals * multiplier + parameters.zero_point
    low, high = (
        np.where(is_order_free, np.rint(center), end).clip(*parameters.clamp)
        for end in (np.ceil(center - bound - 0.5), np.floor(center + bound + 0.5))
    )
    # No float may overflow: the dequantized sum, a dequantized code, or the rescaled sum.
    largest = np.maximum(magnitude * sum_scale, _CODE_COUNT * scales.max(axis=0))
    overflows = np.maximum(largest, magnitude * multiplier) > limits.max
    yield tolerance.anything(tolerance.OVERFLOW, overflows)
    yield Band(_FLOAT_RULES[arithmetic], low, high)


def _magnitudes(operands: Operands, index: Array) -> tuple[Array, Array | int]:
    """For each sum: the sum of its terms' magnitudes, and the count of terms with a nonzero x."""
    parameters = operands.parameters
    if operands.weights is None:
        return np.abs(operands.sums_at(index).astype(np.int64)), 0
    x = np.abs(operands.x.astype(np.int16) - parameters.src_zero_point)
    weights = np.abs(operands.weights.astype(np.int16) - parameters.weight_zero_point)
    no_zero_points = replace(parameters, src_zero_point=0, weight_zero_point=0)
    centred = replace(operands, parameters=no_zero_points)
    return (
        replace(centred, x=x, weights=weights).sums_at(index).astype(np.int64),
        replace(centred, x=np.sign(x), weights=np.ones_like(weights)).sums_at(index),
    )


def calls_with_other_stages(call: Call) -> Iterator[Call]:
    if named_stage := call.parameters.get("output_stage", DOUBLE_ROUNDING):  # None is no stage
        for stage in (name for name in STAGES if name != named_stage):
            yield replace(call, parameters={**call.parameters, "output_stage": stage})


def explanation(outcome: Outcome, flat: int) -> str:
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    parameters, channel = operands.parameters, flat % operands.shape[-1]
    totals = int(operands.sums_at(np.array([flat]))[0]) + int(parameters.bias[channel])
    got, wanted = (side["y"].flat[flat] for side in (outcome.returned, outcome.expected))
    if not parameters.output_stage:
        return f"got {got}, expected {wanted}"
    multiplier = float(multipliers_of(parameters).real[channel])  # not in fixed point
    return (
        f"sum and bias {totals} * multiplier {multiplier:.9g} = {totals * multiplier:.12g}, "
        f"zero point {parameters.zero_point}: got {got}, expected {wanted}"
    )
