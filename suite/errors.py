"""The errors that every part of the suite tells apart."""

import errno
import re
from dataclasses import astuple, dataclass

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# PyTorch, ONNX Runtime and pyopencl raise no MemoryError, and say it only in words.
_NO_MEMORY = re.compile(
    "(?i)out.of.(host.)?memory|(can't|failed to) allocate memory|allocation_failure|bad_alloc"
)


class InputError(ValueError):
    """The caller's mistake. The message alone is enough to mend it."""


class UnsupportedError(Exception):
    """The implementation or the device lacks what a case needs."""


class BuildError(RuntimeError):
    """A kernel did not compile. The message holds the driver's log."""


class DriverError(RuntimeError):
    """An OpenCL call failed, so the context can no longer be trusted."""


class HostError(RuntimeError):
    """This machine is in trouble, which says nothing about the implementation."""


@dataclass
class ImplementationError(Exception):
    """The implementation raised an error, or its process died."""

    cause: str
    detail: str
    crashed: bool = False
    spoils_process: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), astuple(self)


def is_exhaustion(error: BaseException) -> bool:
    """Whether the machine ran out of memory, disk or file handles."""
    if isinstance(error, OSError):
        return error.errno in (*FULL_DISK, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))
