"""`clquant run`: one pytest run for each device and stage, or one `clquant run` on each host."""

from dataclasses import replace
from typing import Annotated

import typer

from suite.cli.common import (
    refusing_bad_input,
    taking_options,
)
from suite.cli.hosts import run_on_hosts
from suite.cli.jobs import jobs_of, require_room
from suite.cli.stages import run_jobs
from suite.cli.stored import close_run
from suite.errors import InputError
from suite.plugin.options import Options
from suite.plugin.settings import Settings, settings_of
from suite.processes import lifetime
from suite.processes.starting import share_imports
from suite.runs.claiming import out_folder
from suite.runs.folder import run_folders
from suite.runs.record import STAGES

_HOST_HELP = "Run there and not here: an execnet spec, such as ssh=board1. Repeatable."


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
    share_imports()
    with refusing_bad_input(), lifetime.interrupted_once(), lifetime.owning_children():
        if only not in (None, *STAGES):
            raise InputError(f"--only {only}: the stages are {' and '.join(STAGES)}")
        settings = settings_of(options, [only] if only else STAGES)
        if host:
            _require_no_files(settings, pytest_options)
        elif options.resume and not (settings.out and run_folders(settings.out)):
            raise InputError("--resume needs --out, naming a folder that holds a run")
        with out_folder(settings.out) as out:
            if host:
                words = replace(options, out=None).words()
                if only:
                    words.append(f"--only={only}")
                status, runs = run_on_hosts(host, [*words, "--", *pytest_options], out)
            else:
                jobs = list(jobs_of(settings, out))
                require_room(jobs, options.resume)
                status, runs = run_jobs(jobs, settings.selection, pytest_options, out)
            close_run(runs, out, passed=not status)
    raise typer.Exit(status)


def _require_no_files(settings: Settings, pytest_options: list[str]) -> None:
    named = [f"--impl {spec.text}" for spec in settings.specs if spec.is_users_own]
    flags = "tensors", "model", "tuning", "baseline", "resume"
    named += [f"--{flag}" for flag in flags if getattr(settings.options, flag)]
    named += [word for word in pytest_options if word.startswith(("--junit", "--benchmark-json="))]
    if named:
        raise InputError(f"{named[0]} needs this machine's files, which no --host sees")
