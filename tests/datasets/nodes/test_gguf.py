import os
import struct
import tracemalloc

import numpy as np
import pytest
from helpers import records
from made_models import gguf_model, left_out, multiplications, node_cases, selection_of

from suite import reference
from suite.datasets.selection import Selection
from suite.errors import InputError


def blocks(rows, format, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, 256)).astype("f4")
    return reference.quantize_gguf(x, format.lower()), format


TENSORS = {
    "token_embd.weight": blocks(50, "Q8_0"),
    "blk.0.attn_q.weight": blocks(32, "Q4_0", seed=1),
    "blk.1.attn_q.weight": blocks(32, "Q4_0", seed=2),
    "blk.1.attn_v.weight": (np.zeros((3, 66), "u1"), "IQ2_XXS"),
    "blk.1.ffn_gate_inp.weight": (np.ones((3, 256), "f2"), None),
    "blk.1.ffn_up_exps.weight": (np.zeros((2, 3, 34), "u1"), "Q8_0"),
    "output_norm.weight": (np.ones(256, "f4"), None),
}


@pytest.mark.parametrize(
    ("shapes", "rows", "sequences"),
    [((), 1, 1), (("7",), 7, 1), (("tokens=7",), 7, 1), (("2x7",), 14, 2)],
)
def test_each_matrix_is_a_node(context, tmp_path, shapes, rows, sequences):
    selection = selection_of(gguf_model(tmp_path / "m.gguf", TENSORS), *shapes)
    cases = node_cases(selection)
    assert [case.id for case in cases] == [
        f"dequantize_gguf-uint8-q8_0-{rows}x256-node-m.0",
        f"matmul_gguf-q4_0-int8-{rows}x256-n32-node-m.1",
        f"matmul_gguf-q4_0-int8-{rows}x256-n32-node-m.2",
        f"matmul_gguf-q8_0-int8-{sequences}x256-n50-node-m.7",
    ]
    assert selection.benchmark_cases(context.info) == [cases[0], cases[1], cases[3]]
    np.testing.assert_array_equal(cases[2].call().inputs["data"], TENSORS["blk.1.attn_q.weight"][0])
    assert list(left_out(selection).values())[:3] == [
        "no layer reads its format, IQ2_XXS",
        "it computes on floats",
        "the file has no expert_used_count that suits its experts",
    ]


def stack(*shape):
    data, format = blocks(shape[0] * shape[1], "Q4_0")
    return data.reshape(*shape, -1), format


@pytest.mark.slow
def test_experts_and_the_matrices_of_heads_are_nodes(context, tmp_path):
    tensors = {
        "blk.0.ffn_gate_exps.weight": stack(6, 5),
        "blk.0.ffn_down_exps.weight": stack(6, 7),
        "blk.0.attn_k_b.weight": stack(4, 5),
        "blk.0.other.weight": stack(4, 5),
    }
    selection = selection_of(
        gguf_model(tmp_path / "m.gguf", tensors, {"expert_used_count": 2}), "9"
    )
    cases = node_cases(selection)
    assert [case.id for case in cases] == [
        "matmul_gguf_experts-q4_0-int8-9x1x256-n5-e6-u2-node-m.0",
        "matmul_gguf_experts-q4_0-int8-9x2x256-n7-e6-u2-node-m.1",
        "matmul_gguf-q4_0-int8-4x9x256-n5-b4-node-m.2",
    ]
    assert list(left_out(selection)) == ["blk.0.other.weight"]
    for case, (data, _) in zip(cases, tensors.values(), strict=False):
        np.testing.assert_array_equal(case.call().inputs["data"], data)
    found = records(context, "tuned", selection.validation_cases())
    assert {record.verdict for record in found} == {"exact", "permitted"}
    other = node_cases(selection_of(tmp_path / "m.gguf:arithmetic=float32", "9"))
    assert [case.parameters() for case in other] == [{"format": "q4_0"}] * 3


@pytest.mark.slow
def test_many_experts_are_read_one_node_at_a_time(tmp_path):
    data = np.zeros((64, 256, 144 * 4), "u1")
    tensors = {f"blk.{number}.ffn_up_exps.weight": (data, "Q4_0") for number in range(12)}
    path = gguf_model(tmp_path / "m.gguf", tensors, {"expert_used_count": 2})
    tracemalloc.start()
    cases = node_cases(selection_of(path, "1"))
    for_listing = tracemalloc.get_traced_memory()[1]
    shapes = [case.expected(case.call())["y"].shape for case in cases]
    for_all = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shapes == [(1, 2, 256)] * 12
    assert (for_listing < data.nbytes / 4, for_all < 2 * data.nbytes) == (True, True)


def test_the_user_may_name_the_arithmetic(tmp_path):
    path = gguf_model(tmp_path / "m.gguf", TENSORS)
    assert "int8 arithmetic is assumed" in selection_of(path, "1").check()[0]
    selection = selection_of(tmp_path / "m.gguf:arithmetic=float16", "1")
    case = node_cases(selection)[1]
    assert case.id == "matmul_gguf-q4_0-float16-1x256-n32-node-m.1"
    assert case.parameters() == {"format": "q4_0", "arithmetic": "float16"}
    assert (selection.check(), selection.files) == ([], {"m.gguf": path})
    with pytest.raises(InputError, match="the arithmetics are float32, float16, int8"):
        selection_of(tmp_path / "m.gguf:arithmetic=half")


@pytest.mark.slow
def test_an_error_that_dense_activations_hide_fails_a_node(context, tmp_path):
    cases = node_cases(selection_of(gguf_model(tmp_path / "m.gguf", TENSORS), "4"))[1:]
    for factor, verdict in ((1, "exact"), (1.02, "fail")):
        (path := tmp_path / f"{verdict}.py").write_text(
            "from suite import reference\n"
            "def matmul_gguf(x, data, format, *, arithmetic='float32'):\n"
            f"    return reference.matmul_gguf(x, data, format) * {factor}\n"
        )
        assert [record.verdict for record in records(context, path, cases)] == [verdict] * 3


def test_any_part_of_a_split_model_stands_for_all(tmp_path):
    names = list(TENSORS)
    parts = [
        gguf_model(
            tmp_path / f"m-0000{number}-of-00002.gguf", {name: TENSORS[name] for name in own}
        )
        for number, own in ((1, names[:2]), (2, names[2:]))
    ]
    for given in ([parts[1]], parts):
        selection = Selection(model_files=tuple(given))
        assert [node.name for node in selection.nodes][:-1] == names
        assert sorted(selection.files.values()) == parts
    lonely = gguf_model(tmp_path / "n-00001-of-00002.gguf", TENSORS)
    with pytest.raises(InputError, match=r"part 'n-00002-of-00002\.gguf' is missing"):
        selection_of(lonely)


def test_each_node_has_its_multiplications(tmp_path):
    tensors = TENSORS | {"blk.1.attn_output.weight": blocks(8, "Q8_0")}
    counts = {"expert_used_count": 2, "attention.key_length": 96, "attention.value_length": 64}
    path = gguf_model(tmp_path / "m.gguf", tensors, counts)
    assert multiplications(selection_of(path, "2x7")) == {
        "token_embd.weight": 0,
        "blk.0.attn_q.weight": 14 * 32 * 256,
        "blk.1.attn_q.weight": 14 * 32 * 256,
        "blk.1.attn_v.weight": 14 * 3 * 256,
        "blk.1.ffn_gate_inp.weight": 14 * 3 * 256,
        "blk.1.ffn_up_exps.weight": 14 * 2 * 3 * 32,
        "output_norm.weight": 0,
        "blk.1.attn_output.weight": 14 * 8 * 256,
        "output, tied to token_embd.weight": 2 * 50 * 256,
        "blk.1.attention": 14 * 7 * (384 + 256),
    }
    unsaid = selection_of(gguf_model(tmp_path / "n.gguf", TENSORS))
    assert multiplications(unsaid)["blk.1.ffn_up_exps.weight"] is None


@pytest.mark.parametrize("name", ["per_layer_token_embd.weight", "blk.0.ffn_up.weight"])
def test_a_tensor_past_the_limit_costs_only_itself(tmp_path, name):
    tensors = {"blk.0.attn_q.weight": blocks(32, "Q4_0"), name: blocks(77, "Q8_0")}
    path, rows = gguf_model(tmp_path / "m.gguf", tensors), 1 << 24
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<QQ", 256, n) for n in (77, rows))))
    os.truncate(path, path.stat().st_size + rows * 272)  # a hole, which takes no disk
    selection = selection_of(path)
    assert left_out(selection) == {name: "its weights pass the limit of 4 GiB"}
    (case,) = node_cases(selection)
    np.testing.assert_array_equal(case.call().inputs["data"], tensors["blk.0.attn_q.weight"][0])
    assert Selection(tensor_files=(path,)).check()[0] == (
        f"Skipped 1 tensor of too many bytes (the limit for a tensor is 4 GiB): {name!r}."
    )


def test_bad_files(tmp_path):
    whole = gguf_model(tmp_path / "m.gguf", TENSORS).read_bytes()
    (tmp_path / "short.gguf").write_bytes(whole[:-600])
    (tmp_path / "m.pt").write_bytes(whole)
    gguf_model(
        tmp_path / "floats.gguf",
        {name: tensor for name, tensor in TENSORS.items() if not tensor[1]},
    )
    for name, message in {
        "short.gguf": "'output_norm.weight' is truncated",
        "floats.gguf": "nothing to judge: it is a float model",
        "gone.gguf": "cannot read .*No such file",
        "m.pt": "a model is an .onnx, .tflite or .gguf file",
        "": "a model is an .onnx, .tflite or .gguf file",
    }.items():
        with pytest.raises(InputError, match=message):
            selection_of(tmp_path / name)
