"""The scripts' environment gets the built-ins that the embedded PoCL's compiler can call."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/embedded_pocl.py"
ZEN_3, ZEN_4, XEON = "AuthenticAMD avx2", "AuthenticAMD avx2 avx512f", "GenuineIntel avx2 avx512f"


@pytest.mark.parametrize(
    ("cpus", "linked"),
    [
        ([ZEN_4], "avx2"),
        ([ZEN_3], "avx512"),
        ([XEON], "avx512"),
        ([ZEN_4, ZEN_4, XEON], "avx512"),
        ([ZEN_4, XEON, ZEN_4], "avx2"),
    ],
)
def test_the_latest_cpu_decides(tmp_path, cpus, linked):
    folder = tmp_path / "lib/python3.11/site-packages/pocl_binary_distribution/.libs/share/pocl"
    folder.mkdir(parents=True)
    for name in ("avx2", "avx512"):
        (folder / f"kernel-{name}.bc").write_text(name)
    for cpu in cpus:
        (tmp_path / "cpuinfo").write_text(cpu)
        runpy.run_path(str(SCRIPT))["match_built_ins"](tmp_path, tmp_path / "cpuinfo")
    assert (folder / "kernel-avx512.bc").read_text() == linked
    assert (folder / "kernel-avx2.bc").read_text() == "avx2"
