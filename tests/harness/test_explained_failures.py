"""Right code in another arithmetic passes, and a failure says what its cases share."""

import dataclasses
import re

import pytest
from helpers import described_as, quick_cases, record_of, records
from made_models import selection_of, tflite_model
from made_runs import made_run, page_words, terminal_text
from planted import planted_file

from suite.adapters.python_file import PythonFile
from suite.datasets.families import case_of
from suite.errors import InputError
from suite.reference import LAYERS
from suite.report.contents import Contents

MATRIX, IMAGE = "quantized_fully_connected", "quantized_conv2d"


def entries(found):
    return Contents([made_run(None, list(found))]).failures


def small_cases(layer, glob="*"):
    return [case for case in quick_cases(layer, glob) if case.size < 1 << 16]


def test_no_region_is_named_for_a_fault_that_no_output_confines_to_it(
    context, tmp_path, monkeypatch
):
    layer = LAYERS["requantize"]
    others = [variant for variant in layer.variants if "kept in float16" not in variant[0]]
    monkeypatch.setitem(LAYERS, "requantize", dataclasses.replace(layer, variants=others))
    body = """
def requantize(q, src_scale, src_zero_point, scale, zero_point, dtype):
    x = right.dequantize(q, src_scale, src_zero_point).astype("f2").astype("f4")
    return right.quantize(x, scale, zero_point, dtype)
"""
    case = "requantize-int8-int8-2x3x16x64-ss0.25000003-sz3-s1.0-z3-every_value"
    assert record_of(context, planted_file(tmp_path, body), case).causes == ("wrong values: scattered",)  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("beyond_int32", ["steps.clip(-2**31, 2**31 - 1)", "-2**31"])
def test_an_offset_that_is_truncated_is_named_despite_overflow_and_an_inexact_division(
    context, tmp_path, beyond_int32
):
    body = f"""
def requantize(q, src_scale, src_zero_point, scale, zero_point, dtype):
    f4, limits = np.float32, np.iinfo(dtype)
    ratio, offset = f4(scale) / f4(src_scale), int(f4(src_zero_point) * f4(src_scale) / f4(scale))
    offset = zero_point - (offset if abs(offset) < 2**31 else -2**31)
    steps = np.rint(q.astype(f4) * (f4(1) / ratio)).astype("f8")
    steps = np.where(abs(steps) < 2**31, steps, {beyond_int32}).astype("i8")
    return (steps + offset).astype("i4").clip(limits.min, limits.max).astype(dtype)
"""
    cases = small_cases("requantize")[::2]
    failed = [r for r in records(context, planted_file(tmp_path, body), cases) if r.fails()]
    named = [record for record in failed if "one offset, truncated" in record.causes[0]]
    assert len(named) > 0.8 * len(failed) > 50


def staged(formula):
    return f"""
def stage(a, src_scale, weight_scale, scale, zero_point, dtype, clamp):
    m = src_scale * np.asarray(weight_scale, "f8") / scale
    {formula}
    return np.clip(r + zero_point, *(clamp or (np.iinfo(dtype).min, np.iinfo(dtype).max))).astype(dtype)
def layer(function):
    def run(x, weights, src_scale, src_zero_point, weight_scale, scale, zero_point=0, bias=None, *, clamp=None, output_stage=True, **options):
        a = function(x, weights, None, src_zero_point, None, None, 0, bias, output_stage=None, **options)
        return stage(a.astype("i8"), src_scale, weight_scale, scale, zero_point, x.dtype, clamp) if output_stage else a
    return run
quantized_fully_connected, quantized_conv2d = layer(right.quantized_fully_connected), layer(right.quantized_conv2d)
"""


@pytest.mark.slow
def test_an_overflowing_shift_is_named_with_channel_scales_and_only_extreme_data_shows_it(
    context, tmp_path
):
    formula = """f, e = np.frexp(m); left, down = np.maximum(e, 0).astype("i8"), np.maximum(-e, 0).astype("i8")
    t = ((a << left).astype("i4") * np.floor(f * 2**31 + 0.5).astype("i8") + 2**30) >> 31
    r = np.sign(t) * ((abs(t) + (1 << down >> 1)) >> down) * (e >= -31)"""
    cases = [case for case in small_cases(IMAGE) if case.axis == 0]
    (entry,) = entries(
        records(context, planted_file(tmp_path, staged(formula)), cases)
    ).itertuples()
    assert entry.cause == "the left shift overflows int32"
    assert re.search(r"off by up to \d+ codes; only extreme data", entry.about)


def test_rounding_away_in_float32_is_named_and_the_message_says_which_number_is_which(
    context, tmp_path
):
    formula = (
        'p = np.float64(a.astype("f4") * m.astype("f4")); r = np.trunc(p + np.copysign(0.5, p))'
    )
    found = list(records(context, planted_file(tmp_path, staged(formula)), small_cases(MATRIX)))
    entry, *others = entries(found).itertuples()
    assert entry.cause == "ties away from zero"
    assert {other.cause for other in others} <= {"undeclared precision: float32 arithmetic"}
    assert "off by 1 code" in entry.about
    a, multiplier, product = map(float, re.search(r"bias (\S+) \* multiplier (\S+) = (\S+),", entry.detail).groups())  # fmt: skip
    assert a * multiplier == pytest.approx(product)


DEQUANTIZING = """
def quantized_fully_connected(x, weights, src_scale, src_zero_point, weight_scale, scale, zero_point=0, bias=None, *, weight_zero_point=0, clamp=None, output_stage=True):
    if not output_stage:
        raise NotImplementedError
    scales = np.broadcast_to(np.float32(weight_scale), len(weights))
    real_x = (x.astype("f4") - src_zero_point) * np.float32(src_scale)
    real_w = (weights.astype("f4") - weight_zero_point) * scales[:, None]
    y = real_x.astype(FLOAT).astype("f4") @ real_w.astype(FLOAT).astype("f4").T
    y = y.astype(FLOAT) + (0 if bias is None else (bias * (scales * np.float32(src_scale))).astype(FLOAT))
    codes = np.nan_to_num(np.rint(y.astype("f4") / np.float32(scale))) + zero_point
    return codes.clip(*(clamp or (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))).astype(x.dtype)
"""


@pytest.mark.slow
@pytest.mark.parametrize("arithmetic", ["float32", "float16"])
def test_dequantizing_passes_if_declared_and_is_named_otherwise(context, tmp_path, arithmetic):
    body, cases = f"FLOAT = {arithmetic!r}\n{DEQUANTIZING}", small_cases(MATRIX)[::2]
    failures = entries(records(context, planted_file(tmp_path, body), cases))
    assert failures.cause.iloc[0] == f"undeclared precision: {arithmetic} arithmetic"
    found = list(records(context, planted_file(tmp_path, f"{body}COMPUTES_IN = FLOAT"), cases))
    assert not [(record.case, record.detail) for record in found if record.fails()]
    assert sum(record.arithmetics == (arithmetic,) for record in found) > len(cases) / 2


@pytest.mark.parametrize("arithmetic", ["float32", "float16"])
@pytest.mark.parametrize("fault", [("real_w = (", "real_x[..., -1] = 0; real_w = ("), ("np.rint(y", "np.floor(y"), ("(clamp or (", "((")])  # fmt: skip
def test_a_declared_arithmetic_excuses_no_fault(context, tmp_path, arithmetic, fault):
    body = f"COMPUTES_IN = FLOAT = {arithmetic!r}\n{DEQUANTIZING.replace(*fault)}"
    found = records(context, planted_file(tmp_path, body), small_cases(MATRIX))
    assert any(record.fails() for record in found)


def test_an_unknown_arithmetic_is_refused(context, tmp_path):
    with pytest.raises(InputError, match="'int8' is no arithmetic of quantized_fully_connected"):
        PythonFile(planted_file(tmp_path, f"COMPUTES_IN = 'int8'\n{DEQUANTIZING}"))


def test_a_tflite_node_is_judged_by_litert_s_roundings(context, tmp_path):
    pytest.importorskip("ai_edge_litert")
    tensors = [
        ((64, 64), "FLOAT32"),
        ((64, 64), "INT8", 1 / 128, 0),
        ((64, 64), "INT8", 0.0235294, -128),
    ]
    operators = [("QUANTIZE", [at], at + 1, "QuantizeOptions", {}) for at in (0, 1)]
    cases = selection_of(tflite_model(tmp_path / "m.tflite", tensors, operators)).validation_cases()
    assert [record.verdict for record in records(context, "litert:reference", cases)] == [
        "permitted"
    ] * 2
    ties = "quantize-float32-int8-64x64-s0.0078125-ties"
    assert record_of(context, "litert:reference", ties).verdict == "fail"


BY_ROWS = """
def matmul_gguf(x, data, format, arithmetic=None):
    w = weights_of(data, format)
    if x.size == x.shape[-1]:
        return (np.multiply(*codes_of(x)).reshape(x.shape) @ w.T).astype("f4")
    flushed = np.where(abs(w) < 2.0**-14, 0, w) if FLUSHES else w
    return half(half(x) @ half(flushed).T)
"""


def test_several_arithmetics_may_be_declared_and_the_record_says_which_was_met(context, tmp_path):
    cases = small_cases("matmul_gguf", "matmul_gguf-q4_0-*")
    for declared in ("int8", "float16"):
        path = planted_file(tmp_path, f"FLUSHES, COMPUTES_IN = False, {declared!r}\n{BY_ROWS}")
        assert any(record.fails() for record in records(context, path, cases))
    path = planted_file(tmp_path, f"FLUSHES, COMPUTES_IN = False, ['int8', 'float16']\n{BY_ROWS}")
    found = dict(zip(cases, records(context, path, cases), strict=True))
    assert not [record.case for record in found.values() if record.fails()]
    for case, record in found.items():
        assert record.ran == (case.arithmetic != "float32")
        assert not record.ran or ("int8" if case.m == 1 else "float16") in record.arithmetics
    assert {record.arithmetics for record in found.values()} >= {("int8",), ("float16",)}


def test_float16_may_be_flushed_where_the_device_does(context, tmp_path):
    path = planted_file(tmp_path, f"FLUSHES, COMPUTES_IN = True, 'float16'\n{BY_ROWS}")
    case = "matmul_gguf-q4_0-float16-9x256-n32-subnormal_scales"
    assert record_of(context, path, case).verdict == "fail"
    flushing = described_as(context, keeps_half_subnormals=False)
    assert record_of(flushing, path, case).verdict == "permitted"


def test_an_overflow_is_named_and_its_outputs_are_called_nan_or_infinite(context, tmp_path):
    body = """
def matmul_gguf(x, data, format, arithmetic=None):
    (codes, steps), blocks = codes_of(x.reshape(-1, x.shape[-1])), data.reshape(len(data), -1, 34)
    scales = steps[:, None, :, 0] * blocks[..., :2].copy().view("f2")[..., 0].astype("f4")
    sums = np.einsum("mbi,nbi->mnb", codes.astype("f8"), blocks[..., 2:].view("i1"))
    y = (np.where(abs(scales) > 65504, half(scales), scales) * sums).sum(-1)
    return y.astype("f4").reshape(*x.shape[:-1], len(data))
"""
    cases = [case for case in small_cases("matmul_gguf", "*-q8_0-int8-*") if case.size]
    ids = [f"matmul_gguf-q8_0-int8-{rows}x256-n32-huge_scales" for rows in (1, 4)]
    body = body.replace("abs(scales) > 65504", "abs(scales) > 1000").replace(
        "half(scales)", "half(scales * 64) / 64"
    )
    found = records(context, planted_file(tmp_path, body), [*cases, *map(case_of, ids)])
    (entry,) = entries(found).itertuples()
    assert re.search("NaN|infinite", entry.about)
    assert entry.about.endswith("only extreme data shows it")


def test_products_of_subnormal_scales_in_half_are_named(context, tmp_path):
    body = """
def matmul_gguf(x, data, format, arithmetic=None):
    (codes, steps), blocks = codes_of(x.reshape(-1, x.shape[-1])), data.reshape(len(data), -1, 34)
    scales = half(steps[:, None, :, 0] * blocks[..., :2].copy().view("f2")[..., 0])
    sums = np.einsum("mbi,nbi->mnb", codes.astype("f8"), blocks[..., 2:].view("i1"))
    return (scales * sums).sum(-1).astype("f4").reshape(*x.shape[:-1], len(data))
"""
    case = "matmul_gguf-q8_0-int8-5x256-n31-subnormal_scales"
    record = record_of(context, planted_file(tmp_path, body), case)
    assert record.causes == ("a product of two scales underflows float16",)


def test_block_sums_in_half_are_named(context, tmp_path):
    body = """
def matmul_gguf(x, data, format, arithmetic=None):
    y = right.matmul_gguf(x, data, format)
    sums = half(x.reshape(*x.shape[:-1], -1, 32).sum(-1))
    return y + np.float32(0) * sums.sum(-1, keepdims=True)
"""
    case = case_of("matmul_gguf-q4_1-int8-4x256-n32-large_activations")
    (entry,) = entries(records(context, planted_file(tmp_path, body), [case])).itertuples()
    assert entry.cause == "the sum of a block of x overflows float16"
    assert "NaN" in entry.about


@pytest.mark.slow
def test_one_fault_makes_one_entry(context, tmp_path):
    body = """
def quantized_fully_connected(x, weights, src_scale, src_zero_point, *rest, **options):
    wrapped = (x.astype("i2") - src_zero_point).astype("i1")
    y = right.quantized_fully_connected(wrapped, weights, src_scale, 0, *rest[:2], 0, *rest[3:], weight_zero_point=options.get("weight_zero_point", 0), output_stage=None)
    stage = options.get("output_stage", "double_rounding")
    return right.rescale(y, src_scale, *rest[:3], x.dtype, clamp=options.get("clamp"), output_stage=stage) if stage else y
"""
    failures = entries(records(context, planted_file(tmp_path, body), quick_cases(MATRIX)))
    assert list(failures.cause) == ["x less its zero point wraps in int8"]


def test_an_ignored_batch_is_no_lost_input(context, tmp_path):
    body = """
def matmul_gguf(x, data, format):
    y = right.matmul_gguf(x, data, format)
    y[1:] *= x.ndim < 3
    return y
"""
    record = record_of(
        context, planted_file(tmp_path, body), "matmul_gguf-q4_0-float32-2x1x512-n512-order_free"
    )
    assert record.causes == ("wrong values: batch 1",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "wrong", "place"),
    [
        (f"{MATRIX}-int8-int8-3x67-n4101-zx-11-z3-bias-random", "..., :123", "first columns"),
        (f"{IMAGE}-int8-int8-1x9x12x8-n16-k3x3-zx-11-z3-bias-random", ":, -1", "last row"),
        (f"{IMAGE}-int8-int8-2x9x12x8-n16-k3x3-zx-11-z3-bias-random", "1", "batch 1"),
        (f"{IMAGE}-int8-int8-2x9x12x8-n16-k3x3-zx-11-z3-bias-random", "..., 5", "channel 5"),
        (f"{IMAGE}-int8-int8-1x9x12x8-n16-k3x3-zx-11-z3-bias-random", ":, np.pad(np.zeros((5, 8), bool), 1, constant_values=1)", "the border"),
    ],
)  # fmt: skip
def test_errors_are_placed_in_the_tensors_own_terms(context, tmp_path, case, wrong, place):
    layer = case.partition("-")[0]
    body = f"def {layer}(*given, **options):\n y = right.{layer}(*given, **options); y[{wrong}] ^= 7; return y"
    assert record_of(context, planted_file(tmp_path, body), case).causes == (
        f"wrong values: {place}",
    )


@pytest.mark.slow
def test_the_summary_says_what_failures_share_and_puts_ordinary_data_first(context, tmp_path):
    body = """
def quantized_conv2d(x, weights, src_scale, src_zero_point, weight_scale, scale, *rest, **options):
    y = right.quantized_conv2d(x, weights, src_scale, src_zero_point, weight_scale, scale, *rest, **options)
    if scale and np.max(weight_scale) * src_scale / scale > 100:
        return y ^ 1
    return y[:, ::-1, ::-1, ::-1] if len(set(options.get("dilation", (1, 1)))) > 1 else y
"""
    run = made_run(None, list(records(context, planted_file(tmp_path, body), quick_cases(IMAGE))))
    first, second = Contents([run]).failures.itertuples()
    assert first.cause.endswith("only with unequal dilations")
    assert first.about.endswith("ordinary data shows it")
    assert second.cause.endswith("only with a multiplier of 16 or more")
    assert second.about == "off by 1 code; only extreme data shows it"
    for text in (terminal_text(run, passed=False), page_words(run)):
        assert text.index("only with unequal dilations") < text.index(second.about)
        assert first.about in text


def test_a_case_too_large_for_a_variant_gets_its_name_from_smaller_ones(context, tmp_path):
    body = """
def quantized_fully_connected(x, weights, *others, output_stage):
    pairs = (x[..., None, :].astype("i4") * weights).reshape(*x.shape[:-1], len(weights), -1, 2)
    return pairs.sum(-1).clip(-2**15, 2**15 - 1).sum(-1).astype("i4")
"""
    case = f"{MATRIX}-uint8-int8-64x384-n384-sums-random"
    record = record_of(context, planted_file(tmp_path, body), case)
    assert record.likely_cause == "pairs of products saturate at 16 bits"
