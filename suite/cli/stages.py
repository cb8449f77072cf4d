"""Runs each job of `clquant run` as a pytest process."""

import argparse
import contextlib
import importlib
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec
import psutil
import pytest
import typer

from suite.adapters.spec import SUITE_FOLDER
from suite.cli.common import (
    FAILED,
    INTERRUPTED,
    TROUBLE,
    WRONG_CALL,
    say,
    stop,
)
from suite.cli.jobs import Job
from suite.datasets.family import QUICK, SMOKE
from suite.datasets.selection import Selection
from suite.plugin import DRIVER_DOES_NOT_LOAD
from suite.plugin.junit import merged_junit
from suite.plugin.options import stage_folder
from suite.processes.starting import start_python
from suite.runs.claiming import require_writable
from suite.runs.folder import UNREACHED_FILE, Run, folder_name, read_run
from suite.runs.record import BENCHMARK

_SAVING_SECONDS = 60
_MOST_WORKERS, _BYTES_FOR_A_WORKER = 4, 2 << 30


def run_jobs(
    jobs: list[Job], selection: Selection, pytest_options: list[str], out: Path
) -> tuple[int, list[Run]]:
    importlib.import_module("suite.report.page")  # once here, instead of in every job's pytest
    worst, benchmarks = 0, 0
    with merged_junit(pytest_options) as junit_options:
        for number, job in enumerate(jobs):
            say(f"\n{job.device.info.title}", style="bold")
            _note_unreached(
                [later for later in jobs[number:] if later.device is not jobs[0].device], out
            )
            resume = job.options.resume and job.folder is not None
            arguments = replace(job.options, out=str(job.place), resume=resume).words()
            arguments += [
                f"--clquant-stage={other.stage}" for other in jobs if other.device is job.device
            ]
            arguments.append(f"--clquant-device={msgspec.json.encode(job.device).decode()}")
            arguments += [*_workers(job, selection), *pytest_options]
            arguments += junit_options(f"{folder_name(job.device.info)}.{job.stage}")
            if job.stage == BENCHMARK:
                benchmarks += 1
                arguments += _numbered_json(pytest_options, benchmarks)
            status = _run_stage(job.stage, arguments)
            # If the very first job is refused, nothing has run, so no file is left behind.
            if status in (WRONG_CALL, DRIVER_DOES_NOT_LOAD) and not number:
                _note_unreached([], out)
            if status not in (0, FAILED):
                raise typer.Exit(status)
            worst = max(worst, status)
    _note_unreached([], out)
    folders = dict.fromkeys(job.folder for job in jobs)
    return worst, [read_run(folder) for folder in folders if folder]


def _note_unreached(jobs: list[Job], out: Path) -> None:
    """Lists the devices still to run, so that `compare` and the page know if the command stops."""
    file = out / UNREACHED_FILE
    if titles := dict.fromkeys(job.device.info.title for job in jobs):
        require_writable(out)
        out.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{title}\n" for title in titles), encoding="utf-8")
    elif os.path.isfile(file):  # noqa: PTH113  (never raises)
        file.unlink()


def _workers(job: Job, selection: Selection) -> list[str]:
    """xdist's options. Only a CPU's validation gets several workers, as it is mostly compiling.

    On a GPU, one case that hangs could make the other workers' cases fail too.
    """
    is_narrowed = selection.globs or selection.is_users_own
    is_own_cpu = job.device.info.kind == "cpu" and not job.device.agent
    if job.stage == BENCHMARK or not is_own_cpu or is_narrowed:
        return []
    room = psutil.virtual_memory().available // _BYTES_FOR_A_WORKER
    count = min(job.device.info.compute_units, room, _MOST_WORKERS)
    # Each worker starts on its own stretch of the cases, so few programs are built by two.
    is_parallel = count > 1 and selection.tier in (SMOKE, QUICK)
    return [f"-n{count}", "--dist=worksteal"] if is_parallel else []


def _numbered_json(pytest_options: list[str], number: int) -> list[str]:
    """pytest-benchmark's file describes one device, so each further one gets its own."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--benchmark-json", type=Path, nargs="?")
    path = parser.parse_known_args(pytest_options)[0].benchmark_json
    if not path or number == 1:
        return []
    path = path.with_stem(f"{path.stem}-{number}")
    say(f"--benchmark-json for this device: {path}")
    return [f"--benchmark-json={path}"]


def _run_stage(stage: str, arguments: list[str]) -> int:
    command = [str(stage_folder(stage)), "--assert=plain"]
    command += ["-c", str(SUITE_FOLDER / "pytest.ini"), "-p", "no:cacheprovider"]
    command += ["-qq", "-rN", "--tb=no", "--capture=no"]
    # pytest-benchmark makes its storage folder even when nothing is saved.
    if not any(word.startswith("--benchmark") for word in arguments):
        command.append(f"--benchmark-storage={tempfile.gettempdir()}")
    command += [*arguments, "-n1"] if stage == BENCHMARK else arguments
    code = f"import pytest; raise SystemExit(pytest.main({command!r}))"
    child = start_python("clquant-pytest", code, os.environ, as_copy=True)
    try:
        status = child.wait()
    except KeyboardInterrupt:
        # pytest then saves its results. On Windows only the console's own Ctrl-C does that.
        if os.name == "posix":
            child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_SAVING_SECONDS)
        child.kill()
        raise typer.Exit(INTERRUPTED) from None
    if status < 0:
        message = f"pytest was killed by signal {-status}, so the run is unfinished"
        stop(f"{message}. The same command with --out and --resume finishes it", TROUBLE)
    if status == pytest.ExitCode.USAGE_ERROR:
        return WRONG_CALL
    return status if status in (0, TROUBLE, DRIVER_DOES_NOT_LOAD) else FAILED
