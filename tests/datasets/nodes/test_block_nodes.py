"""A model's own runtime, run on the file, must give what the judge accepts for the node's case."""

import ml_dtypes
import numpy as np
import pytest
from made_models import left_out, node_cases, onnx_model, selection_of, tflite_model
from made_models import onnx_node as node

from suite.errors import InputError
from suite.harness.judge import compare
from suite.harness.sample import sample_of
from suite.reference.layer import Rules
from suite.tensor.packing import packed

N, K = 9, 80
RNG = np.random.default_rng(0)


def assert_accepted(case, run):
    for draw in range(case.draws):
        sample = sample_of(case, 0, draw)
        theirs = run(sample.call.inputs["x"])
        assert len(np.unique(theirs)) > 8
        assert not compare(sample.layer, sample.outcome({"y": theirs}, Rules())).refused


def assert_like_onnx_runtime(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()  # fusing a QDQ product would lower its precision
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    (case,) = node_cases(selection_of(path))
    assert_accepted(case, lambda x: session.run(None, {"x": x})[0])
    return case


def nbits_model(path, bits=4, zero_points="", dtype="f4", inputs="x w s z  b", **attributes):
    constants = {
        "w": RNG.integers(0, 256, (N, 3, 4 * bits), "u1"),
        "s": RNG.normal(0, 0.01, 3 * N).astype(dtype),
        "b": RNG.normal(0, 1, N).astype(dtype),
        "z": RNG.integers(0, 256, N * -(-3 * bits // 8), "u1"),
        "order": np.arange(K, dtype="i4") % 3,
    }
    if zero_points == "float_zero_points":
        constants["z"] = RNG.uniform(0, 15, 3 * N).astype(dtype)
    attributes |= {"K": K, "N": N, "bits": bits, "block_size": 32, "domain": "com.microsoft"}
    nodes = [
        node("MatMulNBits", inputs if zero_points else inputs.replace("z", ""), "y", **attributes)
    ]
    return onnx_model(path, nodes, {"x": (dtype, (1, 3, K))}, constants)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "float32-uint4-1x3x80-n9-block32-bias"),
        ({"bits": 2, "zero_points": "codes"}, "float32-uint2-1x3x80-n9-block32-zero_points-bias"),
        ({"zero_points": "codes", "accuracy_level": 4}, "float32-uint4-1x3x80-n9-block32-zero_points-bias-int8"),
        ({"bits": 8, "zero_points": "codes"}, "float32-uint8-1x3x80-n9-block32-zero_points-bias"),
        ({"zero_points": "float_zero_points"}, "float32-uint4-1x3x80-n9-block32-float_zero_points-bias"),
        ({"dtype": "f2"}, "float16-uint4-1x3x80-n9-block32-half_scales-bias-float16"),
    ],
)  # fmt: skip
def test_matmul_nbits(tmp_path, options, words):
    pytest.importorskip("onnx")
    case = assert_like_onnx_runtime(nbits_model(tmp_path / "m.onnx", **options))
    assert case.id == f"matmul_blocks-{words}-node-m.0"


def test_the_user_may_choose_the_arithmetic(tmp_path):
    pytest.importorskip("onnx")
    path = nbits_model(tmp_path / "m.onnx", accuracy_level=4)
    (case,) = node_cases(selection_of(path.with_name("m.onnx:arithmetic=bfloat16")))
    assert case.parameters()["arithmetic"] == "bfloat16"


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"bits": 3}, "its codes have 3 bits"), ({"inputs": "x w s  order"}, "g_idx"), ({"inputs": "x w b"}, "its scales do not fit")],
)  # fmt: skip
def test_a_matmul_nbits_that_no_layer_takes(tmp_path, options, cause):
    pytest.importorskip("onnx")
    with pytest.raises(InputError, match=cause):
        selection_of(nbits_model(tmp_path / "m.onnx", **options))


@pytest.mark.parametrize(
    ("dtype", "scales", "layout", "product"),
    [
        (ml_dtypes.uint4, (3, N), {"axis": 0, "block_size": 32}, ("MatMul", "x real", {})),
        (ml_dtypes.int4, (N, 3), {"axis": 1, "block_size": 32}, ("Gemm", "x real b", {"transB": 1})),
        (np.int8, (N,), {"axis": 1}, ("MatMul", "x real", {})),
    ],
)  # fmt: skip
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_weights_in_qdq_form(tmp_path, dtype, scales, layout, product, has_zero_points):
    pytest.importorskip("onnx")
    operator, inputs, attributes = product
    constants = {
        "w": RNG.integers(0, 16, (N, K) if attributes else (K, N)).astype(dtype),
        "s": RNG.normal(0, 0.01, scales).astype("f4"),
        "z": RNG.integers(0, 8, scales).astype(dtype),
        "b": RNG.normal(0, 1, N).astype("f4"),
    }
    nodes = [
        node("DequantizeLinear", "w s z" if has_zero_points else "w s", "real", **layout),
        node(operator, inputs, "y", **attributes),
    ]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("f4", (3, K))}, constants)
    assert assert_like_onnx_runtime(path).layer == "matmul_blocks"


def test_a_quantizer_behind_a_product_of_floats_keeps_its_case(tmp_path):
    pytest.importorskip("onnx")
    nodes = [
        node("DequantizeLinear", "w s", "real"),
        node("MatMul", "x real", "floats"),
        node("QuantizeLinear", "floats s", "y"),
    ]
    constants = {"w": np.ones((K, N), ml_dtypes.int4), "s": np.float32(0.5)}
    selection = selection_of(
        onnx_model(tmp_path / "m.onnx", nodes, {"x": ("f4", (3, K))}, constants)
    )
    assert [case.layer for case in node_cases(selection)] == ["matmul_blocks", "quantize"]
    assert list(left_out(selection)) == ["real"]


@pytest.mark.parametrize("form", ["blocks", "rows", "dequantized"])
def test_literts_int4_weights(tmp_path, form):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    from ai_edge_litert import schema_py_generated as schema

    codes = RNG.integers(-8, 8, (N, 96)).astype(ml_dtypes.int4)
    scales = RNG.uniform(0.01, 0.02, (N, 3)).astype(ml_dtypes.bfloat16).astype("f2")

    def edit(model):
        weights = model.subgraphs[0].tensors[1]
        model.buffers[weights.buffer].data = packed(codes)
        if form == "blocks":
            details = schema.BlockwiseQuantizationT(scales=3, zeroPoints=-1, blockSize=32)
            weights.quantization = schema.QuantizationParametersT(detailsType=2, details=details)

    tensors = [
        ((3, 96), "FLOAT32"),
        (codes, "INT4", scales[:, 0], 0),
        ((3, N), "FLOAT32"),
        (scales, "FLOAT16"),
        ((N, 96), "FLOAT32"),
    ]
    operators = [("FULLY_CONNECTED", [0, 1, -1], 2, "FullyConnectedOptions", {})]
    if form == "dequantized":
        operators = [("DEQUANTIZE", [1], 4), ("FULLY_CONNECTED", [0, 4, -1], *operators[0][2:])]
    path = tflite_model(tmp_path / "m.tflite", tensors, operators, edit=edit)
    case = node_cases(selection_of(path))[-1]
    words = {"blocks": "32-half_scales-int8_rows", "rows": "96-int8_rows", "dequantized": "96"}
    assert case.id.startswith(f"matmul_blocks-float32-int4-3x96-n9-block{words[form]}-node")

    def run(x):
        runtime = interpreter.Interpreter(str(path))
        runtime.allocate_tensors()
        runtime.set_tensor(0, x)
        runtime.invoke()
        return runtime.get_tensor(2)

    assert_accepted(case, run)
