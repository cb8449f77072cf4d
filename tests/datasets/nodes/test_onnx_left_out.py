"""An ONNX node that is not understood, or whose shapes are not inferred, costs only itself."""

import os
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from made_models import left_out, multiplications, node_cases, onnx_model, selection_of, weights
from made_models import onnx_node as node

from suite.datasets.nodes import onnx as reader
from suite.datasets.nodes.onnx_options import why_not_understood
from suite.errors import InputError

f32 = np.float32
MICROSOFT = {"domain": "com.microsoft"}
BLOCKED = {"K": 32, "N": 4, "block_size": 32, **MICROSOFT}
LINEAR = "image s z kernel s wz s z"
INPUTS = {"x": ("f4", (4, 32)), "q": ("u1", (4, 32)), "image": ("u1", (1, 2, 5, 5)), "rows": ("u1", (4,))}  # fmt: skip
CONSTANTS = {
    **{"s": f32(0.5), "half": np.float16(0.5), "z": np.uint8(3), "wz": np.int8(0)},
    **{"w": weights(32, 4), "kernel": weights(3, 2, 3, 3), "column": weights(4, 1, dtype="i4")},
    **{"nibbles": weights(4, 1, 16, dtype="u1"), "steps": np.ones(4, "f4")},
}
GOOD = node("DynamicQuantizeLinear", "x", "good a b")


@pytest.fixture
def without_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


@pytest.mark.usefixtures("without_runtime")
@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (node("MatMulNBits", "x nibbles steps", "y", weight_prepacked=1, **BLOCKED), "its weight_prepacked of 1"),
        (node("MatMulNBits", "x nibbles steps", "y", accuracy_level=5, **BLOCKED), "its accuracy_level of 5"),
        (node("MatMulNBits", "x nibbles steps", "y", novel=0, **BLOCKED), "its attribute novel is not understood"),
        (node("MatMulNBits", "x nibbles steps    s", "y", **BLOCKED), "over 6 inputs"),
        (node("QuantizeLinear", "x s z", "y", precision=10), "its precision of 10"),
        (node("QuantizeLinear", "x s z", "y", saturate=0), "its saturate of 0"),
        (node("QuantizeLinear", "x half z", "y"), "it divides in float16"),
        (node("QLinearConv", LINEAR, "y", auto_pad="MIRROR"), "its auto_pad of MIRROR"),
        (node("QLinearConv", LINEAR, "y", auto_pad="VALID", pads=[1] * 4), "it has pads"),
        (node("QLinearConv", LINEAR, "y", kernel_shape=[2, 2]), "its kernel_shape"),
        (node("QLinearConv", LINEAR, "y", channels_last=1, **MICROSOFT), "its channels_last of 1"),
        (node("QLinearConv", LINEAR, "y", activation="Relu", **MICROSOFT), "its attribute activation"),
        (node("QGemm", "q s z w s wz", "y", alpha=2.0, **MICROSOFT), "its alpha of 2.0"),
        (node("QGemm", "q s z w s wz column s z", "y", **MICROSOFT), "its bias is not one for each output"),
        (node("MatMulInteger", "q w rows", "y"), "a zero point for each row"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_what_is_not_understood_is_left_out_by_name(tmp_path, odd, reason):
    selection = selection_of(onnx_model(tmp_path / "m.onnx", [GOOD, odd], INPUTS, CONSTANTS, 23))
    assert [case.layer for case in node_cases(selection)] == ["dynamic_quantize"]
    assert reason in left_out(selection)["y"]


@pytest.mark.parametrize("operator", list(reader._READERS))
def test_no_reader_takes_an_unknown_attribute(operator):
    assert why_not_understood(node(operator, "x", "y")) == ""
    assert "novel" in why_not_understood(node(operator, "x", "y", novel=1))


@pytest.mark.usefixtures("without_runtime")
def test_a_neighbour_that_is_not_understood_is_not_fused(tmp_path):
    def selection(name, before, after):
        nodes = [
            GOOD,
            node("DequantizeLinear", "q s z", "real_q", **before, **MICROSOFT),
            node("DequantizeLinear", "w s", "real_w"),
            node("MatMul", "real_q real_w", "sums"),
            node("QuantizeLinear", "sums s z", "y", **after, **MICROSOFT),
        ]
        return selection_of(onnx_model(tmp_path / name, nodes, INPUTS, CONSTANTS))

    assert "novel" in left_out(selection("a.onnx", {"novel": 1}, {}))["sums"]
    unfused = selection("b.onnx", {}, {"novel": 1})
    assert "-n4-sums-" in node_cases(unfused)[-1].id
    assert "novel" in left_out(unfused)["y"]


@pytest.mark.usefixtures("without_runtime")
@pytest.mark.parametrize("kind", ["sparse", "type 999", "4 GiB"])
def test_weights_that_are_not_read_are_not_drawn_either(tmp_path, kind):
    nodes = [GOOD, node("DequantizeLinear", "w s", "y")]
    model = onnx.load(path := onnx_model(tmp_path / "m.onnx", nodes, INPUTS, {"s": f32(1)}))
    stored = onnx.TensorProto(name="w", data_type=onnx.TensorProto.INT8, dims=[1 << 16, 65537])
    if kind == "sparse":
        model.graph.sparse_initializer.add(values=stored)
        model.graph.input.append(onnx.helper.make_tensor_value_info("w", stored.data_type, [4]))
    else:
        stored.data_type = 999 if kind == "type 999" else stored.data_type
        stored.data_location = onnx.TensorProto.EXTERNAL
        stored.external_data.add(key="location", value="m.data")
        (tmp_path / "m.data").touch()
        os.truncate(tmp_path / "m.data", 65537 << 16)  # a hole, which takes no disk
        model.graph.initializer.append(stored)
    path.write_bytes(model.SerializeToString())
    assert kind in left_out(selection_of(path))["y"]


def spectrum(path, **saving):
    """The onnx package refuses a signal of two axes, which ONNX Runtime takes."""
    nodes = [
        GOOD,
        node("STFT", "x step  length", "frames"),
        node("DynamicQuantizeLinear", "frames", "codes c d"),
        node("MatMulInteger", "codes w", "y"),
    ]
    constants = {"step": np.int64(4), "length": np.int64(8), "w": weights(2, 600)}
    return onnx_model(path, nodes, {"x": ("f4", (1, "samples"))}, constants, **saving)


def test_a_real_run_gives_the_shapes_where_inference_fails(tmp_path):
    pytest.importorskip("onnxruntime")
    path = spectrum(tmp_path / "snapshot" / "m.onnx", save_as_external_data=True)
    (tmp_path / "blobs").mkdir()
    for file in list(path.parent.iterdir()):  # as in a hub's cache
        file.symlink_to(file.rename(tmp_path / "blobs" / file.name))
    selection = selection_of(path, "1x32")
    assert [case.id for case in node_cases(selection)[1:]] == [
        "dynamic_quantize-float32-1x7x5x2-node-m.2",
        "quantized_fully_connected-uint8-int8-1x7x5x2-n600-sums-node-m.3",
    ]
    assert left_out(selection) == {"frames": "no layer covers this operator"}
    assert multiplications(selection)["y"] == 7 * 5 * 2 * 600
    assert "from one run on made-up inputs" in selection.check()[0]


@pytest.mark.usefixtures("without_runtime")
def test_without_the_runtime_the_other_nodes_are_still_judged(tmp_path):
    selection = selection_of(spectrum(tmp_path / "m.onnx"), "1x32")
    assert [case.id for case in node_cases(selection)] == ["dynamic_quantize-float32-1x32-node-m.0"]
    assert "must have rank 3" in left_out(selection)["frames"]
    assert left_out(selection)["y"] == "the shape of its input is only known while the model runs"
    assert multiplications(selection)["y"] is None
    assert "pip install onnxruntime" in selection.check()[0]


@pytest.mark.slow
def test_an_operator_that_the_runtime_lacks_costs_only_what_follows_it(tmp_path):
    pytest.importorskip("onnxruntime")
    nodes = [GOOD, node("Novel", "x", "n", **MICROSOFT), node("QuantizeLinear", "n s z", "y")]
    selection = selection_of(onnx_model(tmp_path / "m.onnx", nodes, INPUTS, CONSTANTS))
    assert (len(node_cases(selection)), list(left_out(selection))) == (1, ["n", "y"])
    assert "Novel" in selection.check()[0]


@pytest.mark.slow
def test_a_shape_that_the_runtime_refuses_too_is_an_error(tmp_path):
    pytest.importorskip("onnxruntime")
    nodes = [GOOD, node("Add", "x steps", "y")]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("f4", (1, "n"))}, CONSTANTS)
    with pytest.raises(InputError, match=r"node 'y' \(Add\): .* check any --shape"):
        selection_of(path, "1x5")


@pytest.mark.parametrize(("dtype", "stored_width"), [(ml_dtypes.uint4, 32), ("u1", 16)])
def test_rows_of_a_packed_table_need_no_run(tmp_path, dtype, stored_width):
    nodes = [
        node("GatherBlockQuantized", "table ids scales", "rows", block_size=32, **MICROSOFT),
        node("MatMulNBits", "rows nibbles steps", "y", **BLOCKED),
    ]
    constants = {"table": np.ones((9, stored_width), dtype), "scales": np.ones((9, 1), "f4")}
    path = onnx_model(tmp_path / "m.onnx", nodes, {"ids": ("i8", (1, 3))}, CONSTANTS | constants)
    selection = selection_of(path)
    assert [case.id for case in node_cases(selection)] == [
        "matmul_blocks-float32-uint4-1x3x32-n4-block32-node-m.1"
    ]
    assert selection.check() == []


@pytest.mark.usefixtures("without_runtime")
def test_a_model_with_quantized_weights_is_not_called_a_float_model(tmp_path):
    nodes = [node("MatMul", "x floats", "h"), node("QAttention", "h w", "y", **MICROSOFT)]
    constants = {"floats": np.ones((32, 32), "f4"), "w": weights(32, 96)}
    with pytest.raises(InputError, match=r"no layer covers the others \(QAttention\)"):
        selection_of(onnx_model(tmp_path / "m.onnx", nodes, INPUTS, constants))
