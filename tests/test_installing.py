"""The wheel: what it brings, and that it leaves other projects alone."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from helpers import ROOT, TIES, needs_opencl_headers, stored_run, verdicts

import suite

OTHER_PROJECTS_TEST = """
import sys

import pytest

import suite


@pytest.mark.slow
def test_all_is_as_it_was(pytestconfig):
    assert {name for name in sys.modules if name.split(".")[0] == "suite"} <= {"suite", __name__}
    assert not {"numpy", "pyopencl"} & sys.modules.keys()
    assert not hasattr(pytestconfig.option, "impl")
    with pytest.raises(AssertionError) as raised:
        suite.require_one(2)
    assert str(raised.value) == ""
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs the Python of a new environment that has the wheel, and borrows this one's packages."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder)
    paths = sysconfig.get_paths("venv", vars={"base": str(folder)})
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(paths["purelib"])
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}

    def run(*words, cwd):
        line = [Path(paths["scripts"], "python"), *words]
        return subprocess.run(line, cwd=cwd, env=variables, capture_output=True, text=True)

    return run


@pytest.fixture
def other_project(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/__init__.py").write_text("def require_one(n):\n    assert n == 1\n")
    (tmp_path / "suite/validation.py").write_text(OTHER_PROJECTS_TEST)
    (tmp_path / "test_own.py").write_text(OTHER_PROJECTS_TEST)
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        ("-m", "pytest"),
        ("-P", "-m", "pytest"),
        ("-m", "pytest", "--pyargs", "suite.validation"),
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_another_project_may_have_a_package_named_suite(python, other_project, words):
    done = python(*words, cwd=other_project)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.slow
def test_the_examples_are_written_out_and_run_by_pyargs(python, tmp_path):
    assert python("-m", "suite", "examples", "--out=mine", cwd=tmp_path).returncode == 0
    assert (tmp_path / "mine/stock/matmul_q8_0.cl").is_file()
    again = python("-m", "suite", "examples", "--out=mine", cwd=tmp_path)
    assert (again.returncode, "is not empty" in again.stderr) == (2, True)
    options = "--impl", "mine/quantize.toml", "mine/reciprocal.py", f"--case={TIES}", "--out=out"
    done = python("-m", "pytest", "--pyargs", "suite.validation", *options, cwd=tmp_path)
    run = stored_run(tmp_path / "out")
    assert [record.verdict for record in run.records.values()] == ["fail", "exact"], done.stdout
    version = python("-m", "suite", "--version", cwd=tmp_path).stdout
    assert version == f"clquant {suite.__version__} ({run.setup.suite_digest})\n"
    assert run.setup.suite_version == suite.__version__


@pytest.mark.slow
@needs_opencl_headers
def test_the_example_bridge_is_written_out_and_runs(python, tmp_path):
    assert python("-m", "suite", "bridge", "example", "--out=mine", cwd=tmp_path).returncode == 0
    build = "cc -std=c99 -shared -fPIC mine/*.c -o example.so -lOpenCL -lm"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    options = "--impl=bridge:lib=example.so", f"--case={TIES}", "--only=validation", "--out=out"
    done = python("-m", "suite", "run", *options, cwd=tmp_path)
    assert verdicts(tmp_path / "out") == ["exact"], done.stdout + done.stderr


@pytest.mark.slow
def test_the_command_works_within_such_a_project(python, other_project):
    options = f"--impl={ROOT / 'examples/reciprocal.py'}", f"--case={TIES}", "--only=validation"
    (script := other_project / "bin/clquant").parent.mkdir()
    script.write_text("from suite.cli import main\nif __name__ == '__main__': main()")
    done = python(script, "run", *options, cwd=other_project)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_help_leads_to_the_installed_manual(python, tmp_path):
    text = python("-m", "suite", "--help", cwd=tmp_path).stdout
    start = Path(re.search("The manual starts at (.*)", text)[1])
    links = re.findall(r"\]\((?!http)([^)#]+)", start.read_text("utf-8"))
    assert start.parent != ROOT
    assert "docs/running.md" in links
    assert [link for link in links if not (start.parent / link).exists()] == []


@pytest.mark.slow
def test_a_release_cannot_keep_the_last_ones_version(tmp_path):
    def check():
        return subprocess.run([sys.executable, script], capture_output=True, text=True).stderr

    def git(*words):
        who = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *who, *words], cwd=tmp_path, check=True, capture_output=True)

    for folder in ("suite", "scripts"):
        (tmp_path / folder).mkdir()
    script = shutil.copy(ROOT / "scripts/versions.py", tmp_path / "scripts")
    (code := tmp_path / "suite/__init__.py").write_text('__version__ = "1.0"\n')
    (changelog := tmp_path / "CHANGELOG.md").write_text("## 1.0\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", "v1.0"]):
        git(*words)
    assert check() == ""
    code.write_text('__version__ = "1.0"\nNEW = 1\n')
    assert "raise suite.__version__" in check()
    code.write_text('__version__ = "1.1"\nNEW = 1\n')
    assert "must head CHANGELOG.md" in check()
    changelog.write_text("## 1.1\n## 1.0\n")
    assert check() == ""
