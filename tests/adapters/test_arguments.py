"""A manifest's arguments against its kernel's parameters."""

import contextlib
import time

import pyopencl as cl
import pytest
from helpers import TIES, example_manifest, record_of

from suite.adapters.interface import outline_of
from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.spec import STOCK_FOLDER
from suite.backend import opencl as runtime
from suite.datasets.families import case_of
from suite.datasets.family import SMOKE
from suite.datasets.selection import Selection
from suite.errors import UnsupportedError
from suite.impl import Context

SMALL = "quantize-float32-int8-2048-s0.25-z3-ties"


def with_parameter(declaration, argument, head=""):
    """The edits that add a sixth, which the kernel does not use."""
    return (
        ("int n)", f"int n, {declaration})"),
        ('{ int = "x.size" },', f'{{ int = "x.size" }}, {argument},'),
        ("kernel void", f"{head}\nkernel void"),
    )


@pytest.mark.parametrize(
    ("edits", "index", "declared", "given"),
    [
        ([("{ int = \"x.", "{ long = \"x.")], 4, "int n", "a value of type long"),
        ([("{ int = \"zero", "{ float = \"zero")], 3, "int zero_point", "a value of type float"),
        ([("float = \"scale\"", "int = 1")], 2, "float scale", "a value of type int"),
        ([('"x" }', '"x", image = "float" }')], 0, "global float* x", "an image1d_buffer_t over x"),
        ([('tensor = "q"', "local = 4")], 1, "global char* q", "local memory"),
        ([('tensor = "q"', "ulong = 8")], 1, "global char* q", "a value of type ulong"),
        (with_parameter("long a", '{ tensor = "x" }'), 5, "long a", "the buffer of x"),
        (with_parameter("local int *a", '{ tensor = "x" }'), 5, "local int* a", "the buffer of x"),
        (with_parameter("image2d_t a", '{ tensor = "x" }'), 5, "image2d_t a", "the buffer of x"),
        (with_parameter("image2d_t a", '{ tensor = "x", image = "float" }'), 5, "image2d_t a", "an image1d_buffer_t over x"),
        (with_parameter("real a", "{ int = 1 }", "typedef float real;"), 5, "real a", "a value of type int"),
    ],
)  # fmt: skip
def test_a_wrong_argument_is_named(context, tmp_path, edits, index, declared, given):
    record = record_of(context, example_manifest(tmp_path, *edits), SMALL)
    assert record.verdict == "fail"
    assert record.headline == f"argument {index} of quantize is `{declared}`, and is given {given}"


def test_arguments_that_work_are_accepted(context, tmp_path):
    pairs = {
        "uint other_sign": "{ int = 1 }",
        "uchar4 packed": "{ uint = 1 }",
        "int3 three": '{ int4 = "[1, 2, 3, 0]" }',
        "ushort half_bits": "{ half = 1.5 }",
        "uint float_bits": "{ float = 1.5 }",
        "global float *absent": "{ ulong = 0 }",
        "global void *untyped": '{ tensor = "x" }',
        "constant uchar *table": '{ constant = "[1, 2]", type = "int" }',
        "floats named": '{ tensor = "x" }',
        "Pair pair": '{ int2 = "[1, 2]" }',
        "local int *shared": "{ local = 4 }",
    }
    head = "typedef global float *floats; typedef struct { int a, b; } Pair;"
    edits = with_parameter(", ".join(pairs), ", ".join(pairs.values()), head)
    use = "  int i =", "  if (as_float(float_bits) != 1.5f) return;\n  int i ="
    assert record_of(context, example_manifest(tmp_path, *edits, use), SMALL).verdict == "exact"


def test_a_driver_that_tells_nothing_still_has_its_refusal_placed(context, tmp_path, monkeypatch):
    monkeypatch.setattr(Context, "parameters", lambda self, launch: None)
    assert record_of(context, example_manifest(tmp_path), TIES).verdict == "exact"
    record = record_of(context, example_manifest(tmp_path, ('{ int = "x.', '{ long = "x.')), TIES)
    assert record.headline.startswith("argument 4 of quantize is given a value of type long: ")


def test_asking_changes_neither_the_timed_program_nor_its_build_time(
    context, tmp_path, monkeypatch
):
    now, options_seen, build = [0.0], [], runtime.built

    def built(program, device, options):
        options_seen.append(tuple(options))
        now[0] += 1
        return build(program, device, options)

    monkeypatch.setattr(runtime, "built", built)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    fresh = Context(context.device)
    kernels = ManifestKernels([example_manifest(tmp_path)], fresh)
    (launch,) = kernels.prepare(outline_of(case_of(SMALL))).launches
    assert (options_seen, fresh.clock()) == ([(), ("-cl-kernel-arg-info",)], 1)
    options = fresh.kernel(launch).program.get_build_info(
        fresh.device, cl.program_build_info.OPTIONS
    )
    assert "arg-info" not in options


def test_stocks_own_arguments_are_right(context):
    kernels = ManifestKernels(sorted(STOCK_FOLDER.glob("*.toml")), context)
    checked = set()
    experts = Selection(globs=("matmul_gguf_experts-q[48]_0-*",))  # `smoke` may have other formats
    for case in Selection(SMOKE).validation_cases() + experts.validation_cases():
        with contextlib.suppress(UnsupportedError):
            plan = kernels.plan(outline_of(case))
            if not checked >= (own := {(case.layer, launch.entry) for launch in plan.all_launches}):
                checked |= own
                kernels.prepare(outline_of(case))
    assert {layer for layer, _ in checked} == kernels.layers
