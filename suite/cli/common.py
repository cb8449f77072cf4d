"""What the commands share: options, exit statuses, and how they stop."""

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console

from suite.devices.survey import DriverLoadError
from suite.errors import HostError, InputError
from suite.plugin import DRIVER_DOES_NOT_LOAD
from suite.plugin.options import Options, flag_of
from suite.report.summary import plain

FAILED, WRONG_CALL, TROUBLE, INTERRUPTED = 1, 2, 3, 130
# The options that choose a device and cases.
SELECTING = (
    "device",
    "driver",
    "agent",
    "impl",
    "tuning",
    "layer",
    "case",
    "tier",
    "shape",
    "tensors",
    "model",
    "seed",
    "exact",
)

console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)

Command = Callable[..., None]


def taking_options(*names: str) -> Callable[[Command], Command]:
    """Gives a command these flags of `Options`, or all. Its first argument gets their values."""
    fields = [field for field in dataclasses.fields(Options) if not names or field.name in names]

    def decorate(command: Command) -> Command:
        def with_options(**given: Any) -> None:
            values = {field.name: given.pop(field.name) for field in fields}
            command(Options(**{n: v for n, v in values.items() if v is not None}), **given)

        # typer reads a command's flags from its signature.
        _, *own = inspect.signature(command).parameters.values()
        parameters = [*own, *map(_parameter, fields)]
        with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
        with_options.__annotations__ = {one.name: one.annotation for one in parameters}
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        return with_options

    return decorate


def _parameter(field: "dataclasses.Field[Any]") -> inspect.Parameter:
    about = field.metadata
    kind = list[str] if field.default == () else about["parse"]
    flag = typer.Option(
        flag_of(field), help=about["help"], metavar=about["metavar"], show_default=False
    )
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, flag],
    )


def say(text: str, style: str | None = None) -> None:
    console.print(plain(text), style=style, soft_wrap=True)


@contextlib.contextmanager
def refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        stop(str(error), DRIVER_DOES_NOT_LOAD if isinstance(error, DriverLoadError) else WRONG_CALL)
    except HostError as error:
        stop(str(error), TROUBLE)
    except OSError as error:
        stop(f"{error.filename}: {error.strerror}" if error.filename else str(error), WRONG_CALL)


def stop(message: str, status: int) -> NoReturn:
    print(f"error: {plain(message)}", file=sys.stderr)
    raise typer.Exit(status)
