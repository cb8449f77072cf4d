"""The commands that write a folder of sources: `examples`, `export` and `agent`."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from suite.adapters.spec import STOCK_FOLDER, SUITE_FOLDER
from suite.adapters.survey import tuned_specs
from suite.agent.source import write_source
from suite.cli.common import CASE_OPTIONS, TARGET_OPTIONS, say, taking_options
from suite.errors import InputError
from suite.host import require_empty_folder
from suite.plugin.options import Options
from suite.plugin.settings import settings_of

# A wheel has the manual and the examples beside the package, laid out as in a clone.
_IN_A_WHEEL = SUITE_FOLDER.with_name("clquant_manual")
MANUAL_FOLDER = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else SUITE_FOLDER.parent

_NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]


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


@taking_options(*TARGET_OPTIONS, *CASE_OPTIONS, "exact")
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
