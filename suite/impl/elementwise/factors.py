"""The numbers by which elementwise.cl multiplies. A *step* is a code minus its zero point.

Bytes have only 65,536 pairs. So a cheaper form may replace the stage, if it gives them all.
"""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from suite.reference.elementwise.operands import MUL, Parameters
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT
from suite.tensor.types import Array, code_range

_NEIGHBOURS = (0, 1, -1, 2, -2)  # the slopes to try, in units of their last place from the nearest


class Factor(NamedTuple):  # as in elementwise.cl
    multiplier: int = 0
    left: int = 1
    right: int = 0
    away: int = 0
    nudge: int = 0

    def times(self, values: Array) -> Array:
        high = ((values << self.left) * self.multiplier + self.nudge) >> 32
        return np.asarray((high - self.away * (values < 0)) >> self.right)


class Plane(NamedTuple):
    """A sum's steps as (a * a_slope + b * b_slope + constant) >> shift, for unsigned codes."""

    a_slope: int = 0
    b_slope: int = 0
    constant: int = 0
    shift: int = 0


class Line(NamedTuple):
    """A product's steps as v * slope + copysign(nudge, v) in float32, rounded, where v is a * b."""

    slope: float = 0
    nudge: float = 0


def factors_of(params: Parameters) -> tuple[Factor, Factor]:
    """Those of b and of the result. In a sum, a must have the larger scale."""
    a, b, y = float(params.a_scale), float(params.b_scale), float(params.scale)
    if params.layer == MUL:
        return Factor(), _factor(a * b / y, params.output_stage)
    of_result = math.ldexp(a / y, 1 - params.left_shift)
    return _factor(b / (2 * a), params.output_stage), _factor(of_result, params.output_stage)


def plane_of(params: Parameters) -> Plane | None:
    """For a sum of bytes, a plane that gives every result. Most sums have one."""
    if params.layer == MUL or params.dtype.itemsize > 1:
        return None
    steps = _every_result(params)
    shift = 31 - int(np.abs(steps).max() + 1).bit_length()  # as many fraction bits as int32 holds
    low, high = (end - params.zero_point for end in params.clamp)
    # The plane must pass between these two. A clamped result bounds it on one side only.
    floors = np.where(steps > low, np.minimum(steps, high) << shift, -(2**40))
    ceilings = np.where(steps < high, (np.maximum(steps, low) + 1) << shift, 2**40)
    a_nearest, b_nearest = (
        round(math.ldexp(float(scale) / float(params.scale), shift))
        for scale in (params.a_scale, params.b_scale)
    )
    codes = np.arange(256)
    for a_change, b_change in itertools.product(_NEIGHBOURS, repeat=2):
        a_slope, b_slope = a_nearest + a_change, b_nearest + b_change
        tilt = codes[:, None] * a_slope + codes * b_slope
        constant = int((floors - tilt).max())
        fits_int32 = constant >= -(2**31) and constant + int(tilt.max()) < 2**31
        if fits_int32 and min(a_slope, b_slope) >= 0 and constant < (ceilings - tilt).min():
            return Plane(a_slope, b_slope, constant, shift)
    return None


def line_of(params: Parameters) -> Line | None:
    """For a product of bytes, a line that gives every result. Most products have one."""
    if params.layer != MUL or params.dtype.itemsize > 1:
        return None
    a, b = _every_step(params)
    products, (_, factor) = (a * b).astype(np.float32), factors_of(params)
    wanted = (_every_result(params) + params.zero_point).clip(*params.clamp)
    nudge = np.float32(factor.away / 2 ** (factor.right + 1))  # half a unit of the first rounding
    nearest = np.float32(float(params.a_scale) * float(params.b_scale) / float(params.scale))
    for change in _NEIGHBOURS:
        slope = nearest + change * np.spacing(nearest)
        steps = products * slope + np.copysign(nudge, products)
        codes = np.rint(steps.astype(np.float64) + params.zero_point).clip(*params.clamp)
        if np.array_equal(codes, wanted):
            return Line(float(slope), float(nudge))
    return None


def _every_step(params: Parameters) -> tuple[Array, Array]:
    """Those of a as a column and those of b as a row, from the lowest code up."""
    codes = np.arange(256) + code_range(params.dtype)[0]
    return codes[:, None] - params.a_zero_point, codes - params.b_zero_point


def _every_result(params: Parameters) -> Array:
    """The output's steps for `_every_step`, not yet clamped."""
    (a, b), is_product = _every_step(params), params.layer == MUL
    if params.output_stage == FLOAT:
        reals = a.astype(np.float32) * params.a_scale, b.astype(np.float32) * params.b_scale
        result = np.multiply(*reals) if is_product else np.add(*reals)
        y = np.rint(result / params.scale + np.float32(params.zero_point))
        return np.asarray(y.astype(np.int64) - params.zero_point)
    of_b, of_result = factors_of(params)
    if is_product:
        return of_result.times(a * b)
    return of_result.times((a << params.left_shift - 1) + of_b.times(b << params.left_shift))


def _factor(real: float, stage: str) -> Factor:
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    if exponent < -31:  # every value rounds to zero
        return Factor()
    # One more bit to the left makes the product's high word what a shift by 31 would leave.
    left, right = max(exponent, 0) + 1, max(-exponent, 0)
    rounds_twice = stage == DOUBLE_ROUNDING and right > 0
    nudge = (1 << 31 + right) + (1 << 31 if rounds_twice else 0)  # a half for each rounding
    return Factor(multiplier, left, right, int(rounds_twice), nudge)
