"""The agent and the example bridge, built for arm64, on Debian's arm64 PoCL under qemu."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from agents import STRICT
from helpers import TIES, command, stored_run

from suite.adapters.bridge.source import write_source

COMPILER = "aarch64-linux-gnu-gcc"
DEQUANTIZE = "dequantize-int8-float32-2x37x13x27-s0.25-z3-random"


@pytest.fixture
def root():
    """The folder that .ci/unpack-arm64 has filled."""
    if not (os.environ.get("ARM64_ROOT") or os.environ.get("CI")):
        pytest.skip("needs ARM64_ROOT, as in .ci/run")
    return Path(os.environ["ARM64_ROOT"])


def with_cross_linker(folder):
    """A PATH on which PoCL finds an `ld` for arm64."""
    libgcc = subprocess.check_output([COMPILER, "-print-libgcc-file-name"], text=True).strip()
    linker = shutil.which("aarch64-linux-gnu-ld")
    (folder / "ld").write_text(f'#!/bin/sh\nexec {linker} "$@" -L{Path(libgcc).parent}\n')
    (folder / "ld").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.slow
def test_the_example_is_exact_and_traced(root, compile_agent, tmp_path):
    write_source("example", folder := tmp_path / "example")
    sources, library = sorted(folder.glob("*.c")), folder / "example.so"
    options = "-shared", "-fPIC", "-idirafter", "/usr/include"  # OpenCL's headers suit any machine
    subprocess.run([COMPILER, *STRICT, *options, *sources, "-o", library], check=True)
    emulator = "env", f"PATH={with_cross_linker(tmp_path)}", f"POCL_CACHE_DIR={tmp_path / 'cache'}"
    emulator += "qemu-aarch64-static", "-cpu", "cortex-a72", "-L", str(root)
    agent = f"{shlex.join(emulator)} {compile_agent(COMPILER, 'arm64', '-O2')} libpocl.so.2"
    words = f"--agent={agent}", f"--impl=bridge:lib={library}", f"--out={tmp_path / 'out'}"
    done = command(
        "suite", "run", *words, f"--case={TIES}", f"--case={DEQUANTIZE}", "--only=validation"
    )
    assert done.returncode == 0, done.stdout
    run = stored_run(tmp_path / "out")
    assert run.setup.device.vendor == "ARM"
    assert [(record.verdict, record.kernels) for record in run.stage("validation")] == [
        ("exact", ("quantize",)),
        ("exact", ("dequantize",)),
    ]
