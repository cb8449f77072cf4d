"""Each node's multiply-adds, whether it is judged or left out."""

import sys

import numpy as np
import onnx
import pytest
from made_models import multiplications, onnx_model, onnx_node, selection_of, tflite_model, weights

MICROSOFT = {"domain": "com.microsoft"}
HEADS = {"num_heads": 2, **MICROSOFT}
GOOD = onnx_node("DynamicQuantizeLinear", "first", "good a b")


@pytest.fixture(autouse=True)
def without_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


@pytest.mark.parametrize(
    ("operator", "inputs", "output", "attributes", "count"),
    [
        ("Conv", [(2, 6, 9, 8), (4, 3, 3, 2)], None, {"group": 2}, 2 * 4 * 7 * 7 * 18),
        ("ConvTranspose", [(1, 6, 10), (6, 4, 3)], None, {"strides": [2]}, 60 * 12),
        ("MatMul", [(2, 1, 3, 5), (4, 5, 7)], None, {}, 8 * 3 * 5 * 7),
        ("Gemm", [(5, 3), (7, 5)], None, {"transA": 1, "transB": 1}, 3 * 5 * 7),
        ("Einsum", [(2, 3, 5), (2, 5, 7)], None, {"equation": "...ik,...kj->...ij"}, 2 * 3 * 5 * 7),
        ("LSTM", [(9, 2, 5), (2, 12, 5), (2, 12, 3)], None, {"hidden_size": 3, "direction": "bidirectional"}, 18 * 2 * 12 * 8),
        ("GRU", [(9, 2, 5), (1, 9, 5), (1, 9, 3)], None, {"hidden_size": 3}, 18 * 9 * 8),
        ("DynamicQuantizeLSTM", [(9, 1, 5), (1, 5, 12), (1, 3, 12)], None, MICROSOFT, 9 * 12 * 8),
        ("Attention", [(1, 4, 3, 8), (1, 2, 5, 8), (1, 2, 5, 6)], None, {}, 4 * 3 * 5 * (8 + 6)),
        ("Attention", [(2, 3, 8), (8, 24)], None, HEADS, 6 * 8 * 24 + 6 * 3 * 16),
        ("MultiHeadAttention", [(2, 3, 8), (2, 5, 8), (2, 5, 4)], (2, 3, 4), HEADS, 6 * 5 * (8 + 4)),
        ("GroupQueryAttention", [(1, 3, 8), (1, 3, 4), (1, 3, 4), (1, 1, 7, 4)], (1, 3, 8), HEADS, 3 * 10 * 16),
        ("MoE", [(3, 8), (3, 4), (4, 16, 8), (4, 16), (4, 8, 16)], None, {"k": 2, **MICROSOFT}, 3 * 2 * 256),
        ("QMoE", [(3, 8), (3, 4), (4, 16, 4), (4, 16), (4, 16), (4, 8, 8)], None, {"k": 2, **MICROSOFT}, 3 * 2 * 256),
        ("Mul", [(3, 8), (3, 8)], None, {}, 0),
        ("FastGelu", [(3, 8)], None, MICROSOFT, 0),
        ("Novel", [(3, 8)], (3, 8), MICROSOFT, None),
    ],
)  # fmt: skip
def test_onnx_nodes_that_are_left_out(tmp_path, operator, inputs, output, attributes, count):
    declared = {f"x{at}": ("f4", shape) for at, shape in enumerate(inputs)}
    nodes = [GOOD, onnx_node(operator, " ".join(declared), "y", **attributes)]
    path = onnx_model(tmp_path / "m.onnx", nodes, declared | {"first": ("f4", (2,))}, {}, 23)
    if output:
        model = onnx.load(path)
        model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, output))
        onnx.save(model, path)
    assert multiplications(selection_of(path)) == {"good a b": 0, "y": count}


def test_a_fused_product_counts_once_and_one_in_a_branch_is_unknown(tmp_path):
    inner = [onnx_node("MatMul", "sums sums", "square"), onnx_node("Neg", "square", "negated")]
    branch = onnx.helper.make_graph(inner, "branch", [], [onnx.ValueInfoProto(name="negated")])
    nodes = [
        onnx_node("DequantizeLinear", "x s", "real_x"),
        onnx_node("DequantizeLinear", "w s", "real_w"),
        onnx_node("MatMul", "real_x real_w", "sums"),
        onnx_node("If", "flag", "y", then_branch=branch, else_branch=branch),
    ]
    inputs, constants = (
        {"x": ("i1", (3, 5)), "flag": ("?", ())},
        {"w": weights(5, 3), "s": np.float32(1)},
    )
    found = multiplications(selection_of(onnx_model(tmp_path / "m.onnx", nodes, inputs, constants)))
    assert found == {"real_x": 0, "real_w": 0, "sums": 45, "y": 0, "square": None, "negated": 0}


@pytest.mark.parametrize(
    ("operator", "inputs", "output", "count"),
    [
        ("CONV_2D", [(1, 9, 8, 6), (4, 3, 2, 3)], (1, 7, 7, 4), 196 * 18),
        ("DEPTHWISE_CONV_2D", [(1, 9, 8, 6), (1, 3, 2, 12)], (1, 7, 7, 12), 588 * 6),
        ("TRANSPOSE_CONV", [(4,), (4, 3, 2, 6), (1, 5, 5, 6)], (1, 11, 10, 4), 150 * 24),
        ("CONV_3D", [(1, 4, 4, 4, 2), (2, 2, 2, 2, 5)], (1, 3, 3, 3, 5), 135 * 16),
        ("FULLY_CONNECTED", [(3, 4, 5), (9, 20), None], (3, 9), 3 * 9 * 20),
        ("BATCH_MATMUL", [(2, 3, 5), (2, 5, 7)], (2, 3, 7), 2 * 3 * 5 * 7),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", [(1, 28, 5), *[(3, 5)] * 4, *[(3, 3)] * 4, *[None] * 9, (1, 3)], (1, 28, 3), 28 * 12 * 8),
        ("RNN", [(2, 5), (3, 5), (3, 3), (3,), (2, 3)], (2, 3), 2 * 3 * 8),
        ("MUL", [(2, 5), (2, 5)], (2, 5), 0),
        ("STABLEHLO_DOT_GENERAL", [(2, 5), (5, 2)], (2, 2), None),
    ],
)  # fmt: skip
def test_tflite_nodes(tmp_path, operator, inputs, output, count):
    pytest.importorskip("ai_edge_litert")
    tensors = [(output, "FLOAT32"), (output, "INT8", 0.5, 0)]
    tensors += [(shape or (), "FLOAT32") for shape in inputs]
    sources = [at if shape else -1 for at, shape in enumerate(inputs, 2)]
    operators = [(operator, sources, 0), ("QUANTIZE", [0], 1)]
    path = tflite_model(tmp_path / "m.tflite", tensors, operators, range(2, len(tensors)))
    assert multiplications(selection_of(path)) == {"t0": count, "t1": 0}
