"""The peers on products and convolutions: their output stages, faults and stand-ins."""

import numpy as np
import pytest
from helpers import record_of

from suite.adapters.loading import load_implementation
from suite.adapters.spec import parse_specs
from suite.datasets.families import case_of
from suite.errors import UnsupportedError
from suite.harness.judgement import judged
from suite.harness.sample import sample_of, sample_on
from suite.harness.subject import Subject, Turn
from suite.runs.record import Key

TIES = "m0.25-dyadic-axis0-zx-11-z3-bias"
MATRIX = f"quantized_fully_connected-int8-int8-33x67-n37-{TIES}"
IMAGE = f"quantized_conv2d-int8-int8-2x7x9x5-n37-k3x3-pad1x1x1x1-{TIES}"
DEPTHWISE = f"quantized_conv2d-int8-int8-2x7x9x37-n37-k3x3-pad1x1x1x1-groups37-{TIES}"
UNEVEN = "quantized_conv2d-int8-int8-3x11x13x6-n8-k3x2-stride3x2-pad1x2x0x3-dilation2x3-groups2-axis0-zx-11-z3-bias-float-repeated"
UNSIGNED_BY_SIGNED = (
    "quantized_fully_connected-uint8-int8-33x67-n37-axis0-zx141-z131-bias-float-random"
)
SUMS = "quantized_fully_connected-int8-int8-5x37-n19-sums-random"
UPWARD = "double rounding with ties upward"


def peer(text):
    name = text.partition(":")[0]
    pytest.importorskip({"litert": "ai_edge_litert"}.get(name, name))
    return load_implementation(parse_specs([text])[0], None)


def block_product(format="q4_0", arithmetic="float32"):
    return f"matmul_gguf-{format}-{arithmetic}-3x384-n1030-order_free"


def observed(prepared, sample):
    prepared.load(sample.call.inputs, sample.poison())
    prepared.run()
    return prepared.read()


def timed(text, case_id):
    sample = sample_of(case_of(case_id), 0)
    prepared = peer(text).prepare(sample.problem(for_timing=True))
    return prepared, judged(sample, observed(prepared, sample), prepared.rules)


@pytest.mark.parametrize(
    ("text", "case", "stage"),
    [
        *(("onnxruntime", case, "float") for case in (MATRIX, IMAGE, DEPTHWISE)),
        *(("litert", case, "float") for case in (MATRIX, IMAGE, DEPTHWISE)),
        ("litert:builtin", MATRIX, UPWARD),
        ("litert:builtin", IMAGE, UPWARD),
        ("litert:builtin", DEPTHWISE, f"{UPWARD}, but double_rounding in the last channels"),
        ("litert:reference", MATRIX, "float64 with ties away from zero"),
        ("litert:reference", f"{IMAGE}-single_rounding", "double_rounding"),
        ("torch", MATRIX, "float"),
    ],
)
def test_the_output_stage_is_named(context, text, case, stage):
    record = record_of(context, peer(text), f"{case}-ties")
    assert (record.verdict, record.causes) == ("permitted", (f"another output stage: {stage}",))


@pytest.mark.parametrize(
    ("text", "case"),
    [
        *((text, UNEVEN) for text in ("onnxruntime", "litert", "numpy")),
        *((text, SUMS) for text in ("onnxruntime", "torch", "numpy")),
        *((text, block_product()) for text in ("onnxruntime", "torch", "numpy")),
        ("onnxruntime", block_product(arithmetic="int8")),
        ("onnxruntime", "quantized_fully_connected-uint8-uint8-5x37-n19-zx9-zw200-z3-clamp5to200-float-random"),
        ("torch", "quantized_fully_connected-uint8-uint8-2x5x37-n19-zx9-zw200-bias-sums-random"),
        ("torch", "rescale-int32-uint8-9x37-axis0-z131-bias-clamp5to200-float-ties"),
        ("litert:reference", f"{IMAGE}-ties"),
    ],
)  # fmt: skip
def test_exact(context, text, case):
    record = record_of(context, peer(text), case)
    assert record.verdict == "exact", record.detail


ONE_ROW = "quantized_fully_connected-int8-int8-1x67-n37-axis0-zx-11-z3-bias-float-random"
ONE_IMAGE = UNEVEN.replace("3x11x13x6", "1x11x13x6")


@pytest.mark.parametrize(
    ("text", "case"),
    [
        *((text, ONE_ROW) for text in ("onnxruntime", "litert", "litert:builtin", "torch")),
        *((text, ONE_IMAGE) for text in ("onnxruntime", "litert")),
        *((text, block_product().replace("3x384", "1x384")) for text in ("onnxruntime", "torch")),
    ],
)
def test_weights_that_were_prepared_once_meet_other_rows(context, monkeypatch, text, case):
    runtime, seen = peer(text), []
    prepare = runtime.prepare

    def noting(problem):
        seen.append((len(problem.call.inputs["x"]), prepare(problem)))
        return seen[-1][1]

    monkeypatch.setattr(runtime, "prepare", noting)
    assert record_of(context, runtime, case).verdict in ("exact", "permitted")
    assert [rows for rows, _ in seen] == [1, 9, 65, 1]
    assert all(prepared is seen[0][1] for _, prepared in seen)


@pytest.mark.parametrize(
    ("text", "case"),
    [
        *((text, ONE_ROW) for text in ("onnxruntime", "litert", "torch")),
        *((text, "dequantize-int8-float32-5x37-s0.25-random") for text in ("onnxruntime", "litert", "torch")),
        *((text, "quantize-float32-int8-5x37-s0.25-random") for text in ("onnxruntime", "litert", "torch")),
        ("onnxruntime", block_product()),
    ],
)  # fmt: skip
def test_a_timed_input_can_be_varied(text, case):
    prepared, before = timed(text, case)
    subject = Subject(before.sample.layer, lambda: before.sample.call, case=case_of(case))
    turn = Turn(Key("benchmark", case, text), subject, prepared)
    turn.vary_input()
    prepared.run()
    name, call = before.sample.layer.source, before.sample.call
    varied = call.inputs[name].copy()
    varied.flat[:8] = turn._piece()
    sample = sample_on(case_of(case), type(call)({**call.inputs, name: varied}, call.parameters))
    after = judged(sample, prepared.read_outputs(), prepared.rules)
    assert not after.verdict.fails()
    (output,) = sample.expected
    assert (after.outcome.returned[output] != before.outcome.returned[output]).any()


def onnxruntime_saturates():
    """Asked directly: without VNNI, x86 gives 32767 for each two products of 255 and 127."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 13]>
        g (uint8[4, 64] x, int8[64, 16] w) => (int32[4, 16] y) { y = MatMulInteger(x, w) }""")
    feed = {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)}
    return (
        runtime.InferenceSession(model.SerializeToString()).run(None, feed)[0][0, 0]
        != 64 * 255 * 127
    )


def test_onnxruntimes_saturation_is_found_where_it_happens_and_is_not_timed(context):
    record = record_of(context, peer("onnxruntime"), UNSIGNED_BY_SIGNED)
    prepared, judgement = timed("onnxruntime", UNSIGNED_BY_SIGNED)
    assert judgement.verdict == "exact"
    if onnxruntime_saturates():
        assert (record.verdict, record.causes) == (
            "fail",
            ("pairs of products saturate at 16 bits",),
        )
        assert prepared.form == "QGemm with session.x64quantprecision; QGemm is wrong"
    else:
        assert record.verdict == "exact"


@pytest.mark.parametrize(
    ("text", "case", "form", "is_chain"),
    [
        ("torch", SUMS, "torch._int_mm", False),
        ("torch", f"{MATRIX}-float-random", "tensor expression", True),
        ("litert", f"{IMAGE}-float-random", "CONV_2D", False),
        ("litert", UNEVEN, "PAD, CONV_2D", True),
        ("onnxruntime", "quantize-float32-int8-7-s0.25-random", "QuantizeLinear", False),
        ("onnxruntime", "requantize-int8-uint8-7-ss0.5-s0.25-random", "DequantizeLinear, QuantizeLinear", True),
    ],
)  # fmt: skip
def test_a_chain_of_operators_says_so(text, case, form, is_chain):
    prepared, judgement = timed(text, case)
    assert (prepared.form, prepared.is_chain, judgement.verdict) == (form, is_chain, "exact")


@pytest.mark.parametrize(
    ("kind", "case"),
    [
        ("HalfConvolution", UNEVEN),
        ("HalfConvolution", "quantized_conv2d-uint8-uint8-2x8x8x16-n16-k3x3-stride2x2-pad0x1x0x1-groups16-zx9-zw200-random"),
        ("Int4StandIn", block_product()),
        ("DenseStandIn", block_product()),
        ("DenseStandIn", block_product("q5_1")),
    ],
)  # fmt: skip
def test_a_stand_in_does_the_layers_sums_and_is_only_timed(kind, case):
    """Those for CUDA run on the CPU here."""
    stand_in = getattr(pytest.importorskip("suite.adapters.peers.torch_floats"), kind)
    first, second = (sample_of(case_of(case), 0, draw) for draw in (0, 1))
    with pytest.raises(UnsupportedError, match="float16"):
        stand_in(first.problem(), "cpu")
    prepared = stand_in(first.problem(for_timing=True), "cpu")
    assert not observed(prepared, first).faults
    stale = prepared._results
    assert not observed(prepared, second).faults
    prepared._results = stale
    assert [fault.cause for fault in prepared.read().faults] == ["wrong by its own definition"]


@pytest.mark.parametrize(
    ("text", "case", "reason"),
    [
        ("onnxruntime", block_product("q8_0"), "takes no q8_0, only q4_0"),
        ("onnxruntime", "quantized_conv2d-int8-uint8-1x3x3x2-n2-k1x1-random", "no QLinearConv for int8 and uint8"),
        ("torch", block_product("q8_0"), "takes no q8_0, only q4_0"),
        ("torch", UNEVEN, "has no quantized_conv2d"),
        ("torch:dense", block_product(), "dequantized beforehand"),
        ("litert", UNSIGNED_BY_SIGNED, "weights have the type of x"),
        ("litert", f"{MATRIX}-clamp-5to5-random", "ReLU and ReLU6"),
    ],
)  # fmt: skip
def test_what_a_peer_lacks_is_unsupported(context, text, case, reason):
    record = record_of(context, peer(text), case)
    assert record.verdict == "unsupported"
    assert reason in record.detail
