"""Plans the launch of elementwise.cl, whose opening comments explain its arguments."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from suite.backend.launch import Launch, Tensor, Value
from suite.impl.skeletons.map.zip import plan_zip
from suite.impl.skeletons.planning import Kernel
from suite.impl.tuning import Target
from suite.reference.elementwise.operands import ADD, MUL, Parameters
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT
from suite.tensor.types import Array, Shape, code_range, dtype_of


def plan(a: Shape, b: Shape, params: Parameters, target: Target) -> list[Launch]:
    sources = {"a": a, "b": b}
    if params.layer == ADD and params.b_scale > params.a_scale:
        sources, params = {"b": b, "a": a}, _exchanged(params)
    sign_bit = -code_range(params.dtype)[0]  # 0 for an unsigned type
    zero_points = params.a_zero_point + sign_bit, params.b_zero_point + sign_bit, params.zero_point
    b_factor, b_nudge = _factor(_b_multiplier(params), params.output_stage)
    factor, nudge = _factor(_result_multiplier(params), params.output_stage)
    constants: tuple[Array, ...] = (  # each 0 fills a spare lane of a vector
        np.array([*zero_points, *params.clamp, sign_bit, 0, 0], np.int32),
        np.array([*b_factor, *factor], np.int32),
        np.array([b_nudge, nudge], np.int64),
        np.array([params.a_scale, params.b_scale, params.scale, 0], np.float32),
    )
    macros = {
        "MULTIPLIES": int(params.layer == MUL),
        "IN_FLOATS": int(params.output_stage == FLOAT),
        "LEFT_SHIFT": params.left_shift,
    }
    unsigned = dtype_of(f"u{params.dtype.itemsize}")
    kernel = Kernel("elementwise/elementwise.cl", params.layer, unsigned, unsigned, macros)
    return [plan_zip(target, kernel, sources, Tensor("y"), *map(Value, constants))]


def _exchanged(params: Parameters) -> Parameters:
    params = replace(params, a_scale=params.b_scale, b_scale=params.a_scale)
    return replace(params, a_zero_point=params.b_zero_point, b_zero_point=params.a_zero_point)


def _b_multiplier(params: Parameters) -> float:
    return float(params.b_scale) / (2 * float(params.a_scale)) if params.layer == ADD else 0.5


def _result_multiplier(params: Parameters) -> float:
    if params.layer == ADD:
        return math.ldexp(float(params.a_scale) / float(params.scale), 1 - params.left_shift)
    return float(params.a_scale) * float(params.b_scale) / float(params.scale)


def _factor(real: float, stage: str) -> tuple[list[int], int]:
    """A `Factor` of elementwise.cl: its multiplier, left, right and away, and then its nudge."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    if exponent < -31:  # every value rounds to zero
        return [0, 1, 0, 0], 0
    # One more bit to the left makes the product's high word what a shift by 31 would leave.
    left, right = max(exponent, 0) + 1, max(-exponent, 0)
    rounds_twice = stage == DOUBLE_ROUNDING and right > 0
    nudge = (1 << 31 + right) + (1 << 31 if rounds_twice else 0)  # a half for each rounding
    return [multiplier, left, right, int(rounds_twice)], nudge
