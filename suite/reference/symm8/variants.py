"""Variants of the symm8 layers. A `Recipe` has the steps from x to a code; `Recipe()` is right."""

from collections.abc import Callable
from functools import partial

import numpy as np

from suite.reference.layer import Variant
from suite.reference.mistakes import RECIPES, RECIPROCAL, Recipe, in_half
from suite.reference.symm8.functions import BOUNDS, code_for, largest_magnitudes, scale_factor_symm8
from suite.reference.tolerance import FLUSHED, flushed
from suite.tensor.types import Array


def _without_tail(lanes: int, x: Array) -> Array:
    length = x.shape[-1] // lanes * lanes or None  # whole vectors, or all of a shorter row
    return scale_factor_symm8(x[..., :length])


def _quantize(scales_of: Callable[[Array], Array], recipe: Recipe, x: Array) -> tuple[Array, Array]:
    scales, zero_point = np.asarray(scales_of(x)), np.array(0)
    codes = recipe.codes(x.astype(np.float32), scales[..., None], zero_point, BOUNDS, "half_even")
    return codes, scales


def _by_inverse_scale(x: Array) -> tuple[Array, Array]:
    inverse = 127 / largest_magnitudes(x)
    return code_for(x.astype(np.float32) * inverse[..., None]), scale_factor_symm8(x)


SCALE_FACTOR: list[Variant] = [
    (RECIPROCAL, lambda x: largest_magnitudes(x) * np.float32(1 / 127)),
    (FLUSHED, lambda x: flushed(scale_factor_symm8(x))),
    ("divided by 128, not 127", lambda x: largest_magnitudes(x) / 128),
    ("the maximum, not the largest magnitude", lambda x: scale_factor_symm8(x * (x > 0))),
    ("a scale that lost digits: float16", lambda x: in_half(scale_factor_symm8(x))),
    *(("the tail is not read", partial(_without_tail, lanes)) for lanes in (4, 8, 16)),
]
QUANTIZE: list[Variant] = [
    *((name, partial(_quantize, scale_factor_symm8, recipe)) for name, recipe in RECIPES),
    (RECIPROCAL, _by_inverse_scale),
    *((name, partial(_quantize, scales_of, Recipe())) for name, scales_of in SCALE_FACTOR),
]
