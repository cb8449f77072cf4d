"""Gives each run folder and tuning file one writer at a time."""

import contextlib
import datetime
import itertools
from collections.abc import Iterator
from pathlib import Path

import filelock

from suite.errors import InputError
from suite.host import write_error

LOCK_FILE = ".lock"
_PATIENCE_SECONDS = 1  # to wait for a lock, as a killed run's processes take a moment to exit


@contextlib.contextmanager
def out_folder(given: Path | None) -> Iterator[Path]:
    """`given`, or else a new reports/<time>, created at once so that no other run takes it."""
    if given:
        yield given
        return
    stamp = datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    folder = Path("reports", stamp)
    with _made(folder.parent):
        for number in itertools.count(2):
            with contextlib.suppress(FileExistsError):
                folder.mkdir(parents=True)
                break
            folder = folder.with_name(f"{stamp}_{number}")
        try:
            yield folder
        finally:
            _remove_if_empty(folder)


def sole_writer(folder: Path) -> contextlib.AbstractContextManager[None]:
    return _locked(folder.absolute() / LOCK_FILE, f"another run is writing to {folder}")


def sole_tuner(file: Path) -> contextlib.AbstractContextManager[None]:
    real = file.resolve()
    return _locked(real.parent / f".{real.name}{LOCK_FILE}", f"another tuner is writing to {file}")


@contextlib.contextmanager
def _locked(path: Path, refusal: str) -> Iterator[None]:
    with _made(path.parent):
        lock = filelock.FileLock(path)  # the operating system frees it however the process ends
        try:
            lock.acquire(timeout=_PATIENCE_SECONDS)
        except filelock.Timeout:
            raise InputError(f"{refusal}: choose another --out") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()
            lock.release()


def require_writable(folder: Path) -> None:
    if error := write_error(folder, nbytes=1):
        raise InputError(f"cannot write to {error.filename}: {error.strerror}")


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Creates a folder with its parents, and afterwards removes those that stayed empty."""
    require_writable(folder)
    new = [path for path in (folder.absolute(), *folder.absolute().parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for path in new:
            _remove_if_empty(path)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
