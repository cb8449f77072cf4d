"""The reference against exact fractions, rounded by hand."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from suite import reference
from suite.reference.tolerance import fused

FORMATS = {"float32": (24, -126, 127), "float16": (11, -14, 15), "bfloat16": (8, -126, 127)}
# Digits, the least normal exponent, and the largest value.
FLOAT_CODES = {
    "float8_e4m3fn": (4, -6, 448),
    "float8_e5m2": (3, -14, 57344),
    "float4_e2m1fn": (2, 0, 6),
}
INTEGERS = ["int8", "uint8", "int16", "uint16"]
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
def typed_codes(draw, types=(*INTEGERS, "int4", "uint4", "int2", "uint2")):
    limits = ml_dtypes.iinfo(draw(st.sampled_from(types)))
    return (
        limits,
        draw(st.integers(limits.min, limits.max)),
        draw(st.integers(limits.min, limits.max)),
    )


def nearest(value, dtype="float32"):
    """To nearest even. What overflows stands as 2^200, which saturates as infinity does."""
    digits, least, most = FORMATS[dtype]
    result = to_digits(Fraction(value), digits, least)
    return result if abs(result) < 2 ** (most + 1) else Fraction(2**200) * (1 if value > 0 else -1)


def to_digits(value, digits, least):
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, least) - digits + 1)
    return round(value / unit) * unit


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
        assert int(got[0]) == code(x, scale, zero_point, limits, rounding)


@given(typed_codes(), scales, st.sampled_from(list(FORMATS)))
def test_dequantize(codes, scale, dtype):
    limits, q, zero_point = codes
    got = reference.dequantize(np.array([q], limits.dtype), scale, zero_point, dtype)
    assert exactly(got[0]) == nearest(nearest((q - zero_point) * Fraction(scale)), dtype)


@given(typed_codes(INTEGERS), typed_codes(INTEGERS), scales, scales, roundings)
def test_requantize(source, target, src_scale, scale, rounding):
    (src, q, src_zero_point), (dst, _, zero_point) = source, target
    parameters = src_scale, src_zero_point, scale, zero_point, dst.dtype
    got = reference.requantize(np.array([q], src.dtype), *parameters, rounding=rounding)
    x = nearest((q - src_zero_point) * Fraction(src_scale))
    assert got[0] == code(x, scale, zero_point, dst, rounding)


@given(
    st.sampled_from(list(FLOAT_CODES)), scales, floats, st.integers(-63, 63), st.integers(-20, 12)
)
def test_float_codes(dtype, scale, anywhere, few_digits, exponent):
    digits, least, largest = FLOAT_CODES[dtype]
    near = np.float32(few_digits * 2.0**exponent * scale)
    for x in (anywhere, near, *np.nextafter(near, np.float32([-np.inf, np.inf]))):
        wanted = to_digits(nearest(exactly(x) / Fraction(scale)), digits, least)
        wanted = max(-largest, min(largest, wanted))
        q = reference.quantize([x], scale, 0, dtype)
        assert exactly(q[0]) == wanted
        assert exactly(reference.dequantize(q, scale)[0]) == nearest(wanted * Fraction(scale))


@given(st.integers(2**16, 2**31 - 1) | st.integers(-(2**31), -(2**16)), scales)
def test_int32_is_narrowed_before_the_product(q, scale):
    assert exactly(reference.dequantize([q], scale)[0]) == nearest(nearest(q) * Fraction(scale))


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 2), st.integers(1, 6))
def test_each_element_gets_the_parameters_of_its_block(shape, axis, size):
    axis, rng = axis % len(shape), np.random.default_rng(0)
    blocks = [-(-n // size) if at == axis else n for at, n in enumerate(shape)]
    scale, zero_point = rng.uniform(0.1, 1, blocks).astype("f4"), rng.integers(-8, 8, blocks)
    x, layout = rng.normal(size=shape).astype("f4"), {"axis": axis - len(shape), "block_size": size}
    q = reference.quantize(x, scale, zero_point, "int4", **layout)
    restored = reference.dequantize(q, scale, zero_point, **layout)
    for place in np.ndindex(*shape):
        block = tuple(n // size if at == axis else n for at, n in enumerate(place))
        s, z = exactly(scale[block]), int(zero_point[block])
        assert int(q[place]) == code(exactly(x[place]), s, z, ml_dtypes.iinfo("int4"), "half_even")
        assert exactly(restored[place]) == nearest((int(q[place]) - z) * s)


@given(rows)
def test_dynamic_quantize(row):
    q, scale, zero_point = reference.dynamic_quantize([*row, math.nan])
    low, high, limits = Fraction(min(0, *row)), Fraction(max(0, *row)), np.iinfo("uint8")
    wanted = nearest(nearest(high - low) / 255) if high > low else 1
    assert exactly(scale) == wanted
    if wanted:
        z = code(-low, wanted, 0, limits, "half_even")
        assert zero_point == z
        assert q.tolist() == [*(code(x, wanted, z, limits, "half_even") for x in row), z]


@given(
    st.lists(
        st.tuples(st.floats(-1024, 1024, width=32), st.integers(-128, 127)), min_size=1, max_size=9
    ),
    st.sampled_from([1, 2000]),
    scales,
    floats,
)
def test_hybrid_fully_connected(pairs, repeats, weight_scale, bias):
    x, weights = (list(side) for side in zip(*pairs, strict=True))
    q, scale = reference.quantize_symm8(x)
    total = repeats * sum(int(code) * weight for code, weight in zip(q, weights, strict=True))
    product = nearest(nearest(total) * nearest(exactly(scale) * Fraction(weight_scale)))
    y = reference.hybrid_fully_connected(x * repeats, [weights * repeats], weight_scale, [bias])
    assert exactly(y[0]) == nearest(product + Fraction(bias))


@given(rows)
def test_range_layers(row):
    q, pairs = reference.range_quantize([[[*row, math.nan]]])
    assert pairs.tolist() == [min(row), max(row)]
    low = Fraction(min(row))
    width = nearest(Fraction(max(row)) - low)
    bins = [int(nearest(nearest(Fraction(x) - low) / width) * 256) if width else 0 for x in row]
    assert q.ravel().tolist() == [*(min(code, 255) for code in bins), 0]
    restored = [nearest(nearest(int(code) * nearest(width / 255)) + low) for code in q.ravel()]
    assert list(map(exactly, reference.range_dequantize(q, pairs).ravel())) == restored


@given(rows)
def test_symm8_layers(row):
    q, scale = reference.quantize_symm8([*row, math.nan])
    wanted = nearest(Fraction(max(map(abs, row))) / 127)
    assert exactly(scale) == wanted
    quotients = [nearest(Fraction(x) / wanted) if wanted else np.sign(x) * 1000 for x in row]
    assert q.tolist() == [*(max(-127, min(127, round(quotient))) for quotient in quotients), 0]


@given(*[st.floats(-(2.0**40), 2.0**40, width=32)] * 3)
def test_fused_rounds_once(a, b, c):
    got = fused(*(np.array([value], np.float32) for value in (a, b, c)))
    assert exactly(got[0]) == nearest(Fraction(a) * Fraction(b) + Fraction(c))


def test_fused_where_float64_would_round_twice():
    a, b, c = (np.array([value], np.float32) for value in (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80))
    assert fused(a, b, c)[0] == 1 + 2.0**-11 + 2.0**-23
