"""`clquant run`: one pytest run for each device and stage, or one `clquant run` on each host."""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import pytest
import typer

from suite.adapters.spec import SUITE_FOLDER, Spec, parse_specs
from suite.cli.common import (
    FAILED,
    INTERRUPTED,
    WRONG_CALL,
    Cases,
    Exact,
    Impls,
    Layers,
    Seed,
    Shapes,
    Tensors,
    Tier,
    option,
    refusing_bad_input,
    say,
)
from suite.cli.hosts import run_on_hosts
from suite.cli.stored import publish_report
from suite.datasets.case import DEFAULT_SEED, TIERS
from suite.datasets.selection import Selection
from suite.devices.survey import Device, survey, survey_driver
from suite.errors import InputError
from suite.plugin import DRIVER_DOES_NOT_LOAD
from suite.plugin.junit import merged_junit
from suite.plugin.opening import new_out_folder
from suite.plugin.options import DEFAULT_CASE_TIMEOUT, stage_folder
from suite.plugin.settings import require_rounds, selection_of
from suite.runs.folder import REPEAT_PREFIX, Run, folder_name, read_run, run_folders
from suite.runs.record import BENCHMARK, STAGES

_HOST_HELP = "Run there and not here: an execnet spec, such as ssh=board1. Repeatable."

_MOST_WORKERS, _BYTES_FOR_A_WORKER = 4, 2 << 30


class _Job(NamedTuple):
    device: Device
    stage: str
    place: Path
    choice: list[str]  # the options that choose the device

    @property
    def folder(self) -> Path | None:
        """Its run folder, once there is one."""
        own = (self.place, self.place / folder_name(self.device.info))
        return next((each for each in run_folders(self.place) if each in own), None)


def run(
    pytest_options: Annotated[
        list[str] | None, typer.Argument(metavar="[-- PYTEST OPTIONS]")
    ] = None,
    device: Annotated[list[str] | None, option("device", "DEVICE")] = None,
    driver: Annotated[list[str] | None, option("driver", "LIB")] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="SPEC", help=_HOST_HELP)] = None,
    impl: Impls = None,
    layer: Layers = None,
    case: Cases = None,
    tier: Tier = TIERS[0],
    shape: Shapes = None,
    tensors: Tensors = None,
    seed: Seed = DEFAULT_SEED,
    exact: Exact = False,
    case_timeout: Annotated[float, option("case-timeout", "SECONDS")] = DEFAULT_CASE_TIMEOUT,
    rounds: Annotated[int | None, option("rounds", "N")] = None,
    baseline: Annotated[Path | None, option("baseline", "RUN")] = None,
    out: Annotated[Path | None, option("out", "DIR")] = None,
    resume: Annotated[bool, option("resume")] = False,
    only: Annotated[str | None, typer.Option(metavar="STAGE", help=" or ".join(STAGES))] = None,
) -> None:
    """Validate, benchmark and report, on every working device unless told which."""
    lists = {"impl": impl, "layer": layer, "case": case, "shape": shape, "tensors": tensors}
    options = _words(lists)
    options += [f"--tier={tier}", f"--seed={seed}", f"--case-timeout={case_timeout}"]
    options += ["--exact"] * exact + [f"--baseline={baseline}"] * bool(baseline)
    pytest_options = pytest_options or []
    with refusing_bad_input():
        if only not in (None, *STAGES):
            raise InputError(f"--only {only}: the stages are {' and '.join(STAGES)}")
        require_rounds(rounds)
        options += [f"--rounds={rounds}"] * bool(rounds)
        selection = selection_of(tier, layer or [], case or [], shape or [], tensors or [])
        specs = parse_specs(impl or [])
        if host:
            _require_no_files(
                specs, pytest_options, tensors=tensors, baseline=baseline, resume=resume
            )
            options += _words({"device": device, "driver": driver, "only": [only] if only else []})
            out = out or new_out_folder()
            status, runs = run_on_hosts(host, [*options, "--", *pytest_options], out)
        else:
            if resume and not (out and run_folders(out)):
                raise InputError("--resume needs --out, naming a folder that holds a run")
            out = out or new_out_folder()
            jobs = list(_jobs(device or [], driver or [], selection, only, out))
            _require_room(jobs, resume)
            status, runs = _run_here(jobs, selection, options, pytest_options, resume)
    if len(runs) > 1:
        try:
            publish_report(runs, out)
        except (InputError, OSError) as error:
            # The runs are saved, and their status matters more.
            say(f"No joint report: {error}")
    raise typer.Exit(status)


def _words(lists: dict[str, list[str] | None]) -> list[str]:
    return [f"--{name}={value}" for name, values in lists.items() for value in values or ()]


def _require_no_files(specs: list[Spec], pytest_options: list[str], **given: object) -> None:
    named = [f"--impl {spec.text}" for spec in specs if spec.path]
    named += [f"--{name}" for name, value in given.items() if value]
    named += [word for word in pytest_options if word.startswith(("--junit", "--benchmark-json="))]
    if named:
        raise InputError(f"{named[0]} needs this machine's files, which no --host sees")


def _jobs(
    wanted: list[str], drivers: list[str], selection: Selection, only: str | None, out: Path
) -> Iterator[_Job]:
    for device, choice, name in _targets(wanted, drivers):
        # Ids of validation cases, such as in a replay, select nothing to time.
        stages = [only] if only else list(STAGES)
        if not only and not selection.benchmark_cases(device.info):
            stages.remove(BENCHMARK)
        elif not only and selection.globs and not selection.validation_cases():
            stages = [BENCHMARK]
        yield from (_Job(device, stage, out / name, choice) for stage in stages)


def _targets(wanted: list[str], drivers: list[str]) -> Iterator[tuple[Device, list[str], str]]:
    """Each device, the options that choose it, and a subfolder where its name is taken."""
    surveys = {driver: survey_driver(driver) for driver in drivers} or {"": survey()}
    taken: list[str] = []
    for driver, found in surveys.items():
        chosen = [found.choose(each) for each in wanted] or found.working or [found.choose(None)]
        for device in dict.fromkeys(chosen):
            taken.append(folder_name(device.info))
            repeat = taken.count(taken[-1])
            options = [
                f"--device={found.devices.index(device)}",
                *[f"--driver={driver}"] * bool(driver),
            ]
            yield device, options, f"{REPEAT_PREFIX}{repeat}" * (repeat > 1)


def _require_room(jobs: list[_Job], resume: bool) -> None:
    """A later stage's refusal must not come after an earlier stage's minutes."""
    folders = [(job.folder, job.stage) for job in jobs]
    if resume and not any(folder for folder, _ in folders):
        raise InputError("--resume: --out holds no run of these devices and drivers")
    for folder, stage in folders:
        if folder and not resume and any(key.stage == stage for key in read_run(folder).planned):
            raise InputError(f"{folder} already holds a {stage}: choose another --out, or --resume")


def _run_here(
    jobs: list[_Job],
    selection: Selection,
    options: list[str],
    pytest_options: list[str],
    resume: bool,
) -> tuple[int, list[Run]]:
    worst, timed = 0, 0
    with merged_junit(pytest_options) as junit_options:
        for job in jobs:
            say(f"\n{job.device.info.title}", style="bold")
            resumed = ["--resume"] * (resume and job.folder is not None)
            arguments = [*options, *job.choice, f"--out={job.place}", *resumed]
            arguments += [*_workers(job, selection), *pytest_options]
            arguments += junit_options(f"{folder_name(job.device.info)}.{job.stage}")
            timed += job.stage == BENCHMARK
            if job.stage == BENCHMARK and timed > 1:
                arguments += _numbered_json(pytest_options, timed)
            worst = max(worst, _run_stage(job.stage, arguments))
    return worst, [read_run(each) for each in dict.fromkeys(job.folder for job in jobs) if each]


def _workers(job: _Job, selection: Selection) -> list[str]:
    """A CPU's validation is mostly compiling. On a GPU, one case's hang could take others along."""
    is_narrowed = selection.globs or selection.is_users_own
    if job.stage == BENCHMARK or job.device.info.kind != "cpu" or is_narrowed:
        return []
    room = psutil.virtual_memory().available // _BYTES_FOR_A_WORKER
    count = min(job.device.info.compute_units, room, _MOST_WORKERS)
    # Each worker starts on its own stretch of the cases, so few programs are built by two.
    return [f"-n{count}", "--dist=worksteal"] * (count > 1 and selection.tier == TIERS[0])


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
    command += ["-qq", "-rN", "--tb=no", "--capture=no", "--clquant-progress"]
    # pytest-benchmark makes its storage folder even when nothing is saved.
    if not any(word.startswith("--benchmark") for word in arguments):
        command.append(f"--benchmark-storage={tempfile.gettempdir()}")
    command += [*arguments, *["-n1"] * (stage == BENCHMARK)]
    with subprocess.Popen(command) as child:
        try:
            status = child.wait()
        except KeyboardInterrupt:
            # A terminal's Ctrl-C reached it too, and it is saving its results.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(10)
            child.send_signal(signal.SIGINT)
            child.wait()
            raise typer.Exit(INTERRUPTED) from None
    if status in (pytest.ExitCode.USAGE_ERROR, DRIVER_DOES_NOT_LOAD):
        raise typer.Exit(WRONG_CALL if status == pytest.ExitCode.USAGE_ERROR else status)
    return FAILED if status else 0
