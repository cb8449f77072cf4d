"""The suite's trouble and the host's give no verdict, and no implementation harms another."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import (
    ROOT,
    TIES,
    command,
    csv_rows,
    example_manifest,
    python_file,
    record_of,
    stored_run,
    validation,
    verdicts,
)

from suite.errors import HostError

RIGHT = "def quantize(*a): return right.quantize(*a)"
SUBNORMAL = "--case=quantize-float32-int8-2x37x13x27-*-subnormal"
# Sets flush-to-zero and denormals-are-zero, as a library built with -Ofast does on x86.
FLUSH = """
import ctypes
def flush():
    mode = (ctypes.c_uint * 8)()
    ctypes.CDLL(None).fegetenv(mode)
    mode[7] |= 0x8040
    ctypes.CDLL(None).fesetenv(mode)
"""


def with_plugin(folder, text):
    """The arguments that load this text as a plugin, in the workers too."""
    (folder / "saboteur.py").write_text(text)
    return ("-p", "saboteur"), {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    "mischief",
    [f"{FLUSH}flush()", "os.chdir('/')", "np.rint = np.trunc"],
    ids=["flush", "chdir", "patch"],
)
@pytest.mark.slow
def test_a_file_changes_no_other_verdict(tmp_path, mischief):
    np.save(tmp_path / "x.npy", np.linspace(-1e-38, 3e-36, 999, dtype="f4"))
    options = python_file(tmp_path, f"{mischief}\n{RIGHT}"), "--impl=tuned", "--layer=quantize"
    command(
        "suite",
        "run",
        "--device=0",
        "--only=validation",
        *options,
        "--tensors=x.npy",
        "--out=out",
        cwd=tmp_path,
    )
    found = stored_run(tmp_path / "out").records.values()
    assert {each.verdict for each in found if each.impl == "tuned"} == {"exact"}


@pytest.mark.slow
def test_a_peer_that_flushes_leaves_the_reference_alone(tmp_path):
    text = f"""{FLUSH}
from suite.adapters.host import HostCase
run = HostCase.run
HostCase.run = lambda case: flush() or run(case)"""
    options, variables = with_plugin(tmp_path, text)
    validation(tmp_path / "out", *options, "--impl=numpy", "--impl=tuned", SUBNORMAL, **variables)
    assert verdicts(tmp_path / "out") == ["permitted", "exact"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("1 / 0", "an error in clquant itself: ZeroDivisionError"),
        ("bytes(1 << 60)", "this machine is in trouble: MemoryError"),
        ("__import__('os').abort()", "a worker ended in the suite's own code"),
    ],
)
@pytest.mark.slow
def test_trouble_in_the_reference_gives_no_verdict_and_is_retried(tmp_path, fault, words):
    text = f"from suite.reference.layer import Layer\nLayer.compute = lambda *a: {fault}"
    plugin, variables = with_plugin(tmp_path, text)
    options = "--impl=tuned", f"--case={TIES}"
    done = validation(tmp_path / "out", *plugin, *options, **variables)
    assert (done.returncode, verdicts(tmp_path / "out")) == (3, [])
    assert words in done.stdout
    assert words in stored_run(tmp_path / "out").setup.troubles[0]
    assert validation(tmp_path / "out", *options, "--resume").returncode == 0
    assert (verdicts(tmp_path / "out"), stored_run(tmp_path / "out").setup.troubles) == (
        ["exact"],
        (),
    )


@pytest.mark.parametrize(
    "fault", ["os.kill(os.getpid(), 9)", "open('/dev/full', 'w', 1).write('\\n')"]
)
@pytest.mark.slow
def test_the_hosts_trouble_within_a_file_gives_no_verdict(tmp_path, fault):
    done = validation(
        tmp_path / "out", python_file(tmp_path, f"def quantize(*a): {fault}"), f"--case={TIES}"
    )
    assert (done.returncode, verdicts(tmp_path / "out")) == (3, [])
    assert "this machine is in trouble" in done.stdout


@pytest.mark.parametrize(
    ("package", "fault"),
    [
        ("torch", "torch.empty(1 << 58)"),
        ("torch", "raise torch.AcceleratorError('CUDA error: out of memory')"),
        ("onnxruntime", "onnxruntime.OrtValue.ortvalue_from_shape_and_type([1 << 58], 'f4')"),
    ],
)
@pytest.mark.slow
def test_a_library_that_runs_out_of_memory_gets_no_verdict(tmp_path, package, fault):
    pytest.importorskip(package)
    impl = python_file(tmp_path, f"import {package}\ndef quantize(*a): {fault}")
    done = validation(tmp_path / "out", impl, f"--case={TIES}")
    assert (done.returncode, verdicts(tmp_path / "out")) == (3, [])
    assert "this machine is in trouble" in done.stdout


def test_a_build_error_on_a_full_disk_is_the_hosts(context, tmp_path, monkeypatch):
    broken = example_manifest(tmp_path, ("kernel void", "nonsense"))
    assert record_of(context, broken, TIES).causes == ("build error",)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: Path("/dev/full").open("wb"))  # noqa: SIM115
    with pytest.raises(HostError, match="the disk is full"):
        record_of(context, broken, TIES)


@pytest.mark.slow
def test_a_tensor_beyond_the_memory_limit_is_unsupported_and_harms_no_other(tmp_path):
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", "f4", (1 << 28,))
    np.save(tmp_path / "small.npy", np.ones(9, "f4"))
    words = [
        sys.executable,
        "-m",
        "pytest",
        "suite/validation",
        f"--out={tmp_path / 'out'}",
        "--impl=numpy",
    ]
    words += [
        "--case=quantize-float32-int8-*",
        "--tensors",
        tmp_path / "large.npy",
        tmp_path / "small.npy",
    ]
    limit = (4_000_000 << 10,) * 2
    subprocess.run(
        words,
        cwd=ROOT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit),
        check=True,
    )
    large, small = stored_run(tmp_path / "out").stage("validation")
    assert (large.verdict, small.verdict) == ("unsupported", "exact")
    assert "1,073,741,824 bytes" in large.detail


@pytest.mark.slow
def test_a_suspended_machine_is_no_timeout(tmp_path):
    body = f"""
def quantize(*a):
    pathlib.Path({str(tmp_path / "gate")!r}).touch()
    time.sleep(0.3)
    return right.quantize(*a)"""
    words = [sys.executable, "-m", "pytest", "suite/validation", f"--out={tmp_path / 'out'}"]
    words += [python_file(tmp_path, body), f"--case={TIES}", "--case-timeout=3"]
    with psutil.Popen(words, cwd=ROOT, start_new_session=True) as run:
        while run.poll() is None and not (tmp_path / "gate").exists():
            time.sleep(0.02)
        os.killpg(run.pid, signal.SIGSTOP)
        time.sleep(4)
        os.killpg(run.pid, signal.SIGCONT)
    assert verdicts(tmp_path / "out") == ["exact"]


@pytest.mark.slow
def test_time_failures_marks_a_time_and_gives_no_rank(tmp_path):
    in_half = python_file(
        tmp_path, "def quantize(x, *a): return right.quantize(x.astype('f2'), *a)"
    )
    options = (
        in_half,
        "--impl=numpy",
        "--case=quantize-float32-int8-64x64-s0.012345678-z3-random",
        "--rounds=2",
        "-k",
        "not of_copy",
    )
    done = command(
        "pytest", "suite/benchmark", *options, "--time-failures", f"--out={tmp_path / 'out'}"
    )
    assert (done.returncode, "s w (wrong)" in done.stdout) == (1, True)
    folder = stored_run(tmp_path / "out").folder
    row = next(row for row in csv_rows(folder / "benchmark.csv") if row["impl"] == "own")
    assert (row["verdict"], row["rounds"], float(row["median_s"]) > 0) == ("fail", "2", True)
    assert "wrong result" in (folder / "report.html").read_text()
    assert "@own" not in (folder / "benchmark.json").read_text()
