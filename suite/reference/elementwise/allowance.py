"""What the rules accept from add and multiply: any output stage that runtimes use.

Runtimes order the float stage's operations in many ways, so that stage has a bound.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from suite.reference import tolerance
from suite.reference.elementwise import stages
from suite.reference.elementwise.functions import Operands, operands_of
from suite.reference.elementwise.operands import ADD, MUL
from suite.reference.elementwise.stages import Stage
from suite.reference.integer import allowance as integer
from suite.reference.integer.operands import FLOAT
from suite.reference.layer import Band, Outcome, Rules
from suite.tensor.types import Array

_FLOAT_STAGE = f"{tolerance.STAGE}: {FLOAT}"
SHORT_MULTIPLIERS = f"{tolerance.STAGE}: multipliers of 21 bits"
# The roundings that one term may meet. In float32, 11 of them stand for an inexact division.
_ROUNDINGS = {"float32": 16, "float16": 8}


def legal_stages(layer: str) -> list[tuple[str, Stage]]:
    legal: list[tuple[str, Stage]] = [(_FLOAT_STAGE, stages.in_floats)]
    for name, stage in integer.LEGAL_STAGES.items():
        legal.append((name, partial(stages.in_integers, stage)))
    if layer == ADD:
        legal.append((SHORT_MULTIPLIERS, stages.with_short_multipliers))
    return legal


def outputs(layer: str, outcome: Outcome, index: Array) -> Iterator[Band]:
    pairs = operands_of(layer, {**outcome.call.inputs, **outcome.call.parameters}).at(index)
    for arithmetic in outcome.rules.arithmetics:
        yield from _float_bands(integer.FLOAT_RULES[arithmetic], arithmetic, outcome.rules, pairs)
    for name, stage in legal_stages(layer):
        if name != SHORT_MULTIPLIERS or pairs.a.itemsize == 1:  # 21 bits are too few for int16
            yield tolerance.point(name.partition(", from a")[0], pairs.outputs(stage))
    yield from _float_bands(_FLOAT_STAGE, "float32", outcome.rules, pairs)


def _float_bands(rule: str, arithmetic: str, rules: Rules, pairs: Operands) -> Iterator[Band]:
    """The codes nearest to any value that rounding in this arithmetic can explain."""
    params, limits = pairs.parameters, np.finfo(arithmetic)
    a, b = pairs.a.astype(np.int64), pairs.b.astype(np.int64)
    steps = stages.unrounded(a - params.a_zero_point, b - params.b_zero_point, params, np.float64)
    scales = np.array([params.a_scale, params.b_scale, params.scale], np.float64)
    # A runtime may scale a code and its zero point apart, so their magnitudes add up.
    a_real = (np.abs(a) + abs(params.a_zero_point)) * scales[0]
    b_real = (np.abs(b) + abs(params.b_zero_point)) * scales[1]
    is_product = params.layer == MUL
    result = a_real * b_real if is_product else a_real + b_real
    magnitude = result / scales[2] + abs(params.zero_point)  # in codes

    roundoff, least_normal = float(limits.eps) / 2, float(limits.smallest_normal)
    flushes = rules.flushes_float16 if arithmetic == "float16" else rules.flushes_float32
    underflow = least_normal if flushes else least_normal * roundoff
    relative_error = (
        _ROUNDINGS[arithmetic] * roundoff + (underflow / scales[scales < least_normal]).sum()
    )
    error = relative_error * magnitude + underflow / scales[2]
    code = steps + params.zero_point
    low, high = np.ceil(code - error - 0.5), np.floor(code + error + 0.5)

    # Nothing is lost where scales are powers of two, and the type holds every value. Ties then go
    # to even, before the zero point is added or after.
    unit = scales[0] * scales[1] if is_product else scales[:2].min()  # it divides every result
    is_dyadic = tolerance.is_power_of_two(scales).all() and min(unit, *scales) >= least_normal
    is_exact = is_dyadic & (magnitude * roundoff <= min(unit / scales[2], 1))
    to_even = np.sort([np.rint(code), np.rint(steps) + params.zero_point], axis=0)
    yield Band(rule, *np.where(is_exact, to_even, (low, high)).clip(*params.clamp))
    largest = np.max([a_real, b_real, result, magnitude], axis=0)
    yield tolerance.anything(tolerance.OVERFLOW, np.maximum(largest, scales.max()) > limits.max)
