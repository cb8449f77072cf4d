"""A run says what really ran, and on which driver."""

import json
import os
import re
import shlex
from pathlib import Path

import helpers
import pytest
from helpers import (
    TIES,
    command,
    needs_linux_compiler,
    python_file,
    shared_library,
    stored_run,
    validation,
)

from suite.devices import drivers
from suite.digests import file_digest
from suite.plugin.variables import recorded_variables, steering_variables
from suite.runs.folder import read_runs

pytestmark = needs_linux_compiler
RIGHT = "def quantize(*a): return right.quantize(*a)"


def offer(folder, body):
    return helpers.offer(python_file(folder, body).removeprefix("--impl="))


def driver_over(folder, name, *linked):
    """Another library for the tests' own driver, to which it is merely linked."""
    (own,) = drivers.installed_drivers()
    return shared_library(folder / name, "int mark;", linked=[Path(own), *linked])


def khronos_loader_finds(variables):
    """Unlike ocl-icd, it takes only a folder in OCL_ICD_VENDORS."""
    folder = Path(variables.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    listed = [file.read_text() for file in folder.glob("*.icd")]
    return [name for name in (*variables.get("OCL_ICD_FILENAMES", "").split(":"), *listed) if name]


@pytest.mark.slow
def test_both_loaders_see_the_chosen_driver_alone(tmp_path):
    body = f"import json\njson.dump(dict(os.environ), open({str(tmp_path / 'seen')!r}, 'w'))\n"
    driver = driver_over(tmp_path, "chosen.so")
    options = python_file(tmp_path, body + RIGHT), f"--driver={driver}", f"--case={TIES}"
    assert validation(tmp_path / "out", *options, OCL_ICD_FILENAMES="other.so").returncode == 0
    seen = json.loads((tmp_path / "seen").read_text())
    assert khronos_loader_finds(seen) == [seen["OCL_ICD_VENDORS"]] == [str(driver)]


@pytest.mark.slow
def test_the_reproducers_command_names_the_driver_to_both_loaders(tmp_path):
    options = "--impl=tuned", f"--case={TIES}", f"--out={tmp_path}"
    words = shlex.split(command("suite", "export", *options).stdout.rpartition("&&")[2])
    variables = dict(word.split("=", 1) for word in words[:-1])
    assert khronos_loader_finds(variables) == [variables["OCL_ICD_VENDORS"]]
    assert khronos_loader_finds(variables) == drivers.installed_drivers()
    assert all(f"{name}=" in (tmp_path / "README.txt").read_text() for name in variables)


def test_ocl_icds_own_ways_to_name_drivers_are_heeded(tmp_path, monkeypatch):
    (tmp_path / "mine.icd").write_text("mine.so\n")
    monkeypatch.delenv("OCL_ICD_VENDORS")
    monkeypatch.setenv("OPENCL_VENDOR_PATH", str(tmp_path))
    assert set(drivers.installed_drivers()) - set(drivers.bundled_drivers()) == {"mine.so"}
    for name in ("mine.icd", str(tmp_path / "mine.icd")):
        monkeypatch.setenv("OCL_ICD_VENDORS", name)
        assert drivers.installed_drivers() == ["mine.so"]


@pytest.mark.slow
def test_a_change_in_a_library_behind_the_driver_is_seen(tmp_path):
    part = shared_library(tmp_path / "libpart.so", "int version = 1;")
    options = f"--driver={driver_over(tmp_path, 'driver.so', part)}", "--impl=numpy", "-n0"
    assert validation(tmp_path / "out", *options, f"--case={TIES}").returncode == 0
    assert stored_run(tmp_path / "out").setup.libraries["driver"][part.name] == file_digest(part)
    # `clquant run` has other libraries loaded than `pytest`, which is no change in the driver.
    same = *options[:2], f"--case={TIES}", "--only=validation", f"--out={tmp_path / 'out'}"
    assert command("suite", "run", *same, "--resume").returncode == 0
    shared_library(part, "int version = 2;")
    resumed = validation(tmp_path / "out", *options, f"--case={TIES}", "--resume")
    assert "differs in: the driver's libraries" in resumed.stdout


def test_a_files_digest_covers_what_its_library_is_linked_with(tmp_path):
    inner = shared_library(tmp_path / "elsewhere/libinner.so", "int version = 1;")
    outer = shared_library(tmp_path / "lib/libouter.so", "int mark;", linked=[inner])
    body = f"ctypes.CDLL({str(outer)!r})\n{RIGHT}"
    before = offer(tmp_path, body)
    assert before.libraries == {file.name: file_digest(file) for file in (inner, outer)}
    assert offer(tmp_path, body).digest == before.digest
    shared_library(inner, "int version = 2;")
    assert offer(tmp_path, body).digest != before.digest


def test_a_file_may_import_from_a_folder_that_is_no_package(tmp_path):
    python_file(tmp_path / "parts", RIGHT, "helper.py")
    assert offer(tmp_path, "from parts.helper import quantize").layers == ("quantize",)


def test_steering_variables_are_recorded_without_secrets_and_folders(monkeypatch):
    kept = {"GGML_OPENCL_DISABLE_FUSION": "1", "OMP_NUM_THREADS": "3"}
    left_out = {"GGML_API_KEY": "a", "POCL_AUTH_TOKEN": "b", "GGML_RPC": "tcp://me:c@board"}
    left_out |= {"HF_TOKEN": "d", "GGML_OPENCL_KERNEL_CACHE_DIR": "/home/me"}
    library = {"GGML_BACKEND_PATH": "/home/me/libggml-mine.so"}
    monkeypatch.setattr(os, "environ", kept | left_out | library)
    assert recorded_variables() == kept | {"GGML_BACKEND_PATH": "libggml-mine.so"}
    assert steering_variables() == kept | library


def test_a_file_that_dies_as_it_starts_is_quoted(tmp_path):
    refusal = offer(tmp_path, "os.write(2, b'libmine: no licence file\\n'); os.abort()").refusal
    assert (refusal.verdict, "libmine: no licence file" in refusal.detail) == ("crash", True)


@pytest.mark.slow
def test_a_file_that_cannot_start_fails_whichever_cases_are_chosen(tmp_path):
    options = python_file(tmp_path, "1 / 0"), "--impl=numpy", "-n0"
    cases = [f"--case=min_max-float32-2x3x{count}-random" for count in (11, 22, 33)]
    done = validation(tmp_path / "out", *options, *cases, "-k", "not 11")
    records = stored_run(tmp_path / "out").records.values()
    assert done.returncode == 1
    assert [record.causes for record in records if record.impl == "own"] == [("cannot start",)]


@pytest.fixture
def run_on_two(tmp_path):
    """Runs a file that serves the drivers whose names hold a word."""
    two = [f"--driver={driver_over(tmp_path, name)}" for name in ("first.so", "second.so")]

    def run(word, out, *more):
        body = f"if {word!r} not in os.path.basename(os.environ['OCL_ICD_VENDORS']):\n"
        body += f"    raise NotImplementedError('not my GPU')\n{RIGHT}"
        options = python_file(tmp_path, body), "--only=validation", f"--case={TIES}", *more
        return command("suite", "run", *two, *options, f"--out={tmp_path / out}", "--", "-n0")

    return run


@pytest.mark.slow
def test_a_device_that_is_not_served_is_skipped_with_a_word(run_on_two, tmp_path):
    done = run_on_two("first", "out")
    assert done.returncode == 0, done.stdout
    assert len(re.findall("^Skipped: own on .*: not my GPU$", done.stdout, re.M)) == 1
    (run,) = read_runs(tmp_path / "out")
    assert ([record.verdict for record in run.records.values()], run.shortfall) == (["exact"], "")
    assert run_on_two("second", "later", f"--baseline={tmp_path / 'out'}").returncode == 1


@pytest.mark.slow
def test_a_file_of_failures_is_refused_for_several_devices(run_on_two, tmp_path):
    (file := tmp_path / "failures.txt").touch()
    for flag in ("--baseline", "--write-baseline"):
        done = run_on_two("first", "out", f"{flag}={file}")
        assert (done.returncode, "is for one device" in done.stdout) == (2, True)


@pytest.mark.slow
def test_serving_no_device_is_no_pass(run_on_two):
    done = run_on_two("third", "out")
    assert (done.returncode, "Nothing was judged" in done.stdout) == (1, True)


def test_the_tests_see_one_driver():
    assert len(drivers.installed_drivers()) == 1
