"""The kernel variants that this device would not choose for itself."""

import msgspec
import numpy as np
import pytest
from helpers import quick_cases, records
from programs import covering, designs, launches_of

from suite.adapters.tuned import Tuned
from suite.backend.launch import scratch_sizes
from suite.datasets.affine import sweeps
from suite.datasets.families import case_of
from suite.datasets.rows import ANY_SHAPE_PATTERNS
from suite.datasets.selection import Selection
from suite.harness.sample import sample_of
from suite.impl.catalog import DESIGNS, PARAMETERS
from suite.impl.tuning import target_for
from suite.impl.tuning.entries import Entry
from suite.tensor import TensorInfo

SMALL_GROUPS = {f"{kind.skeleton}.group": 4 for kind in PARAMETERS}
CASES = [
    *quick_cases("quantize", "quantize-float32-int8-2x37x13x27-*z3-[tehsn][!a]*"),
    *quick_cases("quantize", "*-float32-int8-301x5x3-*"),
    *quick_cases("range_quantize", "*-41x3x7x13-*"),
    *quick_cases("range_dequantize", "*-41x3x7x13-*"),
    *quick_cases("quantize_symm8", "*-float32-41x273-*"),
    *quick_cases("quantize_symm8", "*-float32-7x262335-nan"),
    *quick_cases("quantize_symm8", "*-float32-40x3-[nm]*"),
    *quick_cases("quantize", "quantize-float32-float8_e5m2-5x11x27-*[sn]"),
    *quick_cases("dynamic_quantize", "*-float32-5x11x27-*"),
    *quick_cases("quantize_gguf", "*-float32-*-47x96-*"),
    *quick_cases("hybrid_fully_connected", "*-float32-*x67-*"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "changes"),
    [
        (["soft-divide"], {}),
        (["soft-divide", "no-fma"], {}),
        (["soft-divide", "portable-dot"], {"build.divide": "doubles"}),
        (["gpu-shape"], SMALL_GROUPS | {"build.index_bits": 64}),
        (["cpu-shape"], {"build.prefetch": "all", "build.stores": "around"}),
        (["cpu-shape"], {"build.prefetch": "all", "build.stores": "through"}),
    ],
    ids=["soft divide", "integer divide", "doubles", "small GPU groups", "streamed", "prefetched"],
)
def test_variant_is_exact(context, options, changes):
    shape = target_for(context.info, options).work_shape
    tuned = Tuned(context, options, [Entry(settings={"shape": shape, **changes})])
    assert {record.verdict for record in records(context, tuned, CASES)} == {"exact"}


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "width"), [("cpu", 4), ("cpu", 8), ("gpu", 8), ("gpu", 16)])
def test_every_kernel_is_right_at_another_vector_width(request, shape, width):
    is_avx2 = (shape, width) == ("cpu", 8)  # many users build just this, with the optimizer
    context = request.getfixturevalue("context" if is_avx2 else "unoptimized")
    settings = {"build.prefetch": "all"} if shape == "cpu" else {}
    tuned = Tuned(context, (), [Entry(settings=settings | {"shape": shape, "build.width": width})])
    cases, plans = zip(*covering(tuned.target), strict=True)
    widened = {
        launch.entry for plan in plans for launch in plan if f"-DWIDTH={width}" in launch.options
    }
    assert widened >= {"quantize", "dequantize_gguf", "min_max", "rescale", "quantize_activations"}
    for record in records(context, tuned, cases):
        assert record.verdict == "exact" or record.is_unavoidable, record.case


@pytest.mark.parametrize(
    ("changes", "lacks", "around_cache"),
    [
        ({}, ["AVX512_ICL", "AVX512_SPR"], False),
        ({}, ["AVX512_SPR"], True),
        ({"compute_units": 48}, ["AVX512_ICL"], True),
        ({"float_width": 8}, ["AVX512_ICL"], True),
        ({"vendor": "AuthenticAMD"}, ["AVX512_ICL"], True),
    ],
    ids=["Skylake", "Ice Lake", "whole socket", "no AVX-512", "AMD"],
)
def test_only_a_few_cores_of_an_older_xeon_write_through_the_cache(
    context, changes, lacks, around_cache
):
    xeon = {"kind": "cpu", "vendor": "GenuineIntel", "float_width": 16, "compute_units": 2}
    target = target_for(msgspec.structs.replace(context.info, **xeon | changes, cpu_lacks=lacks))
    design = DESIGNS["dequantize"](TensorInfo((1 << 30,), "int8"), "float32", scale=0.5)
    (launch,) = design.plan(target)
    assert f"-DAROUND_CACHE={int(around_cache)}" in launch.options


@pytest.mark.parametrize("shape", ["cpu-shape", "gpu-shape"])
def test_rows_are_read_once_and_scratch_is_small(context, shape):
    target = target_for(context.info, [shape])
    assert len(DESIGNS["quantize_symm8"](TensorInfo((64, 28672), "float32")).plan(target)) == 1
    huge = TensorInfo((1, 1, 1 << 33), "float32")
    launches = DESIGNS["min_max"](huge).plan(target)
    assert "-DINDEX=ulong" in launches[0].options
    assert 0 < sum(scratch_sizes(launches).values()) < huge.nbytes / 1000


@pytest.mark.parametrize("count", [1 << 14, 1 << 26, (1 << 28) + 1, 1 << 29])
def test_a_gpu_reduces_a_long_row_in_two_launches(context, count):
    target = target_for(context.info, ["gpu-shape"])
    row = TensorInfo((1, 1, count), "float32")
    assert len(DESIGNS["min_max"](row).plan(target)) == 2
    assert len(DESIGNS["dynamic_quantize"](row).plan(target)) <= 3


@pytest.mark.slow
def test_a_gpu_multiplies_one_row_of_any_values_exactly_in_one_launch(context):
    ids = (
        f"hybrid_fully_connected-{dtype}-1x67-n19-s0.0123-axis0-{pattern}"
        for dtype in ("float32", "float16", "bfloat16")
        for pattern in (*ANY_SHAPE_PATTERNS, "ties")
    )
    cases, tuned = list(map(case_of, ids)), Tuned(context, ["gpu-shape"])
    for case in cases:
        assert len(tuned.plan(sample_of(case, 0).problem()).launches) == 1
    assert {"nan", "ties", "subnormal"} <= {case.pattern for case in cases}
    assert {record.verdict for record in records(context, tuned, cases)} == {"exact"}


def variants_of(launches):
    """Each kernel, each path through a skeleton, and each way to store a type."""
    for launch in launches:
        macros = dict(
            option[2:].split("=", 1) for option in launch.options if option.startswith("-D")
        )
        paths = ("CPU_SHAPE", "LAYOUT", "REDUCE", "FUSED", "STAGED")
        yield tuple(macros.get(name) for name in paths)
        format = next((name for name in macros if name.startswith("FORMAT_")), None)
        yield launch.source, macros["CPU_SHAPE"], macros.get("REDUCE"), format
        yield "rounding", macros.get("ROUNDING")
        for side in ("SRC", "DST"):
            yield side, macros[f"{side}_KIND"], macros[f"{side}_BITS"]


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["cpu-shape", "gpu-shape"])
def test_the_smoke_tier_reaches_every_layer_and_kernel_variant(context, shape):
    target, smoke = target_for(context.info, [shape]), Selection("smoke").validation_cases()
    assert {case.layer for case in smoke} == set(DESIGNS)
    reached, missed = set(), {}
    for case, design in sorted(designs(), key=lambda pair: pair[0] not in smoke):
        variants = set(variants_of(launches_of(design, target)))
        if case in smoke:
            reached |= variants
        for variant in variants - reached:
            missed.setdefault(variant, case.id)
    assert not {case: variant[1:] for variant, case in missed.items()}


@pytest.mark.slow
def test_sweeps_cover_every_bit_pattern_and_match_the_plain_reference():
    glob = "quantize-float32-int16-*-s0.012345678-z-1001-half_away-bits*"
    cases = Selection("exhaustive", globs=(glob,)).validation_cases()
    parts = [(case, part) for case in cases for part in range(case.draws)]
    assert len(parts) * sweeps.SHAPE[0] == 1 << 32
    # Around the subnormals, the codes that change, infinity and NaN, of both signs.
    for number in (0, 480, 505, 530, 1019, 1020, 1023, 1024, 1529, 2044, 2047):
        sample = sample_of(parts[number][0], 0, parts[number][1])
        bits = sample.call.inputs["x"].view(np.uint32)
        np.testing.assert_array_equal(bits, np.arange(bits.size) + number * bits.size)
        np.testing.assert_array_equal(sample.expected["q"], sample.layer.compute(sample.call)["q"])
