"""The rules' names, and the pieces that allowances are built from. See docs/verdicts.md."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from suite.reference.arithmetic import unchanged
from suite.reference.layer import Band, Call, Layer, Outcome, Role, Rules
from suite.tensor.types import FLOAT16, FLOAT_CODES, FLOATS, Array

# Each string is the name of a rule, which a verdict cites for a difference that it permits.
DIVISION = "inexact division"
FUSED = "fused multiply-add"
ASSOCIATION = "scales multiplied in another order"
FLUSHED = "flushed subnormals"
NAN = "another result for NaN"
UNJUDGED = "codes under an infinite, NaN or zero scale"
CONSTANT = "other parameters for a constant block"
UNDEFINED = "a block outside the format's range"
ZERO_SIGN = "the sign of a zero"
LOGARITHM = "inexact log2"
STAGE = "another output stage"
LITERT = "a rounding of LiteRT's own kernels"
RELAXED = "relaxed math, which the build asks for"
BEYOND_PROMISE = "values for which the build's options or the device promise nothing"
ORDER = "order of summation"
IN_FLOAT32 = "rounding within the bound for float32"  # the error bound of a product's sums
IN_FLOAT16 = "rounding within the bound for float16"
IN_BFLOAT16 = "rounding within the bound for bfloat16"
IN_INT8 = "rounding within the bound for int8"
OVERFLOW = "sums beyond the arithmetic's range"
# No product can avoid these rules on summation order and rounding, so `--exact` lets them pass.
UNAVOIDABLE_RULES = (ORDER, IN_FLOAT32, IN_FLOAT16, IN_BFLOAT16, IN_INT8, OVERFLOW)
# These rules, for special inputs, accept any value. So they neither confirm nor refute a variant.
FREE_RULES = (NAN, UNJUDGED, CONSTANT, UNDEFINED, BEYOND_PROMISE, OVERFLOW)
# A variant whose name starts with the name of one of these rules is legal, though inexact.
INEXACT_RULES = (DIVISION, FUSED, ASSOCIATION, FLUSHED, LOGARITHM, STAGE)

LARGEST = float(np.finfo(np.float32).max)
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal

Interval: TypeAlias = tuple[Array, Array]


def is_power_of_two(x: Array) -> Array:
    return np.asarray(np.frexp(x)[0] == 0.5)


def flushed(x: Array) -> Array:
    limit = np.finfo(np.float16).smallest_normal if x.dtype == FLOAT16 else SMALLEST_NORMAL
    return np.where(np.abs(x.astype(np.float32)) < limit, np.zeros((), x.dtype), x)


@dataclass(frozen=True)
class Mode:
    """Three functions that flush or keep subnormals: in operands, results and stored float16s."""

    operand: Callable[[Array], Array] = unchanged
    result: Callable[[Array], Array] = unchanged
    half: Callable[[Array], Array] = unchanged

    def rule_for(self, rule: str) -> str:
        """The rule to report for a band. In a mode that flushes, that is always FLUSHED."""
        return FLUSHED if flushed in (self.operand, self.result, self.half) else rule

    def load(self, x: Array) -> Array:  # reads an input of any float type as a float32 operand
        return self.operand((self.half(x) if x.dtype == FLOAT16 else x).astype(np.float32))

    def intermediate(self, x: Array) -> Array:  # for a result that becomes the next operand
        return self.operand(self.result(x))


def modes(rules: Rules) -> Iterator[Mode]:
    """Each treatment of subnormals that the rules allow. The one that keeps them is first."""
    floats = (unchanged, flushed) if rules.flushes_float32 else (unchanged,)
    halves = (unchanged, flushed) if rules.flushes_float16 else (unchanged,)
    for half, operand, result in itertools.product(halves, floats, floats):
        yield Mode(operand=operand, result=result, half=half)


def quotient_interval(x: Array, divisor: Array | float, rules: Rules) -> Interval:
    """The least and greatest float32 that `x / divisor` may give."""
    nearest = x / np.asarray(divisor, np.float32)
    exact = x.astype(np.float64) / np.asarray(divisor, np.float64)
    # float32 has 24 digits, and its least subnormal is 2^-149.
    ulp = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
    by_power_of_two = is_power_of_two(np.abs(divisor)) & (not rules.relaxed_math)
    only_nearest = by_power_of_two | (exact == 0) | ~np.isfinite(exact)
    low = _to_float32(exact - rules.quotient_ulps * ulp, toward=np.inf)  # both round inward
    high = _to_float32(exact + rules.quotient_ulps * ulp, toward=-np.inf)
    return (
        np.where(only_nearest, nearest, np.minimum(low, nearest)),
        np.where(only_nearest, nearest, np.maximum(high, nearest)),
    )


def with_inexact_scale(call: Call) -> Iterator[Call]:
    """Copies of the call whose divisor, `scale`, is a few ulp off, to mimic inexact division."""
    scales = [value for name, value in call.parameters.items() if name.endswith("scale")]
    if all(is_power_of_two(np.asarray(scale, np.float32)).all() for scale in scales):
        return  # with only powers of two for scales, the division must be exact
    for ulps in (-1, 1, -5, 5):  # the least error, and about the most that `Rules` allows
        scale = np.asarray(call.parameters["scale"], np.float32) * np.float32(1 + ulps * 2.0**-23)
        if np.isfinite(scale).all():
            yield replace(call, parameters={**call.parameters, "scale": scale[()]})


def log2_interval(x: Array, rules: Rules) -> Interval:
    """OpenCL allows `log2` 3 ulp, 4 in the embedded profile, and more near 1 in relaxed math."""
    exact = np.log2(x, dtype=np.float64)
    ulp = np.ldexp(1.0, np.frexp(exact)[1] - 24)  # float32 has 24 digits
    error = rules.log2_ulps * ulp * (exact != 0)
    if rules.relaxed_math:
        error = np.where(np.abs(exact) <= 1, np.maximum(error, 2.0**-21), error)
    return _to_float32(exact - error, np.inf), _to_float32(exact + error, -np.inf)  # both inward


def beyond_promise(layer: Layer, outcome: Outcome, name: str, index: Array) -> Iterator[Band]:
    """Accepts anything at a flat `index` of output `name` if its group holds undefined values."""
    call, rules = outcome.call, outcome.rules
    if not (rules.finite_only or rules.relaxed_math):
        return
    group_size = layer.by_group(call, outcome.expected[name]).shape[1]  # of [group, element]
    groups, place_in_groups = np.unique(index // group_size, return_inverse=True)
    operand_names = (*layer.with_role(Role.ACTIVATION), *layer.with_role(Role.PARAMETER))
    tensors = [*(call.inputs[operand] for operand in operand_names), *outcome.expected.values()]
    is_undefined = np.zeros(groups.size, bool)
    for tensor in tensors:
        if tensor.dtype in FLOATS + FLOAT_CODES:
            values = layer.by_group(call, tensor)[groups].astype(np.float64)
            is_undefined |= _is_undefined(np.abs(values).max(axis=1), rules)
    for key, scale in call.parameters.items():
        if key.endswith("scale") and np.size(scale):  # one undefined scale affects every group
            is_undefined |= _is_undefined(np.array([np.min(scale), np.max(scale)]), rules).any()
    yield from anything_or_nan(BEYOND_PROMISE, is_undefined[place_in_groups])


def _is_undefined(magnitude: Array, rules: Rules) -> Array:
    is_undefined = np.zeros(np.shape(magnitude), bool)
    if rules.finite_only:  # from 2^127 on, a difference may overflow
        is_undefined |= np.isnan(magnitude) | (magnitude >= 2.0**127)
    if rules.relaxed_math:  # it promises accurate quotients only for operands from 2^-62 to 2^62
        exponent = np.log2(magnitude)  # not finite for zero, infinity and NaN
        is_undefined |= np.isfinite(exponent) & (np.abs(exponent) > 62)
    return is_undefined


def band_through(rule: str, formula: Callable[[Array], Array], interval: Interval) -> Band:
    """The band between the values of a monotonic `formula` at both ends of an interval."""
    first, second = (np.asarray(formula(end), np.float64) for end in interval)
    return Band(rule, np.fmin(first, second), np.fmax(first, second))


def point(rule: str, value: Array | float, where: Array | bool = True) -> Band:
    exact = np.asarray(value, np.float64)
    return Band(rule, exact, exact, where)


def anything(rule: str, where: Array) -> Band:
    return Band(rule, -np.inf, np.inf, where)


def anything_or_nan(rule: str, where: Array) -> tuple[Band, Band]:
    return anything(rule, where), point(rule, np.nan, where)


def hull(values: Iterable[Array]) -> Interval:
    """The least and greatest of several candidates for each element. NaNs are skipped."""
    stacked = np.stack(list(values))
    return np.fmin.reduce(stacked), np.fmax.reduce(stacked)


def quotient_hull(x: Array, divisors: Interval, rules: Rules) -> Interval:
    """`quotient_interval`, where the divisor is itself only known to lie in an interval."""
    low, high = divisors
    # Dividing by a power of two is allowed no error, so the next float inward may reach further.
    candidates = (low, np.nextafter(low, high), np.nextafter(high, low), high)
    return hull(end for divisor in candidates for end in quotient_interval(x, divisor, rules))


def fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c, rounded once to float32."""
    product, addend = a.astype(np.float64) * b, np.asarray(c, np.float64)
    total = product + addend
    # Knuth's two-sum finds the addition's error. An inexact sum is then moved to an odd float64,
    # which is never halfway between two float32s, so the second rounding goes the right way.
    added_part = total - product
    error = (product - (total - added_part)) + (addend - added_part)
    is_even = (total.view(np.int64) & 1) == 0
    nudge = is_even & np.isfinite(error) & (error != 0)
    odd = np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)
    return odd.astype(np.float32)


def _to_float32(bound: Array, toward: float) -> Array:
    """The nearest float32 that is `bound` itself, or lies from it in the direction of `toward`."""
    near = bound.astype(np.float32)
    is_on_wrong_side = near < bound if toward > 0 else near > bound
    return np.where(is_on_wrong_side, np.nextafter(near, np.float32(toward)), near)
