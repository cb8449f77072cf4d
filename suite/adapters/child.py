"""A process that holds one object, and calls its methods on request."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TextIO

import suite
from suite.adapters.blame import blamed, blamed_for_death
from suite.errors import HostError, ImplementationError

# A fork of a server that has loaded NumPy, and nothing of the user's, starts 50 times as fast.
_CONTEXT: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_NOTE, _MOST_NOTES = "note: ", 12
_TAIL_BYTES, _MOST_PRINTED_LINES = 4096, 3
_own_last_words: TextIO | None = None  # within a child


def note_in_case_of_death(text: str) -> None:
    """If this child dies, the text ends the account of that."""
    if _own_last_words:
        _own_last_words.writelines(f"{_NOTE}{line}\n" for line in text.splitlines() if line)
        _own_last_words.flush()


class Child:
    def __init__(
        self, make: Callable[[], object], environment: Mapping[str, str], *, quiet: bool = False
    ) -> None:
        """`make` is called in the new process. It must not raise.

        What a quiet child prints is shown only if it dies.
        """
        if sys.platform == "linux":
            _CONTEXT.set_forkserver_preload(["suite.adapters.python_file", __name__])
            # The server imports from its working folder, where another project may have a `suite`.
            with contextlib.chdir(Path(suite.__file__).parent.parent):
                forkserver.ensure_running()
        with tempfile.NamedTemporaryFile(prefix="clquant-", delete=False) as last_words:
            self._last_words = Path(last_words.name)
        self._connection, other_end = _CONTEXT.Pipe()
        arguments = make, other_end, dict(environment), self._last_words, quiet
        self._process = _CONTEXT.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        other_end.close()
        self.close = weakref.finalize(self, _end, self._process, self._last_words)

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        try:
            self._connection.send((method, arguments))
            # Its own children may hold the connection open after it has died.
            if not (ready := wait([self._connection, self._process.sentinel], timeout)):
                raise TimeoutError
            if self._connection not in ready:
                raise EOFError
            error, result = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            error = _death(self._process.exitcode, self._last_words)
            self.close()
        except BaseException:
            self.close()  # the connection may be in the middle of a message
            raise
        if error:
            raise error
        return result


def _death(status: int | None, last_words: Path) -> HostError | ImplementationError:
    text = last_words.read_text("latin-1")
    error = blamed_for_death(status, text)
    if isinstance(error, HostError):
        return error
    if notes := [line.removeprefix(_NOTE) for line in text.splitlines() if line.startswith(_NOTE)]:
        return replace(error, detail="\n".join([error.cause, *notes[-_MOST_NOTES:]]))
    cause, *stack = error.detail.splitlines()
    return replace(error, detail="\n".join([cause, *_last_lines(_output_of(last_words)), *stack]))


def _output_of(last_words: Path) -> Path:
    return last_words.with_suffix(".out")


def _last_lines(output: Path) -> list[str]:
    if not output.exists():
        return []
    with output.open("rb") as file:
        file.seek(max(output.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").splitlines()
    return [line for line in lines if line.strip()][-_MOST_PRINTED_LINES:]


def _end(process: BaseProcess, last_words: Path) -> None:
    process.kill()
    process.join()
    last_words.unlink(missing_ok=True)
    _output_of(last_words).unlink(missing_ok=True)


def _serve(
    make: Callable[[], object],
    connection: Connection,
    environment: dict[str, str],
    last_words: Path,
    quiet: bool,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run's controller decides when to stop
    os.environ.clear()
    os.environ.update(environment)
    # The user's code may start processes, as it could in a program of its own.
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)
    if quiet:
        output = os.open(_output_of(last_words), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        for stream in (1, 2):
            os.dup2(output, stream)
    global _own_last_words
    _own_last_words = last_words.open("w", encoding="ascii", errors="replace")
    faulthandler.enable(_own_last_words, all_threads=False)
    served = make()
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            reply = None, getattr(served, method)(*arguments)
            sys.stdout.flush()
            connection.send(reply)
        except BaseException as error:  # SystemExit too
            connection.send((blamed(error), None))
