"""The definitions of products with a stack of weights, and the ids of the experts' cases."""

import numpy as np
import pytest
from gguf_weights import by_the_package
from hypothesis import given, settings
from hypothesis import strategies as st

from suite import reference
from suite.datasets.families import case_of
from suite.datasets.matmul.expert_case import ROUTINGS
from suite.harness.judge import compare
from suite.reference import LAYERS
from suite.reference.layer import Call, Outcome, Rules

LAYER = LAYERS["matmul_gguf_experts"]


def stack_of(*values):
    """Matrices of one row, whose 32 weights are all the same."""
    scale = np.float16([1]).view("u1").tolist()
    return np.uint8([[scale + [value] * 32] for value in values])


def test_an_id_may_be_repeated():
    y = reference.matmul_gguf_experts(np.ones((1, 1, 32)), stack_of(1, 2), [[1, 1]], "q8_0")
    assert y.tolist() == [[[64], [64]]]


def test_a_matrix_serves_consecutive_batches():
    y = reference.matmul_gguf(np.ones((2, 2, 1, 32)), stack_of(1, 2), "q8_0")
    assert y.tolist() == [[[[32]], [[32]]], [[[64]], [[64]]]]


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_against_the_formula_on_the_gguf_packages_weights(rows):
    call = case_of(f"matmul_gguf_experts-q4_k-float32-3x{rows}x256-n5-e6-u4-order_free").call()
    x, data, ids = call.inputs.values()
    weights = by_the_package(data, "q4_k").astype("f8")
    wanted = [[weights[ids[t, u]] @ x[t, u % rows] for u in range(4)] for t in range(3)]
    np.testing.assert_array_equal(LAYER.compute(call)["y"], np.float32(wanted), strict=True)


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ([[0, 2]], r"ids\[0, 1\] is 2: data holds the experts 0 to 1"),
        ([[-1, 0]], r"ids\[0, 0\] is -1"),
        (np.int64([[0, 1]]), "int32"),
        ([[0.0, 1.0]], "int32"),
        ([0, 1], r"\[1, U\]"),
    ],
)
def test_bad_ids(ids, words):
    with pytest.raises(ValueError, match=words):
        reference.matmul_gguf_experts(np.ones((1, 1, 32)), stack_of(1, 2), ids, "q8_0")


def test_an_outputs_bound_follows_from_its_own_expert():
    inputs = {"x": np.full((1, 1, 32), 1.1, "f4"), "data": stack_of(1, 100)}
    call = Call({**inputs, "ids": np.int32([[1, 0]])}, {"format": "q8_0"})
    expected = LAYER.compute(call)
    error = np.float32((32 + 8) * 2**-24 * 35.2 * 50)  # half the bound of the larger expert
    comparison = compare(LAYER, Outcome(call, expected, {"y": expected["y"] + error}, Rules()))
    assert (comparison.mismatches, comparison.refused) == (2, 1)
    assert comparison.marks["y"][1] > comparison.marks["y"][0]


def test_only_the_experts_that_are_named_count_as_moved():
    call = case_of("matmul_gguf_experts-q4_0-int8-5x1x64-n3-e32-u2-crowded-order_free").call()
    x_ids_and_y = 4 * (5 * 64 + 5 * 2 + 5 * 2 * 3)
    assert LAYER.least_bytes(call, LAYER.compute(call), 0) == x_ids_and_y + 2 * 3 * 36
    assert LAYER.operations(call) == 2 * 5 * 2 * 3 * 64


@pytest.mark.parametrize(
    "name",
    [
        "matmul_gguf_experts-q5_k-int8-9x2x256-n67-e8-u4-order_free",
        "matmul_gguf_experts-q4_0-int8-9x1x32-n251-e3-u2-order_free",
        "matmul_gguf-q4_0-int8-2x3x5x64-n251-b3-order_free",
    ],
)
def test_repeated_weights_get_the_references_own_answer_and_differ_by_matrix(name):
    case = case_of(name)
    call = case.call()
    wanted = LAYERS[case.layer].compute(call)["y"]
    np.testing.assert_array_equal(case.expected(call)["y"], wanted, strict=True)
    assert len(np.unique(call.inputs["data"], axis=0)) == case.matrices


def test_each_routing_is_what_its_name_says():
    def ids_of(word, draw=0):
        case = case_of(f"matmul_gguf_experts-q4_0-int8-99x1x32-n1-e8-u3{word}-order_free")
        return case.call(draw=draw).inputs["ids"]

    def distinct_in_a_token(ids):
        return {len(set(row)) for row in ids.tolist()}

    assert (set(ids_of("").flat), distinct_in_a_token(ids_of(""))) == (set(range(8)), {3})
    assert set(ids_of("-sparse").flat) == {1, 3, 5, 7}
    assert len(set(ids_of("-crowded").flat)) == 3
    assert distinct_in_a_token(ids_of("-repeated")) == {2}
    assert (ids_of("") != ids_of("", draw=1)).any()


@settings(max_examples=60)
@given(st.tuples(*[st.integers(0, 4)] * 6), st.sampled_from(ROUTINGS))
def test_any_id_is_refused_or_can_be_made(sizes, routing):
    tokens, rows, blocks, n, experts, used = sizes
    shape = f"{tokens}x{rows}x{blocks * 32}-n{n}-e{experts}-u{used}"
    name = f"matmul_gguf_experts-q4_0-int8-{shape}-{routing}-order_free"
    if not (rows and experts) or used % rows:
        with pytest.raises(ValueError, match=r"expert|divide"):
            case_of(name)
        return
    call = case_of(name).call()
    assert case_of(name).expected(call)["y"].shape == (tokens, used, n)
