"""matmul_gguf's definition, and the bounds of its three arithmetics."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from gguf_weights import by_the_package
from hypothesis import given, settings
from hypothesis import strategies as st

from suite import reference
from suite.datasets.families import case_of
from suite.datasets.matmul.patterns import patterns_for
from suite.harness.judge import compare
from suite.reference import LAYERS
from suite.reference.gguf.operands import FORMATS
from suite.reference.layer import Call, Outcome, Rules
from suite.reference.matmul.operands import ARITHMETICS
from suite.reference.matmul.terms import Weights

LAYER = LAYERS["matmul_gguf"]
STRICT = Rules(flushes_float32=False)
LAX = Rules(flushes_float32=True, flushes_float16=True, relaxed_math=True, finite_only=True)


def halves(*values):
    return np.array(values, "<f2").view("u1").tolist()


def judged(call, change, rules=STRICT):
    expected = LAYER.compute(call)
    returned = {"y": np.asarray(change(expected["y"]), "f4")}
    return compare(LAYER, Outcome(call, expected, returned, rules))


def call_of(x, data, format, arithmetic):
    inputs = {"x": np.array([x], "f4"), "data": np.array([data], "u1")}
    return Call(inputs, {"format": format, "arithmetic": arithmetic})


@pytest.mark.parametrize("format", FORMATS)
def test_against_exact_sums_of_the_gguf_packages_weights(format):
    x, data = case_of(f"matmul_gguf-{format}-float32-2x256-n3-model").call().inputs.values()
    weights = by_the_package(data, format).tolist()
    wanted = [
        [
            float(sum(Fraction(a) * Fraction(b) for a, b in zip(row, w, strict=True)))
            for w in weights
        ]
        for row in x.tolist()
    ]
    y = reference.matmul_gguf(x, data, format.upper())
    np.testing.assert_array_equal(y, np.array(wanted, "f4"), strict=True)


def test_large_activations_against_weights_of_one():
    call = call_of([4064] * 32, halves(0, 1) + [0] * 16, "q4_1", "int8")
    assert LAYER.compute(call)["y"].tolist() == [[130048]]
    assert judged(call, lambda y: y * -np.inf).refused == 1


def test_weights_are_decoded_a_few_rows_at_a_time():
    data = np.zeros((4096, 4096 // 32 * 18), "u1")
    tracemalloc.start()
    reference.matmul_gguf(np.ones(4096), data, "q4_0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 4096  # a quarter of the weights as float32


@pytest.mark.parametrize(
    ("format", "block", "magnitude"),
    [
        ("q4_0", halves(-0.5) + [0x33] * 16, 0.5 * (3 + 8)),
        ("q5_0", halves(2) + [0xFF] * 4 + [0x11] * 16, 2 * (17 + 16)),
        ("q4_1", halves(2, -7) + [0x33] * 16, 2 * 3 + 7),
        ("q8_0", halves(2) + [0x80] * 32, 256),
        ("iq4_nl", halves(1) + [0x00] * 16, 127),
        ("q6_k", [0x11] * 128 + [0] * 64 + [0xFE] * 16 + halves(1), 2 * (1 + 32)),
        ("q1_0", halves(-2) + [0xFF] * 16, 2 * (2 + 1)),  # kernels take twice the bit, less 1
    ],
)
def test_a_weights_magnitude_is_that_before_its_offset(format, block, magnitude):
    assert (Weights.of(np.array([block], "u1"), format).magnitudes == magnitude).all()


# Two terms of x, against q4_0 weights of 0, whose magnitude is 16. S is 16 * (1.1 + 0.3).
@pytest.mark.parametrize(
    ("arithmetic", "bound", "rule"),
    [
        ("float32", (2 + 8) * 2**-24 * 22.4, "order of summation"),
        ("float16", (2 + 8) * 2**-11 * 22.4, "rounding within the bound for float16"),
        ("int8", 2 * 1.1 / 127 / 2 * 16 + 2**-10 * 22.4, "rounding within the bound for int8"),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_bounds(arithmetic, bound, rule, sign):
    x = [1.1, *[0] * 62, -0.3]
    call = call_of(x, (halves(1) + [0x88] * 16) * 2, "q4_0", arithmetic)
    inside = judged(call, lambda y: y + sign * bound * 0.999)
    assert (inside.verdict, inside.rules, inside.is_unavoidable) == ("permitted", [rule], True)
    assert judged(call, lambda y: y + sign * bound * 1.002).verdict == "fail"


def test_float16_is_not_judged_beyond_its_range():
    def verdict(x):
        call = call_of([x] + [0] * 31, halves(1) + [1] * 32, "q8_0", "float16")
        return judged(call, lambda y: y * np.inf).verdict

    assert (verdict(65504), verdict(65505)) == ("fail", "permitted")


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("format", FORMATS)
def test_order_free_data_has_no_allowance_on_any_device(format, arithmetic):
    for shape in ("3x256", "2x14336"):
        call = case_of(f"matmul_gguf-{format}-{arithmetic}-{shape}-n7-order_free").call()
        assert np.count_nonzero(call.inputs["x"], axis=1).min() > 1
        comparison = judged(call, lambda y: np.nextafter(y, np.float32(np.inf)), LAX)
        assert comparison.refused == 7 * len(call.inputs["x"])


def test_repeated_weights_get_the_references_own_answer():
    case = case_of("matmul_gguf-q5_k-int8-2x3x256-n600-order_free")
    call = case.call()
    np.testing.assert_array_equal(case.expected(call)["y"], LAYER.compute(call)["y"], strict=True)


@pytest.mark.parametrize(
    ("k", "nbytes", "format", "arithmetic", "words"),
    [
        (48, 27, "q4_0", "int8", "multiple of 32"),
        (64, 35, "q4_0", "int8", r"\[N, 36\]"),
        (64, 36, "q3_0", "int8", "format is 'q3_0'"),
        (64, 36, "q4_0", "half", "arithmetic is 'half'"),
    ],
)
def test_bad_input(k, nbytes, format, arithmetic, words):
    with pytest.raises(ValueError, match=words):
        reference.matmul_gguf(
            np.ones(k), np.zeros((2, nbytes), "u1"), format, arithmetic=arithmetic
        )


@settings(max_examples=150)
@given(
    st.sampled_from(list(FORMATS)),
    st.sampled_from(ARITHMETICS),
    st.sampled_from([1, 2, 3, 9, 57, 600]),
    st.tuples(st.integers(0, 4), st.integers(0, 6)),
    st.data(),
)
def test_any_well_formed_id_can_be_made(format, arithmetic, blocks, sizes, data):
    shape = f"{sizes[0]}x{blocks * FORMATS[format].elements}-n{sizes[1]}"
    pattern = data.draw(st.sampled_from(patterns_for(arithmetic, format)))
    case = case_of(f"matmul_gguf-{format}-{arithmetic}-{shape}-{pattern}")
    y = case.expected(case.call())["y"]
    assert (y.shape, np.isfinite(y).all()) == (sizes, True)
