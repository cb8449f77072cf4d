"""The `clquant` command."""

import contextlib
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pytest
import typer
from rich.console import Console

import suite
from suite.adapters.spec import SUITE_FOLDER, parse_specs
from suite.datasets.case import DEFAULT_SEED, TIERS
from suite.devices.advice import no_device_advice
from suite.devices.survey import Device, DriverLoadError, survey, survey_driver
from suite.errors import InputError
from suite.plugin import DRIVER_DOES_NOT_LOAD
from suite.plugin.junit import merged_junit
from suite.plugin.opening import new_out_folder
from suite.plugin.options import DEFAULT_CASE_TIMEOUT, HELP, stage_folder
from suite.plugin.settings import selection_of
from suite.report.summary import plain, table_of
from suite.runs.folder import folder_name, read_run, run_folders
from suite.runs.record import BENCHMARK, STAGES

__all__ = ["main"]

FAILED, WRONG_CALL, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help=suite.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)


def _option(name: str, metavar: str | None = None) -> Any:
    return typer.Option(f"--{name}", help=HELP[name], metavar=metavar, show_default=False)


Impls = Annotated[list[str] | None, _option("impl", "NAME")]
Layers = Annotated[list[str] | None, _option("layer", "LAYER")]
Cases = Annotated[list[str] | None, _option("case", "GLOB")]
Tier = Annotated[str, _option("tier", "TIER")]
Shapes = Annotated[list[str] | None, _option("shape", "SHAPE")]
Tensors = Annotated[list[str] | None, _option("tensors", "FILE")]
Seed = Annotated[int, _option("seed")]
Exact = Annotated[bool, _option("exact")]


@app.command()
def devices() -> None:
    """List the OpenCL devices, and whether each can build and run a kernel."""
    found = survey()
    rows = [
        (
            index,
            device.info.kind,
            device.info.title,
            f"{device.info.memory_bytes / 2**30:.1f} GiB",
            "yes" if device.info.exact_divide else "no",
            "broken" if device.problem else "works",
        )
        for index, device in enumerate(found.devices)
    ]
    if rows:
        console.print(table_of(["", "kind", "device", "memory", "exact divide", "state"], rows, 6))
    if found.troubles:
        console.print(plain(f"Not usable:{found.troubles}"), soft_wrap=True)
    if not found.working:
        _stop(no_device_advice(), FAILED)


@app.command()
def run(
    pytest_options: Annotated[
        list[str] | None, typer.Argument(metavar="[-- PYTEST OPTIONS]")
    ] = None,
    device: Annotated[list[str] | None, _option("device", "DEVICE")] = None,
    driver: Annotated[list[str] | None, _option("driver", "LIB")] = None,
    impl: Impls = None,
    layer: Layers = None,
    case: Cases = None,
    tier: Tier = TIERS[0],
    shape: Shapes = None,
    tensors: Tensors = None,
    seed: Seed = DEFAULT_SEED,
    exact: Exact = False,
    case_timeout: Annotated[float, _option("case-timeout", "SECONDS")] = DEFAULT_CASE_TIMEOUT,
    baseline: Annotated[Path | None, _option("baseline", "RUN")] = None,
    out: Annotated[Path | None, _option("out", "DIR")] = None,
    resume: Annotated[bool, _option("resume")] = False,
    only: Annotated[str | None, typer.Option(metavar="STAGE", help=" or ".join(STAGES))] = None,
) -> None:
    """Validate, benchmark and report, on every working device unless told which."""
    lists = {"impl": impl, "layer": layer, "case": case, "shape": shape, "tensors": tensors}
    options = [f"--{name}={value}" for name, values in lists.items() for value in values or ()]
    options += [f"--tier={tier}", f"--seed={seed}", f"--case-timeout={case_timeout}"]
    options += ["--exact"] * exact + [f"--baseline={baseline}"] * bool(baseline)
    with _refusing_bad_input():
        if only not in (None, *STAGES):
            raise InputError(f"--only {only}: the stages are {' and '.join(STAGES)}")
        if resume and not (out and run_folders(out)):
            raise InputError("--resume needs --out, naming a folder that holds a run")
        selection = selection_of(tier, layer or [], case or [], shape or [], tensors or [])
        parse_specs(impl or [])
        out = out or new_out_folder()
        jobs = []
        for target, choice, name in _targets(device or [], driver or []):
            # Ids of validation cases, such as in a replay, select nothing to time.
            stages = [only] if only else list(STAGES)
            if not only and not selection.benchmark_cases(target.info):
                stages.remove(BENCHMARK)
            elif not only and case and not selection.validation_cases():
                stages = [BENCHMARK]
            place = out / name if name else out
            jobs += [(target, stage, place, choice) for stage in stages]
        _require_room(jobs, resume)

    worst = 0
    with _refusing_bad_input(), merged_junit(pytest_options or []) as junit_options:
        for target, stage, place, choice in jobs:
            console.print(plain(f"\n{target.info.title}"), style="bold")
            resumed = ["--resume"] * (resume and _folder(place, target) is not None)
            arguments = [*options, *choice, f"--out={place}", *resumed, *(pytest_options or [])]
            arguments += junit_options(f"{folder_name(target.info)}.{stage}")
            worst = max(worst, _run_stage(stage, arguments))
    raise typer.Exit(worst)


@app.command()
def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    device: Annotated[str | None, _option("device", "DEVICE")] = None,
    driver: Annotated[str | None, _option("driver", "LIB")] = None,
    impl: Impls = None,
    layer: Layers = None,
    case: Cases = None,
    tier: Tier = TIERS[0],
    shape: Shapes = None,
    tensors: Tensors = None,
    seed: Seed = DEFAULT_SEED,
    exact: Exact = False,
) -> None:
    """Write cases as a folder that needs only a C compiler: a reproducer."""
    with _refusing_bad_input():
        selection = selection_of(tier, layer or [], case or [], shape or [], tensors or [])
        notes = selection.check_files()
        specs = parse_specs(impl or [])
        chosen = (survey_driver(driver) if driver else survey()).choose(device)
        chosen.limit_to_driver()
        from suite.harness.export import export_cases  # loads OpenCL

        notes += export_cases(out, selection, specs, chosen.info, seed, exact)
    console.print(plain("\n".join(notes)), soft_wrap=True)


def main() -> None:
    app(prog_name="clquant")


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
            yield device, options, f"driver-{repeat}" * (repeat > 1)


def _folder(place: Path, device: Device) -> Path | None:
    own = [each for each in run_folders(place) if each in (place, place / folder_name(device.info))]
    return own[0] if own else None


def _require_room(jobs: list[tuple[Device, str, Path, list[str]]], resume: bool) -> None:
    """A later stage's refusal must not come after an earlier stage's minutes."""
    folders = [(_folder(place, device), stage) for device, stage, place, _ in jobs]
    if resume and not any(folder for folder, _ in folders):
        raise InputError("--resume: --out holds no run of these devices and drivers")
    for folder, stage in folders:
        if folder and not resume and any(key.stage == stage for key in read_run(folder).planned):
            raise InputError(f"{folder} already holds a {stage}: choose another --out, or --resume")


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


@contextlib.contextmanager
def _refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _stop(
            str(error), DRIVER_DOES_NOT_LOAD if isinstance(error, DriverLoadError) else WRONG_CALL
        )
    except OSError as error:
        _stop(f"{error.filename}: {error.strerror}", WRONG_CALL)


def _stop(message: str, status: int) -> None:
    print(f"error: {plain(message)}", file=sys.stderr)
    raise typer.Exit(status)
