"""A node's case must give what LiteRT's reference kernels give, on the case's activations."""

import random

import numpy as np
import pytest
from made_models import channel_scales, left_out, node_cases, selection_of, tflite_model, weights

from suite.errors import InputError

interpreter = pytest.importorskip("ai_edge_litert.interpreter")

SAME, VALID, RELU, RELU6 = 0, 1, 1, 3


def assert_like_the_runtime(path, most_error=0):
    (case,) = node_cases(selection_of(path))
    kernels = interpreter.OpResolverType.BUILTIN_REF
    runtime = interpreter.Interpreter(str(path), experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()
    call = case.call()
    x, (ours,) = next(iter(call.inputs.values())), case.expected(call).values()
    runtime.set_tensor(0, x.reshape(runtime.get_input_details()[0]["shape"]))
    runtime.invoke()
    theirs = runtime.get_tensor(runtime.get_output_details()[0]["index"])
    assert len(np.unique(theirs)) > 8
    np.testing.assert_allclose(ours, theirs, atol=most_error, strict=True)
    return case


def convolution(path, operator, kernel, channels=6, **options):
    axis = 3 if operator == "DEPTHWISE_CONV_2D" else 0
    scales = channel_scales(kernel[axis]) * 0.3
    tensors = [
        ((2, 9, 8, channels), "INT8", 0.05, -7),
        (weights(*kernel), "INT8", scales, 0, axis),
        (weights(kernel[axis], dtype="i4") * 99, "INT32", scales * np.float32(0.05), 0),
        ((1, 1, 1, 1), "INT8", 0.047, -30),
    ]
    kind = "DepthwiseConv2DOptions" if axis else "Conv2DOptions"
    options = {"strideH": 1, "strideW": 1, **options}
    return tflite_model(path, tensors, [(operator, [0, 1, 2], 3, kind, options)])


@pytest.mark.parametrize(
    ("operator", "kernel", "options", "words"),
    [
        ("CONV_2D", (4, 2, 3, 6), {"padding": SAME, "strideW": 2}, "n4-k2x3-stride1x2-pad0x1x0x1-axis0-bias"),
        ("CONV_2D", (4, 3, 2, 3), {"padding": VALID, "dilationHFactor": 2, "fusedActivationFunction": RELU}, "n4-k3x2-dilation2x1-groups2-axis0-bias-clamp-30to127"),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 12), {"strideH": 2, "depthMultiplier": 2, "fusedActivationFunction": RELU6}, "n12-k3x3-stride2x1-pad1x1x1x1-groups6-axis0-bias-clamp-30to98"),
    ],
)  # fmt: skip
def test_convolutions(tmp_path, operator, kernel, options, words):
    case = assert_like_the_runtime(convolution(tmp_path / "m.tflite", operator, kernel, **options))
    assert case.id == f"quantized_conv2d-int8-int8-2x9x8x6-{words}-node-m.0"


def test_fully_connected_flattens_its_input(tmp_path):
    tensors = [
        ((3, 4, 5), "UINT8", 0.5, 120),
        (weights(9, 20, dtype="u1"), "UINT8", 2**-6, 30),
        (weights(9, dtype="i4") * 99, "INT32", 2**-7, 0),
        ((3, 9), "UINT8", 1, 128),
    ]
    operators = [("FULLY_CONNECTED", [0, 1, 2], 3, "FullyConnectedOptions", {})]
    # This kernel has an output stage of its own.
    assert_like_the_runtime(tflite_model(tmp_path / "m.tflite", tensors, operators), most_error=1)


def test_a_product_with_one_stored_matrix(tmp_path):
    tensors = [
        ((2, 3, 20), "INT8", 0.5, 3),
        (weights(1, 20, 9), "INT8", 2**-6, 0),
        ((2, 3, 9), "INT8", 1, -5),
    ]
    operators = [("BATCH_MATMUL", [0, 1], 2, "BatchMatMulOptions", {})]
    assert_like_the_runtime(tflite_model(tmp_path / "m.tflite", tensors, operators))


def test_float_inputs_and_int8_weights_are_the_hybrid_layer(tmp_path):
    tensors = [((3, 20), "FLOAT32"), (weights(9, 20), "INT8", 2**-6, 0), ((3, 9), "FLOAT32")]
    operator = "FULLY_CONNECTED", [0, 1, -1], 2, "FullyConnectedOptions"
    path = tflite_model(tmp_path / "m.tflite", tensors, [(*operator, {})])
    assert assert_like_the_runtime(path, most_error=1e-4).layer == "hybrid_fully_connected"
    path = tflite_model(
        tmp_path / "n.tflite", tensors, [(*operator, {"asymmetricQuantizeInputs": True})]
    )
    (case,) = node_cases(selection_of(path))
    assert case.id == "matmul_blocks-float32-int8-3x20-n9-block20-int8_rows-node-n.0"


def stack(path):
    tensors = [
        ((-1, 8), "FLOAT32"),
        ((-1, 8), "UINT8", 0.5, 100),
        ((-1, 8), "INT8", 0.25, -3),
        ((-1, 16), "INT8", 0.25, -3),
        (weights(5, 16), "INT8", 2**-6, 0),
        ((-1, 5), "INT8", 1, 7),
        ((-1, 5), "FLOAT32"),
    ]
    operators = [
        ("QUANTIZE", [0], 1),
        ("QUANTIZE", [1], 2),
        ("CONCATENATION", [2, 2], 3, "ConcatenationOptions", {"axis": 1}),
        ("FULLY_CONNECTED", [3, 4, -1], 5, "FullyConnectedOptions", {}),
        ("DEQUANTIZE", [5], 6),
    ]
    return tflite_model(path, tensors, operators)


@pytest.mark.parametrize(("shapes", "rows"), [((), 1), (("6x8",), 6)])
def test_a_shape_reaches_every_node(tmp_path, shapes, rows):
    selection = selection_of(stack(tmp_path / "m.tflite"), *shapes)
    cases = node_cases(selection)
    assert [case.id for case in cases] == [
        f"quantize-float32-uint8-{rows}x8-node-m.0",
        f"requantize-uint8-int8-{rows}x8-node-m.1",
        f"quantized_fully_connected-int8-int8-{rows}x16-n5-node-m.3",
        f"dequantize-int8-float32-{rows}x5-node-m.4",
    ]
    wanted = {"src_scale": 0.5, "src_zero_point": 100, "scale": 0.25, "zero_point": -3}
    assert cases[1].parameters() == wanted | {"dtype": "int8"}
    assert left_out(selection) == {"t3": "no layer covers this operator"}
    assert selection.check() == (
        [] if shapes else ["m.tflite: t0=1x8 (1 is assumed; --shape sets it)"]
    )


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ((4, 11, 3, 6), "the window spans 11x3"),
        ((4, 3, 3, 4), "groups of 4 must divide the 6"),
        ((5, 3, 3, 3), "groups is 2"),
    ],
)
@pytest.mark.slow
def test_bad_nodes(tmp_path, kernel, message):
    with pytest.raises(InputError, match=rf"node 't3' \(CONV_2D\): .*{message}"):
        selection_of(convolution(tmp_path / "m.tflite", "CONV_2D", kernel, padding=VALID))


def test_a_float_model(tmp_path):
    tensors = [((3, 20), "FLOAT32"), (weights(9, 20, dtype="f4"), "FLOAT32"), ((3, 9), "FLOAT32")]
    path = tflite_model(tmp_path / "m.tflite", tensors, [("FULLY_CONNECTED", [0, 1], 2)])
    with pytest.raises(InputError, match="nothing to judge: it is a float model"):
        selection_of(path)


def test_a_model_that_is_cut_off_anywhere_is_refused(tmp_path):
    whole = stack(tmp_path / "m.tflite").read_bytes()
    for length in range(0, len(whole) - 4, 13):
        (path := tmp_path / f"{length}.tflite").write_bytes(whole[:length])
        with pytest.raises(InputError, match="it is truncated"):
            selection_of(path)


def test_a_damaged_model_is_refused_or_gives_cases_that_run(tmp_path):
    whole, rng, refused = stack(tmp_path / "m.tflite").read_bytes(), random.Random(0), 0
    for number in range(150):
        data = bytearray(whole)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (path := tmp_path / f"{number}.tflite").write_bytes(data)
        try:
            cases = node_cases(selection_of(path))
        except InputError:
            refused += 1
            continue
        assert all(case.expected(case.call()) for case in cases if case.size < 1 << 16)
    assert 30 < refused < 150
