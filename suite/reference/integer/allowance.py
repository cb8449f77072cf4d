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

FLOAT_RULES = {"float32": tolerance.IN_FLOAT32, "float16": tolerance.IN_FLOAT16}
ARITHMETICS = tuple(FLOAT_RULES)
_FURTHER_ROUNDINGS = 16  # besides the sum's: of the scales, the operands, the bias and the quotient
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
            # "S, from a float32 multiplier" is cited as "S": an element can seldom tell them apart.
            rule = name.partition(", from a")[0]
            yield tolerance.point(rule, outputs_for(sums, parameters, stage, channel))


def _float_bands(
    arithmetic: str, rules: Rules, operands: Operands, index: Array, totals: Array
) -> Iterator[Band]:
    """The outputs that float rounding can explain. `totals` are the exact sums plus the bias."""
    parameters, limits = operands.parameters, np.finfo(arithmetic)
    channel = index % operands.shape[-1]
    multiplier = multipliers_of(parameters, np.float64).real[channel]  # from sums to codes
    all_scales = parameters.src_scale, parameters.weight_scales[channel], parameters.scale
    scales = np.array(np.broadcast_arrays(*all_scales), np.float64)  # [3, output]
    src_scale, weight_scale, output_scale = scales
    magnitude, term_count = _magnitudes(operands, index)  # Σ |term|, which bounds any partial sum
    magnitude = magnitude + np.abs(parameters.bias[channel].astype(np.int64))
    roundoff, least_normal = float(limits.eps) / 2, float(limits.smallest_normal)
    flushes = rules.flushes_float16 if arithmetic == "float16" else rules.flushes_float32
    underflow_error = least_normal if flushes else least_normal * roundoff

    # Each rounding adds a relative error, and so does a subnormal scale, which has fewer digits.
    roundings = term_count + _FURTHER_ROUNDINGS
    scale_errors = np.where(scales < least_normal, underflow_error / scales, 0)
    relative_error = roundings * roundoff + scale_errors.sum(axis=0)
    error_in_codes = relative_error * magnitude * multiplier
    error_in_codes += roundings * underflow_error / output_scale
    error_in_codes += _CODE_COUNT * roundoff  # the zero point may be added before rounding
    code = totals * multiplier + parameters.zero_point  # not yet rounded
    low, high = np.ceil(code - error_in_codes - 0.5), np.floor(code + error_in_codes + 0.5)

    # There is no error if scales are normal powers of two, and the float type holds every sum.
    sum_scale = src_scale * weight_scale  # sum * sum_scale is the dequantized sum
    are_normal = np.minimum(sum_scale, scales.min(axis=0)) >= least_normal
    largest_sum = magnitude + _CODE_COUNT / multiplier  # adds any zero point, in the sum's units
    holds_every_sum = largest_sum <= 1 / roundoff
    is_exact = tolerance.is_power_of_two(scales).all(axis=0) & are_normal & holds_every_sum
    low, high = np.where(is_exact, np.rint(code), (low, high)).clip(*parameters.clamp)

    # No float may overflow: the dequantized sum, a dequantized code, or the rescaled sum.
    floats = magnitude * sum_scale, _CODE_COUNT * scales.max(axis=0), magnitude * multiplier
    yield tolerance.anything(tolerance.OVERFLOW, np.max(floats, axis=0) > limits.max)
    yield Band(FLOAT_RULES[arithmetic], low, high)


def _magnitudes(operands: Operands, index: Array) -> tuple[Array, Array | int]:
    """For each sum: the sum of its terms' magnitudes, and the count of terms with a nonzero x."""
    parameters = operands.parameters
    if operands.weights is None:  # rescale is given its sums, and adds up no terms
        return np.abs(operands.sums_at(index).astype(np.int64)), 0
    abs_x = np.abs(operands.x.astype(np.int16) - parameters.src_zero_point)
    abs_weights = np.abs(operands.weights.astype(np.int16) - parameters.weight_zero_point)
    no_zero_points = replace(parameters, src_zero_point=0, weight_zero_point=0)
    magnitudes = replace(operands, x=abs_x, weights=abs_weights, parameters=no_zero_points)
    ones = replace(magnitudes, x=np.sign(abs_x), weights=np.ones_like(abs_weights))  # terms are 1
    return magnitudes.sums_at(index).astype(np.int64), ones.sums_at(index)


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
    multiplier = float(multipliers_of(parameters).real[channel])  # the multiplier as a float
    return (
        f"sum and bias {totals} * multiplier {multiplier:.9g} = {totals * multiplier:.12g}, "
        f"zero point {parameters.zero_point}: got {got}, expected {wanted}"
    )
