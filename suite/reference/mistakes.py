"""Wrong and different steps from a quotient to a code, as runtimes really take them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from suite.reference.arithmetic import rounded, unchanged
from suite.reference.layer import NotApplicableError
from suite.reference.tolerance import DIVISION, FLUSHED, flushed, fused
from suite.tensor.types import Array, bits_of

RECIPROCAL = f"{DIVISION}: multiplied by the reciprocal"
HALF_DIVISION = "half-precision division"
TRUNCATION = "truncation"
MOST_PRODUCTS = 1 << 23  # limits memory, since some variants hold every product at once
TAIL_LEFT_OUT = "the tail of each sum is left out"


def require_applicable(condition: object) -> None:
    if not condition:
        raise NotApplicableError


@dataclass(frozen=True)
class Recipe:
    """The steps from x to a code, in order. Defaults, None too, are right; variants change some."""

    divide: Callable[[Array, Array], Array] = np.divide
    # If set, this replaces `divide`: it gives x / scale + zero point, from those three arguments.
    divide_and_shift: Callable[[Array, Array, Array], Array] | None = None
    round: Callable[[Array], Array] | None = None  # None rounds as the call asks
    convert: Callable[[Array], Array] = unchanged  # from a rounded float to an int32's value
    saturate: Callable[..., Array] = lambda whole, zero, low, high: np.clip(whole + zero, low, high)

    def codes(
        self, x: Array, scale: Array, zero_point: Array, bounds: tuple[int, int], rounding: str
    ) -> Array:
        """NaN always gets its right code, because a wrong one has a diagnosis of its own."""
        to_add = zero_point.astype(np.float32)
        if self.divide_and_shift:  # this step adds the zero point, so none is left to add later
            quotient, to_add = self.divide_and_shift(x, scale, to_add), np.zeros_like(to_add)
        else:
            quotient = self.divide(x, scale)
        whole = self.round(quotient) if self.round else rounded(quotient, rounding)
        codes = self.saturate(self.convert(whole.astype(np.float64)), to_add, *bounds)
        return np.where(np.isnan(quotient), zero_point, codes).astype(np.int64)


def in_half(x: Array) -> Array:
    """x rounded to float16, as float32."""
    return x.astype(np.float16).astype(np.float32)


def narrowed_toward_zero(wide: Array, dtype: str) -> Array:
    """float32 values as a narrower float type, truncated instead of rounded to nearest."""
    narrow = wide.astype(dtype)
    too_far = np.abs(narrow.astype(np.float32)) > np.abs(wide)
    # Subtracting 1 from a float's bits moves it one ulp towards zero.
    return np.asarray(bits_of(narrow) - too_far).view(dtype)


def _clamped_to_int32(whole: Array) -> Array:
    return np.asarray(np.clip(whole, -(2**31), 2**31 - 1))


def _as_x86_converts(whole: Array) -> Array:
    return np.where(np.abs(whole) < 2**31, whole, -(2.0**31))  # out of range gives the lowest int32


def _wrap(converted: Array, zero_point: Array, low: int, high: int) -> Array:
    return np.asarray((converted + zero_point - low) % (high - low + 1) + low)


def _clamp_in_int32(converted: Array, zero_point: Array, low: int, high: int) -> Array:
    """Saturates only after the zero point was added in int32, where the sum wraps."""
    return np.asarray(np.clip((converted + zero_point + 2**31) % 2**32 - 2**31, low, high))


def _divide_in_half(x: Array, scale: Array) -> Array:
    return in_half(in_half(x) / in_half(scale))


_HALF_OVERFLOW = f"{HALF_DIVISION}, whose overflow does not saturate"
UNSATURATED = Recipe(convert=_as_x86_converts, saturate=_clamp_in_int32)  # int32 may overflow
# The zero point is added in int32, after a conversion as on x86, or one that saturates as on GPUs.
INT32_SUMS = UNSATURATED, replace(UNSATURATED, convert=_clamped_to_int32)
INT32_OVERFLOW = "no saturation beyond int32: huge values land on the wrong end"

# x is the input, s the scale, z the zero point, q the quotient and w its rounded value. Where two
# recipes give the same outputs, the diagnosis names the earlier one.
RECIPES: list[tuple[str, Recipe]] = [
    ("ties away from zero", Recipe(round=lambda q: rounded(q, "half_away"))),
    ("ties to even", Recipe(round=np.rint)),
    (TRUNCATION, Recipe(round=np.trunc)),
    ("ties up: floor(x + 0.5)", Recipe(round=lambda q: np.floor(q + np.float32(0.5)))),
    ("rounding by adding 0.5", Recipe(round=lambda q: np.trunc(q + np.copysign(0.5, q)))),
    ("rounding down", Recipe(round=np.floor)),
    (RECIPROCAL, Recipe(divide=lambda x, s: x * (1 / s))),
    (FLUSHED, Recipe(divide=lambda x, s: flushed(x) / s)),
    ("zero point before rounding", Recipe(divide_and_shift=lambda x, s, z: x / s + z)),
    ("zero point before rounding", Recipe(divide_and_shift=lambda x, s, z: fused(x, 1 / s, z))),
    # What overflows in the next three: converting a positive w; converting or adding z; adding z.
    (INT32_OVERFLOW, Recipe(convert=lambda w: np.where(w < 2**31, w, -np.inf))),  # to the low end
    *((INT32_OVERFLOW, recipe) for recipe in INT32_SUMS),
    ("wrap-around", Recipe(convert=_clamped_to_int32, saturate=_wrap)),  # as ARM converts
    ("wrap-around", Recipe(convert=_as_x86_converts, saturate=_wrap)),
    ("zero point ignored", Recipe(saturate=lambda w, z, low, high: np.clip(w, low, high))),
    (HALF_DIVISION, Recipe(divide=_divide_in_half)),
    (_HALF_OVERFLOW, replace(UNSATURATED, divide=_divide_in_half)),
    (HALF_DIVISION, Recipe(divide_and_shift=lambda x, s, z: in_half(_divide_in_half(x, s) + z))),
    ("flushed float16 subnormals", Recipe(divide=lambda x, s: x * (np.abs(x) >= 2.0**-14) / s)),
]
