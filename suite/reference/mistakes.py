"""Wrong and different steps from a quotient to a code, as runtimes really take them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from suite.reference.arithmetic import rounded
from suite.reference.layer import NotApplicableError
from suite.reference.tolerance import DIVISION, FLUSHED, flushed, fused
from suite.tensor.types import Array

RECIPROCAL = f"{DIVISION}: multiplied by the reciprocal"
HALF_DIVISION = "half-precision division"
TRUNCATION = "truncation"

_INT32_LIMIT = np.float32(2**31)


def require_applicable(condition: object) -> None:
    if not condition:
        raise NotApplicableError


def _clamp(whole: Array, zero_point: Array, low: int, high: int) -> Array:
    return np.asarray(np.clip(whole + zero_point, low, high))


@dataclass(frozen=True)
class Recipe:
    """The steps from x to a code. The defaults are right; a variant replaces some of them."""

    divide: Callable[[Array, Array], Array] = np.divide
    # From (x, scale, zero point) to a quotient that already holds the zero point.
    divide_and_shift: Callable[[Array, Array, Array], Array] | None = None
    round: Callable[[Array], Array] | None = None
    saturate: Callable[[Array, Array, int, int], Array] = _clamp

    def codes(
        self, x: Array, scale: Array, zero_point: Array, bounds: tuple[int, int], rounding: str
    ) -> Array:
        """NaN always gets its right code, because a wrong one has a diagnosis of its own."""
        shift = zero_point.astype(np.float32)
        if self.divide_and_shift:
            quotient, shift = self.divide_and_shift(x, scale, shift), np.zeros_like(shift)
        else:
            quotient = self.divide(x, scale)
        whole = self.round(quotient) if self.round else rounded(quotient, rounding)
        codes = self.saturate(whole.astype(np.float64), shift, *bounds)
        return np.where(np.isnan(quotient), zero_point, codes).astype(np.int64)


def in_half(x: Array) -> Array:
    return x.astype(np.float16).astype(np.float32)


def _printed(scale: Array, spec: str) -> Array:
    """The scale after it was printed into a -D option with printf's default precision."""
    values, places = np.unique(scale, return_inverse=True)
    return np.array([float(format(value, spec)) for value in values], np.float32)[places]


LOST_DIGITS: dict[str, Callable[[Array], Array]] = {
    "a scale that lost digits: 6 significant": lambda scale: _printed(scale, ".6g"),
    "a scale that lost digits: 6 decimals": lambda scale: _printed(scale, ".6f"),
    "a scale that lost digits: float16": in_half,
}


def _wrap(whole: Array, zero_point: Array, low: int, high: int) -> Array:
    codes = np.clip(whole, -_INT32_LIMIT, 2**31 - 1) + zero_point
    return np.asarray((codes - low) % (high - low + 1) + low)


def _wrap_from_lowest(whole: Array, zero_point: Array, low: int, high: int) -> Array:
    return _wrap(np.where(np.abs(whole) < _INT32_LIMIT, whole, -np.inf), zero_point, low, high)


def _through_int32(overflow: Callable[[Array], Array | float]) -> Callable[..., Array]:
    """Saturation after a conversion to int32, which gives `overflow(x)` for an x out of range."""

    def saturate(whole: Array, zero_point: Array, low: int, high: int) -> Array:
        converted = np.where(np.abs(whole) < _INT32_LIMIT, whole, overflow(whole))
        return np.asarray(np.clip((converted + zero_point + 2**31) % 2**32 - 2**31, low, high))

    return saturate


def _overflow_to_lowest(whole: Array, zero_point: Array, low: int, high: int) -> Array:
    return np.where(whole < _INT32_LIMIT, _clamp(whole, zero_point, low, high), low)


def _divide_in_half(x: Array, scale: Array) -> Array:
    return in_half(in_half(x) / in_half(scale))


# x86 converts whatever is out of range to the lowest int32.
_X86_CONVERSION = _through_int32(lambda whole: -(2.0**31))
UNSATURATED = Recipe(saturate=_X86_CONVERSION)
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
    (INT32_OVERFLOW, Recipe(saturate=_overflow_to_lowest)),
    (INT32_OVERFLOW, UNSATURATED),
    (INT32_OVERFLOW, Recipe(saturate=_through_int32(lambda w: np.clip(w, -(2**31), 2**31 - 1)))),
    ("wrap-around", Recipe(saturate=_wrap)),
    ("wrap-around", Recipe(saturate=_wrap_from_lowest)),
    ("zero point ignored", Recipe(saturate=lambda w, z, low, high: np.clip(w, low, high))),
    (HALF_DIVISION, Recipe(divide=_divide_in_half)),
    (
        f"{HALF_DIVISION}, whose overflow does not saturate",
        Recipe(divide=_divide_in_half, saturate=_X86_CONVERSION),
    ),
    (HALF_DIVISION, Recipe(divide_and_shift=lambda x, s, z: in_half(_divide_in_half(x, s) + z))),
    ("flushed float16 subnormals", Recipe(divide=lambda x, s: x * (np.abs(x) >= 2.0**-14) / s)),
]
