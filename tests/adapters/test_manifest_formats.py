"""Manifests and Python files on packed types, float codes, blocks, GGUF and the hybrid product."""

import pytest
from format_kernels import CASES, manifest_for
from helpers import ROOT, quick_cases, records
from planted import cases_of_formats


@pytest.mark.parametrize("layer", CASES)
def test_a_right_kernel_is_exact(context, tmp_path, layer):
    found = records(context, manifest_for(tmp_path, layer), quick_cases(layer, CASES[layer]))
    assert {record.verdict for record in found} == {"exact"}


def test_a_packed_fault_is_named(context, tmp_path):
    manifest = manifest_for(tmp_path, "quantize", "<< 4 * half_byte", "<< 4 * !half_byte")
    (record, *_) = records(context, manifest, quick_cases("quantize", CASES["quantize"]))
    assert record.verdict == "fail"
    assert "packed with the high bits first" in record.causes


def test_other_formats_are_unsupported(context, tmp_path):
    cases = quick_cases("dequantize_gguf", "*-q4_k-256-*")
    (record,) = records(context, manifest_for(tmp_path, "dequantize_gguf"), cases)
    assert (record.verdict, record.detail) == ("unsupported", "supports.formats has no q4_k")


@pytest.mark.parametrize("name", ["stock", "examples/quantize.toml", "examples/reciprocal.py"])
def test_what_knows_nothing_of_them_is_unsupported(context, name):
    cases = cases_of_formats("*-5x67-*") + cases_of_formats("*-31-*") + cases_of_formats("*-32-*")
    found = records(context, name if name == "stock" else ROOT / name, cases)
    assert {record.verdict for record in found} == {"unsupported"}
