"""A node's case must give what ONNX Runtime gives for the node, on the case's activations."""

import random
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from helpers import records
from made_models import (
    channel_scales,
    left_out,
    node_cases,
    onnx_model,
    onnx_stack,
    selection_of,
    weights,
)
from made_models import onnx_node as node

from suite.datasets.selection import Selection
from suite.errors import InputError

f32 = np.float32
SCALES = {"xs": f32(0.25), "xz": np.uint8(121), "ys": f32(2), "yz": np.uint8(99), "wz": np.int8(0)}
LINEAR = "x xs xz w ws wz ys yz"
IMAGE = {"x": ("u1", (2, 6, 9, 8))}
MICROSOFT = {"domain": "com.microsoft"}


def assert_like_the_runtime(path, case, exactly=True):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(path)
    for draw in range(case.draws):
        call = case.call(draw=draw)
        x, (ours,) = next(iter(call.inputs.values())), case.expected(call).values()
        if case.layer == "quantized_conv2d":
            x, ours = x.transpose(0, 3, 1, 2), ours.transpose(0, 3, 1, 2)
        (theirs,) = session.run(None, {"x": x.reshape(session.get_inputs()[0].shape).copy()})
        assert len(np.unique(theirs)) > 8
        ours = ours.squeeze(2) if ours.ndim > theirs.ndim else ours
        np.testing.assert_allclose(ours, theirs, atol=0 if exactly else 1e-3, strict=True)


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((4, 6, 3, 2), {"pads": [0, 1, 2, 3], "strides": [2, 1], "dilations": [1, 2]}),
        ((12, 1, 2, 3), {"group": 6, "auto_pad": "SAME_UPPER", "strides": [1, 2]}),
        ((4, 3, 2, 3), {"group": 2, "auto_pad": "SAME_LOWER", "strides": [1, 2]}),
        ((4, 6, 3), {"pads": [2, 1], "strides": [2]}),
    ],
)
def test_convolutions_in_operator_form(tmp_path, kernel, attributes):
    constants = {
        "w": weights(*kernel),
        "ws": channel_scales(kernel[0]),
        "b": weights(kernel[0], dtype="i4"),
    }
    nodes = [node("QLinearConv", f"{LINEAR} b", "y", **attributes)]
    inputs = {"x": ("u1", (2, 6, 9, 8)[: len(kernel)])}
    path = onnx_model(tmp_path / "m.onnx", nodes, inputs, SCALES | constants)
    (case,) = node_cases(selection_of(path))
    assert_like_the_runtime(path, case)


@pytest.mark.parametrize(
    ("product", "shape", "matrix"),
    [
        (node("QLinearMatMul", LINEAR, "y"), (2, 3, 20), (20, 7)),
        (node("MatMulInteger", "x w xz", "y"), (2, 3, 20), (1, 20, 7)),
        (node("ConvInteger", "x w xz", "y", pads=[1] * 4), (1, 3, 5, 5), (7, 3, 2, 2)),
        (node("QGemm", "x xs xz w ws wz b ys yz", "y", transB=1, **MICROSOFT), (6, 20), (7, 20)),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_products_in_operator_form(tmp_path, product, shape, matrix):
    constants = {"w": weights(*matrix), "ws": channel_scales(7), "b": weights(7, dtype="i4") * 99}
    constants["wz"] = np.zeros(7, "i1")
    path = onnx_model(tmp_path / "m.onnx", [product], {"x": ("u1", shape)}, SCALES | constants)
    (case,) = node_cases(selection_of(path))
    assert_like_the_runtime(path, case)


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_convolution_in_qdq_form_is_one_case(tmp_path, is_trained):
    """Training leaves the weights and the bias as floats."""
    ws, w, b = channel_scales(4), weights(4, 6, 3, 3), weights(4, dtype="i4") * 99
    constants = {"ws": ws, "wz": np.zeros(4, "i1"), "bs": ws / 4, "low": f32(-40), "high": f32(61)}
    if is_trained:
        constants |= {"floats": w * ws[:, None, None, None], "real_b": (b * ws / 4).astype("f4")}
        first = node("QuantizeLinear", "floats ws wz", "w", axis=0)
    else:
        constants |= {"w": w, "b": b}
        first = node("DequantizeLinear", "b bs", "real_b", axis=0)
    nodes = [
        first,
        node("DequantizeLinear", "x xs xz", "real_x"),
        node("DequantizeLinear", "w ws wz", "real_w", axis=0),
        node("Conv", "real_x real_w real_b", "sums", strides=[1, 2]),
        node("Clip", "sums low high", "clipped"),
        node("QuantizeLinear", "clipped ys yz", "y"),
    ]
    path = onnx_model(tmp_path / "m.onnx", nodes, IMAGE, SCALES | constants)
    selection = selection_of(path)
    (case,) = node_cases(selection)
    assert (
        case.id
        == "quantized_conv2d-uint8-int8-2x9x8x6-n4-k3x3-stride1x2-axis0-bias-clamp79to129-float-node-m.3"
    )
    assert set(left_out(selection).values()) == {
        "it is part of the Conv, Gemm, MatMul, Add or Mul beside it"
    }
    assert_like_the_runtime(path, case)


def test_what_others_read_too_stays_a_case_of_its_own(tmp_path):
    nodes = [
        node("DequantizeLinear", "x xs xz", "real_x"),
        node("DequantizeLinear", "w ws", "real_w", axis=1),
        node("MatMul", "real_x real_w", "sums"),
        node("Add", "sums real_x", "y"),
    ]
    constants = SCALES | {"w": weights(8, 8), "ws": channel_scales(8)}
    cases = node_cases(selection_of(onnx_model(tmp_path / "m.onnx", nodes, IMAGE, constants)))
    assert [case.id for case in cases] == [
        "dequantize-uint8-float32-2x6x9x8-node-m.0",
        "quantized_fully_connected-uint8-int8-2x6x9x8-n8-sums-node-m.2",
    ]
    np.testing.assert_array_equal(cases[1].call().inputs["weights"], constants["w"].T)


@pytest.mark.parametrize(
    ("layout", "scales"),
    [({}, ()), ({"axis": -2}, (9,)), ({"axis": 1, "block_size": 4}, (2, 2, 9, 8))],
)
def test_quantize_and_dequantize(tmp_path, layout, scales):
    constants = {"s": channel_scales(int(np.prod(scales))).reshape(scales), "z": weights(*scales)}
    for operator, dtype in (("QuantizeLinear", "f4"), ("DequantizeLinear", "i1")):
        nodes, inputs = [node(operator, "x s z", "y", **layout)], {"x": (dtype, (2, 6, 9, 8))}
        path = onnx_model(tmp_path / f"{operator}.onnx", nodes, inputs, constants)
        (case,) = node_cases(selection_of(path))
        assert_like_the_runtime(path, case)


def test_stored_int4_weights_are_dequantized(tmp_path):
    codes = (weights(5, 7) % 16 - 8).astype(ml_dtypes.int4)
    nodes, saving = (
        [node("DequantizeLinear", "w s", "y")],
        {"save_as_external_data": True, "size_threshold": 0},
    )
    path = onnx_model(tmp_path / "m.onnx", nodes, {}, {"w": codes, "s": f32(0.5)}, **saving)
    (case,) = node_cases(selection_of(path))
    first, second = (case.expected(case.call(draw=draw))["x"] for draw in (0, 1))
    np.testing.assert_array_equal(first, codes.astype("f4") / 2)
    assert not np.array_equal(first, second)


def dynamically_quantized(path):
    """It splits its last axis into heads as an exporter does, in an opset that infers none of it."""
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape zero two", "leading"),
        node("Gather", "shape two", "width"),
        node("Div", "width two", "half"),
        node("Concat", "leading two half", "split", axis=0),
        node("Reshape", "x split", "heads"),
        node("Gelu", "heads", "active", **MICROSOFT),
        node("DynamicQuantizeLinear", "active", "q scale zero_point"),
        node("MatMulInteger", "q w zero_point", "sums"),
    ]
    constants = {"zero": np.array([0]), "two": np.array([2]), "w": weights(12, 5)}
    return onnx_model(path, nodes, {"x": ("f4", ("batch", "length", 24))}, constants, opset=11)


def test_dynamic_quantization_with_shapes_that_the_graph_computes(tmp_path):
    selection = selection_of(dynamically_quantized(tmp_path / "m.onnx"), "3x7x24")
    assert [case.id for case in node_cases(selection)] == [
        "dynamic_quantize-float32-3x7x2x12-node-m.7",
        "quantized_fully_connected-uint8-int8-3x7x2x12-n5-sums-node-m.8",
    ]
    assert node_cases(selection)[1].parameters()["src_zero_point"] != 0
    assert selection.check() == []


def test_shapes_pass_through_the_runtimes_own_operators(tmp_path):
    nodes = [
        node("QLinearAdd", "x xs xz x xs xz ys yz", "sum", **MICROSOFT),
        node("QLinearConcat", "ys yz sum ys yz x xs xz", "both", axis=1, **MICROSOFT),
        node(
            "QLinearGlobalAveragePool", "both ys yz ys yz", "pooled", channels_last=0, **MICROSOFT
        ),
        node("DequantizeLinear", "pooled ys yz", "y"),
    ]
    _, case = node_cases(selection_of(onnx_model(tmp_path / "m.onnx", nodes, IMAGE, SCALES)))
    assert case.id == "dequantize-uint8-float32-2x12x1x1-node-m.3"


def test_equal_nodes_are_all_judged_and_timed_once(context, tmp_path):
    selection = selection_of(onnx_stack(tmp_path / "m.onnx"))
    nodes = {stored.name: stored for stored in selection.nodes}
    assert [case.id for case in node_cases(selection)] == [
        stored.case for stored in selection.nodes[:5]
    ]
    assert nodes["twin"].case != nodes["twin"].timed_case == nodes["first"].case
    timed = [case.id for case in selection.benchmark_cases(context.info)]
    assert timed == [nodes[name].case for name in ("q", "first", "last", "floats")]
    alone = selection_of(tmp_path / "m.onnx", globs=(nodes["twin"].case,))
    assert [case.id for case in alone.benchmark_cases(context.info)] == [nodes["twin"].case]
    assert all(stored.timed_case == stored.case for stored in alone.nodes)
    with pytest.raises(InputError, match="a node that no --model has"):
        selection_of(tmp_path / "m.onnx", "2x16", globs=(nodes["twin"].case,))


def test_activations_follow_the_seed_and_weights_do_not(tmp_path):
    case = node_cases(selection_of(onnx_stack(tmp_path / "m.onnx")))[1]
    first, again, other = (case.call(seed).inputs for seed in (1, 1, 2))
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])
    np.testing.assert_array_equal(other["weights"], weights(16, 16, seed=1).T)


def test_models_of_one_name_keep_their_own_weights(tmp_path):
    paths = [onnx_stack(tmp_path / name / "m.onnx", seed=seed) for seed, name in enumerate("ab")]
    selection = Selection(model_files=tuple(paths), globs=("*.1",))
    first, second = node_cases(selection)
    assert list(selection.files) == ["a/m.onnx", "b/m.onnx"]
    assert (first.label, second.label) == ("a.m.onnx.1", "b.m.onnx.1")
    assert not np.array_equal(first.call().inputs["weights"], second.call().inputs["weights"])


def test_external_weights_are_read_one_node_at_a_time(tmp_path):
    nodes = [node("MatMulInteger", f"x w{n}", f"y{n}") for n in range(16)]
    constants = {f"w{n}": np.full((1024, 1024), n, "i1") for n in range(16)}
    saving = {"save_as_external_data": True, "location": "m.data"}
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("u1", (1, 1024))}, constants, **saving)
    selection_of(onnx_stack(tmp_path / "imports.onnx"))
    tracemalloc.start()
    selection = selection_of(path)
    found = [int(case.call().inputs["weights"][5, 5]) for case in node_cases(selection)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == list(range(16))
    assert peak < 5 << 20
    assert list(selection.files) == ["m.onnx", "m.data"]


def test_external_data_must_be_whole_and_in_the_models_folder(tmp_path):
    import onnx

    saving = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    path = onnx_stack(tmp_path / "model" / "m.onnx", **saving)
    outside = (tmp_path / "model/m.data").rename(tmp_path / "m.data")
    (tmp_path / "model/link").symlink_to(outside)
    (tmp_path / "model/short").write_bytes(outside.read_bytes()[:-9])
    model = onnx.load(path, load_external_data=False)
    for number, (location, message) in enumerate(
        [
            ("m.data", "external data 'm.data' is missing"),
            ("../m.data", "external data '../m.data' lies outside its folder"),
            (str(outside), "lies outside its folder"),
            ("link", "lies outside its folder"),
            ("short", "'w3' is truncated: 71 of 80 bytes"),
        ]
    ):
        for stored in model.graph.initializer:
            stored.external_data[0].value = location
        (changed := path.with_stem(f"m{number}")).write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match=message):
            selection_of(changed)


def test_a_hubs_cache_of_links_is_read(tmp_path):
    saving = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx_stack(tmp_path / "snapshot" / "m.onnx", **saving)
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(list((tmp_path / "snapshot").iterdir())):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    case = node_cases(selection_of(tmp_path / "snapshot" / "m.onnx"))[1]
    np.testing.assert_array_equal(case.call().inputs["weights"], weights(16, 16, seed=1).T)


@pytest.mark.parametrize(
    ("product", "kernel", "message"),
    [
        (node("Conv", "x w", "y"), (4, 6, 3, 3), "nothing to judge: it is a float model"),
        (
            node("QLinearConv", LINEAR, "y"),
            (4, 6, 11, 3),
            r"node 'y' \(QLinearConv\): the window spans 11x3",
        ),
        (
            node("QLinearConv", LINEAR, "y", group=4),
            (4, 1, 3, 3),
            "groups is 4: it must divide the 6",
        ),
        (node("QLinearConv", LINEAR, "y", strides=[0, 1]), (4, 6, 3, 3), "stride is"),
        (
            node("QLinearMatMul", LINEAR, "y"),
            (5, 4),
            r"\(2, 6, 9, 8\) does not fit weights of \(4, 5\)",
        ),
        (
            node("QLinearMatMul", LINEAR, "y"),
            (6, 8, 4),
            "left out, 1 because its second input is not one matrix",
        ),
        (
            node("QLinearMatMul", "x xs xz w ys wz ws yz", "y"),
            (8, 4),
            "because the multiplier.* must be below 256",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_bad_nodes(tmp_path, product, kernel, message):
    is_float = product.op_type == "Conv"
    constants = SCALES | {
        "w": weights(*kernel, dtype="f4" if is_float else "i1"),
        "ws": f32(2**-12),
    }
    inputs = {"x": ("f4", IMAGE["x"][1])} if is_float else IMAGE
    with pytest.raises(InputError, match=message):
        selection_of(onnx_model(tmp_path / "m.onnx", [product], inputs, constants))


def test_a_model_that_is_cut_off_anywhere_is_refused(tmp_path):
    whole = onnx_stack(tmp_path / "m.onnx").read_bytes()
    without_opsets = whole.rindex(b"B\x04\n\x00")
    for length in (*range(0, without_opsets, 37), without_opsets):
        (path := tmp_path / f"{length}.onnx").write_bytes(whole[:length])
        with pytest.raises(InputError, match="truncated, or no ONNX model"):
            selection_of(path)


def test_a_damaged_model_is_refused_or_gives_cases_that_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # each real run starts a process
    whole, rng, refused = (
        dynamically_quantized(tmp_path / "m.onnx").read_bytes(),
        random.Random(0),
        0,
    )
    for number in range(150):
        data = bytearray(whole)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (path := tmp_path / f"{number}.onnx").write_bytes(data)
        try:
            cases = node_cases(selection_of(path, "3x7x24"))
        except InputError:
            refused += 1
            continue
        assert all(case.expected(case.call()) for case in cases)
    assert 30 < refused < 150


def test_a_missing_package_names_its_extra(tmp_path, monkeypatch):
    path = onnx_stack(tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "suite.datasets.nodes.onnx", raising=False)
    with pytest.raises(InputError, match=r"needs the Python package onnx.*clquant\[onnx\]"):
        selection_of(path)


@pytest.mark.slow
def test_a_node_too_large_to_explain_gets_the_cause_of_small_cases(context, tmp_path):
    (path := tmp_path / "own.py").write_text(
        "from suite import reference\n"
        "def quantize(x, scale, zero_point=0, dtype='int8', **options):\n"
        "    return reference.quantize(x, scale, zero_point, dtype, rounding='half_away')\n"
    )
    case = node_cases(selection_of(onnx_stack(tmp_path / "m.onnx"), "70000x16"))[0]
    (record,) = records(context, path, [case])
    assert "Small cases of this kind fail too: ties" in record.detail
