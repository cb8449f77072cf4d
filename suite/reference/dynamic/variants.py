"""Variants of dynamic_quantize. A `Recipe` has the steps from x to a code; `Recipe()` is right."""

from collections.abc import Callable
from functools import partial

import numpy as np

from suite.reference.arithmetic import extremes
from suite.reference.dynamic.functions import BOUNDS, code_for
from suite.reference.layer import Variant
from suite.reference.mistakes import RECIPES, RECIPROCAL, Recipe, in_half
from suite.reference.tolerance import FLUSHED, flushed
from suite.tensor.types import Array

Finder = Callable[[Array], tuple[Array, Array]]  # from x to its scale and zero point


def _find(
    x: Array,
    ends_to_zero: tuple[str, ...] = ("low", "high"),  # the range's ends that are extended to 0
    scale_for: Callable[[Array], Array] = lambda width: width / np.float32(255),
    round_zero: Callable[[Array], Array] = np.rint,
) -> tuple[Array, Array]:
    """The scale and zero point of x. The default steps are right; a variant replaces one."""
    low, high = (end[0] for end in extremes(x.reshape(1, -1)))  # x as a single row
    low = np.minimum(low, 0) if "low" in ends_to_zero else low
    high = np.maximum(high, 0) if "high" in ends_to_zero else high
    scale = np.where(high == low, np.float32(1), scale_for(high - low))
    return scale, code_for(round_zero(-low / scale))


def _without_tail(lanes: int, x: Array) -> tuple[Array, Array]:
    return _find(x.ravel()[: x.size // lanes * lanes or x.size])  # all of x if it fills no vector


def _quantize(find: Finder, recipe: Recipe, x: Array) -> tuple[Array, Array, Array]:
    scale, zero_point = find(x)
    codes = recipe.codes(x.astype(np.float32), scale, zero_point, BOUNDS, "half_even")
    return codes, scale, zero_point


_FINDERS: list[tuple[str, Finder]] = [
    (RECIPROCAL, partial(_find, scale_for=lambda width: width * np.float32(1 / 255))),
    (FLUSHED, lambda x: _find(flushed(x))),
    ("256 steps, not 255", partial(_find, scale_for=lambda width: width / 256)),
    ("a scale that lost digits: float16", partial(_find, scale_for=lambda w: in_half(w / 255))),
    ("the range does not hold zero", partial(_find, ends_to_zero=())),
    ("the range does not hold zero", partial(_find, ends_to_zero=("high",))),
    ("the range does not hold zero", partial(_find, ends_to_zero=("low",))),
    ("the zero point is truncated", partial(_find, round_zero=np.trunc)),
    ("the zero point's ties go up", partial(_find, round_zero=lambda z: np.floor(z + 0.5))),
    *(("the tail is not read", partial(_without_tail, lanes)) for lanes in (4, 8, 16)),
]
QUANTIZE: list[Variant] = [
    *((name, partial(_quantize, _find, recipe)) for name, recipe in RECIPES),
    *((name, partial(_quantize, find, Recipe())) for name, find in _FINDERS),
]
