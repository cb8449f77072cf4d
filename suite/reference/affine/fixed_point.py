"""requantize by a fixed-point multiplier, in the three ways of LiteRT's kernels."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from suite.reference.layer import Variant
from suite.reference.mistakes import require_applicable
from suite.tensor.types import Array, code_range, dtype_of


def _requantize(
    shift: Callable[[Array, int, int], Array],
    q: Array,
    src_scale: float,
    src_zero_point: int,
    scale: float,
    zero_point: int,
    dtype: str,
    rounding: str = "half_even",
) -> Array:
    """The ratio of the scales as `multiplier * 2^(exponent - 31)`; `shift` applies it."""
    fraction, exponent = math.frexp(src_scale / scale)
    require_applicable(-31 <= exponent <= 14)
    steps = shift(q.astype(np.int64) - src_zero_point, round(fraction * 2**31), exponent)
    return np.asarray(np.clip(steps + zero_point, *code_range(dtype_of(dtype))))


def _rounded_once(steps: Array, multiplier: int, exponent: int) -> Array:
    return np.asarray((steps * multiplier + (1 << 30 - exponent)) >> 31 - exponent)


def _rounded_twice(ties_up: bool, steps: Array, multiplier: int, exponent: int) -> Array:
    """A rounding multiplication, then a rounding shift, as in gemmlowp."""
    high, right = (steps * multiplier * 2 ** max(exponent, 0) + 2**30) >> 31, max(-exponent, 0)
    half = (1 << right) // 2
    sign = 1 if ties_up else np.sign(high)
    return np.asarray(sign * ((sign * high + half) >> right))


REQUANTIZE: list[Variant] = [
    (f"a fixed-point multiplier, {name}", partial(_requantize, shift))
    for name, shift in (
        ("with ties up", _rounded_once),
        ("rounded twice", partial(_rounded_twice, False)),
        ("rounded twice with ties up", partial(_rounded_twice, True)),
    )
]
