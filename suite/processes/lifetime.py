"""Sees that no process outlives the one that started it, however that one ends.

Forks have a supervisor for this (see starting.py). All other children inherit a mark in their
environment. A small watcher process waits for the owner to end, and then kills every process
that carries the mark, so this works after `kill -9` too.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from types import FrameType

import psutil

from suite.processes import starting

# Names a further process whose end must end the run: a --host gateway.
PARENT_VARIABLE = "CLQUANT_PARENT"
_POLL_SECONDS = 0.1


@contextlib.contextmanager
def owning_children() -> Iterator[None]:
    """All processes started within this block end with it."""
    if starting.is_supervised:
        yield
        return
    mark, owners = f"CLQUANT_OWNER_{secrets.token_hex(8).upper()}", [os.getpid()]
    if parent := os.environ.pop(PARENT_VARIABLE, None):
        owners.append(int(parent))
    watcher = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, mark, *map(str, owners)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # a signal to the owner's process group must not reach it
    )
    os.environ[mark] = "1"
    try:
        yield
    finally:
        del os.environ[mark]
        _kill_marked(mark)
        watcher.kill()
        watcher.wait()


@contextlib.contextmanager
def interrupted_once() -> Iterator[None]:
    """Ctrl-C and `kill` both raise KeyboardInterrupt. Later ones cannot break into the clean-up."""
    # `nohup` and background jobs ask for some signals to be ignored.
    heeded = [n for n in starting.STOP_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN]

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


def _outlive(pids: list[int]) -> None:
    """Waits until any of these processes ends. Then kills the first, which is the owner."""
    owners: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error):
        owners.extend(map(psutil.Process, pids))
        while all(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in owners):
            time.sleep(_POLL_SECONDS)
    with contextlib.suppress(psutil.Error, IndexError):
        owners[0].kill()


if __name__ == "__main__":
    _outlive([int(pid) for pid in sys.argv[2:]])
    _kill_marked(sys.argv[1])
