"""What the commands share: options, exit statuses, and how they stop."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console

from suite.devices.survey import DriverLoadError
from suite.errors import InputError
from suite.plugin import DRIVER_DOES_NOT_LOAD
from suite.plugin.options import HELP
from suite.report.summary import plain

FAILED, WRONG_CALL, INTERRUPTED = 1, 2, 130

console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)


def option(name: str, metavar: str | None = None) -> Any:
    return typer.Option(f"--{name}", help=HELP[name], metavar=metavar, show_default=False)


Impls = Annotated[list[str] | None, option("impl", "NAME")]
Layers = Annotated[list[str] | None, option("layer", "LAYER")]
Cases = Annotated[list[str] | None, option("case", "GLOB")]
Tier = Annotated[str, option("tier", "TIER")]
Shapes = Annotated[list[str] | None, option("shape", "SHAPE")]
Tensors = Annotated[list[str] | None, option("tensors", "FILE")]
Seed = Annotated[int, option("seed")]
Exact = Annotated[bool, option("exact")]


def say(text: str, style: str | None = None) -> None:
    console.print(plain(text), style=style, soft_wrap=True)


@contextlib.contextmanager
def refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        stop(str(error), DRIVER_DOES_NOT_LOAD if isinstance(error, DriverLoadError) else WRONG_CALL)
    except OSError as error:
        stop(f"{error.filename}: {error.strerror}", WRONG_CALL)


def stop(message: str, status: int) -> NoReturn:
    print(f"error: {plain(message)}", file=sys.stderr)
    raise typer.Exit(status)
