"""Variants of the affine layers. A `Recipe` has the steps from x to a code; `Recipe()` is right."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from suite.reference import mistakes
from suite.reference.affine import format_variants
from suite.reference.affine.functions import dequantize, encoded, quantize
from suite.reference.arithmetic import rounded
from suite.reference.integer import stages
from suite.reference.layer import Variant
from suite.reference.mistakes import Recipe, in_half, require_applicable
from suite.reference.tolerance import ASSOCIATION, FLUSHED, flushed, fused
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT_CODES, Array, code_range, dtype_of

_Formula = Callable[[Array, Array, Array], Array]  # of dequantize: from q, scale and zero point


def _quantize(recipe: Recipe, x: Array, rounding: str = "half_even", **output: Any) -> Array:
    info = TensorInfo(x.shape, **output)
    scale, zero_point = quantization_of(info).broadcastable(x.shape)
    if info.dtype in FLOAT_CODES:
        # Float codes have only the division step, so a recipe that changes another does not apply.
        require_applicable(recipe == Recipe(divide=recipe.divide))
        return encoded(recipe.divide(x.astype(np.float32), scale), zero_point, info.dtype, rounding)
    return recipe.codes(x.astype(np.float32), scale, zero_point, code_range(info.dtype), rounding)


def _requantize(recipe: Recipe, q: Array, src_scale: Any, src_zero_point: Any, **out: Any) -> Array:
    return _quantize(recipe, dequantize(q, src_scale, src_zero_point), **out)


def _through_half(q: Array, src_scale: Any, src_zero_point: Any, **out: Any) -> Array:
    return quantize(in_half(dequantize(q, src_scale, src_zero_point)), **out)


def _folded(recipe: Recipe, formula: Callable[..., Array], q: Array, **options: Any) -> Array:
    """requantize with the zero points folded into one offset, as `formula` computes it."""
    ratio = np.float32(options.pop("src_scale")) / np.float32(options.pop("scale"))
    zero_points = np.float32(options.pop("src_zero_point")), np.float32(options.pop("zero_point"))
    quotient = formula(q.astype(np.float32), ratio, *zero_points)
    return _quantize(recipe, quotient, scale=1, **options)


def _folded_in_int32(
    recipe: Recipe, q: Array, rounding: str = "half_even", **options: Any
) -> Array:
    """requantize with a truncated offset, which an x86 host has converted to int32."""
    src_scale, scale = np.float32(options["src_scale"]), np.float32(options["scale"])
    shift = np.asarray(np.trunc(np.float32(options["src_zero_point"]) * src_scale / scale), "f8")
    require_applicable(abs(shift) >= 2**31)  # otherwise the truncation is the only mistake
    offset = options["zero_point"] - mistakes.UNSATURATED.convert(shift)
    whole = rounded(q.astype(np.float32) / (scale / src_scale), rounding).astype(np.float64)
    return recipe.saturate(recipe.convert(whole), offset, *code_range(dtype_of(options["dtype"])))


def _ratio_first(q: Array, **options: Any) -> Array:
    ratio = np.float32(options.pop("src_scale")) / np.float32(options.pop("scale"))
    return quantize((q.astype(np.float32) - options.pop("src_zero_point")) * ratio, 1, **options)


def _in_fixed_point(to_whole: stages.Rounding, q: Array, **options: Any) -> Array:
    """requantize with the ratio of the scales as a fixed-point multiplier."""
    ratio = options["src_scale"] / options["scale"]
    fraction, shift = math.frexp(ratio)  # ratio = fraction * 2**shift
    # Kernels shift an int32, so a right shift (negative) is at most 31. A left shift is at most 14:
    # q minus its zero point is below 2^16, so the shifted value is below 2^30 and fits.
    require_applicable(-31 <= shift <= 14)
    multiplier = stages.Multipliers(*map(np.asarray, (ratio, round(fraction * 2**31), shift)))
    whole = to_whole(q.astype(np.int64) - options["src_zero_point"], multiplier)
    return np.asarray((whole + options["zero_point"]).clip(*code_range(dtype_of(options["dtype"]))))


def _dequantize(formula: _Formula, q: Array, dtype: str, **parameters: Any) -> Array:
    info = TensorInfo(q.shape, q.dtype, **parameters)
    scales, zero_points = quantization_of(info).broadcastable(q.shape)
    # NumPy would compute in float64 on int32 codes.
    q = q.astype(np.float32) if q.dtype in (*FLOAT_CODES, np.int32) else q
    return formula(q, scales, zero_points.astype(np.float32)).astype(dtype)


def _narrowed_by_truncation(dtype: str, **rest: Any) -> Array:
    return mistakes.narrowed_toward_zero(dequantize(**rest), dtype)


def _first_channel(layer: Callable[..., Array], scale: Any, zero_point: Any, **rest: Any) -> Array:
    return layer(scale=np.ravel(scale)[0], zero_point=np.ravel(zero_point)[0], **rest)


def _printed(scale: Array, spec: str) -> Array:
    """The scale after it was printed into a -D option with printf's default precision."""
    values, places = np.unique(scale, return_inverse=True)
    return np.array([float(format(value, spec)) for value in values], np.float32)[places]


def _divided_by(change: Callable[[Array], Array]) -> Recipe:
    return Recipe(divide=lambda x, scale: x / change(scale))


def _multiplied_by(change: Callable[[Array], Array]) -> _Formula:
    return lambda q, scale, zero_point: (q - zero_point) * change(scale)


_LOST_DIGITS: dict[str, Callable[[Array], Array]] = {
    "a scale that lost digits: 6 significant": partial(_printed, spec=".6g"),
    "a scale that lost digits: 6 decimals": partial(_printed, spec=".6f"),
    "a scale that lost digits: float16": in_half,
}
# LiteRT's scalar code divides in float64, and rounds ties away from zero.
_AWAY_IN_FLOAT64 = Recipe(
    divide=lambda x, s: x.astype(np.float64) / s, round=lambda q: rounded(q, "half_away")
)
_RECIPES = [
    *mistakes.RECIPES,
    ("ties away from zero", _AWAY_IN_FLOAT64),
    *((name, _divided_by(change)) for name, change in _LOST_DIGITS.items()),
]
_FOLDED = "zero points folded into one offset"
_OVERFLOWING = f"{_FOLDED}, and no saturation beyond int32"
_TRUNCATED = f"{_FOLDED}, truncated"
# Each row has a name, the recipe that turns a float into a code, and that float's formula.
# r is src_scale / scale, and z1 and z2 are the input's and the output's zero point.
# A name may have several formulas, since kernels that make one mistake may round differently.
_FOLDED_ZERO_POINTS: list[tuple[str, Recipe, Callable[..., Array]]] = [
    (_FOLDED, Recipe(), lambda q, r, z1, z2: q * r + (z2 - z1 * r)),  # the bracket is the offset
    (_OVERFLOWING, mistakes.UNSATURATED, lambda q, r, z1, z2: q / (1 / r) + (z2 - z1 * r)),
    # The offset is added after rounding, or before it.
    (_TRUNCATED, Recipe(), lambda q, r, z1, z2: np.rint(q * r) + z2 - np.trunc(z1 * r)),
    (_TRUNCATED, Recipe(), lambda q, r, z1, z2: q * r + (z2 - np.trunc(z1 * r))),
]
_DEQUANTIZE_FORMULAS: list[tuple[str, _Formula]] = [  # the scale s and zero point z are float32
    ("zero point ignored", lambda q, s, z: q * s),
    ("zero point added", lambda q, s, z: (q + z) * s),
    ("wrap-around in q - z", lambda q, s, z: (q - z.astype(q.dtype)) * s),  # in q's own type
    ("the scale applied to q and z apart", lambda q, s, z: q * s - z * s),
    ("the scale applied to q and z apart", lambda q, s, z: fused(np.asarray(q), s, -z * s)),
    ("half-precision product", lambda q, s, z: in_half(in_half(q - z) * in_half(s))),
    (FLUSHED, lambda q, s, z: flushed((q - z) * flushed(s))),
    *((name, _multiplied_by(change)) for name, change in _LOST_DIGITS.items()),
]

_FIXED = "a fixed-point multiplier"
FIXED_POINT: list[Variant] = [  # the three ways in which LiteRT's kernels requantize
    (f"{_FIXED}, with ties up", partial(_in_fixed_point, stages.single_rounding)),
    (f"{_FIXED}, rounded twice", partial(_in_fixed_point, stages.double_rounding)),
    (f"{_FIXED}, rounded twice with ties up", partial(_in_fixed_point, stages.double_rounding_up)),
]
QUANTIZE: list[Variant] = [
    *((name, partial(_quantize, recipe)) for name, recipe in _RECIPES),
    ("one channel's parameters for all", partial(_first_channel, quantize)),
    *format_variants.QUANTIZE,
]
DEQUANTIZE: list[Variant] = [
    *((name, partial(_dequantize, formula)) for name, formula in _DEQUANTIZE_FORMULAS),
    ("narrowed by truncation", _narrowed_by_truncation),
    ("one channel's parameters for all", partial(_first_channel, dequantize)),
    *format_variants.DEQUANTIZE,
]
REQUANTIZE: list[Variant] = [
    *((name, partial(_requantize, recipe)) for name, recipe in _RECIPES),
    (ASSOCIATION, _ratio_first),  # src_scale / scale is computed first
    *((name, partial(_folded, recipe, formula)) for name, recipe, formula in _FOLDED_ZERO_POINTS),
    *((_OVERFLOWING, partial(_folded_in_int32, recipe)) for recipe in mistakes.INT32_SUMS),
    *FIXED_POINT,
    ("the dequantized value is kept in float16", _through_half),
]
