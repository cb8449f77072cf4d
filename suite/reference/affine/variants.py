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
    RECIPES,
    UNSATURATED,
    Recipe,
    in_half,
    lost_digits,
    require_applicable,
)
from suite.reference.tolerance import ASSOCIATION, FLUSHED, flushed, fused
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT_CODES, Array, bits_of, code_range, dtype_of


def _quantize(
    recipe: Recipe,
    x: Array,
    scale: Any,
    zero_point: Any,
    dtype: str,
    axis: int | None = None,
    block_size: int | None = None,
    rounding: str = "half_even",
) -> Array:
    info = TensorInfo(x.shape, dtype, scale, zero_point, axis, block_size)
    parameters = quantization_of(info).broadcastable(x.shape)
    if info.dtype in FLOAT_CODES:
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
    """`quotient` takes the codes, the ratio of the scales and both zero points."""
    ratio = np.float32(src_scale) / np.float32(scale)
    zero_points = np.float32(src_zero_point), np.float32(zero_point)
    return _quantize(recipe, quotient(q.astype(np.float32), ratio, *zero_points), 1, 0, **rest)


def _ratio_first(
    q: Array, src_scale: float, src_zero_point: int, scale: float, **rest: Any
) -> Array:
    ratio = np.float32(src_scale) / np.float32(scale)
    return quantize((q.astype(np.float32) - src_zero_point) * ratio, 1, **rest)


def _dequantize(
    formula: Callable[[Array, Array, Array], Array],
    q: Array,
    scale: Any,
    zero_point: Any,
    dtype: str,
    axis: int | None = None,
    block_size: int | None = None,
) -> Array:
    info = TensorInfo(q.shape, q.dtype, scale, zero_point, axis, block_size)
    scales, zero_points = quantization_of(info).broadcastable(q.shape)
    q = q.astype(np.float32) if q.dtype in FLOAT_CODES else q
    return formula(q, scales, zero_points.astype(np.float32)).astype(dtype)


def _narrowed_by_truncation(dtype: str, **rest: Any) -> Array:
    wide = dequantize(**rest)
    narrow = wide.astype(dtype)
    too_far = np.abs(narrow.astype(np.float32)) > np.abs(wide)
    return np.asarray(bits_of(narrow) - too_far).view(dtype_of(dtype))


def _first_channel(function: Callable[..., Array]) -> Variant:
    def variant(scale: Any, zero_point: Any, **rest: Any) -> Array:
        return function(scale=np.ravel(scale)[0], zero_point=np.ravel(zero_point)[0], **rest)

    return "one channel's parameters for all", variant


def _divided_by(change: Callable[[Array], Array]) -> Recipe:
    return Recipe(divide=lambda x, scale: x / change(scale))


def _multiplied_by(change: Callable[[Array], Array]) -> Callable[[Array, Array, Array], Array]:
    return lambda q, scale, zero_point: (q - zero_point) * change(scale)


# As LiteRT's scalar code does.
_AWAY_IN_FLOAT64 = Recipe(
    divide=lambda x, s: x.astype(np.float64) / s, round=lambda q: rounded(q, "half_away")
)
_RECIPES = [
    *RECIPES,
    ("ties away from zero", _AWAY_IN_FLOAT64),
    *((name, _divided_by(change)) for name, change in lost_digits().items()),
]
_FOLDED = "zero points folded into one offset"
_DEQUANTIZE_FORMULAS: list[tuple[str, Callable[[Array, Array, Array], Array]]] = [
    ("zero point ignored", lambda q, s, z: q * s),
    ("zero point added", lambda q, s, z: (q + z) * s),
    ("wrap-around in q - z", lambda q, s, z: (q - z.astype(q.dtype)) * s),
    ("the scale applied to q and z apart", lambda q, s, z: q * s - z * s),
    ("the scale applied to q and z apart", lambda q, s, z: fused(np.asarray(q), s, -z * s)),
    ("half-precision product", lambda q, s, z: in_half(in_half(q - z) * in_half(s))),
    (FLUSHED, lambda q, s, z: flushed((q - z) * flushed(s))),
    *((name, _multiplied_by(change)) for name, change in lost_digits().items()),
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
    (_FOLDED, partial(_folded, Recipe(), lambda q, r, z1, z2: q * r + (z2 - z1 * r))),
    (
        f"{_FOLDED}, and no saturation beyond int32",
        partial(_folded, UNSATURATED, lambda q, r, z1, z2: q / (1 / r) + (z2 - z1 * r)),
    ),
    (
        f"{_FOLDED}, truncated",
        partial(_folded, Recipe(), lambda q, r, z1, z2: np.rint(q * r) + z2 - np.trunc(z1 * r)),
    ),
    (
        f"{_FOLDED}, truncated",
        partial(_folded, Recipe(), lambda q, r, z1, z2: q * r + (z2 - np.trunc(z1 * r))),
    ),
    *fixed_point.REQUANTIZE,
]
