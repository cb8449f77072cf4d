import os
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from helpers import TIES, command, needs_linux_compiler, shared_library, stored_run

from suite.devices import drivers
from suite.devices.choice import matching_index
from suite.devices.survey import survey
from suite.runs.folder import read_runs


@pytest.mark.slow
def test_run_works_from_any_folder(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --another-projects-option")
    done = command(
        "suite",
        "run",
        "--device=0",
        "--shape=4x64",
        "--layer=min_max",
        "--rounds=2",
        "--",
        "--junitxml=all.xml",
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stdout
    run = stored_run(next((tmp_path / "reports").iterdir()))
    assert {key.stage for key in run.records} == {"validation", "benchmark"}
    assert set(run.setup.implementations) == {"tuned", "stock"}
    assert len(ElementTree.parse(tmp_path / "all.xml").findall(".//testcase")) == len(run.planned)


@pytest.mark.slow
def test_run_says_why_its_cases_did_not_load(tmp_path):
    (tmp_path / "test_broken.py").write_text("import an_absent_package")
    options = "--device=0", "--only=validation", "--shape=4x64", "--layer=min_max"
    done = command("suite", "run", *options, "--", "test_broken.py", cwd=tmp_path)
    assert done.returncode == 1
    assert "No module named 'an_absent_package'" in done.stdout


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--device=nonesuch", 2, "no device matches 'nonesuch'"),
        ("--layer=quantise", 2, "unknown layer"),
        ("--shape=3xx4", 2, "a shape is sizes"),
        ("--tensors=absent.npy", 2, "cannot read absent.npy"),
        ("--impl=tuned:fast", 2, "the options of tuned are"),
        ("--impl=kernel.cl", 2, "a .cl file needs one"),
        ("--case=nothing*", 2, "No case matches"),
        ("--baseline=.", 2, "holds no run"),
        ("--baseline=absent", 2, "no such file or folder"),
        ("--write-baseline=file", 2, "file, line 1: a line is CASE LABEL VERDICT"),
        ("--out=file/below", 2, "cannot write to"),
        ("--driver=file", 125, "does not load"),
        ("--driver=absent.so", 125, "no such file"),
    ],
)
@pytest.mark.slow
def test_bad_input(tmp_path, option, status, message):
    (tmp_path / "file").write_text("kept")
    done = command("suite", "run", option, cwd=tmp_path)
    assert (done.returncode, done.stdout.count(message)) == (status, 1), done.stdout
    assert "Traceback" not in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@needs_linux_compiler
@pytest.mark.slow
def test_broken_drivers_harm_no_other(tmp_path):
    dying = "__attribute__((constructor)) void f(void) { *(volatile int *)0 = 1; }"
    shared_library(tmp_path / "dies.so", dying)
    libraries = tmp_path / "dies.so", tmp_path / "absent.so", survey().working[0].library
    for number, library in enumerate(libraries):
        (tmp_path / f"{number}.icd").write_text(str(library))
    done = command("suite", "devices", OCL_ICD_VENDORS=str(tmp_path))
    assert done.returncode == 0
    assert all(words in done.stdout for words in ("works", "dies.so: crashed", "absent.so: "))
    none = command("suite", "devices", OCL_ICD_VENDORS=str(libraries[1]))
    assert (none.returncode, "pocl-opencl-icd" in none.stdout) == (1, True)


@pytest.mark.slow
def test_a_driver_that_cannot_build_is_listed_with_its_log():
    done = command("suite", "devices", PYOPENCL_BUILD_OPTIONS="-Dout=(")
    assert (done.returncode, "broken" in done.stdout) == (1, True)
    assert "clBuildProgram" not in done.stdout


@pytest.mark.parametrize("in_folder", [False, True])
def test_the_loader_is_shown_the_intel_extra(tmp_path, monkeypatch, in_folder):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    if not in_folder:
        monkeypatch.delenv("OCL_ICD_VENDORS")
    monkeypatch.setattr(drivers, "intel_runtime_library", lambda: "/lib/libintelocl.so")
    before = dict(os.environ)
    with drivers.bundled_drivers_registered():
        shown = [file.read_text() for file in Path(os.environ["OCL_ICD_VENDORS"]).iterdir()]
    assert "/lib/libintelocl.so" in shown
    assert dict(os.environ) == before


@pytest.mark.slow
def test_a_named_driver_gets_a_cache_of_its_own(tmp_path):
    (tmp_path / "own.py").write_text(
        "import os\ndef quantize(*a): raise OSError(os.environ['POCL_CACHE_DIR'])"
    )
    library = next(each.library for each in survey().working if each.library.startswith("/"))
    options = f"--driver={library}", f"--impl={tmp_path / 'own.py'}", f"--case={TIES}"
    done = command("suite", "run", *options, f"--out={tmp_path / 'out'}", POCL_CACHE_DIR="shared")
    assert "clquant-" in done.stdout.partition("OSError: ")[2]
    assert len(stored_run(tmp_path / "out").setup.driver_digest) == 64


@pytest.mark.slow
def test_several_devices_get_a_json_file_each_and_a_joint_report(tmp_path):
    library = next(each.library for each in survey().working if each.library.startswith("/"))
    (tmp_path / "again.so").symlink_to(library)
    options = f"--driver={library}", "--driver=again.so", "--device=0", "--only=benchmark"
    options += "--impl=numpy", "--shape=4x64", "--layer=quantize", "--rounds=1", "--out=out"
    pytest_options = "--benchmark-json=b.json", "-k", "not of_copy"
    done = command("suite", "run", *options, "--", *pytest_options, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    own = [(run.folder / "benchmark.json").read_text() for run in read_runs(tmp_path / "out")]
    assert own == [(tmp_path / name).read_text() for name in ("b.json", "b-2.json")]
    assert (tmp_path / "out/report.html").exists()


def test_device_words(context):
    devices = [context.info, msgspec.structs.replace(context.info, name="GeForce 4090", kind="gpu")]
    assert [matching_index(words, devices) for words in ("0", "GPU", "geforce", "4090")] == [
        0,
        1,
        1,
        1,
    ]
    with pytest.raises(ValueError, match="2 devices match"):
        matching_index(context.info.platform, devices)
    with pytest.raises(ValueError, match="no device matches"):
        matching_index("3", devices)
