"""`clquant run --host`, with processes of this machine for hosts."""

import sys

import pytest
from helpers import FROZEN, TIES, clquant, command, stored_run

from suite.cli.hosts import _Host
from suite.devices.survey import survey
from suite.runs.folder import read_runs


@pytest.mark.slow
def test_a_bad_host_costs_only_its_own_results(tmp_path):
    # With this on its path, a host dies as it starts the suite.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif 'suite' in sys.orig_argv[-1]: os.kill(os.getppid(), 9); os._exit(1)"
    )
    devices = survey().working[0], survey().working[-1]
    hosts = [f"popen//id=secret//env:OCL_ICD_VENDORS={each.library}" for each in devices]
    hosts += [f"popen//python={tmp_path}/absent", f"popen//env:PYTHONPATH={tmp_path}"]
    options = "--device=0", "--impl=tuned", f"--case={TIES}", f"--out={tmp_path / 'out'}"
    done = command("suite", "run", *(f"--host={each}" for each in hosts), *options)
    assert done.returncode == 1
    assert "[host3] unreachable" in done.stdout
    assert "[host4] lost: the connection closed" in done.stdout
    assert "Traceback" not in done.stdout
    runs = read_runs(tmp_path / "out")
    assert [run.setup.device.identity for run in runs] == [each.info.identity for each in devices]
    assert [each.verdict for run in runs for each in run.records.values()] == ["exact"] * 2
    assert all((each / "report.html").exists() for each in (tmp_path / "out", runs[1].folder))
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


@pytest.mark.parametrize("start", ["", "head -n1 >/dev/null"], ids=["at_once", "after_reading"])
def test_a_python_that_does_not_start_is_named_as_the_cause(tmp_path, start):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{start}\nexit 127\n")
    python.chmod(0o755)
    host = _Host("host1", f"popen//python={python}", tmp_path)
    assert host.run([]) == 1
    assert host.fate.startswith("unreachable: its Python did not start")


@pytest.mark.slow
def test_a_hosts_refusal_is_passed_on(tmp_path):
    done = command("suite", "run", "--host=popen", "--driver=absent.so", f"--out={tmp_path}")
    assert (done.returncode, "[host1] error: --driver absent.so" in done.stdout) == (125, True)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--impl=examples/quantize.toml", "needs this machine's files"),
        ("--tensors=weights.npy", "needs this machine's files"),
        ("--baseline=old", "needs this machine's files"),
        ("--write-baseline=failures.txt", "--write-baseline needs this machine's files"),
        ("--resume", "needs this machine's files"),
        ("--host=board1", "such as ssh=board1"),
        ("--rounds=0", "from 1 to 100"),
    ],
)
@pytest.mark.slow
def test_refused_before_any_host_is_asked(tmp_path, option, message):
    done = clquant("run", f"--host=popen//python={sys.executable}", option, f"--out={tmp_path}")
    assert (done.exit_code, message in done.stderr, done.stdout) == (2, True, "")


def test_only_a_readable_run_is_kept_and_under_our_names(tmp_path):
    files = {path.name: path.read_bytes() for path in stored_run(FROZEN).folder.iterdir()}
    host = _Host("host1", "popen", tmp_path / "out")
    with pytest.raises(ValueError, match="damaged"):
        host._keep(files | {"results.jsonl": b"nonsense\n"})
    assert not any((tmp_path / "out").iterdir())
    renamed = files["run.json"].replace(b"pthread-AMD EPYC", b"../../up")
    host._keep(files | {"run.json": renamed, "../../up": b"theirs", "report.html": b"theirs"})
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert stored_run(tmp_path / "out").folder.name.startswith("host1-up-")
    assert not any(path.read_bytes() == b"theirs" for path in tmp_path.glob("out/*/*"))
