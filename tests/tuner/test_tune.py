"""`clquant tune` on a manifest with planted values: slow, wrong, crashing and hanging ones."""

import json
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from helpers import ROOT, command, example_manifest, replayed

from suite.adapters.interface import outline_of
from suite.adapters.loading import load_implementation
from suite.adapters.spec import parse_specs
from suite.adapters.tunings import with_tunings
from suite.datasets.families import case_of
from suite.errors import InputError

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


@pytest.mark.slow
def test_faults_are_reported_and_the_search_goes_on(tmp_path, context):
    done, tuning = tune(tmp_path, [1, 3, 4, 5], "--case-timeout=8", "--tier=smoke")
    assert done.returncode == 1
    assert [fault["verdict"] for fault in tuning["faults"]] == ["fail", "crash", "timeout"]
    assert all(fault["replay"] in done.stdout for fault in tuning["faults"])
    assert [entry["settings"] for entry in tuning["entries"]] == [{"way": 5}]

    run = replayed(SimpleNamespace(replay=tuning["faults"][0]["replay"]), tmp_path)
    (record,) = (record for record in run.records.values() if record.case == CASE)
    assert record.verdict == "fail"
    assert "t-fault1.json" in record.replay

    specs, files = parse_specs([str(tmp_path / "quantize.toml")]), [str(tmp_path / "t.json")]
    tuned = load_implementation(with_tunings(specs, files, context.info)[0], context)
    for count, way in ("4096", 5), ("65536", 0):
        (launch,) = tuned.plan(outline_of(case_of(CASE.replace("4096", count)))).launches
        assert f"WAY={way}" in " ".join(launch.options)
    manifest(tmp_path, [5, 6])
    with pytest.raises(InputError, match=r"another version of quantize\.toml"):
        with_tunings(specs, files, context.info)


def test_a_finalist_that_is_wrong_only_on_an_awkward_case_is_not_kept(tmp_path):
    _, tuning = tune(tmp_path, [2])
    assert tuning["entries"] == []
    assert "--only validation" in tuning["faults"][0]["replay"]


@pytest.mark.slow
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
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)


@pytest.mark.slow
def test_a_second_tuner_of_one_file_is_refused(tmp_path):
    file, link = tmp_path / "t.json", tmp_path / "link.json"
    words = "tune", f"--impl={manifest(tmp_path, [5])}", "--minutes=0.01"
    link.symlink_to(file)
    cases = [CASE, CASE.replace("4096", "65536")]
    first = [sys.executable, "-m", "suite", *words, f"--case={cases[0]}", f"--out={file}"]
    second = "suite", *words, f"--case={cases[1]}", f"--out={link}", f"--tuning={link}"
    with psutil.Popen(first, cwd=ROOT) as process:
        while process.poll() is None and not file.exists():
            time.sleep(0.02)
        process.suspend()
        refused = command(*second)
        process.resume()
    assert (process.returncode, refused.returncode) == (0, 2)
    assert f"another tuner is writing to {link}" in refused.stdout

    assert command(*second).returncode == 0
    tuning = json.loads(file.read_text())
    assert {entry["size"] for entry in tuning["entries"] + tuning["not_kept"]} == {"tiny", "small"}
    assert not list(tmp_path.glob(".*"))
