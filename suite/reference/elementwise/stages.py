"""From the steps of a and b to the output's steps. A *step* is a code minus its zero point."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from suite.reference.arithmetic import fixed_point_of
from suite.reference.elementwise.operands import MUL, Parameters
from suite.reference.integer import stages as integer
from suite.reference.integer.operands import FLOAT
from suite.reference.integer.stages import Multipliers, OutputStage
from suite.tensor.types import Array

# It takes int64 steps, and gives whole numbers that are not yet clamped.
Stage: TypeAlias = Callable[[Array, Array, Parameters], Array]


def multipliers_of(
    params: Parameters, precision: type[np.floating] = np.float64
) -> tuple[Multipliers, Multipliers, Multipliers]:
    """Those of a, of b and of the result. A product scales only its result."""
    a, b, y = precision(params.a_scale), precision(params.b_scale), precision(params.scale)
    if params.layer == MUL:
        reals = precision(1), precision(1), a * b / y
    else:
        common = 2 * max(a, b)  # the scale in which the terms are added
        reals = a / common, b / common, common / (2**params.left_shift * y)
    of_a, of_b, of_result = (
        Multipliers(np.asarray(real), *(part.astype(np.int64) for part in fixed_point_of(real)))
        for real in reals
    )
    return of_a, of_b, of_result


def in_integers(stage: OutputStage, a: Array, b: Array, params: Parameters) -> Array:
    """LiteRT's form, in which `stage` does each multiplication by a real number."""
    of_a, of_b, of_result = multipliers_of(params, stage.precision)
    if params.layer == MUL:
        return stage.round(a * b, of_result)
    a_term = stage.round(a << params.left_shift, of_a).astype(np.int64)
    b_term = stage.round(b << params.left_shift, of_b).astype(np.int64)
    return stage.round(a_term + b_term, of_result)


def unrounded(a: Array, b: Array, params: Parameters, precision: type[np.floating]) -> Array:
    """The output's steps as real numbers, with every operation done in `precision`."""
    a_real = a.astype(precision) * precision(params.a_scale)
    b_real = b.astype(precision) * precision(params.b_scale)
    result = a_real * b_real if params.layer == MUL else a_real + b_real
    return np.asarray(result / precision(params.scale))


def in_floats(
    a: Array, b: Array, params: Parameters, precision: type[np.floating] = np.float32
) -> Array:
    """ACL's form, which adds the zero point before it rounds."""
    codes = np.rint(unrounded(a, b, params, precision) + precision(params.zero_point))
    return np.asarray(codes.astype(np.float64) - params.zero_point)


def with_short_multipliers(a: Array, b: Array, params: Parameters) -> Array:
    """XNNPACK's sum: two multipliers share a shift that gives the larger 21 bits. Ties go up."""
    ratios = np.array([params.a_scale, params.b_scale]) / params.scale
    shift = min(21 - int(np.frexp(ratios.max())[1]), 62)
    of_a, of_b = np.rint(np.ldexp(ratios, shift)).astype(np.int64)
    return np.asarray((a * of_a + b * of_b + (1 << (shift - 1))) >> shift)


STAGES: dict[str, Stage] = {  # those that a call can name
    **{name: partial(in_integers, stage) for name, stage in integer.STAGES.items()},
    FLOAT: in_floats,
}
