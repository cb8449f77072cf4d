"""`clquant tune` on a manifest with planted values: slow, wrong, crashing and hanging ones."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from helpers import ROOT, command, example_manifest, replayed, stored_run

CASE = "quantize-float32-int8-4096-s0.25-z3-random"
# WAY 0 is slower than all others by a factor of hundreds.
PLANTED = """
  volatile int spin = 0;
  while (spin < (WAY == 0 ? 5000 : WAY == 4 ? 1 : 0)) spin += WAY != 4;
  if (WAY == 1) zero_point++;
  if (WAY == 2 && n % 4) zero_point++;
  if (WAY == 3) *(volatile global int *)(ulong)(n & 8) = 1;
  int i ="""


def manifest(folder, ways):
    head = f'defines = {{ WAY = "way" }}\n[let]\nway = 0\n[tune]\nway = {ways}\n[supports]'
    return example_manifest(folder, ("  int i =", PLANTED), ("[supports]", head))


def tune(folder, ways, *more):
    words = (
        "tune",
        f"--impl={manifest(folder, ways)}",
        f"--case={CASE}",
        f"--out={folder / 't.json'}",
    )
    done = command("suite", *words, *more)
    assert (folder / "t.json").exists(), done.stdout
    return done, json.loads((folder / "t.json").read_text())


def test_faults_are_reported_and_the_search_goes_on(tmp_path):
    done, tuning = tune(tmp_path, [1, 3, 4, 5], "--case-timeout=8", "--tier=smoke")
    assert done.returncode == 1
    assert [each["verdict"] for each in tuning["faults"]] == ["fail", "crash", "timeout"]
    assert all(each["replay"] in done.stdout for each in tuning["faults"])
    assert [each["settings"] for each in tuning["entries"]] == [{"way": 5}]

    run = replayed(SimpleNamespace(replay=tuning["faults"][0]["replay"]), tmp_path)
    (record,) = (each for each in run.records.values() if each.case == CASE)
    assert record.verdict == "fail"
    assert "t-fault1.json" in record.replay

    given = (
        f"--impl={tmp_path / 'quantize.toml'}",
        f"--tuning={tmp_path / 't.json'}",
        "--rounds=1",
        "--tier=smoke",
    )
    command("pytest", "suite/benchmark", *given, f"--case={CASE}", f"--out={tmp_path / 'run'}")
    (record,) = (r for r in stored_run(tmp_path / "run").records.values() if r.case == CASE)
    assert "WAY=5" in " ".join(record.timing.kernels[0].options)
    manifest(tmp_path, [5, 6])
    assert "another version of quantize.toml" in command("suite", "run", *given).stdout


def test_a_finalist_that_is_wrong_only_on_an_awkward_case_is_not_kept(tmp_path):
    _, tuning = tune(tmp_path, [2])
    assert tuning["entries"] == []
    assert "--only validation" in tuning["faults"][0]["replay"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_keeps_what_was_found_and_leaves_no_process(tmp_path):
    words = [f"--impl={manifest(tmp_path, [5])}", f"--out={tmp_path / 't.json'}"]
    words += [f"--case={CASE.replace('4096', count)}" for count in ("65536", "4096")]
    with subprocess.Popen(
        [sys.executable, "-m", "suite", "tune", *words], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as process:
        assert any("as fast with way 5" in line for line in process.stdout)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert "Not reached: 1" in process.stdout.read()
    assert process.returncode == 130
    assert len(json.loads((tmp_path / "t.json").read_text())["entries"]) == 1
    _, left = psutil.wait_procs(children, timeout=3)
    assert children
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)
