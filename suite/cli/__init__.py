"""The `clquant` command."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

import suite
from suite.adapters.spec import SUITE_FOLDER
from suite.adapters.survey import tuned_specs
from suite.agent.source import write_source
from suite.cli.common import (
    FAILED,
    SELECTING,
    WRONG_CALL,
    console,
    refusing_bad_input,
    say,
    stop,
    taking_options,
)
from suite.cli.manual import MANUAL_FOLDER, examples
from suite.cli.running import run
from suite.cli.stored import compare, report
from suite.cli.tuning import tune
from suite.devices.advice import conda_advice, no_device_advice
from suite.devices.survey import Survey, survey, survey_agent
from suite.digests import folder_digest
from suite.errors import InputError
from suite.plugin.options import Options, with_globs_flagged
from suite.plugin.settings import settings_of
from suite.processes.starting import share_imports
from suite.report.summary import table_of

__all__ = ["main"]

app = typer.Typer(
    help=suite.__doc__,
    # \b keeps the path on one line.
    epilog=f"\b\nThe manual starts at {MANUAL_FOLDER / 'README.md'}",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"clquant {suite.__version__} ({folder_digest(SUITE_FOLDER)})")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, help="Show the release, and a digest of its code."
)


@app.callback()
def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    pass


@app.command()
@taking_options("agent")
def devices(options: Options) -> None:
    """List the OpenCL devices, and whether each can build and run a kernel."""
    for agent_command in options.agent:
        with refusing_bad_input():
            found = survey_agent(agent_command)
        say(f"{agent_command} ({found.devices[0].system})", style="bold")
        _list(found)
    if options.agent:
        return
    share_imports()
    found = survey()
    _list(found)
    if not found.working:
        stop(no_device_advice(), FAILED)
    if found.needs_other_pocl:
        say(f"The embedded PoCL does not serve this machine. {conda_advice()}")


def _list(found: Survey) -> None:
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
        say(f"Not usable:{found.troubles}")


for command in (run, tune, report, compare, examples):
    app.command()(command)


@app.command()
@taking_options(*SELECTING)
def export(
    options: Options,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write cases as a folder that needs only a C compiler: a reproducer."""
    with refusing_bad_input():
        if options.names_several_devices:
            raise InputError("an export is planned for one device")
        settings = settings_of(options, ())
        notes = settings.selection.check()
        chosen = settings.find_device()
        specs = tuned_specs(settings.specs, options.tuning, chosen.info)
        notes += [note for spec in specs for note in spec.tuning_notes]
        chosen.limit_to_driver()
        from suite.harness.export import export_cases  # loads OpenCL

        notes += export_cases(out, settings.selection, specs, chosen, options.seed, options.exact)
    say("\n".join(notes))


@app.command()
def agent(out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Write the C source of the agent, which tests a phone or board without Python."""
    with refusing_bad_input():
        write_source(out.expanduser())
    say(
        f"Wrote the agent's source to {out}. In that folder, on the device or with its compiler:\n"
        "  cc -std=c99 -O2 *.c -o clquant-agent -ldl -lm\n"
        "README.txt there has the commands for the NDK, Termux and cross compilers."
    )


def main() -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        print("error: the working folder no longer exists: change to another", file=sys.stderr)
        sys.exit(WRONG_CALL)
    atexit.register(gc.freeze)  # spares Python's last garbage collection, which takes 0.5 s
    app(with_globs_flagged(sys.argv[1:]), prog_name="clquant")
