"""A sum's or a product's case must give what the model's runtime gives for the node."""

import numpy as np
import pytest
from made_models import left_out, node_cases, onnx_model, selection_of, tflite_model, weights
from made_models import onnx_node as node

f32, RELU = np.float32, 1
SCALES = {
    "as": f32(0.25),
    "az": np.int8(-7),
    "bs": f32(0.0625),
    "bz": np.int8(3),
    "yz": np.int8(-20),
}


@pytest.mark.parametrize(("operator", "scale"), [("Add", 0.31), ("Mul", 1.3)])
def test_litert_nodes(tmp_path, operator, scale):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    tensors = [
        ((2, 5, 24), "INT8", 0.25, -7),
        (weights(24), "INT8", 0.11, 3),
        ((2, 5, 24), "INT8", scale, -20),
    ]
    options = f"{operator}Options", {"fusedActivationFunction": RELU}
    path = tflite_model(tmp_path / "m.tflite", tensors, [(operator.upper(), [0, 1], 2, *options)])
    (case,) = node_cases(selection_of(path))
    assert case.id == f"quantized_{operator.lower()}-int8-2x5x24-b24-clamp-20to127-node-m.0"
    kernels = interpreter.OpResolverType.BUILTIN_REF
    runtime = interpreter.Interpreter(str(path), experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()
    call = case.call()
    runtime.set_tensor(0, call.inputs["a"])
    runtime.invoke()
    np.testing.assert_array_equal(case.expected(call)["y"], runtime.get_tensor(2))
    assert len(np.unique(runtime.get_tensor(2))) > 8


@pytest.mark.parametrize("is_qdq", [False, True])
@pytest.mark.parametrize(("operator", "scale"), [("Add", 0.3137), ("Mul", 1.3137)])
def test_onnx_nodes(tmp_path, operator, scale, is_qdq):
    onnxruntime = pytest.importorskip("onnxruntime")
    nodes = [node(f"QLinear{operator}", "a as az b bs bz ys yz", "y", domain="com.microsoft")]
    if is_qdq:
        nodes = [
            node("DequantizeLinear", "a as az", "real_a"),
            node("DequantizeLinear", "b bs bz", "real_b"),
            node(operator, "real_a real_b", "result"),
            node("Relu", "result", "positive"),
            node("QuantizeLinear", "positive ys yz", "y"),
        ]
    inputs = {"a": ("i1", (3, 6, 7)), "b": ("i1", (3, 6, 7) if is_qdq else (6, 1))}
    path = onnx_model(tmp_path / "m.onnx", nodes, inputs, SCALES | {"ys": f32(scale)})
    (case,) = node_cases(selection_of(path))
    call = case.call()
    assert not np.array_equal(call.inputs["a"], call.inputs["b"])
    (theirs,) = onnxruntime.InferenceSession(path).run(None, dict(call.inputs))
    np.testing.assert_array_equal(case.expected(call)["y"], theirs, strict=True)
    assert len(np.unique(theirs)) > 8


def test_a_sum_that_stays_in_floats_leaves_its_dequantizers_their_cases(tmp_path):
    pytest.importorskip("onnx")
    nodes = [node("DequantizeLinear", "a as az", "real"), node("Add", "real real", "y")]
    selection = selection_of(onnx_model(tmp_path / "m.onnx", nodes, {"a": ("i1", (9,))}, SCALES))
    assert [case.layer for case in node_cases(selection)] == ["dequantize"]
    assert left_out(selection) == {"y": "it computes on floats"}
