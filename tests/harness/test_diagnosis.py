"""A name is true, or it is not given."""

import dataclasses
import shutil

import pytest
from helpers import (
    TIES,
    example_manifest,
    python_file,
    quick_cases,
    record_of,
    records,
    replayed,
    stored_run,
    validation,
)

from suite.adapters.spec import STOCK_FOLDER
from suite.reference import LAYERS

DESCRIPTIONS = ("wrong values", "never written")


def failures(context, folder, body, layer, glob="*"):
    python_file(folder, body)
    cases = [case for case in quick_cases(layer, glob) if case.size < 1 << 17]
    return [each for each in records(context, folder / "own.py", cases) if each.verdict == "fail"]


def causes_of(found):
    return {cause for record in found for cause in record.causes}


@pytest.mark.slow
def test_a_scale_cached_by_shape_is_blamed_on_the_earlier_case_and_replays(tmp_path):
    body = """
scales = {}
def quantize(x, scale, *rest): return right.quantize(x, scales.setdefault(x.shape, scale), *rest)"""
    options = (
        python_file(tmp_path, body),
        "--case=quantize-float32-int8-2x37x13x27-s0.[257]*-z3-[te]*",
    )
    validation(tmp_path / "out", *options)
    found = [
        each for each in stored_run(tmp_path / "out").stage("validation") if each.verdict == "fail"
    ]
    assert causes_of(found) == {"wrong only after other cases"}
    assert f"Run alone and afresh, it passes. It fails after {TIES}" in found[-1].detail
    assert replayed(found[-1], tmp_path).records[found[-1].key].verdict == "fail"


def test_a_fault_in_the_second_draws_data_is_not_called_state(context, tmp_path):
    (case,) = quick_cases("quantize", TIES)
    body = f"""
def quantize(x, *rest): return right.quantize(x, *rest) ^ (x.flat[0] == {case.call(0, 1).inputs["x"].flat[0]})"""
    (record,) = failures(context, tmp_path, body, "quantize", TIES)
    assert record.causes == ("wrong values: everywhere",)
    assert "it fails on this data too" in record.detail


def test_rounding_twice_is_not_called_ties_away(context, tmp_path):
    body = """
def requantize(q, src_scale, src_zero_point, scale, zero_point, dtype):
    halves = (q.astype("f4") - src_zero_point) * np.float32(2 * src_scale / scale)
    halves = np.trunc(halves + np.copysign(0.5, halves))
    return right.quantize(halves, 2, zero_point, dtype, rounding="half_away")"""
    found = failures(context, tmp_path, body, "requantize", "*-int16-int16-*")
    assert found
    assert all(cause.startswith(DESCRIPTIONS) for cause in causes_of(found))


def test_the_example_is_named_from_its_two_wrong_elements(context):
    record = record_of(context, "examples/quantize.toml", TIES)
    assert (record.mismatches, record.causes) == (2, ("ties away from zero, only in the tail",))


@pytest.mark.slow
def test_a_kernels_fault_is_named_despite_its_inexact_division(context, tmp_path):
    edits = ("_sat_rte", "_sat"), ("(rint(", "(trunc("), ("/ scale", "* (1 / scale)")
    assert record_of(context, example_manifest(tmp_path, *edits), TIES).causes == ("truncation",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "kept", "positions"),
    [
        ("scale_factor_symm8", "n % 9 != 8", "positions 8, 17, 26,"),
        (
            "scale_factor_symm8",
            "(n % 8 == 0) | (n >= n.size // 8 * 8)",
            "positions 1 to 7, 9 to 15,",
        ),
        ("quantize_symm8", "n % 9 != 8", "positions 8, 17, 26,"),
        ("dynamic_quantize", "n % 9 != 8", "positions 8, 17, 26,"),
        ("hybrid_fully_connected", "n != 40", "positions 40 in rows of 67"),
    ],
)
def test_a_reduction_is_told_which_inputs_it_lost(context, tmp_path, layer, kept, positions):
    body = f"""
def {layer}(x, *rest):
    n = np.arange(x.size).reshape(x.shape) if "dynamic" in "{layer}" else np.arange(x.shape[-1])
    return right.{layer}(np.where({kept}, x, x.dtype.type(0)), *rest)"""
    found = failures(context, tmp_path, body, layer, "*-float32-*[37]-*[dt]")
    assert any(positions in each.headline for each in found)
    assert all(cause.startswith(("inputs are lost", "wrong values")) for cause in causes_of(found))
    if layer == "scale_factor_symm8":
        assert causes_of(found) <= {"inputs are lost", "wrong values"}


def test_a_nan_that_drops_other_elements_is_named(context, tmp_path):
    body = """
def scale_factor_symm8(x):
    since_last_nan = np.cumsum(np.isnan(x)[..., ::-1], -1)[..., ::-1] == 0
    return right.scale_factor_symm8(np.where(since_last_nan, x, x.dtype.type(0)))"""
    found = failures(context, tmp_path, body, "scale_factor_symm8", "*-float32-*")
    assert causes_of(found) == {"a NaN makes the reduction lose other elements"}


@pytest.mark.slow
def test_a_fused_product_is_not_called_inexact_division(context, tmp_path):
    stock = shutil.copytree(STOCK_FOLDER, tmp_path / "stock")
    source = (stock / "ranged.cl").read_text()
    source = source.replace(
        "convert_float4(vload4(0, q + i)) * step + low",
        "fma(convert_float4(vload4(0, q + i)), step, low)",
    )
    source = source.replace("q[i] * step + low", "fma(q[i], step, low)")
    source = source.replace(
        "(pairs[2 * block + 1] - low) / 255", "(double)(pairs[2 * block + 1] - low) / 255"
    )
    (stock / "ranged.cl").write_text(source)
    found = records(context, stock / "range_dequantize.toml", quick_cases("range_dequantize"))
    assert causes_of(found) == {"fused multiply-add"}


def test_a_gguf_failure_shows_the_blocks_scale_and_code(context, tmp_path):
    body = """
def dequantize_gguf(data, format):
    blocks = data.reshape(-1, 18)
    d = blocks[:, :2].copy().view("f2")
    low, high = d.astype("f4") * (blocks[:, 2:] & 15), (d / np.float16(16)).astype("f4") * (blocks[:, 2:] & 240)
    return (np.hstack([low, high]) - 8 * d.astype("f4")).reshape(*data.shape[:-1], data.shape[-1] // 18 * 32)"""
    found = failures(context, tmp_path, body, "dequantize_gguf", "*-q4_0-*")
    assert causes_of(found) == {"the high nibbles' scale, d / 16, underflows in float16"}
    assert all(": scale " in each.detail and ", code " in each.detail for each in found)


def test_a_variant_that_raises_is_the_suites_error(context, monkeypatch):
    def broken(**arguments):
        raise ValueError("a mistake in the variant")

    monkeypatch.setitem(
        LAYERS, "quantize", dataclasses.replace(LAYERS["quantize"], variants=[("x", broken)])
    )
    from suite.harness.sample import _cached_sample

    _cached_sample.cache_clear()
    with pytest.raises(ValueError, match="a mistake in the variant"):
        record_of(context, "examples/quantize.toml", TIES)
    _cached_sample.cache_clear()
