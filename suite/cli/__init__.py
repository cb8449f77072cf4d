"""The `clquant` command, with `devices` and the commands that write a folder of sources."""

import atexit
import gc
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

import suite
from suite.adapters.bridge import source as bridge_source
from suite.adapters.spec import STOCK_FOLDER, SUITE_FOLDER
from suite.adapters.survey import tuned_specs
from suite.agent.source import write_source
from suite.cli import common
from suite.cli.common import FAILED, WRONG_CALL, console, say, stop, taking_options
from suite.cli.running import run
from suite.cli.stored import compare, report
from suite.cli.tuning import tune
from suite.devices.choice import conda_advice, no_device_advice
from suite.devices.survey import Survey, survey, survey_agent
from suite.digests import folder_digest
from suite.errors import InputError
from suite.host import require_empty_folder
from suite.plugin.options import Options, with_flag_before_each_file
from suite.plugin.settings import settings_of
from suite.processes.starting import start_fork_server
from suite.report.summary import table_of

# A wheel has the manual and the examples beside the package, laid out as in a clone.
_IN_A_WHEEL = SUITE_FOLDER.with_name("clquant_manual")
MANUAL_FOLDER = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else SUITE_FOLDER.parent

_NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]
app = typer.Typer(
    help=suite.__doc__,
    # \b keeps the path on one line.
    epilog=f"\b\nThe manual starts at {MANUAL_FOLDER / 'README.md'}",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_VERSION = typer.Option("--version", help="Show the release, and a digest of its code.")


@app.callback(invoke_without_command=True)
def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    if version:
        say(f"clquant {suite.__version__} ({folder_digest(SUITE_FOLDER)})")
        raise typer.Exit


@taking_options("agent")
def devices(options: Options) -> None:
    """List the OpenCL devices, and whether each can build and run a kernel."""
    for agent_command in options.agent:
        found = survey_agent(agent_command)
        say(f"{agent_command} ({found.devices[0].system})", style="bold")
        _print_devices(found)
    if options.agent:
        return
    start_fork_server()
    found = survey()
    _print_devices(found)
    if not found.working:
        stop(no_device_advice(), FAILED)
    if found.needs_other_pocl:
        say(f"The embedded PoCL does not serve this machine. {conda_advice()}")


def _print_devices(found: Survey) -> None:
    rows = []
    for index, device in enumerate(found.devices):
        info, state = device.info, "broken" if device.problem else "works"
        memory = f"{info.memory_bytes / 2**30:.1f} GiB"
        exact_divide = "yes" if info.exact_divide else "no"
        rows.append((index, info.kind, info.title, memory, exact_divide, state))
    if rows:
        headers = ["", "kind", "device", "memory", "exact divide", "state"]
        console.print(table_of(headers, rows, left=len(headers)))  # all columns are left-aligned
    if found.troubles:
        say(f"Not usable:{found.troubles}")


def examples(out: _NewFolder) -> None:
    """Write the manual's examples, and a kernel with its manifest for most layers."""
    out = out.expanduser()
    require_empty_folder(out)
    for source, target in (MANUAL_FOLDER / "examples", out), (STOCK_FOLDER, out / "stock"):
        target.mkdir(parents=True, exist_ok=True)
        # Copied without their permissions: an installation may be read-only.
        for file in filter(Path.is_file, source.iterdir()):
            shutil.copyfile(file, target / file.name)
    say(f"Wrote the examples to {out}. This one has a fault to find:")
    say(f"  clquant run --impl {shlex.quote(str(out / 'quantize.toml'))} --only validation")


@taking_options(*common.TARGET_OPTIONS, *common.CASE_OPTIONS, "exact")
def export(options: Options, out: _NewFolder) -> None:
    """Write cases as a folder that needs only a C compiler: a reproducer."""
    if options.names_several_devices:
        raise InputError("an export is planned for one device")
    settings = settings_of(options, stages=())
    notes = settings.selection.check()
    device = settings.find_device()
    specs = tuned_specs(settings.specs, options.tuning, device.info)
    notes += [note for spec in specs for note in spec.tuning_notes]
    device.limit_to_driver()
    from suite.harness.export import export_cases  # loads OpenCL

    notes += export_cases(out, settings.selection, specs, device, options.seed, options.exact)
    say("\n".join(notes))


def agent(out: _NewFolder) -> None:
    """Write the C source of the agent, which tests a phone or board without Python."""
    write_source(out.expanduser())
    say(f"Wrote the agent's source to {out}. In that folder, on the device or with its compiler:")
    say("  cc -std=c99 -O2 *.c -o clquant-agent -ldl -lm")
    say("README.txt there has the commands for the NDK, Termux and cross compilers.")


_BRIDGE_NAME = typer.Argument(metavar="NAME", help=f"One of {', '.join(bridge_source.NAMES)}.")


def bridge(name: Annotated[str, _BRIDGE_NAME], out: _NewFolder) -> None:
    """Write the source of a bridge, through which clquant tests a whole runtime."""
    bridge_source.write_source(name.lower(), out := out.expanduser())
    say(f"Wrote the bridge's source to {out}. Its README.txt says:\n")
    say((out / "README.txt").read_text("utf-8"))


for command in (devices, run, tune, report, compare, examples, export, agent, bridge):
    app.command()(common.refusing_bad_input()(command))


def main(words: list[str] | None = None) -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        print("error: the working folder no longer exists: change to another", file=sys.stderr)
        sys.exit(WRONG_CALL)
    atexit.register(gc.freeze)  # spares Python's last garbage collection, which takes 0.5 s
    app(with_flag_before_each_file(words or sys.argv[1:]), prog_name="clquant")
