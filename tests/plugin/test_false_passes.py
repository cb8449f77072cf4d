"""Wrong code must not pass, however the run is called."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    ROOT,
    TIES,
    clquant,
    command,
    example_manifest,
    python_file,
    replayed,
    stored_run,
    validation,
    verdicts,
)

from suite.runs.claiming import out_folder, sole_writer

RIGHT = "def quantize(*a): return right.quantize(*a)"
WRONG = "def quantize(*a): return right.quantize(*a, rounding='toward_zero')"
EMPTY = "quantize-float32-int8-0-s0.012345678-z3-random"


@pytest.mark.slow
def test_two_files_have_each_their_own_helper(tmp_path):
    for name, helper in (("old", RIGHT), ("new", WRONG)):
        python_file(tmp_path / name, helper, "helper.py")
        python_file(
            tmp_path / name, "def quantize(*a):\n import helper\n return helper.quantize(*a)"
        )
    files = [f"--impl={name}={tmp_path / name / 'own.py'}" for name in ("old", "new")]
    assert validation(tmp_path / "out", *files, f"--case={TIES}").returncode == 1
    assert verdicts(tmp_path / "out") == ["exact", "fail"]


@pytest.mark.parametrize("start", [("suite", "run", "--device=0"), ("pytest", "suite/validation")])
@pytest.mark.slow
def test_every_file_of_a_shells_glob_is_judged(tmp_path, start):
    python_file(tmp_path, RIGHT, "a.py")
    python_file(tmp_path, WRONG, "b.py")
    files = sorted(tmp_path.glob("*.py"))
    done = command(*start, f"--out={tmp_path / 'out'}", f"--case={TIES}", "--impl", *files)
    assert (done.returncode, verdicts(tmp_path / "out")) == (1, ["exact", "fail"])


@pytest.mark.slow
def test_a_manifest_that_never_launches_fails_the_run_and_walks_only_its_layer(tmp_path):
    sizes = 'global_size = "round_up(x.size, 2 * device.max_work_group)"\nlocal_size = "2 * device.max_work_group"'
    manifest = example_manifest(tmp_path, ('global_size = "ceil_div(x.size, 4)"', sizes))
    options = (
        f"--impl={manifest}",
        "--impl=numpy",
        "--case=*-int8-[03]-*",
        "--case=min_max-*-5x7x7-*",
    )
    done = validation(tmp_path / "out", *options)
    assert (done.returncode, "needs work-groups of" in done.stdout) == (1, True)
    own = [
        each for each in stored_run(tmp_path / "out").records.values() if each.impl == "quantize"
    ]
    assert {(each.layer, each.verdict) for each in own} == {("quantize", "unsupported")}


@pytest.mark.slow
def test_an_empty_case_alone_is_no_pass(tmp_path):
    broken = example_manifest(tmp_path, ("kernel void", "nonsense"))
    for name, option in (("a", f"--impl={broken}"), ("b", python_file(tmp_path, RIGHT))):
        done = validation(tmp_path / name, option, f"--case={EMPTY}")
        assert (done.returncode, "launches nothing" in done.stdout) == (1, True)


@pytest.mark.slow
def test_a_file_without_any_layer_is_no_pass(tmp_path):
    misspelt = python_file(tmp_path, RIGHT.replace("def quantize", "def quantise"))
    done = validation(tmp_path / "out", misspelt, "--impl=numpy", f"--case={TIES}")
    assert (done.returncode, "Nothing of own was judged" in done.stdout) == (1, True)


@pytest.mark.slow
def test_a_run_folder_has_one_writer(tmp_path, monkeypatch):
    assert validation(tmp_path / "out", "--impl=numpy", f"--case={TIES}").returncode == 0
    with sole_writer(stored_run(tmp_path / "out").folder):
        done = validation(tmp_path / "out", "--impl=numpy", f"--case={TIES}", "--resume")
    assert (done.returncode, "another run is writing" in done.stdout) == (4, True)
    monkeypatch.chdir(tmp_path)
    with out_folder(None) as first, out_folder(None) as second:
        assert first != second
    assert not (tmp_path / "reports").exists()


@pytest.mark.slow
def test_two_runs_started_together_do_not_mix(tmp_path):
    words = [
        sys.executable,
        "-m",
        "pytest",
        "suite/validation",
        f"--out={tmp_path / 'out'}",
        f"--case={TIES}",
    ]
    runs = [
        subprocess.Popen(
            [*words, python_file(tmp_path / name, body)], cwd=ROOT, stdout=subprocess.DEVNULL
        )
        for name, body in (("a", RIGHT), ("b", WRONG))
    ]
    outcome = [run.wait() for run in runs], verdicts(tmp_path / "out")
    assert outcome in (([0, 4], ["exact"]), ([4, 1], ["fail"]))


@pytest.mark.slow
def test_an_unfinished_run_is_no_pass_anywhere(tmp_path):
    options = "--impl=numpy", f"--case={TIES}"
    validation(tmp_path / "old", *options)
    # As `clquant run` calls it, and as if that were then killed.
    stages = "--clquant-stage=validation", "--clquant-stage=benchmark"
    assert validation(tmp_path / "new", *options, *stages).returncode == 0
    folder = stored_run(tmp_path / "new").folder
    assert json.loads((folder / "run.json").read_text())["complete"] is False
    assert "Unfinished, so no pass" in (folder / "report.html").read_text()
    for pair in (("old", "new"), ("new", "old")):
        done = clquant("compare", *(tmp_path / name for name in pair))
        assert (done.exit_code, "it lacks its benchmark" in done.stdout) == (1, True)
        assert "No regression" not in done.stdout
    done = validation(tmp_path / "later", *options, f"--baseline={folder}")
    assert (done.returncode, "is unfinished" in done.stdout) == (4, True)
    (tmp_path / "old/unreached.txt").write_text("Another card\n")
    done = clquant("compare", stored_run(tmp_path / "old").folder, tmp_path / "old")
    assert (done.exit_code, "the run of Another card" in done.stdout) == (1, True)


@pytest.mark.parametrize("changed", ["helper.py", "table.txt", "x.npy"])
@pytest.mark.slow
def test_resume_and_compare_see_every_change(tmp_path, changed):
    python_file(tmp_path, "from suite.reference import min_max", "helper.py")
    (tmp_path / "table.txt").write_text("1")
    np.save(tmp_path / "x.npy", np.ones((2, 2, 2), "f4"))
    body = "open(pathlib.Path(__file__).with_name('table.txt')).read()\n"
    body += "def min_max(x):\n import helper\n return helper.min_max(x)"
    options = python_file(tmp_path, body), f"--tensors={tmp_path / 'x.npy'}"
    assert validation(tmp_path / "old", *options).returncode == 0
    with (tmp_path / changed).open("ab") as file:
        file.write(b"\n")
    what = "file x.npy" if changed == "x.npy" else "implementations"
    assert f"differs in: {what}" in validation(tmp_path / "old", *options, "--resume").stdout
    validation(tmp_path / "new", *options)
    compared = clquant("compare", tmp_path / "old", tmp_path / "new").stdout
    assert ("file x.npy" if changed == "x.npy" else "kernels of own") in compared


@pytest.mark.slow
def test_a_layer_that_is_gone_is_a_regression(tmp_path):
    cases = f"--case={TIES}", "--case=min_max-float32-5x7x7-planted"
    validation(tmp_path / "old", python_file(tmp_path, f"{RIGHT}\nmin_max = right.min_max"), *cases)
    validation(tmp_path / "new", python_file(tmp_path, RIGHT), *cases)
    done = clquant("compare", tmp_path / "old", tmp_path / "new")
    assert (done.exit_code, "No longer runs: 1" in done.stdout) == (1, True)


EVERY_20TH = """
calls = [0]
def quantize(*a):
    calls[0] += 1
    return right.quantize(*a) + (calls[0] % 20 == 0)"""


@pytest.mark.slow
def test_repeat_counts_the_wrong_runs(tmp_path):
    options = python_file(tmp_path, EVERY_20TH), f"--case={TIES}"
    assert validation(tmp_path / "out", *options, "--repeat=30").returncode == 1
    (record,) = stored_run(tmp_path / "out").records.values()
    assert record.headline.startswith("wrong in 3 of 30 runs")
    assert record.causes[0] == "wrong in some runs only"
    assert replayed(record, tmp_path).records[record.key].verdict == "fail"


@pytest.mark.slow
def test_the_last_timed_run_is_checked_too(tmp_path):
    worn_out = python_file(tmp_path, EVERY_20TH.replace("% 20 == 0", "> 3"))
    options = (
        worn_out,
        "--case=quantize-float32-int8-64-s0.25-random",
        "--rounds=1",
        "-k",
        "not of_copy",
        f"--out={tmp_path / 'out'}",
    )
    assert command("pytest", "suite/benchmark", *options).returncode == 1
    (record,) = stored_run(tmp_path / "out").records.values()
    assert (record.causes[0], record.timing) == ("wrong only in a later run", None)
