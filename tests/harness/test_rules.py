"""The rules follow the device and the build options."""

import numpy as np
import pytest
from helpers import (
    TIES,
    described_as,
    example_manifest,
    python_file,
    quick_cases,
    record_of,
    records,
)

from suite import reference
from suite.adapters.interface import Observed, Reading
from suite.adapters.opencl import OpenCLCase
from suite.adapters.rules import rules_for
from suite.adapters.tuned import Tuned
from suite.backend.launch import Launch
from suite.harness.judgement import judged
from suite.harness.sample import Sample
from suite.impl.skeletons import rows
from suite.reference import LAYERS
from suite.reference.layer import Call, Rules

SLOPPY = ("/ scale", "* (0x1.fffffep-1f / scale)")  # as 1 / 1 comes out under relaxed math
ALL_INT8 = quick_cases("quantize", "quantize-float32-int8-2x37x13x27-*")


def with_options(*options):
    return ("[supports]", f"options = {list(options)}\n[supports]")


def test_relaxed_math_permits_an_inexact_power_of_two_and_is_named(context, tmp_path):
    assert record_of(context, example_manifest(tmp_path, SLOPPY), TIES).verdict == "fail"
    relaxed = example_manifest(tmp_path, SLOPPY, with_options("-cl-fast-relaxed-math"))
    assert record_of(context, relaxed, TIES).causes[0].startswith("relaxed math")
    assert "fail" not in {each.verdict for each in records(context, relaxed, ALL_INT8)}


@pytest.mark.slow
def test_relaxed_math_still_forgives_no_fault(context, tmp_path):
    edits = ("_sat_rte", "_sat"), with_options("-cl-fast-relaxed-math")
    assert record_of(context, example_manifest(tmp_path, *edits), TIES).verdict == "fail"


def test_finite_only_math_frees_infinities_alone(context, tmp_path):
    huge = TIES.replace("0.25", "0.5").replace("ties", "huge")
    finite_only = with_options("-cl-finite-math-only")

    def zeroing(bits):
        loaded = "vload4(0, x + i)"
        return (loaded, f"select({loaded}, (float4)0, (as_uint4({loaded}) << 1 >> 1) >= {bits}u)")

    for edits, verdict in (
        ([zeroing(0x7F800000)], "fail"),
        ([zeroing(0x7F800000), finite_only], "permitted"),
        ([zeroing(0x4F000000), finite_only], "fail"),
    ):
        assert record_of(context, example_manifest(tmp_path, *edits), huge).verdict == verdict


def mxfp4_verdict(peak, exponent_step):
    x = np.full(32, peak, "f4")
    right = reference.quantize_gguf(x, "mxfp4")
    code = {-1: 0x77, 0: right[1], 1: 0x66}[exponent_step]
    returned = np.array([int(right[0]) + exponent_step, *[code] * 16], "u1")
    sample = Sample(LAYERS["quantize_gguf"], Call({"x": x}, {"format": "mxfp4"}), {"data": right})
    return judged(sample, Observed({"data": returned}), Rules()).verdict


def test_log2_may_be_off_by_three_ulps():
    assert mxfp4_verdict(2.0**10, -1) == "permitted"
    assert mxfp4_verdict(2.0**10 * (1 + 2.0**-18), -1) == "fail"
    assert mxfp4_verdict(1, -1) == "fail"  # log2(1) is exactly 0


def test_mxfp4s_least_exponent_is_no_subnormal_to_flush(context, tmp_path):
    np.testing.assert_allclose(
        reference.dequantize_gguf([0, *[0x77] * 16], "mxfp4"), 3.526e-38, 1e-3
    )
    body = """
def dequantize_gguf(data, format):
    x = right.dequantize_gguf(data, format)
    x.reshape(-1, 32)[data.reshape(-1, 17)[:, 0] == 0] = 0
    return x"""
    python_file(tmp_path, body)
    record = record_of(context, tmp_path / "own.py", "dequantize_gguf-uint8-mxfp4-9x512-any_bytes")
    assert (record.verdict, record.causes) == ("fail", ("exponent 0 read as a zero scale",))


@pytest.mark.parametrize(
    ("pragma", "keeps", "flushes"),
    [("", False, False), ("enable", False, True), ("enable", True, False)],
)
def test_only_half_arithmetic_may_flush_where_the_device_says(context, pragma, keeps, flushes):
    device = described_as(context, extensions=("cl_khr_fp16",), keeps_half_subnormals=keeps).info
    source = f"#pragma OPENCL EXTENSION cl_khr_fp16 : {pragma}" if pragma else "vload_half"
    assert rules_for(device, [Launch(source, (), "k", (), (1,), None)]).flushes_float16 == flushes


@pytest.mark.parametrize("implementation", ["tuned", "stock"])
@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"embedded_profile": True}, "64-bit integers"),
        ({"rounds_to_nearest": False}, "toward zero"),
    ],
)
def test_a_device_that_cannot_be_served_is_told_why(context, implementation, facts, reason):
    record = record_of(described_as(context, extensions=(), **facts), implementation, TIES)
    assert (record.verdict, reason in record.detail) == ("unsupported", True)


@pytest.mark.parametrize(("seconds_for_each", "verdict"), [(1e-9, "exact"), (1e-6, "unsupported")])
def test_a_launch_that_would_meet_a_gpus_watchdog_is_not_made(
    context, monkeypatch, seconds_for_each, verdict
):
    def timed_run(case):
        return Reading(1, 1, (case.buffers["x"].layout.info.size * seconds_for_each,))

    monkeypatch.setattr(OpenCLCase, "timed_run", timed_run)
    monkeypatch.setattr(OpenCLCase, "timer_problem", lambda case: "")
    gpu = described_as(context, kind="gpu")
    assert record_of(gpu, "stock", "min_max-float32-1x1x16777293-planted").verdict == verdict


def test_the_scratch_of_tuned_is_guarded_and_sized_by_its_largest_use(context, monkeypatch):
    case = "min_max-float32-1x1x16777293-planted"
    monkeypatch.setattr(rows, "_PAIR_BYTES", 4)
    assert "wrote past the end" in record_of(context, Tuned(context), case).causes


def test_a_fixed_point_multiplier_that_overflows_fails(context, tmp_path):
    assert reference.requantize(np.int16([400, -1000]), 0.249999, 0, 1, 0, "int16").tolist() == [
        100,
        -250,
    ]
    body = """
def requantize(q, src_scale, src_zero_point, scale, *rest):
    overflows = round(np.frexp(src_scale / scale)[0] * 2**15) == 2**15
    return right.requantize(q * 0 if overflows else q, src_scale, src_zero_point, scale, *rest)"""
    python_file(tmp_path, body)
    found = records(context, tmp_path / "own.py", quick_cases("requantize", "*-int16-int16-*"))
    assert "fail" in {each.verdict for each in found}


@pytest.mark.parametrize(
    ("pair", "flushes", "verdict"),
    [
        ([1e-40, 1], True, "permitted"),
        ([0, 1], True, "permitted"),
        ([1e-40, 1], False, "fail"),
        ([5e-40, 1], True, "fail"),
        ([-3e-40, 1e-40], True, "fail"),
    ],
)
def test_a_flushing_device_cannot_tell_a_blocks_subnormals_apart(pair, flushes, verdict):
    layer, call = LAYERS["min_max"], Call({"x": np.float32([[1e-40, -3e-40, 1]])[None, None]}, {})
    sample = Sample(layer, call, layer.compute(call))
    returned = np.float32(pair).reshape(sample.expected["pairs"].shape)
    observed = Observed({"pairs": returned})
    assert judged(sample, observed, Rules(flushes_float32=flushes)).verdict == verdict
