"""The reference against exact fractions, rounded by hand."""

import math
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from suite import reference
from suite.reference.tolerance import fused

FORMATS = {"float32": (24, -126, 127), "float16": (11, -14, 15), "bfloat16": (8, -126, 127)}
ROUNDINGS = {
    "half_even": round,
    "toward_zero": math.trunc,
    "half_away": lambda v: math.trunc(v + Fraction(1, 2) * (1 if v > 0 else -1)),
}

floats = st.floats(-(2.0**100), 2.0**100, width=32)
rows = st.lists(floats, min_size=1, max_size=6)
scales = st.one_of(st.floats(2.0**-149, 2.0**100, width=32), st.sampled_from([0.25, 1.0, 7.0]))
roundings = st.sampled_from(list(ROUNDINGS))


@st.composite
def typed_codes(draw):
    limits = np.iinfo(draw(st.sampled_from(["int8", "uint8", "int16", "uint16"])))
    return (
        limits,
        draw(st.integers(limits.min, limits.max)),
        draw(st.integers(limits.min, limits.max)),
    )


def nearest(value, dtype="float32"):
    """To nearest even. What overflows stands as 2^200, which saturates as infinity does."""
    digits, least, most = FORMATS[dtype]
    value = Fraction(value)
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, least) - digits + 1)
    result = round(value / unit) * unit
    return result if abs(result) < 2 ** (most + 1) else Fraction(2**200) * (1 if value > 0 else -1)


def exactly(number):
    return Fraction(float(np.clip(np.float64(number), -(2.0**200), 2.0**200)))


def code(x, scale, zero_point, limits, rounding):
    whole = ROUNDINGS[rounding](nearest(Fraction(x) / Fraction(scale)))
    return max(limits.min, min(limits.max, whole + zero_point))


@given(typed_codes(), scales, roundings, floats, st.sampled_from([0, 0.5]), st.integers(-1, 1))
def test_quantize(codes, scale, rounding, anywhere, fraction, nudge):
    limits, target, zero_point = codes
    near = np.float32((target - zero_point + fraction) * scale)
    near = np.nextafter(near, np.float32(nudge * 2.0**127) if nudge else near)
    for x in (anywhere, float(near)):
        got = reference.quantize([x], scale, zero_point, limits.dtype, rounding=rounding)
        assert got[0] == code(x, scale, zero_point, limits, rounding)


@given(typed_codes(), scales, st.sampled_from(list(FORMATS)))
def test_dequantize(codes, scale, dtype):
    limits, q, zero_point = codes
    got = reference.dequantize(np.array([q], limits.dtype), scale, zero_point, dtype)
    assert exactly(got[0]) == nearest(nearest((q - zero_point) * Fraction(scale)), dtype)


@given(typed_codes(), typed_codes(), scales, scales, roundings)
def test_requantize(source, target, src_scale, scale, rounding):
    (src, q, src_zero_point), (dst, _, zero_point) = source, target
    parameters = src_scale, src_zero_point, scale, zero_point, dst.dtype
    got = reference.requantize(np.array([q], src.dtype), *parameters, rounding=rounding)
    x = nearest((q - src_zero_point) * Fraction(src_scale))
    assert got[0] == code(x, scale, zero_point, dst, rounding)


@given(rows)
def test_range_layers(row):
    q, pairs = reference.range_quantize([[[*row, math.nan]]])
    assert pairs.tolist() == [min(row), max(row)]
    low = Fraction(min(row))
    width = nearest(Fraction(max(row)) - low)
    bins = [int(nearest(nearest(Fraction(x) - low) / width) * 256) if width else 0 for x in row]
    assert q.ravel().tolist() == [*(min(each, 255) for each in bins), 0]
    restored = [nearest(nearest(int(each) * nearest(width / 255)) + low) for each in q.ravel()]
    assert list(map(exactly, reference.range_dequantize(q, pairs).ravel())) == restored


@given(rows)
def test_symm8_layers(row):
    q, scale = reference.quantize_symm8([*row, math.nan])
    wanted = nearest(Fraction(max(map(abs, row))) / 127)
    assert exactly(scale) == wanted
    quotients = [nearest(Fraction(x) / wanted) if wanted else np.sign(x) * 1000 for x in row]
    assert q.tolist() == [*(max(-127, min(127, round(each))) for each in quotients), 0]


@given(*[st.floats(-(2.0**40), 2.0**40, width=32)] * 3)
def test_fused_rounds_once(a, b, c):
    got = fused(*(np.array([each], np.float32) for each in (a, b, c)))
    assert exactly(got[0]) == nearest(Fraction(a) * Fraction(b) + Fraction(c))


def test_fused_where_float64_would_round_twice():
    a, b, c = (np.array([each], np.float32) for each in (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80))
    assert fused(a, b, c)[0] == 1 + 2.0**-11 + 2.0**-23
