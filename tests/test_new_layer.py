"""A layer that `suite/` has never heard of goes through all of it."""

import re

import pytest
from helpers import ROOT, command, csv_rows, python_file, stored_run
from reproducing import needs_c, reproduced

KERNEL = """
kernel void weigh(global const int *picks, global const char *w, global const float *x,
                  global const float *skip, global float *y, int o, uint n) {
    const size_t i = get_global_id(0);
    y[i] = x[i] * w[picks[i / n] * n + COLUMN] + skip[i] + o;
}
"""
MANIFEST = """
layer = "weigh"
source = "weigh.cl"
supports.input_types = ["float32"]
[kernel]
entry = "weigh"
global_size = "x.size"
arguments = [
    { tensor = "picks" }, { tensor = "weights" }, { tensor = "x" }, { tensor = "skip" },
    { tensor = "y" }, { int = "offset" }, { uint = "n" },
]
"""
TOY = {"PYTHONPATH": str(ROOT / "tests")}
SMOKE = "--layer=weigh", "--tier=smoke"


def manifest(folder, column):
    folder.mkdir()
    (folder / "weigh.cl").write_text(KERNEL.replace("COLUMN", column))
    (folder / "weigh.toml").write_text(MANIFEST)
    return f"--impl=mine={folder / 'weigh.toml'}"


def run(out, *options, stages=("suite/validation", "suite/benchmark")):
    return command("pytest", *stages, "-p", "toy", f"--out={out}", *SMOKE, *options, **TOY)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    lenient = python_file(
        folder, "def weigh(picks, w, x, skip, offset): return x * w[picks] + skip + offset + 1"
    )
    done = run(folder / "good", manifest(folder / "right", "i % n"), lenient)
    assert done.returncode == 0, done.stdout
    done = run(
        folder / "bad", manifest(folder / "wrong", "n - 1 - i % n"), stages=["suite/validation"]
    )
    assert done.returncode == 1, done.stdout
    return folder


def test_it_is_judged_by_its_own_rules_and_variants(runs):
    def found(name):
        records = stored_run(runs / name).stage("validation")
        return {(each.impl, each.verdict.value, each.causes) for each in records}

    assert found("good") == {("mine", "exact", ()), ("own", "permitted", ("one more",))}
    assert found("bad") == {("mine", "fail", ("weights in reverse",))}
    detail = stored_run(runs / "bad").stage("validation")[0].detail
    assert re.search(r"x = .*, skip = .*, got", detail)


def test_it_is_timed_with_its_work_and_shown_on_the_page(runs):
    stored = stored_run(runs / "good")
    timed = {each.size: each for each in stored.stage("benchmark") if each.impl == "mine"}
    assert {each.series for each in timed.values()} == {"weigh-float32-rank2-whole"}
    timing = timed[1 << 20].timing
    floats, picks, picked_weights = 3 * 4 << 20, 4 << 14, 7 * 64
    assert (timing.bytes, timing.operations) == (floats + picks + picked_weights, 2 << 20)
    assert {row["layer"] for row in csv_rows(stored.folder / "benchmark.csv")} == {"weigh"}
    assert "weigh-float32-16384x64-whole" in (stored.folder / "report.html").read_text()


def test_it_is_compared(runs):
    done = command("suite", "compare", runs / "good", runs / "bad")
    assert (done.returncode, "weigh-float32-5x64-o-7-whole" in done.stdout) == (1, True)


@needs_c
@pytest.mark.parametrize(("kernel", "status"), [("right", 0), ("wrong", 1)])
def test_it_is_exported(runs, kernel, status):
    options = f"--impl={runs / kernel / 'weigh.toml'}", *SMOKE
    assert (
        reproduced(runs / f"export-{kernel}", *options, program="toy", **TOY).returncode == status
    )
