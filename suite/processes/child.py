"""A child process that holds one object, and calls its methods on request.

If the child crashes or hangs, the caller gets an exception that says so.
"""

import contextlib
import faulthandler
import os
import pickle
import pkgutil
import signal
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from suite.errors import HostError, ImplementationError
from suite.processes.blame import blamed, blamed_for_death
from suite.processes.starting import Process, end, start_python

_TAIL_BYTES, _MOST_PRINTED_LINES = 4096, 3


def call_in_child(
    function: str,
    *arguments: object,
    environment: Mapping[str, str] = os.environ,
    timeout: float | None = None,
) -> Any:
    """Calls one function in a quiet child. It is named as "module:name", and imported there."""
    with contextlib.closing(Child(_Importer, environment, quiet=True)) as child:
        return child.call("call", function, arguments, timeout=timeout)


class _Importer:
    def call(self, function: str, arguments: tuple[object, ...]) -> object:
        return pkgutil.resolve_name(function)(*arguments)


class Child:
    def __init__(
        self, make: Callable[[], object], environment: Mapping[str, str], *, quiet: bool = False
    ) -> None:
        """`make` is called in the new process, and must not raise.

        What a quiet child prints is shown only if it dies.
        """
        folder = tempfile.TemporaryDirectory(prefix="clquant-", ignore_cleanup_errors=True)
        self._crash_log, self._output = Path(folder.name, "crash"), Path(folder.name, "output")
        self._crash_log.touch()
        with self._output.open("wb") as output:
            code = f"from {__name__} import _serve; _serve()"
            stderr = output.fileno() if quiet else 2
            process = start_python("clquant-child", code, environment, piped=True, stderr=stderr)
        self._process, self.close = process, weakref.finalize(self, _end, process, folder)
        self._send((make, self._crash_log))

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Raises TimeoutError, or the child's own error as `blamed` classifies it."""
        timer = threading.Timer(timeout or 0, self._kill_as_hung)
        self._is_hung = False
        try:
            if timeout:
                timer.start()
            self._send((method, arguments))
            assert self._process.stdout
            error, result = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            error = TimeoutError() if self._is_hung else self._cause_of_death()
            self.close()
        except BaseException:
            self.close()  # the pipe may be in the middle of a message
            raise
        finally:
            timer.cancel()
        if error:
            raise error
        return result

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # reading the reply finds out why
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _kill_as_hung(self) -> None:
        self._is_hung = True
        self._process.kill()

    def _cause_of_death(self) -> HostError | ImplementationError:
        status, log = self._process.wait(), self._crash_log.read_text("latin-1")
        error = blamed_for_death(status, log)
        if isinstance(error, HostError):
            return error
        cause, *stack = error.detail.splitlines()
        return replace(error, detail="\n".join([cause, *self._last_printed_lines(), *stack]))

    def _last_printed_lines(self) -> list[str]:
        with self._output.open("rb") as file:
            file.seek(max(self._output.stat().st_size - _TAIL_BYTES, 0))
            lines = file.read().decode(errors="replace").splitlines()
        return [line for line in lines if line.strip()][-_MOST_PRINTED_LINES:]


def _end(process: Process, folder: "tempfile.TemporaryDirectory[str]") -> None:
    end(process)
    folder.cleanup()


def _serve() -> None:
    """The child's side. It moves the pipes away from the streams that other code uses."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    make, crash_log = pickle.load(requests)
    faulthandler.enable(crash_log.open("w"), all_threads=False)
    served = make()
    while requests.peek(1):
        try:
            method, arguments = pickle.load(requests)
            reply = pickle.dumps((None, getattr(served, method)(*arguments)))
            sys.stdout.flush()
        except BaseException as error:  # SystemExit too
            reply = pickle.dumps((blamed(error), None))
        replies.write(reply)
        replies.flush()
