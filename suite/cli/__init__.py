"""The `clquant` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import suite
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
from suite.cli.running import run
from suite.cli.stored import compare, report
from suite.devices.advice import conda_advice, no_device_advice
from suite.devices.survey import survey, survey_driver
from suite.errors import InputError
from suite.plugin.options import Options, with_globs_flagged
from suite.plugin.settings import settings_of
from suite.report.summary import table_of

__all__ = ["main"]

app = typer.Typer(
    help=suite.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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
        say(f"Not usable:{found.troubles}")
    if not found.working:
        stop(no_device_advice(), FAILED)
    if found.needs_other_pocl:
        say(f"The embedded PoCL does not serve this machine. {conda_advice()}")


for command in (run, report, compare):
    app.command()(command)


@app.command()
@taking_options(*SELECTING)
def export(
    options: Options,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write cases as a folder that needs only a C compiler: a reproducer."""
    with refusing_bad_input():
        if len(options.device) > 1 or len(options.driver) > 1:
            raise InputError("an export is planned for one device")
        settings = settings_of(options, ())
        notes = settings.selection.check()
        found = survey_driver(options.driver[0]) if options.driver else survey()
        chosen = found.choose(next(iter(options.device), None))
        chosen.limit_to_driver()
        from suite.harness.export import export_cases  # loads OpenCL

        notes += export_cases(
            out, settings.selection, settings.specs, chosen.info, options.seed, options.exact
        )
    say("\n".join(notes))


def main() -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        print("error: the working folder no longer exists: change to another", file=sys.stderr)
        sys.exit(WRONG_CALL)
    app(with_globs_flagged(sys.argv[1:]), prog_name="clquant")
