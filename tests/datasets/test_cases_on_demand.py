"""Ids that no tier lists, cases drawn for a narrow kernel, and the types that --shape covers."""

import random
import re

import pytest
from helpers import ROOT, TIES, clquant, command, example_manifest, records, stored_run, validation

from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.spec import parse_specs
from suite.datasets import shapes
from suite.datasets.drawing import varied
from suite.datasets.families import FAMILIES, case_of
from suite.datasets.selection import Selection
from suite.errors import InputError
from suite.reference.gguf.operands import FORMATS
from suite.tensor.types import CODES, FLOATS, READABLE_CODES

UNLISTED = "quantize-float16-int8-11x9-s0.50-axis-1-half_away-ties"
# Symmetric int8 on the last axis. Its fault needs more than 40 channels.
WEIGHTS_KERNEL = """
kernel void weights(global const float *x, global char *q, global const float *scale, uint n) {
    const size_t i = get_global_id(0);
    q[i] = convert_char_sat_rte(x[i] / scale[CHANNEL]);
}
"""
WEIGHTS = """
layer = "quantize"
source = "weights.cl"
options = ["-cl-fp32-correctly-rounded-divide-sqrt"]
[supports]
input_types = ["float32"]
output_types = ["int8"]
axes = [-1]
values = { nan = false }  # drivers may convert a NaN to any code
when = ["max(zero_point) == 0 == min(zero_point)", "%s"]
[kernel]
entry = "weights"
global_size = "x.size"
arguments = [
    { tensor = "x" }, { tensor = "q" }, { constant = "scale", type = "float" }, { uint = "channels" },
]
"""


def weights_manifest(folder, channel="i % n", when="True"):
    (folder / "weights.cl").write_text(WEIGHTS_KERNEL.replace("CHANNEL", channel))
    (folder / "weights.toml").write_text(WEIGHTS % when)
    return folder / "weights.toml"


def extras(context, path, selection=None, stage="validation", seed=0):
    specs = parse_specs([str(path)])
    return list(extra_cases(specs, selection or Selection(), stage, context.info, seed))


@pytest.mark.slow
def test_an_id_that_no_tier_lists_runs_in_both_stages(tmp_path):
    options = f"--case={UNLISTED}", "--impl=tuned", "--rounds=1", f"--out={tmp_path}"
    assert command("suite", "run", *options).returncode == 0
    own = [each for each in stored_run(tmp_path).records.values() if each.impl == "tuned"]
    assert [(each.stage, each.case, each.verdict) for each in own] == [
        (stage, UNLISTED.replace("0.50", "0.5"), "exact") for stage in ("validation", "benchmark")
    ]


@pytest.mark.parametrize(
    ("case_id", "message"),
    [
        ("quantise-float32", "'quantise' is no layer"),
        ("quantize-float32-int9-7-s1-ties", "found 'int9', expected the output's type"),
        ("quantize-float32-int8-7by3-s1-ties", "found '7by3', expected the shape"),
        ("quantize-float32-int8-7-s1-axisx-ties", "found 'axisx', expected a zero point"),
        ("quantize-float32-int8-7-s1-tie", "found 'tie', expected"),
        ("quantize-float32-int8-7-s1", "found the end, expected"),
        ("quantize-float32-int8-7-s1-ties-z3", "'z3' follows the pattern"),
        ("quantize-float32-int8-7-ties", "needs a scale"),
        ("quantize-float32-int8-7-s1e99-ties", "scale is 1e+99"),
        ("quantize-float32-int8-7-s1-z128-ties", "zero_point is 128"),
        ("quantize-float32-int8-7-s1-axis1-ties", "axis1 is no axis of shape (7,)"),
        ("quantize-int8-int8-7-s1-ties", "x has type int8"),
        ("quantize-float32-int8-999999x999999-s1-ties", "2^36 elements"),
        ("quantize-float32-int8-7-calibrated-w", "no --tensors file"),
        ("min_max-float32-7-random", "rank must be 3"),
        ("quantize_gguf-float32-q4_0-33-ties", "multiple of 32"),
    ],
)
def test_a_malformed_id_gets_the_part_that_is_wrong(case_id, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Selection(globs=(case_id,)).check()


def test_the_command_refuses_a_malformed_id(tmp_path):
    done = clquant("run", "--case=quantize-float32-int9-7-s1-ties", f"--out={tmp_path}/out")
    assert (done.exit_code, "'int9'" in done.output) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("layer", FAMILIES)
def test_any_well_formed_id_parses_back_and_can_be_made(layer):
    rng, made = random.Random(0), 0
    donors = [c for c in Selection("full", (layer,)).validation_cases() if c.size < 1 << 15]
    for _ in range(400):
        case = varied(rng.choice(donors), rng.choice(donors), [0, 1, 2], rng)
        try:
            case = case_of(case.id)
        except InputError:
            continue
        if case.size < 1 << 15:
            made += 1
            call = case.call(draw=made % 2)
            for infos, arrays in ((case.inputs, call.inputs), (case.outputs, case.expected(call))):
                found = {name: (each.shape, each.dtype) for name, each in arrays.items()}
                assert found == {n: (each.shape, each.dtype) for n, each in infos.items()}, case.id
    assert made > 50


@pytest.mark.slow
@pytest.mark.parametrize(
    "when",
    ["True", "x.rank == 4 and channels % 96 == 0 and x.dim(-2) == 3", "x.shape == (1, 24, 24, 3)"],
)
def test_a_narrow_kernel_gets_thirty_cases(context, tmp_path, when):
    path = weights_manifest(tmp_path, when=when)
    drawn = extras(context, path)
    cases = [*Selection(layers=("quantize",)).validation_cases(), *drawn]
    verdicts = [each.verdict for each in records(context, path, cases) if each.is_evidence]
    assert (len(verdicts) >= 30, set(verdicts)) == (True, {"exact"})
    assert len({case.pattern for case in drawn}) >= 3
    assert drawn == extras(context, path) != extras(context, path, seed=1)


@pytest.mark.slow
def test_a_broken_narrow_kernel_fails_and_a_drawn_case_replays(tmp_path):
    path = weights_manifest(tmp_path, "i % n % 64", "channels % 96 == 0")
    assert validation(tmp_path / "out", f"--impl={path}").returncode == 1
    failed = [
        each for each in stored_run(tmp_path / "out").records.values() if each.verdict.fails()
    ]
    assert len(failed) >= 15
    assert f"--case {failed[0].case}" in failed[0].replay


@pytest.mark.slow
def test_thin_evidence_is_said(tmp_path):
    path = example_manifest(tmp_path, ("[supports]", '[supports]\nwhen = "x.size > 1 << 24"'))
    done = validation(tmp_path / "out", f"--impl={path}")
    assert done.returncode == 0
    assert re.search("Thin evidence: quantize took only 1 of the 30 cases of quantize", done.stdout)


@pytest.mark.slow
def test_smoke_times_a_product_in_any_format_and_says_how_little_it_judged(tmp_path):
    path = ROOT / "suite/adapters/stock/matmul_q8_0.toml"
    done = command(
        "suite", "run", f"--impl={path}", "--tier=smoke", "--rounds=1", "--out", tmp_path
    )
    assert (done.returncode, "Thin evidence" in done.stdout) == (0, True)
    assert any(
        each.timing and "-q8_0-" in each.case for each in stored_run(tmp_path).records.values()
    )


def test_the_reason_for_no_evidence_is_counted_once(tmp_path):
    path = example_manifest(tmp_path, ("[supports]", '[supports]\nwhen = "x.size == 7"'))
    done = validation(tmp_path / "out", f"--impl={path}", f"--case={TIES}")
    assert re.search(r"The reasons:\n +1  ", done.stdout)


def test_a_kernel_that_takes_enough_gets_no_more(context, tmp_path):
    assert extras(context, example_manifest(tmp_path)) == []


def test_a_narrow_kernel_is_timed_at_a_large_size_and_on_the_users_shape(context, tmp_path):
    path = weights_manifest(tmp_path, when="channels > 3 and x.rank == 2")
    assert [case.size >= 1 << 24 for case in extras(context, path, stage="benchmark")] == [True]
    (case,) = extras(context, path, Selection(shapes=((5, 9),)), "benchmark")
    assert case.id == "quantize-float32-int8-5x9-s0.012345678-axis1-random"


def test_a_shape_covers_every_type_and_format(context):
    selection = Selection(shapes=((4, 256),))
    for cases in (selection.validation_cases(), selection.benchmark_cases(context.info)):

        def met(layer, field, cases=cases):
            return {getattr(case, field) for case in cases if case.layer == layer}

        assert met("quantize", "out_dtype") == {*CODES}
        assert met("dequantize", "dtype") == {*READABLE_CODES}
        assert met("dequantize_gguf", "format") == {*FORMATS}
        for layer in ("quantize", "quantize_symm8", "dynamic_quantize", "quantize_gguf"):
            assert met(layer, "dtype") == {*FLOATS}


def test_each_dimension_passes_sixteen_bits_and_each_axis_has_symmetric_parameters():
    cases = Selection(layers=("quantize",)).validation_cases()
    for axis in range(4):
        sizes = {case.shape[axis] for case in cases if len(case.shape) == 4}
        assert {1, 32, 33, 32800, 65569} <= sizes
        per_axis = (case for case in cases if case.shape == shapes.RAGGED and case.axis is not None)
        assert any(case.axis % 4 == axis and not case.zero_point for case in per_axis)
