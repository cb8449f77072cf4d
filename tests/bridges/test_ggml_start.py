"""Which libraries a build of ggml loads, and how it fails to start. ggml is a mock."""

import re
import shutil
import zlib
from pathlib import Path

import helpers
import pytest
from helpers import command, needs_linux_compiler, shared_library, stored_run

from suite.adapters.bridge.source import SOURCE_FOLDER
from suite.errors import InputError

pytestmark = needs_linux_compiler
MOCK = Path(__file__).with_name("mock_ggml.c").read_text()
# The bridge links to more functions than a start calls.
DECLARED = re.findall(r"(ggml_\w+)\(", (SOURCE_FOLDER / "ggml/ggml_api.h").read_text())
UNCALLED = "".join(f"void {name}(void) {{}}\n" for name in DECLARED if f"{name}(" not in MOCK)
BACK_END = "src/ggml-opencl/libggml-opencl.so"


def build_back_end(build, serves=1, compiles=1):
    macros = "-DBACK_END", f"-DSERVES={serves}", f"-DCOMPILES={compiles}"
    return shared_library(build / BACK_END, MOCK, *macros, linked=[build / "src/libggml-base.so"])


@pytest.fixture
def build(tmp_path):
    """Laid out as ggml's own, with absolute paths in each RUNPATH."""
    folder = tmp_path / "build"
    base = shared_library(folder / "src/libggml-base.so", MOCK + UNCALLED, "-DBASE")
    shared_library(folder / "src/libggml.so", MOCK, linked=[build_back_end(folder), base])
    return folder


def offer(build):
    return helpers.offer(f"ggml:lib={build},backend=opencl")


def test_a_copy_loads_its_own_back_end(build, tmp_path):
    old, before = shutil.copytree(build, tmp_path / "old"), offer(build)
    build_back_end(build, compiles=0)
    assert offer(build).refusal.verdict == "crash"
    assert offer(old) == before
    assert (
        before.libraries["libggml-opencl.so"] == f"{zlib.crc32((old / BACK_END).read_bytes()):08x}"
    )


def test_the_digest_changes_with_the_back_end(build):
    before = offer(build)
    build_back_end(build, serves=2)
    assert offer(build).digest != before.digest


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (Path.unlink, r"it needs libggml-opencl\.so, and it is not in"),
        (Path.touch, "no shared library"),
    ],
)
def test_another_builds_back_end_never_stands_in(build, tmp_path, damage, words):
    old = shutil.copytree(build, tmp_path / "old")
    (old / BACK_END).write_bytes(b"")
    damage(old / BACK_END)
    with pytest.raises(InputError, match=words):
        offer(old)


def test_a_device_that_it_does_not_serve_is_unsupported_with_its_reason(build, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("GGML_OPENCL_PLATFORM", "Other")
        refusal = offer(build).refusal
    assert (refusal.verdict, "no platform matching" in refusal.detail) == ("unsupported", True)
    build_back_end(build, serves=0)
    refusal = offer(build).refusal
    assert refusal.verdict == "unsupported"
    assert refusal.detail == "ggml's opencl back end has no device here.\nmock: unsupported GPU"


@pytest.mark.slow
def test_kernels_that_do_not_compile_are_one_result_with_the_log(build, tmp_path):
    build_back_end(build, compiles=0)
    options = f"--impl=ggml:lib={build},backend=opencl", f"--out={tmp_path / 'out'}"
    done = command("suite", "run", *options, GGML_OPENCL_FAST="1")
    assert (done.returncode, done.stdout.count("rope.cl:7: error: no exp")) == (1, 1), done.stdout
    assert "Thin evidence" not in done.stdout
    run = stored_run(tmp_path / "out")
    assert [(r.verdict, r.causes) for r in run.records.values()] == [("crash", ("cannot start",))]
    assert (run.setup.complete, run.setup.environment["GGML_OPENCL_FAST"]) == (True, "1")
