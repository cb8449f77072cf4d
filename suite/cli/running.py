"""`clquant run`: one pytest run for each device and stage, or one `clquant run` on each host."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import pytest
import typer

from suite import processes
from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.spec import SUITE_FOLDER
from suite.adapters.survey import tuned_specs
from suite.cli.common import (
    FAILED,
    INTERRUPTED,
    TROUBLE,
    WRONG_CALL,
    refusing_bad_input,
    say,
    stop,
    taking_options,
)
from suite.cli.hosts import run_on_hosts
from suite.cli.serving import servings
from suite.cli.stored import close_run
from suite.datasets.case import Case
from suite.datasets.family import QUICK, SMOKE
from suite.datasets.selection import Selection
from suite.devices.survey import Device, survey_named
from suite.errors import InputError
from suite.plugin import DRIVER_DOES_NOT_LOAD
from suite.plugin.junit import merged_junit
from suite.plugin.options import Options, stage_folder
from suite.plugin.settings import Settings, settings_of
from suite.runs.claiming import out_folder, require_writable
from suite.runs.folder import REPEAT_PREFIX, UNREACHED_FILE, Run, folder_name, read_run, run_folders
from suite.runs.record import BENCHMARK, STAGES, VALIDATION

_HOST_HELP = "Run there and not here: an execnet spec, such as ssh=board1. Repeatable."

_SAVING_SECONDS = 60
_MOST_WORKERS, _BYTES_FOR_A_WORKER = 4, 2 << 30


class _Job(NamedTuple):
    device: Device
    options: Options  # they choose this device alone
    stage: str
    place: Path

    @property
    def folder(self) -> Path | None:
        """Its run folder, once there is one."""
        own = (self.place, self.place / folder_name(self.device.info))
        return next((each for each in run_folders(self.place) if each in own), None)


@taking_options()
def run(
    options: Options,
    pytest_options: Annotated[
        list[str] | None, typer.Argument(metavar="[-- PYTEST OPTIONS]")
    ] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="SPEC", help=_HOST_HELP)] = None,
    only: Annotated[str | None, typer.Option(metavar="STAGE", help=" or ".join(STAGES))] = None,
) -> None:
    """Validate, benchmark and report, on every working device unless told which."""
    pytest_options = pytest_options or []
    with refusing_bad_input(), processes.interrupted_once(), processes.owning_children():
        if only not in (None, *STAGES):
            raise InputError(f"--only {only}: the stages are {' and '.join(STAGES)}")
        settings = settings_of(options, [only] if only else STAGES)
        if host:
            _require_no_files(settings, pytest_options)
        elif options.resume and not (settings.out and run_folders(settings.out)):
            raise InputError("--resume needs --out, naming a folder that holds a run")
        with out_folder(settings.out) as out:
            if host:
                words = [*replace(options, out=None).words(), *([f"--only={only}"] if only else [])]
                status, runs = run_on_hosts(host, [*words, "--", *pytest_options], out)
            else:
                jobs = list(_jobs(settings, out))
                _require_room(jobs, options.resume)
                status, runs = _run_here(jobs, settings.selection, pytest_options, out)
            close_run(runs, out, passed=not status)
    raise typer.Exit(status)


def _require_no_files(settings: Settings, pytest_options: list[str]) -> None:
    named = [f"--impl {spec.text}" for spec in settings.specs if spec.path]
    flags = "tensors", "model", "tuning", "baseline", "resume"
    named += [f"--{flag}" for flag in flags if getattr(settings.options, flag)]
    named += [word for word in pytest_options if word.startswith(("--junit", "--benchmark-json="))]
    if named:
        raise InputError(f"{named[0]} needs this machine's files, which no --host sees")


def _jobs(settings: Settings, out: Path) -> Iterator[_Job]:
    targets = list(_targets(settings.options))
    devices = [device for device, _, _ in targets]
    for device in devices:  # before the first device's run
        tuned_specs(settings.specs, settings.options.tuning, device.info)
    for target, serving in zip(targets, servings(settings, devices), strict=True):
        (device, options, subfolder), stages = target, settings.stages
        if len(stages) > 1:
            stages = _stages_with_cases(settings, device)
        for stage, specs in zip(stages, (serving.specs, serving.startable), strict=False):
            impl = [spec.text for spec in specs] if options.impl else []
            if specs:
                yield _Job(device, replace(options, impl=impl), stage, out / subfolder)


def _stages_with_cases(settings: Settings, device: Device) -> Sequence[str]:
    """An id that one stage lists runs in that stage alone. One that neither lists runs in both."""
    selection = settings.selection

    def ids(stage: str, listed: list[Case]) -> set[str]:
        added = extra_cases(settings.specs, selection, stage, device.info, settings.options.seed)
        return {case.id for case in (*listed, *(added if selection.globs else ()))}

    judged = ids(VALIDATION, selection.listed_for_validation())
    timed = ids(BENCHMARK, selection.listed_for_benchmark(device.info))
    if any(case.id not in judged | timed for case in selection.named_cases):
        return STAGES
    if not timed:
        return [VALIDATION]
    return [BENCHMARK] if selection.globs and not judged else STAGES


def _targets(options: Options) -> Iterator[tuple[Device, Options, str]]:
    """Each device, the options that choose it, and a subfolder where its name is taken."""
    alone = [replace(options, driver=[each]) for each in dict.fromkeys(options.driver)]
    alone += [replace(options, agent=[each]) for each in dict.fromkeys(options.agent)]
    surveys = [(each, survey_named(each.driver, each.agent)) for each in alone or [options]]
    taken: list[str] = []
    for source, found in surveys:
        named = [found.choose(each) for each in options.device]
        for device in dict.fromkeys(named or found.working or [found.choose(None)]):
            taken.append(folder_name(device.info))
            repeat = taken.count(taken[-1])
            own = replace(source, device=[found.name_of(device)])
            yield device, own, f"{REPEAT_PREFIX}{repeat}" if repeat > 1 else ""


def _require_room(jobs: list[_Job], resume: bool) -> None:
    """A later stage's refusal must not come after an earlier stage's minutes."""
    folders = [(job.folder, job.stage) for job in jobs]
    if resume and not any(folder for folder, _ in folders):
        raise InputError("--resume: --out holds no run of these devices and drivers")
    for folder, stage in folders:
        if folder and not resume and any(key.stage == stage for key in read_run(folder).planned):
            raise InputError(f"{folder} already holds a {stage}: choose another --out, or --resume")


def _run_here(
    jobs: list[_Job], selection: Selection, pytest_options: list[str], out: Path
) -> tuple[int, list[Run]]:
    worst, timed = 0, 0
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
            arguments += [*_workers(job, selection), *pytest_options]
            arguments += junit_options(f"{folder_name(job.device.info)}.{job.stage}")
            timed += job.stage == BENCHMARK
            if job.stage == BENCHMARK and timed > 1:
                arguments += _numbered_json(pytest_options, timed)
            status = _run_stage(job.stage, arguments)
            if status in (WRONG_CALL, DRIVER_DOES_NOT_LOAD) and not number:
                _note_unreached([], out)
            if status not in (0, FAILED):
                raise typer.Exit(status)
            worst = max(worst, status)
    _note_unreached([], out)
    return worst, [read_run(each) for each in dict.fromkeys(job.folder for job in jobs) if each]


def _note_unreached(jobs: list[_Job], out: Path) -> None:
    """If the command is stopped, `compare` and the page must know of the devices that it missed."""
    file = out / UNREACHED_FILE
    if titles := dict.fromkeys(job.device.info.title for job in jobs):
        require_writable(out)
        out.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{title}\n" for title in titles), encoding="utf-8")
    elif os.path.isfile(file):  # noqa: PTH113  (never raises)
        file.unlink()


def _workers(job: _Job, selection: Selection) -> list[str]:
    """A CPU's validation is mostly compiling. On a GPU, one case's hang could take others along."""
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
    if not (path := parser.parse_known_args(pytest_options)[0].benchmark_json):
        return []
    path = path.with_stem(f"{path.stem}-{number}")
    say(f"--benchmark-json for this device: {path}")
    return [f"--benchmark-json={path}"]


def _run_stage(stage: str, arguments: list[str]) -> int:
    command = [sys.executable, "-P", "-m", "pytest", str(stage_folder(stage))]
    command += ["-c", str(SUITE_FOLDER / "pytest.ini"), "-p", "no:cacheprovider"]
    command += ["-qq", "-rN", "--tb=no", "--capture=no"]
    # pytest-benchmark makes its storage folder even when nothing is saved.
    if not any(word.startswith("--benchmark") for word in arguments):
        command.append(f"--benchmark-storage={tempfile.gettempdir()}")
    command += [*arguments, "-n1"] if stage == BENCHMARK else arguments
    with subprocess.Popen(command) as child:
        try:
            status = child.wait()
        except KeyboardInterrupt:
            # It then saves its results. On Windows only the console's own Ctrl-C does that.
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
