"""The `clquant` command."""

from pathlib import Path
from typing import Annotated

import typer

import suite
from suite.adapters.spec import parse_specs
from suite.cli.common import (
    FAILED,
    Cases,
    Exact,
    Impls,
    Layers,
    Seed,
    Shapes,
    Tensors,
    Tier,
    console,
    option,
    refusing_bad_input,
    say,
    stop,
)
from suite.cli.running import run
from suite.cli.stored import compare, report
from suite.datasets.case import DEFAULT_SEED, TIERS
from suite.devices.advice import no_device_advice
from suite.devices.survey import survey, survey_driver
from suite.plugin.settings import selection_of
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


for command in (run, report, compare):
    app.command()(command)


@app.command()
def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    device: Annotated[str | None, option("device", "DEVICE")] = None,
    driver: Annotated[str | None, option("driver", "LIB")] = None,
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
    with refusing_bad_input():
        selection = selection_of(tier, layer or [], case or [], shape or [], tensors or [])
        notes = selection.check_files()
        specs = parse_specs(impl or [])
        chosen = (survey_driver(driver) if driver else survey()).choose(device)
        chosen.limit_to_driver()
        from suite.harness.export import export_cases  # loads OpenCL

        notes += export_cases(out, selection, specs, chosen.info, seed, exact)
    say("\n".join(notes))


def main() -> None:
    app(prog_name="clquant")
