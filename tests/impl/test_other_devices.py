"""`tuned` on devices and compilers that are not at hand, as far as they can be modelled."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import described_as, records
from programs import covering, designs, launches_of

from suite import impl
from suite.backend.launch import Local
from suite.datasets.selection import Selection

# What Adreno and PowerVR report. PoCL really flushes when it is given the option.
PHONE_GPU = {
    "kind": "gpu",
    "float_width": 1,
    "keeps_subnormals": False,
    "has_fma": False,
    "exact_divide": False,
    "extensions": (),
    "max_work_group": 128,
    "local_memory_bytes": 16 << 10,
}
MALI = PHONE_GPU | {"keeps_subnormals": True, "has_fma": True}
JETSON = {"kind": "gpu", "compute_capability": (8, 7), "exact_divide": True, "has_fma": True}
CPU = {
    "kind": "cpu",
    "float_width": 8,
    "exact_divide": True,
    "has_fma": True,
    "memory_bytes": 64,
    "reported_cache_bytes": 0,
}
TINY_VALUES = ("subnormal", "magnitudes", "tiny", "any_bytes", "half_scales", "powers")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("facts", "options"), [(PHONE_GPU, "-cl-denorms-are-zero -cl-opt-disable")], ids=["Adreno"]
)
def test_a_modelled_gpu_has_no_failure(context, monkeypatch, facts, options):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", options)
    gpu = described_as(context, **facts)
    covered = {
        (launch.entry, launch.options)
        for _, launches in covering(gpu.target)
        for launch in launches
    }
    cases = [
        case
        for case, design in designs()
        if case.pattern in TINY_VALUES
        or {(launch.entry, launch.options) for launch in launches_of(design, gpu.target)} <= covered
    ]
    cases += Selection("full", globs=("quantize-float32-*8*-s1e-39-*",)).validation_cases()
    found = list(records(gpu, "tuned", cases))
    assert [
        (record.case, record.detail)
        for record in found
        if record.verdict not in ("exact", "permitted")
    ] == []
    assert any("flushed subnormals" in record.causes for record in found)


@pytest.mark.slow
def test_every_case_can_be_planned_for_a_kilobyte_of_local_memory(context):
    small = described_as(context, **MALI | {"local_memory_bytes": 1024})
    target = replace(small.target, group_limit=1)
    for case, design in designs():
        for launch in launches_of(design, target):
            assert (
                sum(argument.nbytes for argument in launch.arguments if isinstance(argument, Local))
                <= 1024
            ), case.id


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs Clang 22")
@pytest.mark.parametrize(
    ("target", "facts"),
    [
        ("x86_64-linux-gnu -march=haswell", CPU),
        ("x86_64-linux-gnu -march=znver5", CPU),
        ("aarch64-linux-gnu", CPU),
        ("amdgcn-amd-amdhsa -nogpulib", MALI),
        ("nvptx64-nvidia-nvcl", JETSON),
        ("nvptx64-nvidia-nvcl -march=sm_90", JETSON | {"compute_capability": (9, 0)}),
        ("spir", PHONE_GPU),
    ],
    ids=lambda value: value.split()[-1] if isinstance(value, str) else "",
)
def test_clang_22_takes_every_kernel(context, target, facts):
    planned = covering(described_as(context, **facts).target)
    builds = {(launch.source, launch.options) for _, launches in planned for launch in launches}
    for source, options in builds:
        words = [
            "clang-22",
            "-fsyntax-only",
            "-x",
            "cl",
            "-cl-std=CL1.2",
            *f"--target={target}".split(),
            *options,
            "-",
        ]
        done = subprocess.run(words, input=source, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{options}\n{done.stderr[:2000]}"


def test_a_compilers_built_in_is_asked_for_before_it_is_used():
    files = [file for file in Path(impl.__file__).parent.rglob("*") if file.suffix in (".cl", ".h")]
    text = "".join(file.read_text() for file in files)
    asked = set(re.findall(r"HAS_BUILTIN\((__builtin_\w+)\)", text))
    assert set(re.findall(r"__builtin_\w+", text)) == asked
    assert not re.search(r"\basm\b", text)
