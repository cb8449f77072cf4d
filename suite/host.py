"""How much memory and disk space this machine can spare."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

import psutil

from suite.errors import FULL_DISK, InputError

_TEST_WRITE_BYTES = 4 << 20  # more than a driver writes for one build
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def write_error(folder: Path | str, nbytes: int = _TEST_WRITE_BYTES) -> OSError | None:
    """Tries a write there or, if the folder does not exist yet, where it would be made."""
    folder = Path(folder).absolute()
    existing = next(filter(os.path.lexists, (folder, *folder.parents)))
    try:
        with tempfile.TemporaryFile(dir=existing) as file:
            file.write(bytes(nbytes))
    except OSError as error:
        error.filename = str(existing)
        return error
    return None


def is_disk_full(folder: Path | str) -> bool:
    error = write_error(folder)
    return error is not None and error.errno in FULL_DISK


def address_space_left() -> int | None:
    """What `ulimit -v` or `ulimit -d` leaves this process; None where there is no such limit."""
    if not hasattr(psutil.Process, "rlimit"):
        return None
    process = psutil.Process()
    used = process.memory_info()
    limits = (
        (process.rlimit(psutil.RLIMIT_AS)[0], used.vms),
        (process.rlimit(psutil.RLIMIT_DATA)[0], used.data),
    )
    left = [limit - taken for limit, taken in limits if limit != psutil.RLIM_INFINITY]
    return min(left, default=None)


def memory_limit() -> int:
    """The most that this process could get, even with nothing else running."""
    left = address_space_left()
    return _memory_of_machine() if left is None else min(left, _memory_of_machine())


@functools.cache
def _memory_of_machine() -> int:  # or its container's share, if that is less
    limits = [psutil.virtual_memory().total]
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such file, or the word "max"
            limits.append(int(Path(file).read_bytes()))
    return min(limits)


def require_empty_folder(out: Path) -> None:  # a folder that does not exist yet will do too
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty: choose another --out")
