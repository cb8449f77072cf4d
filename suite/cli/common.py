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
# The options that choose cases, and those that choose where and with what they run.
CASE_OPTIONS = ("layer", "case", "tier", "shape", "tensors", "model", "seed")
TARGET_OPTIONS = ("device", "driver", "agent", "impl", "tuning")

console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)

Command = Callable[..., None]


def taking_options(*names: str) -> Callable[[Command], Command]:
    """Gives a command these flags of `Options`, or all. Its first argument gets their values."""
    fields = [field for field in dataclasses.fields(Options) if not names or field.name in names]

    def decorate(command: Command) -> Command:
        def with_options(**arguments: Any) -> None:
            values = {field.name: arguments.pop(field.name) for field in fields}
            typed = {name: value for name, value in values.items() if value is not None}
            command(Options(**typed), **arguments)

        # typer reads a command's flags from its signature.
        _, *own_parameters = inspect.signature(command).parameters.values()
        parameters = [*own_parameters, *map(_parameter, fields)]
        with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
        with_options.__annotations__ = {flag.name: flag.annotation for flag in parameters}
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        return with_options

    return decorate


def _parameter(field: "dataclasses.Field[Any]") -> inspect.Parameter:
    about = field.metadata
    kind = list[str] if field.default == () else about["parse"]  # () marks a repeatable flag
    flag = typer.Option(
        flag_of(field), help=about["help"], metavar=about["metavar"], show_default=False
    )
    annotation, keyword_only = Annotated[kind | None, flag], inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(field.name, keyword_only, default=None, annotation=annotation)


def say(text: str, style: str | None = None) -> None:
    console.print(plain(text), style=style, soft_wrap=True)


@contextlib.contextmanager
def refusing_bad_input() -> Iterator[None]:
    """Wraps every command: turns its errors into one line and an exit status."""
    try:
        yield
    except BrokenPipeError:  # as after `| head`: typer then exits quietly
        raise
    except InputError as error:
        stop(str(error), DRIVER_DOES_NOT_LOAD if isinstance(error, DriverLoadError) else WRONG_CALL)
    except HostError as error:
        stop(str(error), TROUBLE)
    except OSError as error:
        stop(f"{error.filename}: {error.strerror}" if error.filename else str(error), WRONG_CALL)


def stop(message: str, status: int) -> NoReturn:
    print(f"error: {plain(message)}", file=sys.stderr)
    raise typer.Exit(status)
