"""Decides whose fault an exception is, when it comes out of an implementation."""

import traceback
from pathlib import Path

from suite import errors
from suite.errors import HostError, ImplementationError, UnsupportedError

BAD_INPUT = "bad input"
_SHOWN_FRAMES = 3
_SUITES_OWN_FRAMES = (str(Path(errors.__file__).parent), "<frozen importlib")


def blamed(error: BaseException) -> UnsupportedError | HostError | ImplementationError:
    name = type(error).__name__
    if isinstance(error, HostError | ImplementationError):
        return error
    # pytest.importorskip raises Skipped, and unittest raises SkipTest.
    if isinstance(error, UnsupportedError | NotImplementedError) or name in ("Skipped", "SkipTest"):
        return UnsupportedError(_encodable(str(error)) or "not implemented")
    if isinstance(error, errors.BuildError):
        return ImplementationError("build error", _encodable(str(error)))
    if isinstance(error, errors.DriverError):
        return ImplementationError("driver error", _encodable(str(error)), spoils_process=True)
    if isinstance(error, errors.InputError):
        return ImplementationError(BAD_INPUT, _encodable(str(error)))
    if errors.is_exhaustion(error):
        return HostError(_encodable(f"{name}: {error}"))
    frames = traceback.extract_tb(error.__traceback__)
    foreign = [frame for frame in frames if not frame.filename.startswith(_SUITES_OWN_FRAMES)]
    where = "".join(traceback.format_list((foreign or frames[-1:])[-_SHOWN_FRAMES:])).rstrip()
    return ImplementationError(f"raised {name}", _encodable(f"{name}: {error}\n{where}"))


def blamed_for_death(status: int | None, crash_log: str) -> HostError | ImplementationError:
    """`crash_log` is what faulthandler wrote, if it had the chance."""
    if status == -9:  # SIGKILL, which no fault in a process raises
        return HostError("the process was killed from outside, as happens when memory runs out")
    lines = crash_log.splitlines()
    signal = next((line.partition(": ")[2] for line in lines if line.startswith("Fatal")), "")
    cause = f"the process died: {signal or 'it exited, or was killed'}"
    stack = [line for line in lines if line.startswith("  File")][: 2 * _SHOWN_FRAMES]
    return ImplementationError(cause, "\n".join([cause, *stack]), crashed=True)


def _encodable(text: str) -> str:
    """Drivers and users may write anything, and a record must still be valid text."""
    return text.encode(errors="replace").decode()
