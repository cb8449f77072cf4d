"""The integer layers against known answers, and against their definition in whole numbers."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from suite.errors import InputError
from suite.harness.judge import compare
from suite.reference import LAYERS, quantized_conv2d, quantized_fully_connected, rescale
from suite.reference.integer.allowance import LEGAL_STAGES
from suite.reference.integer.functions import operands_in
from suite.reference.integer.stages import multipliers_of, outputs_for
from suite.reference.layer import Call, Outcome, Rules

NEAR_TIES = np.int32([1, 2, -2, 6, -6, 5])
QUARTER = {"src_scale": 1, "weight_scale": 1, "scale": 4}
STAGES = {
    "double_rounding": [1, 1, -1, 2, -2, 2],
    "single_rounding": [0, 1, 0, 2, -1, 1],
    "float": [0, 0, 0, 2, -2, 1],
    "double rounding with ties upward": [1, 1, 0, 2, -1, 2],
    "float64 with ties away from zero": [0, 1, -1, 2, -2, 1],
}
OFFERED = list(STAGES)[:3]


def judged(inputs, parameters, returned, layer="rescale"):
    call = Call(inputs, parameters)
    expected = LAYERS[layer].compute(call)
    y = np.array(returned, expected["y"].dtype)
    return compare(LAYERS[layer], Outcome(call, expected, {"y": y}, Rules()))


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_at_a_quarter(stage):
    parameters = operands_in({"sums": NEAR_TIES}, QUARTER).parameters
    chosen = LEGAL_STAGES[f"another output stage: {stage}"]
    assert outputs_for(NEAR_TIES, parameters, chosen).tolist() == STAGES[stage]
    for named in OFFERED:
        verdict = judged(
            {"sums": NEAR_TIES}, QUARTER | {"output_stage": named}, STAGES[stage]
        ).verdict
        assert verdict == ("exact" if named == stage else "permitted")


def test_one_code_that_no_stage_gives_fails():
    assert judged({"sums": NEAR_TIES}, QUARTER, [1, 1, -1, 1, -2, 2]).refused == 1


@pytest.mark.parametrize("stage", ["double_rounding", None])
def test_only_a_sum_that_leaves_int32_is_not_judged(stage):
    inputs = {"x": np.int8([[1]]), "weights": np.int8([[1], [2]])}
    parameters = QUARTER | {"src_zero_point": 0, "bias": [2**31 - 2] * 2, "output_stage": stage}
    found = judged(inputs, parameters, [[5, 5]], "quantized_fully_connected")
    assert (found.mismatches, found.refused, found.marks["y"][0]) == (2, 1, 255)


def test_the_faults_seen_in_the_field():
    row, taps = np.uint8([[[[5], [7]]]]), [[[[1], [2], [3]]]]
    assert quantized_conv2d(row, taps, 1, 3, 1, 1, padding=(0, 0, 1, 1)).ravel().tolist() == [
        16,
        10,
    ]
    assert quantized_fully_connected([130, 126], [[5, 1]], 1, 128, 1, 1, weight_zero_point=3) == 8
    assert quantized_fully_connected([-128] * 16, [[-128] * 16], 1, 0, 1, 4096) == 64
    assert rescale([3, -3, 50], 3, 1, 1).tolist() == [9, -9, 127]


@pytest.mark.parametrize(
    ("src_scale", "weight_scale", "multiplier", "shift"),
    [
        (1, 0.25, 2**30, -1),
        (1, 3, 3 * 2**29, 2),
        (1 + 2**-23, 1 - 2**-23, 2**30, 1),  # rounds up to 2^31, and is halved
        (1, 2**-32, 2**30, -31),
        (1, 2**-33, 0, 0),
    ],
)
def test_the_fixed_point_multiplier(src_scale, weight_scale, multiplier, shift):
    scales = {"src_scale": src_scale, "weight_scale": weight_scale, "scale": 1}
    found = multipliers_of(operands_in({"sums": np.int32([0])}, scales).parameters)
    assert (found.multiplier[0], found.shift[0]) == (multiplier, shift)


def away(value):
    return int(math.copysign(math.floor(abs(value) + Fraction(1, 2)), value))


def defined(stage, a, src_scale, weight_scale, scale):
    if stage == "float":
        real = np.float32(src_scale) * np.float32(weight_scale) / np.float32(scale)
        return round(float(np.float32(a) * real))
    f, e = math.frexp(src_scale * weight_scale / scale)
    m = away(Fraction(f) * 2**31)
    m, e = (m // 2, e + 1) if m == 2**31 else (m, e)
    m, e = (0, 0) if e < -31 else (m, e)
    if stage == "single_rounding":
        return (a * m + 2 ** (30 - e)) >> (31 - e)
    return away(Fraction((a * 2 ** max(e, 0) * m + 2**30) >> 31, 2 ** max(-e, 0)))


SCALES = st.builds(math.ldexp, st.floats(0.5, 1, width=32), st.integers(-18, 4))


@settings(max_examples=300)
@given(st.sampled_from(OFFERED), SCALES, SCALES, SCALES, st.integers(-140, 140))
def test_rescale_on_and_beside_ties(stage, src_scale, weight_scale, scale, code):
    real = src_scale * weight_scale / scale
    assume(real < 255)
    tie = min(max(round((code + 0.5) / real), -(2**31) + 2), 2**31 - 3)
    sums = [*range(tie - 2, tie + 3), -(2**31), 2**31 - 1]
    wanted = [
        min(max(defined(stage, a, src_scale, weight_scale, scale) + 5, -128), 127) for a in sums
    ]
    assert rescale(sums, src_scale, weight_scale, scale, 5, output_stage=stage).tolist() == wanted


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=60)
@given(pairs(1, 6), pairs(1, 3), pairs(1, 3), pairs(1, 2), pairs(0, 3), pairs(0, 3), pairs(1, 2), st.integers(1, 3))  # fmt: skip
def test_convolution_term_by_term(
    image, kernel, stride, dilation, rows, columns, each_group, groups
):
    padded = np.add(image, (sum(rows), sum(columns)))
    spans = (np.array(kernel) - 1) * dilation + 1
    assume((spans <= padded).all())
    (depth, outputs), rng = each_group, np.random.default_rng(0)
    x = rng.integers(0, 256, (2, *image, depth * groups), np.uint8)
    weights = rng.integers(-128, 128, (outputs * groups, *kernel, depth), np.int8)
    bias = rng.integers(-999, 999, len(weights), np.int32)
    wanted = np.zeros((2, *((padded - spans) // stride + 1), len(weights)), np.int32) + bias
    for (n, i, j, o), (u, v, c) in itertools.product(np.ndindex(wanted.shape), np.ndindex(weights.shape[1:])):  # fmt: skip
        row, column = i * stride[0] + u * dilation[0] - rows[0], j * stride[1] + v * dilation[1] - columns[0]  # fmt: skip
        if 0 <= row < image[0] and 0 <= column < image[1]:
            code = int(x[n, row, column, o // outputs * depth + c])
            wanted[n, i, j, o] += (code - 200) * (int(weights[o, u, v, c]) + 7)
    window = {"stride": stride, "padding": rows + columns, "dilation": dilation, "groups": groups}
    got = quantized_conv2d(
        x,
        weights,
        None,
        200,
        None,
        None,
        0,
        bias,
        weight_zero_point=-7,
        output_stage=None,
        **window,
    )
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_the_longest_sum_of_the_largest_products_is_exact():
    codes = np.full((1, 32768), 255, np.uint8)
    assert quantized_fully_connected(codes, codes, 1, 0, 1, 1, output_stage=None) == 32768 * 255**2


IMAGE, KERNEL = np.zeros((1, 4, 4, 6), np.int8), np.zeros((4, 3, 3, 6), np.int8)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"dilation": (2, 1)}, "the window spans 5x3: it must not be larger than its input"),
        ({"groups": 4}, "groups is 4: it must divide the 6 input channels"),
        ({"groups": 0}, "groups is 0"),
        ({"stride": (1.5, 1)}, "stride is (1.5, 1)"),
        ({"padding": "same"}, "padding is 'same': it must be 4 whole numbers"),
        ({"padding": 2**40}, "from 0 to 65,535"),
        ({"scale": 2**-8}, "is 256: it must be below 256"),
        (
            {"src_scale": 1e20, "weight_scale": 1e20, "scale": 3e38, "output_stage": "float"},
            "is inf",
        ),
        ({"src_scale": [1, 2]}, "src_scale has 2 values"),
        ({"weight_zero_point": [0, 1, 0, 0]}, "differs between channels"),
        ({"bias": [2**31] * 4}, "bias spans"),
        ({"clamp": 6}, "the lowest code, and then the highest"),
        ({"clamp": (0, 6), "output_stage": None}, "must be None without an output stage"),
        ({"zero_point": 3, "output_stage": None}, "0 for int32"),
        ({"x": IMAGE.astype("f4")}, "x has type float32"),
        ({"weights": np.zeros((1, 1, 32769, 6), np.int8)}, "196,614 terms"),
    ],
)
def test_bad_input_is_named(changes, words):
    arguments = {"x": IMAGE, "weights": KERNEL, "src_zero_point": 0, **QUARTER, **changes}
    with pytest.raises(InputError) as raised:
        quantized_conv2d(**arguments)
    assert words in str(raised.value)
