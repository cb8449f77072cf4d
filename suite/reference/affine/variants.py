"""Known wrong or different ways to quantize, dequantize and requantize."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from suite.reference.affine import fixed_point, format_variants
from suite.reference.affine.functions import dequantize, encoded, quantize
from suite.reference.arithmetic import rounded
from suite.reference.layer import Variant
from suite.reference.mistakes import (
    LOST_DIGITS,
    RECIPES,
    UNSATURATED,
    Recipe,
    in_half,
    require_applicable,
)
from suite.reference.tolerance import ASSOCIATION, FLUSHED, flushed, fused
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT_CODES, Array, bits_of, code_range, dtype_of

_Formula = Callable[[Array, Array, Array], Array]  # of dequantize: from q, scale and zero point


def _quantize(recipe: Recipe, x: Array, rounding: str = "half_even", **codes: Any) -> Array:
    info = TensorInfo(x.shape, **codes)
    parameters = quantization_of(info).broadcastable(x.shape)
    if info.dtype in FLOAT_CODES:
        # Only a recipe's division applies to float codes. Its other steps are for integers.
        require_applicable(recipe == Recipe(divide=recipe.divide))
        return encoded(recipe.divide(x.astype(np.float32), parameters[0]), 0, info.dtype, rounding)
    return recipe.codes(x.astype(np.float32), *parameters, code_range(info.dtype), rounding)


def _requantize(
    recipe: Recipe, q: Array, src_scale: float, src_zero_point: int, **rest: Any
) -> Array:
    return _quantize(recipe, dequantize(q, src_scale, src_zero_point), **rest)


def _folded(
    recipe: Recipe,
    quotient: Callable[..., Array],
    q: Array,
    src_scale: float,
    src_zero_point: int,
    scale: float,
    zero_point: int,
    **rest: Any,
) -> Array:
    """requantize with the zero points folded into one offset, as `quotient` computes it."""
    ratio = np.float32(src_scale) / np.float32(scale)
    zero_points = np.float32(src_zero_point), np.float32(zero_point)
    return _quantize(
        recipe, quotient(q.astype(np.float32), ratio, *zero_points), scale=1, zero_point=0, **rest
    )


def _ratio_first(
    q: Array, src_scale: float, src_zero_point: int, scale: float, **rest: Any
) -> Array:
    ratio = np.float32(src_scale) / np.float32(scale)
    return quantize((q.astype(np.float32) - src_zero_point) * ratio, 1, **rest)


def _dequantize(formula: _Formula, q: Array, dtype: str, **parameters: Any) -> Array:
    info = TensorInfo(q.shape, q.dtype, **parameters)
    scales, zero_points = quantization_of(info).broadcastable(q.shape)
    # NumPy would compute in float64 on int32 codes.
    q = q.astype(np.float32) if q.dtype in (*FLOAT_CODES, np.int32) else q
    return formula(q, scales, zero_points.astype(np.float32)).astype(dtype)


def _narrowed_by_truncation(dtype: str, **rest: Any) -> Array:
    wide = dequantize(**rest)
    narrow = wide.astype(dtype)
    too_far = np.abs(narrow.astype(np.float32)) > np.abs(wide)
    # Subtracting 1 from a float's bits moves it one ulp towards zero.
    return np.asarray(bits_of(narrow) - too_far).view(dtype_of(dtype))


def _first_channel(function: Callable[..., Array]) -> Variant:
    def variant(scale: Any, zero_point: Any, **rest: Any) -> Array:
        return function(scale=np.ravel(scale)[0], zero_point=np.ravel(zero_point)[0], **rest)

    return "one channel's parameters for all", variant


def _divided_by(change: Callable[[Array], Array]) -> Recipe:
    return Recipe(divide=lambda x, scale: x / change(scale))


def _multiplied_by(change: Callable[[Array], Array]) -> _Formula:
    return lambda q, scale, zero_point: (q - zero_point) * change(scale)


# As LiteRT's scalar code does.
_AWAY_IN_FLOAT64 = Recipe(
    divide=lambda x, s: x.astype(np.float64) / s, round=lambda q: rounded(q, "half_away")
)
_RECIPES = [
    *RECIPES,
    ("ties away from zero", _AWAY_IN_FLOAT64),
    *((name, _divided_by(change)) for name, change in LOST_DIGITS.items()),
]
_FOLDED = "zero points folded into one offset"
_OVERFLOWING, _TRUNCATED = f"{_FOLDED}, and no saturation beyond int32", f"{_FOLDED}, truncated"
# r is the ratio of the scales; z1 and z2 are the input's and the output's zero point.
_FOLDINGS: list[tuple[str, Recipe, Callable[..., Array]]] = [
    (_FOLDED, Recipe(), lambda q, r, z1, z2: q * r + (z2 - z1 * r)),
    (_OVERFLOWING, UNSATURATED, lambda q, r, z1, z2: q / (1 / r) + (z2 - z1 * r)),
    (_TRUNCATED, Recipe(), lambda q, r, z1, z2: np.rint(q * r) + z2 - np.trunc(z1 * r)),
    (_TRUNCATED, Recipe(), lambda q, r, z1, z2: q * r + (z2 - np.trunc(z1 * r))),
]
_DEQUANTIZE_FORMULAS: list[tuple[str, _Formula]] = [
    ("zero point ignored", lambda q, s, z: q * s),
    ("zero point added", lambda q, s, z: (q + z) * s),
    ("wrap-around in q - z", lambda q, s, z: (q - z.astype(q.dtype)) * s),
    ("the scale applied to q and z apart", lambda q, s, z: q * s - z * s),
    ("the scale applied to q and z apart", lambda q, s, z: fused(np.asarray(q), s, -z * s)),
    ("half-precision product", lambda q, s, z: in_half(in_half(q - z) * in_half(s))),
    (FLUSHED, lambda q, s, z: flushed((q - z) * flushed(s))),
    *((name, _multiplied_by(change)) for name, change in LOST_DIGITS.items()),
]

QUANTIZE: list[Variant] = [
    *((name, partial(_quantize, recipe)) for name, recipe in _RECIPES),
    _first_channel(quantize),
    *format_variants.QUANTIZE,
]
DEQUANTIZE: list[Variant] = [
    *((name, partial(_dequantize, formula)) for name, formula in _DEQUANTIZE_FORMULAS),
    ("narrowed by truncation", _narrowed_by_truncation),
    _first_channel(dequantize),
    *format_variants.DEQUANTIZE,
]
REQUANTIZE: list[Variant] = [
    *((name, partial(_requantize, recipe)) for name, recipe in _RECIPES),
    (ASSOCIATION, _ratio_first),
    *((name, partial(_folded, recipe, quotient)) for name, recipe, quotient in _FOLDINGS),
    *fixed_point.REQUANTIZE,
]
