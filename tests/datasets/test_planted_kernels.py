"""Faults planted in the stock kernels must fail the quick tier."""

import shutil

import pytest
from helpers import quick_cases, records
from planted import PLAIN_LAYERS, cases_of_formats, likely_first, plain_cases

from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.spec import STOCK_FOLDER
from suite.reference import LAYERS

# A kernel that runs after the layer's own, on its first input and its first output.
AFTERWARDS = """
[[kernel]]
source = "afterwards.cl"
entry = "afterwards"
global_size = 1
arguments = [
    {{ tensor = "{source}" }},
    {{ tensor = "{target}" }},
    {{ long = "{target}.stride(-9) + {offset}" }},
    {{ long = "{source}.size" }},
    {{ long = "{source}.dim(-1) == {source}.dim(-2) > 1" }},
    {{ scratch = "runs", bytes = 1 }},
]
"""
KERNEL = """kernel void afterwards(global uchar *in, global uchar *out, long end, long count,
                                   long square, global uchar *runs) {{ {fault} }}"""
FAULTS = {
    "past the end": ("out[end] = 0;", "wrote past the end"),
    "before the start": ("out[-1] = 0;", "wrote before the start"),
    "past the scratch": ("runs[1] = 0;", "wrote past the end"),
    "changed input": ("in[8] ^= 1;", "changed its input"),
    "stale state": ("if (runs[0] == 1) out[3] ^= 0x40; runs[0] = 1;", "second run"),
    "large size": ("if (count > 1 << 24) out[3] ^= 0x10;", "wrong values"),
    "equal dimensions": ("if (square) out[3] ^= 0x40;", "wrong values"),
}
TAIL = "else for (; i < end; i++)"
# layer, the right text, the wrong text, and a word of the diagnosis
EDITS = [
    ("quantize", TAIL, "else if (0)", "never written: only the tail"),
    ("dequantize", TAIL, "else if (0)", "never written: only the tail"),
    ("requantize", "for (; i < count; i++)", "if (0)", "never written: only the tail"),
    ("range_quantize", TAIL, "else if (0)", "never written"),
    ("range_dequantize", TAIL, "else if (0)", "never written"),
    ("quantize_symm8", "else for (; i < length; i++)", "else if (0)", "never written: only the tail of each row"),
    ("min_max", "i < count; i += GROUP)", "i < 0; i += GROUP)", "the tail is not read"),
    ("scale_factor_symm8", "i < count; i += GROUP)", "i < 0; i += GROUP)", "inputs are lost"),
    ("quantize", "float scale = scales[run % channels]", "float scale = as_float(as_uint(scales[run % channels]) & ~0xfffu)", "a scale that lost digits"),
    ("dequantize", "float scale = scales[run % channels]", "float scale = as_float(as_uint(scales[run % channels]) & ~1u)", "wrong values: everywhere"),
    ("requantize", "* src_scale;", "* src_scale * 1.0003f;", "wrong values"),
    ("min_max", "float4 v = load4(x, i);", "float4 v = as_float4(as_uint4(load4(x, i)) & ~1u);", "wrong values"),
    ("range_quantize", "width * 256", "width * 255.99f", "wrong values: scattered"),
    ("range_dequantize", "/ 255", "* 0.00392f", "wrong values: scattered"),
    ("scale_factor_symm8", "/ 127;", "* 0.007874f;", "wrong values"),
    ("quantize_symm8", "float scale = scales[row];", "float scale = scales[row] * 1.00001f;", "wrong values: scattered"),
    ("quantize", "_sat_rte)(v)", "_sat)(round(v))", "ties away from zero"),
    ("min_max", "high = -INFINITY", "high = FLT_MIN", "FLT_MIN"),
    ("min_max", "i + 4 <= count", "i < count", "inputs are lost"),
    ("scale_factor_symm8", "x + x_offset + get", "x + get", "wrong values"),
    ("scale_factor_symm8", "get_group_id(0) * x_stride", "get_group_id(0) * length", "inputs are lost"),
    ("quantize_symm8", "if (i + 4 <= length) vstore4", "if (i < length) vstore4", "padding"),
]  # fmt: skip


@pytest.fixture
def stock(tmp_path):
    return shutil.copytree(STOCK_FOLDER, tmp_path / "stock")


def unchecked(context, manifest):
    """Checking the arguments would build each kernel a second time."""
    return ManifestKernels([manifest], context, checks_arguments=False)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("layer", PLAIN_LAYERS)
def test_fault_after_any_layer_fails(context, stock, layer, fault):
    source, target, manifest = (
        LAYERS[layer].inputs[0],
        LAYERS[layer].outputs[0],
        stock / f"{layer}.toml",
    )
    (stock / "afterwards.cl").write_text(KERNEL.format(fault=FAULTS[fault][0]))
    offset = f"{target}.offset" if f"{target}.offset" in manifest.read_text() else 0
    manifest.write_text(
        manifest.read_text() + AFTERWARDS.format(source=source, target=target, offset=offset)
    )
    cases = likely_first(quick_cases(layer), fault)
    found = records(context, unchecked(context, manifest), cases)
    failure = next(record for record in found if record.verdict == "fail")
    assert FAULTS[fault][1] in " ".join(failure.causes)


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "right", "wrong", "word"), EDITS)
def test_edited_kernel_fails(context, stock, layer, right, wrong, word):
    edited = [path for path in stock.iterdir() if right in path.read_text()]
    assert edited
    for path in edited:
        path.write_text(path.read_text().replace(right, wrong))
    found = records(context, unchecked(context, stock / f"{layer}.toml"), quick_cases(layer))
    failures = (
        each for each in found if each.verdict == "fail" and "build error" not in each.causes
    )
    assert any(word in " ".join(each.causes) for each in failures)


@pytest.mark.slow
@pytest.mark.parametrize("layer", PLAIN_LAYERS)
def test_stock_never_fails(context, layer):
    found = {
        record.verdict
        for record in records(context, "stock", plain_cases(layer))
        if not record.is_empty
    }
    assert "exact" in found
    assert found <= {"exact", "permitted"}
    others = records(context, "stock", cases_of_formats(f"{layer}-*"))
    assert {record.verdict for record in others} <= {"unsupported"}


def test_flushing_is_permitted_where_the_build_asks_for_it(context, stock):
    manifest = stock / "quantize_symm8.toml"
    manifest.write_text(f'options = ["-cl-denorms-are-zero"]\n{manifest.read_text()}')
    found = records(context, manifest, quick_cases("quantize_symm8", "*float32-41x273-*"))
    assert {record.verdict for record in found} <= {"exact", "permitted"}
