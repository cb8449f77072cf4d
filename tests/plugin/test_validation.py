"""`pytest suite/validation`, as a user runs it."""

import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from helpers import ROOT, TIES, csv_rows, replayed, stored_run, validation, verdicts
from made_runs import page_words

SEVEN = "--case=quantize-float32-int8-?x*x[127]-s0.012345678-z3-random"
HEAD = "import ctypes, os, pathlib, time\nfrom suite.reference import quantize as right\n"
WRONG = "def quantize(*a): return right(*a, rounding='half_away')"


def implementation(folder, body):
    (path := folder / "own.py").write_text(HEAD + body)
    return f"--impl={path}"


@pytest.mark.slow
def test_a_failure_is_explained_and_replays(tmp_path):
    done = validation(tmp_path / "out", implementation(tmp_path, WRONG), f"--case={TIES}")
    assert done.returncode == 1
    assert "of 25,974 elements differ" in done.stdout
    assert "ties away from zero" in done.stdout
    (row,) = csv_rows(stored_run(tmp_path / "out").folder / "validation.csv")
    assert (row["case"], row["impl"], row["verdict"]) == (TIES, "own", "fail")
    (record,) = stored_run(tmp_path / "out").records.values()
    (again,) = replayed(record, tmp_path).records.values()
    assert (again.verdict, again.detail) == ("fail", record.detail)
    assert row["replay"] == record.replay


@pytest.mark.slow
def test_permitted_fails_only_with_exact_and_judging_nothing_fails(tmp_path):
    options = "--impl=examples/reciprocal.py", f"--case={TIES.replace('0.25', '0.7')}", "-n0"
    assert validation(tmp_path / "a", *options).returncode == 0
    assert validation(tmp_path / "b", *options, "--exact").returncode == 1
    done = validation(tmp_path / "c", "--impl=examples/reciprocal.py", "--layer=min_max")
    assert (done.returncode, "Nothing was judged" in done.stdout) == (1, True)
    assert "The cases are of min_max.\n  reciprocal offers quantize." in done.stdout


@pytest.mark.parametrize("workers", [[], ["-n2", "--dist=worksteal"]], ids=["one", "stealing"])
@pytest.mark.slow
def test_crashes_and_hangs_cost_one_case_each(tmp_path, workers):
    body = """
def quantize(x, *rest):
    if x.shape == (4, 5, 2): ctypes.PyDLL(None).sleep(600)
    if x.size < 300: ctypes.string_at(0) if x.size > 40 else os.abort()
    return right(x, *rest)"""
    small = [
        f"--case=quantize-float32-int8-{n}-s0.012345678-z3-random" for n in (3, 4, 5, 257, 4097)
    ]
    options = implementation(tmp_path, body), SEVEN, *small, "--case-timeout=3", *workers
    done = validation(tmp_path / "out", *options, f"--junitxml={tmp_path / 'junit.xml'}")
    assert done.returncode == 1
    found = verdicts(tmp_path / "out")
    assert (found.count("timeout"), found.count("crash")) == (1, 6)
    assert found.count("exact") == len(found) - 7 > 0
    assert stored_run(tmp_path / "out").setup.complete
    assert "Segmentation fault" in done.stdout
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")) == 7


@pytest.mark.slow
def test_a_touched_guard_retires_the_worker(tmp_path):
    (tmp_path / "quantize.toml").write_text((ROOT / "examples/quantize.toml").read_text())
    source = (ROOT / "examples/quantize.cl").read_text().replace("i < n;", "i <= n;")
    (tmp_path / "quantize.cl").write_text(source)
    done = validation(tmp_path / "out", f"--impl={tmp_path / 'quantize.toml'}", SEVEN)
    found = stored_run(tmp_path / "out").stage("validation")
    touched = [record for record in found if record.causes == ("wrote past the end",)]
    assert done.stdout.count("replacing crashed worker") == len(touched) > 0
    assert f"{len(touched)} failed, {len(found) - len(touched)} passed" in done.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_resume_finishes_the_rest_and_remembers_failures(tmp_path, stop):
    body = f"""
def quantize(x, *rest):
    gate = pathlib.Path({str(tmp_path / "gate")!r})
    if x.shape == (5, 7, 7) and not gate.exists():
        gate.touch()
        time.sleep(4)
    return right(x, *rest) + (x.shape == (7, 7, 1))"""
    cases = [SEVEN.replace("?x*x[127]", shape) for shape in ("7x7x1", "4x5x2", "5x7x7", "3x7")]
    out, options = tmp_path / "out", (implementation(tmp_path, body), *cases)
    words = [sys.executable, "-m", "pytest", "suite/validation", f"--out={out}", *options]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None and not (
            (tmp_path / "gate").exists() and len(verdicts(out)) == 2
        ):
            time.sleep(0.05)
        child.send_signal(stop)
    run = stored_run(out)
    assert (run.setup.complete, verdicts(out)) == (False, ["fail", "exact"])
    with (run.folder / "results.jsonl").open("a") as file:
        file.write('{"type":"record","sta')

    assert "already holds a validation" in validation(out, *options).stdout
    assert "differs in: seed" in validation(out, *options, "--resume", "--seed=1").stdout
    for _ in range(2):
        assert validation(out, *options, "--resume").returncode == 1
        assert verdicts(out) == ["fail", *["exact"] * (len(run.planned) - 1)]
    assert stored_run(out).setup.complete
    changed = validation(out, implementation(tmp_path, WRONG), *cases, "--resume")
    assert "differs in: implementations" in changed.stdout


@pytest.mark.slow
def test_against_a_baseline_only_news_fails(tmp_path):
    def run(name, body, *more):
        return validation(tmp_path / name, implementation(tmp_path, body), SEVEN, "-n0", *more)

    def broken_on(shape):
        return f"def quantize(x, *rest): return right(x, *rest) + (x.shape == {shape})"

    baseline = f"--baseline={tmp_path / 'old'}"
    assert run("old", broken_on((7, 7, 1))).returncode == 1
    same = run("same", broken_on((7, 7, 1)), baseline)
    assert (same.returncode, "1 xfailed" in same.stdout) == (0, True)
    assert verdicts(tmp_path / "same") == verdicts(tmp_path / "old")
    assert "Expected: 1 of the failures" in page_words(stored_run(tmp_path / "same"))
    fixed = run("fixed", broken_on(()), baseline)
    assert (fixed.returncode, "1 fixed" in fixed.stdout) == (0, True)
    broke = run("broke", broken_on((4, 5, 2)), baseline)
    assert (broke.returncode, "1 broke" in broke.stdout) == (1, True)
    assert "1 broke" in page_words(stored_run(tmp_path / "broke"))
    dropped = run("dropped", broken_on(()), baseline, "-k", "not 4x5x2")
    assert (dropped.returncode, "1 no longer runs" in dropped.stdout) == (1, True)


@pytest.mark.slow
def test_the_controller_never_loads_opencl(tmp_path):
    (tmp_path / "spy.py").write_text(
        "import sys\ndef pytest_terminal_summary(): print('loaded:', 'pyopencl' in sys.modules)"
    )
    done = validation(tmp_path / "out", "-p", "spy", f"--case={TIES}", PYTHONPATH=str(tmp_path))
    assert (done.returncode, "loaded: False" in done.stdout) == (0, True)
