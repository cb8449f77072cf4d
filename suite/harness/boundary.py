"""The line between the suite's code and an implementation's.

Only what goes wrong beyond that line gives a verdict. Anything else is the suite's or the host's.
"""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator

from suite.devices.drivers import cache_folders
from suite.errors import HostError, ImplementationError
from suite.host import is_disk_full
from suite.processes.blame import blamed

# These are called with True when the implementation's code is entered, and with False after it.
OBSERVERS: list[Callable[[bool], None]] = []

_MATH = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_FLOAT_MODE = ctypes.create_string_buffer(256)  # a fenv_t, as it is before any driver is loaded
_MATH.fegetenv(_FLOAT_MODE)


@contextlib.contextmanager
def in_implementation() -> Iterator[None]:
    """Turns any exception into an UnsupportedError, an ImplementationError or a HostError."""
    for observer in OBSERVERS:
        observer(True)
    try:
        yield
    except (Exception, SystemExit) as raised:
        error = blamed(raised)
        if isinstance(error, ImplementationError):
            require_disk_space()
        raise error from None
    finally:
        restore_float_mode()
        for observer in OBSERVERS:
            observer(False)


def restore_float_mode() -> None:
    """A library built with -Ofast makes this thread flush subnormals, the reference's too."""
    _MATH.fesetenv(_FLOAT_MODE)


def require_disk_space() -> None:
    """A driver that cannot write its cache reports a build error, or aborts."""
    for folder in cache_folders():
        if is_disk_full(folder):
            raise HostError(f"the disk is full under {folder}, where drivers keep their builds")
