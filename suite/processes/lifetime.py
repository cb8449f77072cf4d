"""Sees that no process outlives the one that started it, however that one ends.

Forks have a supervisor for this (see starting.py). All other children inherit a mark in their
environment. A watcher process waits until its pipe from the owner closes, and then kills every
process that carries the mark, so this works after `kill -9` too.
"""

import contextlib
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from types import FrameType

import psutil

from suite.processes import starting


@contextlib.contextmanager
def owning_children() -> Iterator[None]:  # all processes started within this block end with it
    if starting.is_supervised:
        yield
        return
    mark = f"CLQUANT_OWNER_{secrets.token_hex(8).upper()}"
    code = f"import sys, {__name__} as lifetime; sys.stdin.read(); lifetime._kill_marked({mark!r})"
    watcher = starting.start_python(
        "clquant-watcher", code, os.environ, piped=True, stderr=subprocess.DEVNULL, detached=True
    )
    os.environ[mark] = "1"
    try:
        yield
    finally:
        del os.environ[mark]
        _kill_marked(mark)
        starting.end(watcher)


@contextlib.contextmanager
def ignoring_repeated_interrupts() -> Iterator[None]:
    """Ctrl-C and `kill` both raise KeyboardInterrupt. Later ones cannot break into the clean-up."""
    # `nohup` and background jobs ask for some signals to be ignored.
    heeded = [stop for stop in starting.STOP_SIGNALS if signal.getsignal(stop) != signal.SIG_IGN]

    def interrupt(number: int, frame: FrameType | None) -> None:
        for further in heeded:
            signal.signal(further, signal.SIG_IGN)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _kill_marked(mark: str) -> None:
    """Repeats until none is left, since a process may start another meanwhile."""
    killed: set[psutil.Process] = set()
    while found := set(_marked(mark)) - killed:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= found


def _marked(mark: str) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if mark in process.environ() and process.pid != os.getpid():
                yield process
