"""`clquant tune`. A task is one class of similar cases, and a contest is the search for it."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from suite.adapters.manifest.reading import load_manifest
from suite.cli import common
from suite.cli.common import FAILED, INTERRUPTED, console, say
from suite.devices.drivers import pin_pocl_threads, private_kernel_caches
from suite.errors import InputError
from suite.plugin.options import Options
from suite.plugin.replay import variables_for_replay
from suite.plugin.settings import Settings, settings_of
from suite.processes import lifetime
from suite.processes.starting import start_fork_server
from suite.report.text import counted
from suite.runs.claiming import sole_tuner

if TYPE_CHECKING:
    from suite.impl.tuning.entries import Entry
    from suite.tuner.bench import Task
    from suite.tuner.contest import Contest
    from suite.tuner.session import Session

_MOST_MINUTES = 10_000


@common.taking_options(*common.TARGET_OPTIONS, *common.CASE_OPTIONS, "case_timeout")
def tune(
    options: Options,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The tuning file to write.")],
    minutes: Annotated[float, typer.Option(metavar="N", help="About how long to search.")] = 5,
) -> None:
    """Search the launch parameters of tuned, or a manifest's [tune] table, for one device.

    With --tuning, the search goes on from that file.
    """
    started, out = time.monotonic(), out.expanduser()
    start_fork_server()
    with (
        lifetime.ignoring_repeated_interrupts(),
        # The lock comes before any read of the file, since a tuner rewrites all of it.
        sole_tuner(out),
        # Two builds of a driver may share a version, and would then share cached kernels.
        private_kernel_caches() if options.driver else contextlib.nullcontext(),
        lifetime.owning_children(),
    ):
        settings = settings_of(replace(options, impl=options.impl or ["tuned"]), stages=())
        _check(settings, out, minutes)
        status = _tune(settings, out, started, 60 * minutes)
    raise typer.Exit(status)


def _check(settings: Settings, out: Path, minutes: float) -> None:
    options, (spec, *others) = settings.options, settings.specs
    if not 0 < minutes <= _MOST_MINUTES:
        raise InputError(f"--minutes {minutes:g}: it must be above 0, up to {_MOST_MINUTES:,}")
    if others or options.names_several_devices:
        raise InputError("a tuning is for one device and one --impl")
    if not spec.kind.is_tunable:
        raise InputError(f"--impl {spec.text}: only tuned and manifests can be tuned")
    if spec.path and not load_manifest(spec.path).table.tune:
        raise InputError(f"--impl {spec.text} has no [tune] table, with the values to try")
    if out.is_dir():
        raise InputError(f"--out {out} is a folder: name a file")
    input_tunings = [Path(name).expanduser().resolve() for name in options.tuning]
    if out.exists() and out.resolve() not in input_tunings:
        raise InputError(f"{out} exists: choose another --out, or go on from it with --tuning")
    for note in settings.selection.check():
        say(note)


def _tune(settings: Settings, out: Path, started: float, seconds: float) -> int:
    device = settings.find_device()
    variables = variables_for_replay(settings, device)  # for the commands that show a fault again
    device.limit_to_driver()
    pin_pocl_threads()
    # These import pyopencl, which the other commands do without.
    from suite.adapters.tunings import blank_for, with_tunings
    from suite.tuner.session import Session
    from suite.tuner.worker import Worker

    (spec,) = with_tunings(settings.specs, settings.options.tuning, device.info)
    for note in spec.tuning_notes:
        say(note)
    options = replace(settings.options, device=[device.name])
    empty_tuning = blank_for(spec, device.info)
    assert empty_tuning is not None
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # Drawn between timings and never by a thread, which would disturb them.
    is_hidden = not console.is_terminal
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, disable=is_hidden)
    line = bar.add_task("", total=seconds)

    def on_step(task: "Task") -> None:
        elapsed = time.monotonic() - started
        bar.update(line, completed=elapsed, description=str(task.work), refresh=True)

    with contextlib.closing(Worker(options, spec, device)) as worker:
        if not (tasks := worker.tasks()):
            raise InputError("no case matches these options")
        say(f"{device.info.title}: {len(tasks)} to search, by layer and class", style="bold")
        session = Session(options, variables, spec, empty_tuning, out)
        try:
            with bar:
                session.run(worker, tasks, started + seconds, on_step, _say_result)
        except KeyboardInterrupt:
            return INTERRUPTED
        finally:
            _say_summary(session, out)
    if not session.new_faults and not any(contest.cases for contest in session.searched):
        raise InputError("none of these cases can run on this device")
    return FAILED if session.new_faults else 0


def _say_result(contest: "Contest", entry: "Entry", is_kept: bool) -> None:
    outcome = "the default stays" if contest.cases else "no case runs"
    if is_kept:
        settings = ", ".join(f"{name} {value}" for name, value in entry.settings.items())
        outcome = f"{entry.speedup:.2f}x as fast with {settings}"
    tried = f"{contest.candidates} tried{', then out of time' if contest.is_cut_short else ''}"
    say(f"{entry.work}: {outcome} ({tried})")


def _say_summary(session: "Session", out: Path) -> None:
    if session.new_faults:
        count = counted(len(session.new_faults), "candidate")
        say(f"\n{count} showed a fault in the kernel or the driver:", style="bold")
    for fault in session.new_faults:
        say(f"{fault.verdict} {fault.case}: {fault.detail}\n  {fault.replay}")
    entries = session.tuning.entries
    say(f"\nSearched: {len(session.searched)}. Improved by --tuning {out}: {len(entries)}.")
    if count_left := len(session.unsearched):
        say(f"Not reached: {count_left}. The same command with --tuning {out} goes on.")
