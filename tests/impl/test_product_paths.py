"""The paths through the products that only some sizes, scales or devices select."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import described_as, records

from suite import impl, reference
from suite.adapters.interface import outline_of
from suite.adapters.tuned import Tuned
from suite.backend.launch import Local
from suite.datasets.families import case_of
from suite.impl.catalog import DESIGNS
from suite.impl.skeletons.product import local_tiles

TILES = local_tiles._TILES
POCL = "Portable Computing Language"
GPU = {"kind": "gpu", "compute_units": 1, "local_memory_bytes": 48 << 10, "vendor": "any"}
XEON = {"kind": "cpu", "platform": POCL, "vendor": "GenuineIntel"}
LARGE_PRODUCTS = [
    "quantized_conv2d-int8-int8-2x9x11x67-n37-k3x3-pad1x1x1x1-zx-11-zw-7-z3-bias-random",
    "quantized_conv2d-uint8-int8-2x9x11x32-n70-k2x2-groups2-zx11-z3-bias-random",
    "matmul_gguf-q4_k-int8-67x256-n70-order_free",
    "matmul_gguf-q6_k-float32-67x256-n70-order_free",
    "matmul_gguf_experts-q4_0-int8-70x1x160-n37-e4-u2-order_free",
    "matmul_blocks-float16-uint4-67x100-n70-block16-zero_points-order_free",
]


def plan_on(device, case_id):
    case = case_of(case_id)
    call = outline_of(case).call
    design = DESIGNS[case.layer](**call.inputs, **call.parameters)
    return design.plan(device.target.for_work(design.work))


def macro(launch, name):
    return dict(option[2:].split("=") for option in launch.options if option[:2] == "-D").get(name)


@pytest.mark.slow
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_tiles_in_local_memory_are_exact(unoptimized, monkeypatch, tile):
    monkeypatch.setattr(local_tiles, "_TILES", [tile])
    gpu = described_as(unoptimized, **GPU)
    case_ids = LARGE_PRODUCTS[TILES.index(tile) % 2 :: 2]
    for case_id in case_ids:
        assert macro(plan_on(gpu, case_id)[-1], "SKELETON") == "LOCAL_TILES", case_id
    assert {record.verdict for record in records(gpu, Tuned(gpu), map(case_of, case_ids))} == {
        "exact"
    }


@pytest.mark.parametrize(
    "case_id",
    [
        "matmul_gguf-q4_k-int8-1x14336-n4096-order_free",
        "matmul_gguf-q4_0-int8-1x4096-n128256-order_free",
        "matmul_gguf-q4_0-int8-4x2048-n2048-order_free",
        "matmul_gguf_experts-q4_0-int8-1x2x14336-n4096-e8-u2-order_free",
        "matmul_blocks-float16-uint4-1x4096-n14336-block128-zero_points-int8-order_free",
    ],
)
def test_a_gpu_quantizes_and_multiplies_a_token_in_one_launch(context, case_id):
    assert len(plan_on(described_as(context, **GPU | {"compute_units": 132}), case_id)) == 1


@pytest.mark.parametrize("shape", ["1x32-n65664", "2x32-n24", "3x64-n8"])
def test_local_memory_holds_the_sums_however_short_the_rows_are(context, shape):
    gpu = described_as(context, **GPU | {"compute_units": 132})
    (launch,) = plan_on(gpu, f"matmul_gguf-q4_0-int8-{shape}-order_free")
    assert launch.local_bytes >= launch.local_size[0] * int(macro(launch, "TILE_M")) * 16


def test_a_row_that_would_fill_local_memory_gets_a_launch_of_its_own(context):
    gpu = described_as(context, **GPU)
    launches = plan_on(gpu, "matmul_gguf-q4_0-int8-1x32768-n64-order_free")
    assert len(launches) == 2
    assert all(part.nbytes < 48 << 10 for part in launches[1].arguments if isinstance(part, Local))


@pytest.mark.parametrize("stage", ["double_rounding", "single_rounding"])
@pytest.mark.parametrize("exponent", [-1, -2, -19, -20, -21, -29])
def test_rescale_is_exact_on_both_sides_of_the_cheaper_stages_limits(context, stage, exponent):
    edges = np.array([0, 1 << 29, 1 << 30, (1 << 31) - 3, 3 << -exponent >> 1])
    around = edges[:, None] + np.arange(-2, 3)
    sums = np.concatenate([around, -around]).astype(np.int32).reshape(-1, 1).repeat(3, axis=1)
    scales = np.float32([1, 1.25, 2 - 2**-23]) * np.float32(2.0**exponent)
    for zero_point in (-128, 127):
        arguments = sums, 1.0, scales, 1.0, zero_point
        np.testing.assert_array_equal(
            impl.rescale(*arguments, output_stage=stage, device=context),
            reference.rescale(*arguments, output_stage=stage),
        )


@pytest.mark.parametrize("bias", [(1 << 29) - 255 * 255 * 4 - 1, (1 << 29) - 9, 1 << 30])
def test_a_product_is_exact_where_its_bias_nears_that_stages_limit(context, bias):
    x, weights = np.int8([[127] * 4, [-128] * 4]), np.int8([[127] * 4, [-128] * 4])
    arguments = x, weights, 1.0, -128, 1.5 * 2.0**-24, 1.0, 0, np.int32([bias, -bias])
    wanted = reference.quantized_fully_connected(*arguments)
    assert 40 < wanted.max() < 127
    np.testing.assert_array_equal(
        impl.quantized_fully_connected(*arguments, device=context), wanted
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs Clang 22")
@pytest.mark.parametrize(
    ("compiled_for", "width", "flags", "instruction"),
    [
        ("skylake-avx512", 16, ("avx512_vnni", "avx_vnni"), r"\tvpdpbusd\t%zmm"),
        ("haswell", 8, ("avx_vnni",), r"\{vex\}\tvpdpbusd\t%ymm"),
        ("skylake-avx512", 16, (), None),
    ],
)
def test_vnni_follows_the_cpu_and_not_the_drivers_target(
    context, compiled_for, width, flags, instruction
):
    cpu = described_as(context, **XEON, float_width=width, cpu_vnni=flags)
    launch = plan_on(cpu, "quantized_fully_connected-int8-int8-33x64-n64-zx-11-z3-random")[-1]
    words = "clang-22", "-xcl", "-cl-std=CL1.2", "--target=x86_64-linux-gnu", "-S", "-O1"
    command = *words, f"-march={compiled_for}", *launch.options, "-o", "-", "-"
    assembly = subprocess.check_output(command, input=launch.source, text=True)
    assert re.search(instruction, assembly) if instruction else "vpdpbusd" not in assembly
