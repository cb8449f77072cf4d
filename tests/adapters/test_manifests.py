import shutil

import pytest
from helpers import ROOT, TIES, example_manifest, quick_cases, record_of, records
from made_runs import made_run, terminal_text

from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.manifest.planning import _literal
from suite.adapters.manifest.reading import load_manifest
from suite.errors import InputError
from suite.harness.sample import sample_of
from suite.sources import read_source

LAST = 'global_size = "ceil_div(x.size, 4)"'
TYPES = 'output_types = ["int8"]'
REGULAR = "quantize-float32-int8-3x21x64x128-s0.012345678-z3-random"


@pytest.fixture
def edited(tmp_path):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "my kernels")

    def edit(old, new, name="quantize.toml"):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))
        return folder / "quantize.toml"

    return edit


def test_the_example_has_the_fault_that_the_manual_says(context):
    found = records(context, ROOT / "examples/quantize.toml", quick_cases("quantize"))
    summary = terminal_text(made_run(None, list(found)), passed=False)
    assert "  ties away from zero, only in the tail  [quantize]" in summary
    assert all("ties away" in line for line in summary.splitlines() if "[quantize]" in line)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('layer = "quantize"', 'layer = "quantise"', "layer: 'quantise' is none of"),
        ('"quantize.cl"', '"nonesuch.cl"', "source: cannot read"),
        ("entry =", "entyr =", r"unknown field `entyr`.*kernel\[0\].*there are entry, arguments"),
        ("layer =", "size = 1\nlayer =", "unknown field `size`. The keys there are layer, "),
        (TYPES, f"{TYPES}\ninclude = []", "at `supports`. The keys there are input_types, "),
        (TYPES, f"{TYPES}\nvalues = {{ most = 1 }}", "there are min, max, "),
        (LAST, f"{LAST}\n[tensors]\nx = {{ pad = 4 }}", "there are order, pad_to$"),
        (LAST, f"{LAST}\ndefines = {{ A = {{ if = 1 }} }}", "there are value, when$"),
        ('["float32"]', '["float7"]', "supports.input_types: unknown type"),
        (TYPES, "", "supports.output_types: quantize needs it"),
        (TYPES, f'{TYPES}\nformats = ["q5_9"]', "supports.formats: format is 'q5_9'"),
        ('layer = "quantize"', 'layer = "quantize_gguf"', "supports.formats: quantize_gguf needs"),
        ('tensor = "q"', 'tensor = "y"', r"kernel\[0\].arguments\[1\]: 'y' is none of"),
        ('float = "scale"', 'real = "scale"', r"arguments\[2\]: it needs just one of"),
        ('"zero_point"', '"zero"', r"arguments\[3\]: int: unknown name zero"),
        ("x.size, 4)", "x.size, 4", r"kernel\[0\].global_size: .* is no expression"),
        ("ceil_div(x.size, 4)", "__import__('os').getpid()", "unknown (name|attribute)"),
        ("ceil_div(x.size, 4)", "x.__class__", "unknown attribute __class__"),
        ("[supports]", "[supports", "line 4"),
    ],
)
def test_a_mistake_names_its_key(edited, old, new, message):
    with pytest.raises(ValueError, match=message):
        load_manifest(edited(old, new))


@pytest.mark.parametrize(
    ("old", "new", "verdict", "words"),
    [
        ("x.size, 4)", "x.size, 0)", "fail", "kernel[0].global_size"),
        ("ceil_div(x.size, 4)", "9 ** 9 ** 9", "fail", "cannot be evaluated"),
        ('int = "x.size"', 'char = "x.size"', "fail", "gives 25974, which is no char"),
        ('    { int = "x.size" },\n', "", "fail", "takes 5 arguments, and is given 4"),
        ('entry = "quantize"', 'entry = "other"', "fail", "no kernel is named other"),
        (LAST, f"{LAST}\nlocal_size = 1000", "fail", "does not divide"),
        (LAST, f"{LAST}\ndefines = {{ A = \"'1 -Werror'\" }}", "fail", "defines.A"),
        (TYPES, f'{TYPES}\nwhen = "x.rank == 2"', "unsupported", "x.rank == 2"),
        (TYPES, f"{TYPES}\nvalues = {{ max = 1 }}", "unsupported", "supports.values"),
        (TYPES, f"{TYPES}\naxes = [0]", "unsupported", "supports.axes"),
        (TYPES, 'output_types = ["QASYMM8"]', "unsupported", "no int8"),
    ],
)
def test_what_depends_on_the_case(context, edited, old, new, verdict, words):
    record = record_of(context, edited(old, new), TIES)
    assert record.verdict == verdict
    assert words in record.detail


def test_a_build_failure_shows_the_log_with_the_users_own_lines(context, edited):
    record = record_of(context, edited("int4 whole", "int5 whole", "quantize.cl"), TIES)
    assert record.causes == ("build error",)
    assert "quantize.cl:5" in record.headline


def test_a_scale_passed_as_a_macro_loses_nothing(context, edited):
    edited("/ scale", "/ SCALE", "quantize.cl")
    manifest = edited(LAST, f'{LAST}\ndefines = {{ SCALE = "scale" }}')
    assert record_of(context, manifest, REGULAR).verdict == "exact"
    assert [_literal(v) for v in (0.0, 1.0, -0.375, 2.0**-149)] == [
        "0x0p+0f",
        "0x1p+0f",
        "-0x1.8p-2f",
        "0x1p-149f",
    ]


def test_files_as_windows_saves_them(context, edited):
    manifest = edited('"quantize.cl"', "'.\\quantize.cl'")
    for path in (manifest, manifest.with_suffix(".cl")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert record_of(context, manifest, REGULAR).verdict == "exact"


def test_a_kernel_in_utf16_is_refused(tmp_path):
    (tmp_path / "wide.cl").write_text("kernel void k() {}", encoding="utf-16")
    with pytest.raises(InputError, match=r"wide\.cl .* save it as UTF-8"):
        read_source(tmp_path / "wide.cl")


def test_headers_are_written_in(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/a.h").write_text('#pragma once\n#include "a.h"\nint from_a; /* a */')
    (tmp_path / "k.cl").write_text('/*\n#include "a.h"\n*/\n#include <a.h>\n#include "absent.h"\n')
    source = read_source(tmp_path / "k.cl", [tmp_path / "inc"])
    assert source.count("int from_a;") == 1
    assert '#include "absent.h"' in source


def test_alignment_holds_in_the_benchmark_too(context, edited):
    edited(TYPES, f"{TYPES}\nalignment = 16")
    kernels = ManifestKernels([edited('int = "x.size"', 'int = "x.stride(-2)"')], context)
    problem = sample_of(quick_cases("quantize", TIES)[0], 0).problem(for_timing=True)
    assert kernels.plan(problem).layouts["x"].strides[-2] % 16 == 0


def test_opencl_cs_type_names_mean_what_they_do_there(context, tmp_path):
    manifest = example_manifest(tmp_path, ('"float32"', '"float"'), ('"int8"', '"char"'))
    assert record_of(context, manifest, TIES).verdict == "exact"
