"""Runs end when told to, leave no process behind, and say what happened in plain words."""

import resource
import signal
import subprocess
import sys
import time

import execnet
import psutil
import pytest
from helpers import (
    TIES,
    command,
    example_manifest,
    python_file,
    replayed,
    stored_run,
    validation,
    verdicts,
)

from suite.cli import hosts, remote
from suite.devices.survey import survey
from suite.plugin.replay import command_line

RUN = [sys.executable, "-m", "suite", "run", "--device=0", "--only=validation"]


def hanging_options(folder):
    """Its implementation starts a process, creates the file `gate`, and hangs in native code."""
    body = f"""
def quantize(*a):
    import subprocess
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path({str(folder / "gate")!r}).touch()
    ctypes.PyDLL(None).sleep(600)"""
    return [python_file(folder, body), f"--case={TIES}"]


def hung_run(folder):
    """A run that hangs, and all of its processes."""
    words = [*RUN, *hanging_options(folder), "--out=out"]
    run = psutil.Popen(
        words, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    while not (folder / "gate").exists():
        assert run.poll() is None, run.stdout.read()
        time.sleep(0.05)
    return run, run.children(recursive=True)


def survivors(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while (left := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_no_process_outlives_its_run(tmp_path, stop):
    run, descendants = hung_run(tmp_path)
    run.send_signal(stop)
    said = run.communicate(timeout=30)[0]
    assert survivors(descendants) == []
    assert "Traceback" not in said
    assert (run.returncode == 130) == (stop != signal.SIGKILL)
    assert (verdicts(tmp_path / "out"), stored_run(tmp_path / "out").setup.complete) == ([], False)


@pytest.mark.slow
def test_a_killed_controller_is_reported(tmp_path):
    run, descendants = hung_run(tmp_path)
    next(each for each in descendants if each.name() == "clquant-pytest").kill()
    assert "pytest was killed by signal 9" in run.communicate(timeout=30)[0]
    assert (run.returncode, survivors(descendants)) == (3, [])


@pytest.mark.slow
def test_a_run_ends_with_its_hosts_gateway(tmp_path):
    group = execnet.Group()
    gateway = group.makegateway(f"popen//env:TMPDIR={tmp_path}")
    host = psutil.Process(gateway.remote_exec("import os; channel.send(os.getpid())").receive())
    channel = gateway.remote_exec(remote)
    channel.send(([*RUN[4:], *hanging_options(tmp_path)], ["run.json"]))
    while not (tmp_path / "gate").exists():
        assert channel.receive()[0] == "output"
    descendants = host.children(recursive=True)
    host.kill()
    group.terminate(10)
    assert survivors(descendants) == []


@pytest.mark.slow
def test_a_crash_beside_a_process_pool_costs_one_case(tmp_path):
    body = """
from concurrent.futures import ProcessPoolExecutor
def quantize(*a):
    pool = ProcessPoolExecutor(1)
    pool.submit(abs, 1).result()
    ctypes.string_at(0)"""
    validation(tmp_path / "out", python_file(tmp_path, body), f"--case={TIES}")
    assert verdicts(tmp_path / "out") == ["crash"]


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("os.abort()", "crash"),
        ("1 / 0", "fail"),
        ("import pytest; pytest.importorskip('absent')", "unsupported"),
    ],
)
@pytest.mark.slow
def test_a_file_that_does_not_import_is_imported_once(tmp_path, line, verdict):
    counted = f"open({str(tmp_path / 'imports')!r}, 'a', 1).write('.\\n')\n{line}"
    done = validation(tmp_path / "out", python_file(tmp_path, counted), "--layer=min_max")
    assert (done.returncode, set(verdicts(tmp_path / "out"))) == (1, {verdict})
    assert (tmp_path / "imports").read_text() == ".\n"
    assert stored_run(tmp_path / "out").setup.complete


@pytest.mark.slow
def test_a_forked_child_is_told_the_remedy():
    script = """
import os
from suite import impl
impl.quantize([1.0], 1)
if not os.fork():
    impl.quantize([1.0], 1)
os.wait()"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=100, check=True
    )
    assert 'get_context("spawn")' in done.stderr


@pytest.mark.parametrize(
    ("script", "words"),
    [("exec sleep 8", "it said nothing for 2 s"), ("echo Welcome; sleep 1", "banner")],
)
@pytest.mark.slow
def test_a_host_that_is_silent_or_chatty_is_dropped(tmp_path, monkeypatch, capsys, script, words):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}")
    python.chmod(0o755)
    monkeypatch.setattr(hosts, "_MOST_SILENT_SECONDS", 2)
    assert hosts.run_on_hosts([f"popen//python={python}"], [], tmp_path / "out") == (1, [])
    assert words in capsys.readouterr().out


@pytest.mark.slow
def test_a_full_disk_under_the_results_is_one_message(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 26, 1 << 26))

    options = "--impl=numpy", "--layer=min_max", "--out=out"
    assert subprocess.call([*RUN, *options, "--", "-k", "5x7x7"], cwd=tmp_path) == 0
    with (stored_run(tmp_path / "out").folder / "results.jsonl").open("a") as file:
        file.write('{"type":"plan","keys":[]' + " " * ((1 << 26) - file.tell() - 9000) + "}\n")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(
        [*RUN, *options, "--resume"],
        cwd=tmp_path,
        preexec_fn=limit_files,
        text=True,
        check=False,
        **streams,
    )
    assert (done.returncode, done.stdout.count("the results cannot be stored")) == (3, 1)
    assert "Traceback" not in done.stdout
    assert subprocess.call([*RUN, *options, "--resume"], cwd=tmp_path) == 0


@pytest.mark.slow
def test_a_deleted_working_folder_is_one_message(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    line = f"rmdir ../gone; exec {sys.executable} -P -m suite run"
    before = subprocess.run(
        line, shell=True, cwd=folder, capture_output=True, text=True, check=False
    )
    assert (before.returncode, before.stderr.count("\n")) == (2, 1)
    folder.mkdir()
    body = "def min_max(x):\n os.system('rm -r ../gone')\n return right.min_max(x)"
    options = python_file(tmp_path, body), "--case=*-5x7x7-*", f"--out={tmp_path / 'out'}"
    during = command(*RUN[2:], *options, cwd=folder)
    assert (during.returncode, "was deleted during the run" in during.stdout) == (3, True)
    assert "Traceback" not in during.stdout


@pytest.mark.slow
def test_a_histogram_needs_its_package():
    done = command("pytest", "suite/benchmark", "--benchmark-histogram", "--case=none")
    assert "Traceback" not in done.stdout
    assert "pytest-benchmark[histogram]" in done.stdout


@pytest.mark.slow
def test_an_unwritable_home_is_named():
    library = survey().working[0].library
    done = command(
        "suite", "devices", HOME="/proc/none", XDG_CACHE_HOME="", OCL_ICD_VENDORS=library
    )
    assert done.returncode == 0 or "/proc/none" in done.stdout
    assert "Install your GPU's driver" not in done.stdout


@pytest.mark.slow
def test_print_and_printf_appear(tmp_path):
    printing = 'int i = get_global_id(0) * 4; if (!i) printf("from the kernel\\n");'
    manifest = example_manifest(tmp_path, ("int i = get_global_id(0) * 4;", printing))
    own = python_file(
        tmp_path, "def quantize(*a): return print('from Python') or right.quantize(*a)"
    )
    done = validation(tmp_path / "out", own, f"--impl={manifest}", f"--case={TIES}", "-s")
    assert (done.stdout.count("from Python"), done.stdout.count("from the kernel")) == (2, 2)


@pytest.mark.slow
def test_pyargs_works_without_a_configuration_file(tmp_path):
    options = "--impl=numpy", f"--case={TIES}", "--out=out"
    done = command("pytest", "--pyargs", "suite.validation", *options, cwd=tmp_path)
    assert (done.returncode, verdicts(tmp_path / "out")) == (0, ["exact"]), done.stdout


@pytest.mark.slow
def test_a_replay_names_its_driver_and_carries_its_variables(tmp_path):
    manifest = example_manifest(tmp_path, ("/ scale);", "/ (scale * FACTOR));"))
    device = survey().working[-1]
    variables = {"OCL_ICD_VENDORS": device.library, "PYOPENCL_BUILD_OPTIONS": "-DFACTOR=2 -w"}
    validation(tmp_path / "out", f"--impl={manifest}", f"--case={TIES}", **variables)
    (record,) = stored_run(tmp_path / "out").records.values()
    again = replayed(record, tmp_path)
    assert again.setup.device.identity == device.info.identity
    assert again.records[record.key].mismatches == record.mismatches > 0


def test_a_replay_is_quoted_for_the_hosts_shell():
    arguments = {"LP_CL": "1"}, "clquant run", ["--device", "A (B)"]
    assert command_line(*arguments, "posix") == "LP_CL=1 clquant run --device 'A (B)'"
    assert command_line(*arguments, "nt") == 'set "LP_CL=1" && clquant run --device "A (B)"'
