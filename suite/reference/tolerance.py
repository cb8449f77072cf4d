"""The pieces that every layer's allowance is built from. docs/verdicts.md states the rules."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from suite.reference.layer import Band, Rules
from suite.tensor.types import FLOAT16, Array

DIVISION = "inexact division"
FUSED = "fused multiply-add"
ASSOCIATION = "scales multiplied in another order"
FLUSHED = "flushed subnormals"
NAN = "another result for NaN"
UNJUDGED = "codes under an infinite, NaN or zero scale"
CONSTANT = "other parameters for a constant block"
UNDEFINED = "a block outside the format's range"
ZERO_SIGN = "the sign of a zero"

LARGEST = float(np.finfo(np.float32).max)
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal

Interval: TypeAlias = tuple[Array, Array]


def flushed(x: Array) -> Array:
    limit = np.finfo(np.float16).smallest_normal if x.dtype == FLOAT16 else SMALLEST_NORMAL
    return np.where(np.abs(x.astype(np.float32)) < limit, np.zeros((), x.dtype), x)


def _kept(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Mode:
    """One way to treat subnormals: as operands, as results, and when stored as float16."""

    operand: Callable[[Array], Array] = _kept
    result: Callable[[Array], Array] = _kept
    half: Callable[[Array], Array] = _kept

    def named(self, rule: str) -> str:
        return rule if self == Mode() else FLUSHED

    def load(self, x: Array) -> Array:
        return self.operand((self.half(x) if x.dtype == FLOAT16 else x).astype(np.float32))

    def passed_on(self, x: Array) -> Array:
        """A result that becomes the next operand."""
        return self.operand(self.result(x))


def modes(rules: Rules) -> Iterator[Mode]:
    """The one that keeps subnormals comes first."""
    floats = (_kept, flushed) if rules.flushes_float32 else (_kept,)
    for half in (_kept, flushed) if rules.flushes_float16 else (_kept,):
        for operand in floats:
            for result in floats:
                yield Mode(operand, result, half)


def quotient_interval(x: Array, divisor: Array | float, rules: Rules) -> Interval:
    """The least and greatest float32 that `x / divisor` may give."""
    nearest = x / np.asarray(divisor, np.float32)
    exact = x.astype(np.float64) / np.asarray(divisor, np.float64)
    ulp = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
    strict = (np.abs(np.frexp(divisor)[0]) == 0.5) | (exact == 0) | ~np.isfinite(exact)
    low = _inward(exact - rules.quotient_ulps * ulp, np.inf)
    high = _inward(exact + rules.quotient_ulps * ulp, -np.inf)
    return (
        np.where(strict, nearest, np.minimum(low, nearest)),
        np.where(strict, nearest, np.maximum(high, nearest)),
    )


def band_through(rule: str, rest: Callable[[Array], Array], interval: Interval) -> Band:
    """Both ends of an interval, pushed through the rest of a monotonic formula."""
    first, second = (np.asarray(rest(end), np.float64) for end in interval)
    return Band(rule, np.fmin(first, second), np.fmax(first, second))


def point(rule: str, value: Array | float, where: Array | bool = True) -> Band:
    exact = np.asarray(value, np.float64)
    return Band(rule, exact, exact, where)


def anything(rule: str, where: Array) -> Band:
    return Band(rule, -np.inf, np.inf, where)


def hull(values: Iterable[Array]) -> Interval:
    """The least and greatest of several candidates for each element. NaNs are skipped."""
    stacked = np.stack(list(values))
    return np.fmin.reduce(stacked), np.fmax.reduce(stacked)


def quotients_by_any(x: Array, divisors: Interval, rules: Rules) -> Interval:
    """`quotient_interval`, where the divisor is itself only known to lie in an interval."""
    low, high = divisors
    # An end that is a power of two has no allowance, but its neighbour has.
    candidates = (low, np.nextafter(low, high), np.nextafter(high, low), high)
    return hull(end for each in candidates for end in quotient_interval(x, each, rules))


def fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c, rounded once to float32."""
    product, addend = a.astype(np.float64) * b, np.asarray(c, np.float64)
    total = product + addend
    # Rounding the sum to an odd float64 keeps the second rounding from going astray.
    virtual = total - product
    error = (product - (total - virtual)) + (addend - virtual)
    is_even = (total.view(np.int64) & 1) == 0
    nudge = is_even & np.isfinite(error) & (error != 0)
    odd = np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)
    return odd.astype(np.float32)


def _inward(bound: Array, toward: float) -> Array:
    near = bound.astype(np.float32)
    outside = near < bound if toward > 0 else near > bound
    return np.where(outside, np.nextafter(near, np.float32(toward)), near)
