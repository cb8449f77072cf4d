"""`clquant run`: one pytest run for each device and stage, or one `clquant run` on each host."""

import argparse
import contextlib
import importlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

import msgspec
import psutil
import pytest
import typer

from suite.adapters.spec import SUITE_FOLDER
from suite.cli.common import FAILED, INTERRUPTED, TROUBLE, WRONG_CALL, say, stop, taking_options
from suite.cli.hosts import run_on_hosts
from suite.cli.jobs import Job, jobs_of, require_unused_folders
from suite.cli.stored import close_run
from suite.datasets.family import QUICK, SMOKE
from suite.datasets.selection import Selection
from suite.errors import InputError
from suite.plugin import DRIVER_DOES_NOT_LOAD
from suite.plugin.options import Options
from suite.plugin.settings import Settings, settings_of
from suite.processes import lifetime
from suite.processes.starting import start_fork_server, start_python, status_within
from suite.runs.claiming import out_folder, require_writable
from suite.runs.folder import UNREACHED_FILE, Run, folder_name, read_run
from suite.runs.record import BENCHMARK, STAGES

_SAVING_SECONDS = 60
_MOST_WORKERS, _BYTES_FOR_A_WORKER = 4, 2 << 30
_HOST_HELP = "Run there and not here: an execnet spec, such as ssh=board1. Repeatable."
_PYTEST_OPTIONS = typer.Argument(metavar="[-- PYTEST OPTIONS]")


@taking_options()
def run(
    options: Options,
    pytest_options: Annotated[list[str] | None, _PYTEST_OPTIONS] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="SPEC", help=_HOST_HELP)] = None,
    only: Annotated[str | None, typer.Option(metavar="STAGE", help=" or ".join(STAGES))] = None,
) -> None:
    """Validate, benchmark and report, on every working device unless told which."""
    pytest_options = pytest_options or []
    if only not in (None, *STAGES):
        raise InputError(f"--only {only}: the stages are {' and '.join(STAGES)}")
    start_fork_server()
    with lifetime.ignoring_repeated_interrupts(), lifetime.owning_children():
        settings = settings_of(options, [only] if only else STAGES)
        with out_folder(settings.out) as out:
            if host:
                _require_no_files(settings, pytest_options)
                words = replace(options, out=None).words() + ([f"--only={only}"] if only else [])
                status, runs = run_on_hosts(host, [*words, "--", *pytest_options], out)
            else:
                jobs = list(jobs_of(settings, out))
                require_unused_folders(jobs, options.resume)
                status, runs = _run_jobs(jobs, settings.selection, pytest_options, out)
            close_run(runs, out, passed=not status)
    raise typer.Exit(status)


def _require_no_files(settings: Settings, pytest_options: list[str]) -> None:
    named = [f"--impl {spec.text}" for spec in settings.specs if spec.is_users_own]
    flags = "tensors", "model", "tuning", "baseline", "write_baseline", "resume"
    named += [f"--{flag.replace('_', '-')}" for flag in flags if getattr(settings.options, flag)]
    named += [word for word in pytest_options if word.startswith(("--junit", "--benchmark-json="))]
    if named:
        raise InputError(f"{named[0]} needs this machine's files, which no --host sees")


def _run_jobs(
    jobs: list[Job], selection: Selection, pytest_options: list[str], out: Path
) -> tuple[int, list[Run]]:
    """Runs each job as a pytest process. Returns the worst exit status, and the runs."""
    importlib.import_module("suite.report.page")  # once here, instead of in every job's pytest
    junit_file = _path_of(pytest_options, "--junitxml", "--junit-xml")
    json_file = _path_of(pytest_options, "--benchmark-json")
    worst_status, benchmarks = 0, 0
    with _merging_junit(junit_file) as junit_folder:
        for number, job in enumerate(jobs):
            say(f"\n{job.device.info.title}", style="bold")
            # If the command stops, a file in --out shows which devices it has not finished.
            # The first device needs no entry there, since its own run folder shows that.
            unfinished = [each for each in jobs[number:] if each.device is not jobs[0].device]
            _update_unreached_file(unfinished, out)
            resume = job.options.resume and job.folder is not None  # if its run has started
            arguments = replace(job.options, out=str(job.out), resume=resume).words()
            stages = [other.stage for other in jobs if other.device is job.device]
            arguments += [f"--clquant-stage={stage}" for stage in stages]  # for run.json
            arguments.append(f"--clquant-device={msgspec.json.encode(job.device).decode()}")
            arguments += [*_xdist_options(job, selection), *pytest_options]
            if junit_file:
                arguments.append(f"--junitxml={junit_folder / f'{number:04}.xml'}")
                arguments += ["-o", f"junit_suite_name={folder_name(job.device.info)}.{job.stage}"]
            if job.stage == BENCHMARK:
                benchmarks += 1
                # pytest-benchmark's file describes one device, so each further one gets its own.
                if json_file and benchmarks > 1:
                    numbered = json_file.with_stem(f"{json_file.stem}-{benchmarks}")
                    say(f"--benchmark-json for this device: {numbered}")
                    arguments.append(f"--benchmark-json={numbered}")  # the last such flag wins
            status = _run_stage(job.stage, arguments)
            if status in (WRONG_CALL, DRIVER_DOES_NOT_LOAD) and number == 0:
                _update_unreached_file([], out)  # nothing has run, so the file is removed
            if status not in (0, FAILED):
                raise typer.Exit(status)
            worst_status = max(worst_status, status)
    _update_unreached_file([], out)
    folders = dict.fromkeys(job.folder for job in jobs)
    return worst_status, [read_run(folder) for folder in folders if folder]


def _update_unreached_file(jobs: list[Job], out: Path) -> None:
    """Lists these jobs' devices in a file for the reports. An empty list removes the file."""
    if titles := dict.fromkeys(job.device.info.title for job in jobs):
        require_writable(out)
        out.mkdir(parents=True, exist_ok=True)
        (out / UNREACHED_FILE).write_text("\n".join(titles) + "\n", encoding="utf-8")
    elif os.path.isfile(out / UNREACHED_FILE):  # noqa: PTH113  (Path.is_file may raise)
        (out / UNREACHED_FILE).unlink()


def _xdist_options(job: Job, selection: Selection) -> list[str]:
    """Several workers validate a small tier on a CPU, because that work is mostly compiling."""
    is_whole_tier = not (selection.globs or selection.is_users_own)
    is_small_tier = is_whole_tier and selection.tier in (SMOKE, QUICK)
    # A GPU gets one worker, because a case that hangs could make other workers' cases fail too.
    is_local_cpu = job.device.info.kind == "cpu" and not job.device.agent
    if job.stage == BENCHMARK or not is_local_cpu or not is_small_tier:
        return []
    fitting_in_memory = psutil.virtual_memory().available // _BYTES_FOR_A_WORKER
    count = min(job.device.info.compute_units, fitting_in_memory, _MOST_WORKERS)
    # `worksteal` gives each worker consecutive cases, so few programs are built twice.
    return [f"-n{count}", "--dist=worksteal"] if count > 1 else []


def _path_of(pytest_options: list[str], *flags: str) -> Path | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(*flags, dest="path", nargs="?")
    path = parser.parse_known_args(pytest_options)[0].path
    return Path(path) if path else None


@contextlib.contextmanager
def _merging_junit(target: Path | None) -> Iterator[Path]:
    """Yields a folder for each job's JUnit file, and afterwards merges them into `target`."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder)
        finally:
            merged = ElementTree.Element("testsuites")
            for part in sorted(Path(folder).iterdir()):
                merged.extend(list(ElementTree.parse(part).getroot()))
            if target and len(merged):
                target.parent.mkdir(parents=True, exist_ok=True)
                ElementTree.ElementTree(merged).write(target, "utf-8", xml_declaration=True)


def _run_stage(stage: str, arguments: list[str]) -> int:
    command = [str(SUITE_FOLDER / stage), "--assert=plain"]
    command += ["-c", str(SUITE_FOLDER / "pytest.ini"), "-p", "no:cacheprovider"]
    command += ["-qq", "-rN", "--tb=no", "--capture=no"]
    # pytest-benchmark makes its storage folder even when nothing is saved.
    if not any(word.startswith("--benchmark") for word in arguments):
        command.append(f"--benchmark-storage={tempfile.gettempdir()}")
    command += [*arguments, "-n1"] if stage == BENCHMARK else arguments  # one timing at a time
    code = f"import pytest; raise SystemExit(pytest.main({command!r}))"
    child = start_python("clquant-pytest", code, os.environ, fork_caller=True)
    try:
        status = child.wait()
    except KeyboardInterrupt:
        # SIGTERM makes pytest save its results. On Windows the console's Ctrl-C has done that.
        if os.name == "posix":
            child.terminate()
        status_within(child, _SAVING_SECONDS)
        child.kill()
        raise typer.Exit(INTERRUPTED) from None
    if status < 0:
        message = f"pytest was killed by signal {-status}, so the run is unfinished"
        stop(f"{message}. The same command with --out and --resume finishes it", TROUBLE)
    if status == pytest.ExitCode.USAGE_ERROR:
        return WRONG_CALL
    return status if status in (0, TROUBLE, DRIVER_DOES_NOT_LOAD) else FAILED
