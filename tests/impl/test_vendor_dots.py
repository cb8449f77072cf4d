"""The dot products of GPUs that are not at hand, on built-ins that are written out in OpenCL C."""

import re
import shutil
import subprocess

import pytest
from helpers import described_as, records

from suite.adapters.tuned import Tuned
from suite.datasets.families import case_of
from suite.harness.probes import PROBES, run_probe
from suite.harness.sample import sample_of
from suite.impl.catalog import DESIGNS
from suite.impl.skeletons import planning
from suite.impl.skeletons.product.peak import plan_peak
from suite.runs.record import Key

BUILT_INS = """
static long exact_dot(int4 a, int4 b, int sum) { return (long)sum + (a * b).x + (a * b).y + (a * b).z + (a * b).w; }
#define BYTES(is_signed, word) ((is_signed) ? convert_int4(as_char4(word)) : convert_int4(as_uchar4(word)))
static int finished(long sum, bool saturates) { return saturates ? convert_int_sat(sum) : (int)sum; }
static int unless_it_overflows(long sum) { return sum == (int)sum ? (int)sum : 12345; }
#define arm_dot(a, b) ((int)exact_dot(convert_int4(a), convert_int4(b), 0))
#define arm_dot_acc(a, b, sum) unless_it_overflows(exact_dot(convert_int4(a), convert_int4(b), sum))
#define qcom_dot8_acc(a, b, sum) finished(exact_dot(BYTES(1, a), BYTES(0, b), sum), true)
#define model_sdot4(a, b, sum, clamp) finished(exact_dot(BYTES(1, a), BYTES(1, b), sum), clamp)
#define model_sudot4(sa, a, sb, b, sum, clamp) finished(exact_dot(BYTES(sa, a), BYTES(sb, b), sum), clamp)
"""
ARM, ARM_ACCUMULATING = (f"cl_arm_integer_dot_product_{end}" for end in ("int8", "accumulate_int8"))
DEVICES = {
    "ARM": {"extensions": (ARM,)},
    "ARM_ACCUMULATING": {"extensions": (ARM, ARM_ACCUMULATING)},
    "QUALCOMM": {"extensions": ("cl_qcom_dot_product8",)},
    "AMD_SIGNED": {"name": "gfx90a:sramecc+:xnack-"},
    "AMD_MIXED": {"name": "gfx1100"},
}
CASES = [
    "quantized_fully_connected-uint8-int8-9x131-n19-zx117-z128-bias-random",
    "quantized_conv2d-int8-int8-1x7x9x20-n20-k3x3-pad1x1x1x1-axis0-zx-11-z3-bias-random",
    "hybrid_fully_connected-float32-1x67-n19-s0.0123-axis0-random",
    "matmul_gguf-q4_0-int8-3x256-n19-extremes",
    "matmul_gguf-q8_0-int8-3x256-n19-extremes",
]
(PROBE,) = (probe for probe in PROBES if probe.id == "builtins-dot_products-vendor")


def gpu(context, **facts):
    plain = {"kind": "gpu", "float_width": 1, "extensions": (), "compute_capability": (0, 0)}
    return described_as(context, **plain | facts)


def provide(monkeypatch, built_ins):
    def with_built_ins(file, source_of=planning._source_of):
        source = re.sub(r"HAS_BUILTIN\(__builtin_amdgcn_\w+\)", "1", source_of(file))
        return built_ins + source.replace("__builtin_amdgcn_", "model_")

    monkeypatch.setattr(planning, "_source_of", with_built_ins)


def probed(device):
    return run_probe(Key("validation", PROBE.id, "driver"), PROBE, device).record


@pytest.mark.slow
@pytest.mark.parametrize("dot", DEVICES)
def test_the_products_and_the_peak_use_the_built_in_and_are_exact(unoptimized, monkeypatch, dot):
    provide(monkeypatch, BUILT_INS)
    device = gpu(unoptimized, **DEVICES[dot])
    tuned, cases = Tuned(device), list(map(case_of, CASES))
    for case in cases:
        assert f"-DDOT={dot}" in tuned.plan(sample_of(case, 0).problem()).launches[-1].options
    assert f"-DDOT={dot}" in plan_peak(tuned.target, "int8")[0].options
    assert {record.verdict for record in records(device, tuned, cases)} == {"exact"}
    assert probed(device).verdict == "exact"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reported", "right", "wrong", "used"),
    [
        ("QUALCOMM", "BYTES(1, a), BYTES(0, b)", "BYTES(0, a), BYTES(0, b)", "NATIVE"),
        ("ARM_ACCUMULATING", "#define arm_dot_acc", "#define missing", "ARM"),
    ],
)
def test_a_built_in_that_is_wrong_or_missing_fails_its_probe_and_is_not_used(
    unoptimized, monkeypatch, reported, right, wrong, used
):
    provide(monkeypatch, BUILT_INS.replace(right, wrong))
    device = gpu(unoptimized, **DEVICES[reported])
    assert (probed(device).verdict, Tuned(device).target.dot) == ("fail", used)
    assert [record.verdict for record in records(device, "tuned", [case_of(CASES[0])])] == ["exact"]


@pytest.mark.parametrize("name", ["gfx803", "gfx900", "gfx1010", "Mali-G52"])
def test_a_device_without_the_instruction_is_not_probed(context, name):
    device = gpu(context, name=name)
    assert (Tuned(device).target.dot, probed(device).verdict) == ("NATIVE", "unsupported")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs Clang 22")
@pytest.mark.parametrize(
    ("name", "instruction"),
    [("gfx90a", "v_dot4c?_i32_i8"), ("gfx1030", "v_dot4c?_i32_i8"), ("gfx1100", "v_dot4_i32_iu8")],
)
def test_clang_emits_amds_instruction(context, name, instruction):
    target = gpu(context, name=name).target
    for case in map(case_of, CASES[::3]):
        call = case.call()
        launch = DESIGNS[case.layer](**call.inputs, **call.parameters).plan(target)[-1]
        words = "clang-22", "-xcl", "-cl-std=CL1.2", "--target=amdgcn-amd-amdhsa", "-nogpulib", "-S"
        command = *words, f"-mcpu={name}", "-O2", *launch.options, "-o", "-", "-"
        assert re.search(
            instruction, subprocess.check_output(command, input=launch.source, text=True)
        )
