"""Known wrong or different ways to find a tensor's scale and zero point, and to use them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from suite.reference.arithmetic import extremes
from suite.reference.dynamic.functions import BOUNDS, code_for, parameters_for, range_of
from suite.reference.layer import Variant
from suite.reference.mistakes import RECIPES, RECIPROCAL, Recipe, in_half
from suite.reference.tolerance import FLUSHED, flushed
from suite.tensor.types import Array

Finder = Callable[[Array], tuple[Array, Array]]  # from x to its scale and zero point


def _right(x: Array) -> tuple[Array, Array]:
    return parameters_for(*range_of(x))


def _with_scale(scale_for: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    low, high = range_of(x)
    scale = np.where(high == low, np.float32(1), scale_for(high - low))
    return scale, code_for(-low / scale)


def _with_zero_point(rounding: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    low, high = range_of(x)
    scale, _ = parameters_for(low, high)
    return scale, code_for(rounding(-low / scale))


def _without_zero(below: bool, above: bool, x: Array) -> tuple[Array, Array]:
    """The range is not extended to 0 `below` its minimum, or `above` its maximum."""
    (low, high), (low_or_zero, high_or_zero) = extremes(x.reshape(1, -1)), range_of(x)
    return parameters_for(low[0] if below else low_or_zero, high[0] if above else high_or_zero)


def _without_tail(lanes: int, x: Array) -> tuple[Array, Array]:
    return _right(x.ravel()[: x.size // lanes * lanes or None])


def _quantize(find: Finder, recipe: Recipe, x: Array) -> tuple[Array, Array, Array]:
    scale, zero_point = find(x)
    codes = recipe.codes(x.astype(np.float32), scale, zero_point, BOUNDS, "half_even")
    return codes, scale, zero_point


_FINDERS: list[tuple[str, Finder]] = [
    (RECIPROCAL, partial(_with_scale, lambda width: width * np.float32(1 / 255))),
    (FLUSHED, lambda x: _right(flushed(x))),
    ("256 steps, not 255", partial(_with_scale, lambda width: width / 256)),
    ("a scale that lost digits: float16", partial(_with_scale, lambda w: in_half(w / 255))),
    *(
        ("the range does not hold zero", partial(_without_zero, *sides))
        for sides in ((True, True), (True, False), (False, True))
    ),
    ("the zero point is truncated", partial(_with_zero_point, np.trunc)),
    ("the zero point's ties go up", partial(_with_zero_point, lambda z: np.floor(z + 0.5))),
    *(("the tail is not read", partial(_without_tail, lanes)) for lanes in (4, 8, 16)),
]
QUANTIZE: list[Variant] = [
    *((name, partial(_quantize, _right, recipe)) for name, recipe in RECIPES),
    *((name, partial(_quantize, find, Recipe())) for name, find in _FINDERS),
]
