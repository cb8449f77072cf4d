"""Starts a Python process: every child of the suite, and pytest-xdist's workers too.

Importing the suite takes seconds. So on Linux a fork server holds the imported modules, and each
process is a fork of it. The server never loads OpenCL or a user's code. Elsewhere each process is
a new interpreter.

For each request the server forks a supervisor, which forks the process itself. The supervisor
reports the exit status, kills the process if the requester dies, and kills what it leaves behind.
"""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Any, NamedTuple, NoReturn, TypeAlias

import psutil

STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
# A new server preloads what its forks need, and reads requests from its standard input.
_PRELOADED = "suite.adapters.python_file, suite.adapters.isolated_child"
_SERVER_CODE = f"import {_PRELOADED}, {__name__} as starting; starting._serve(0)"

_server: socket.socket | None = None  # our socket to the server. Forks inherit it, and so share it
_server_lock = threading.Lock()
_has_forked_server = False  # whether the server is a fork of this process, with its imports
is_supervised = False  # whether this process is a fork, whose descendants end with it


class _Request(NamedTuple):
    name: str
    code: str
    environment: dict[str, str]
    path: list[str]
    ignored_signals: list[signal.Signals]


class Fork:  # a forked process, with the part of `subprocess.Popen`'s interface that the suite uses
    def __init__(self, request: _Request, piped: bool, stderr: int, fork_caller: bool) -> None:
        server, child_stdin, child_stdout = _running_server(), 0, 1  # our own stdin and stdout
        self.stdin: IO[bytes] | None = None
        self.stdout: IO[bytes] | None = None
        self._status: int | None = None
        self._pid_to_collect = 0  # the supervisor's, if it is this process's own child
        self._waiting = threading.Lock()
        self._to_supervisor, supervisors_end = Pipe()
        with supervisors_end, contextlib.ExitStack() as close_once_sent:
            working_folder = os.open(".", os.O_PATH)
            close_once_sent.callback(os.close, working_folder)
            if piped:
                child_stdin, writing = os.pipe()
                reading, child_stdout = os.pipe()
                self.stdin, self.stdout = os.fdopen(writing, "wb"), os.fdopen(reading, "rb")
                close_once_sent.callback(os.close, child_stdin)
                close_once_sent.callback(os.close, child_stdout)
            streams = child_stdin, child_stdout, stderr
            # The child gets the server's socket, so that it can start children of its own.
            descriptors = [supervisors_end.fileno(), server.fileno(), working_folder, *streams]
            if fork_caller and _may_fork():  # this process forks in the server's place
                self._pid_to_collect = self._fork_supervisor(descriptors)
            else:  # the server forks the supervisor; descriptors travel with one byte of data
                socket.send_fds(server, [b"."], descriptors)
        with contextlib.suppress(OSError):  # `wait` then reports it as killed
            self._to_supervisor.send(request)

    def _fork_supervisor(self, descriptors: list[int]) -> int:
        if (pid := _fork()) == 0:
            self._to_supervisor.close()
            # `_supervise` closes the descriptors that it gets, so it gets duplicates.
            _exit_after(lambda: _supervise(*map(os.dup, descriptors)))
        return pid

    def wait(self, timeout: float | None = None) -> int:
        if self._status is None and not self._to_supervisor.poll(timeout):
            raise subprocess.TimeoutExpired("python", timeout or 0)
        with self._waiting:
            if self._status is None:
                try:
                    self._status = int(self._to_supervisor.recv())
                except (EOFError, OSError):  # the supervisor itself was killed
                    self._status = -signal.SIGKILL
                if self._pid_to_collect:
                    os.waitpid(self._pid_to_collect, 0)
            return self._status

    def terminate(self) -> None:
        with contextlib.suppress(OSError):
            self._to_supervisor.send(signal.SIGTERM)

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._to_supervisor.send(signal.SIGKILL)


Process: TypeAlias = "Fork | subprocess.Popen[bytes]"


def start_python(
    name: str,
    code: str,
    environment: Mapping[str, str],
    *,
    piped: bool = False,
    stderr: int = 2,
    fork_caller: bool = False,
    detached: bool = False,
) -> Process:
    """Like `python -c CODE`. `ps` shows the name. `piped` gives it a `stdin` and a `stdout`.

    `fork_caller` forks this process instead of the server, so the child has all its imports.
    A `detached` child outlives this process, and no signal to this process group reaches it.
    """
    if detached or sys.platform != "linux":
        command, pipe = [sys.executable, "-P", "-c", code], subprocess.PIPE if piped else None
        streams: dict[str, Any] = {"stdin": pipe, "stdout": pipe, "stderr": stderr}
        return subprocess.Popen(command, env=environment, start_new_session=detached, **streams)
    ignored = [number for number in STOP_SIGNALS if signal.getsignal(number) is signal.SIG_IGN]
    request = _Request(name, code, dict(environment), sys.path, ignored)
    return Fork(request, piped, stderr, fork_caller)


def start_command(command: str) -> "subprocess.Popen[bytes]":
    """Starts a user's shell command, with pipes for all three streams.

    It gets no supervisor, since what it leaves behind, such as adb's server, is meant to stay.
    """
    pipe = subprocess.PIPE
    return subprocess.Popen(command, shell=True, stdin=pipe, stdout=pipe, stderr=pipe)


def status_within(process: Process, seconds: float) -> int | None:
    """Waits for the exit status. None if the process still runs after that time."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(seconds)
    return None


def end(process: Process) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()


def start_fork_server() -> None:
    """Makes the fork server a copy of this process, if that is safe, so that it imports nothing."""
    global _server, _has_forked_server
    if sys.platform != "linux" or _has_forked_server or not _may_fork():
        return
    _has_forked_server = True
    _server, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not _fork():
        _server.close()
        _exit_after(lambda: _serve(requests.detach()))
    requests.close()


def _may_fork() -> bool:
    """Threads do not survive a fork, and OpenCL drivers have threads of their own."""
    return threading.active_count() == 1 and "pyopencl" not in sys.modules


def _fork() -> int:
    sys.stdout.flush()
    gc.freeze()  # or the garbage collector would visit, and so copy, every page of the fork
    return os.fork()


def _running_server() -> socket.socket:
    global _server
    with _server_lock:
        # `_server` is our socket to the server, which sends nothing. If readable, it has closed.
        if _server is None or wait([_server], timeout=0):
            _server, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with requests:
                command = [sys.executable, "-P", "-c", _SERVER_CODE]
                as_stdin = os.POSIX_SPAWN_DUP2, requests.fileno(), 0  # for the server's stdin
                os.posix_spawn(sys.executable, command, os.environ, file_actions=[as_stdin])
        return _server


def _serve(descriptor: int) -> None:
    """The server's loop. It ends with the last process that could send a request."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    requests = socket.socket(fileno=os.dup(descriptor))  # moved, as it may be stdin, replaced below
    os.close(descriptor)
    for stream in range(3):
        os.dup2(nowhere, stream)
    _ignore_stop_signals()
    # A request is one byte and the six descriptors that `Fork` sends. [1] picks the descriptors.
    while descriptors := socket.recv_fds(requests, 1, 6)[1]:
        _collect_ended(os.WNOHANG)
        if not _fork():  # true in the new process, which is the supervisor
            requests.close()
            _exit_after(lambda: _supervise(*descriptors))
        for received in descriptors:
            os.close(received)
    _collect_ended(0)  # without WNOHANG, this waits until all supervisors have ended


def _ignore_stop_signals() -> None:
    """Ctrl-C reaches the whole process group, but only the run itself is to act on it."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _collect_ended(flags: int) -> None:
    """Leaves no zombies. Unlike ignoring SIGCHLD, this keeps their CPU time in the accounts."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, flags)[0]:
            pass


def _supervise(requester: int, *descriptors: int) -> None:
    """Forks the process, and waits for it. Then kills all that it has left, and reports."""
    _ignore_stop_signals()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children
    connection = Connection(requester)
    request = connection.recv()
    if not (pid := os.fork()):
        connection.close()
        _exit_after(lambda: _run(request, *descriptors))
    for descriptor in descriptors:
        os.close(descriptor)

    def forward_signals() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                os.kill(pid, connection.recv())
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)  # the requester has gone

    threading.Thread(target=forward_signals, daemon=True).start()
    ended, status = os.wait()
    while ended != pid:  # an orphan has ended
        ended, status = os.wait()
    with contextlib.suppress(ChildProcessError):  # raised when no child is left
        while True:
            os.waitpid(-1, os.WNOHANG)  # if no child is left, raises before psutil's slow search
            for orphan in psutil.Process().children():
                with contextlib.suppress(psutil.Error):
                    orphan.kill()
            os.wait()
    with contextlib.suppress(OSError):  # the requester may have gone
        connection.send(os.waitstatus_to_exitcode(status))


def _run(request: _Request, server: int, folder: int, *streams: int) -> None:
    """Gives this fork what a new process would inherit from the requester, and runs the code."""
    global _server, is_supervised
    _server, is_supervised = socket.socket(fileno=server), True
    _server.set_inheritable(False)
    ctypes.CDLL(None).prctl(_PR_SET_NAME, request.name.encode(), 0, 0, 0)
    os.fchdir(folder)
    os.close(folder)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout, sys.stderr = (
        os.fdopen(number, "w", buffering=1, errors="backslashreplace", closefd=False)
        for number in (1, 2)
    )
    os.environ.clear()
    os.environ.update(request.environment)
    sys.path[:] = request.path
    for number in set(STOP_SIGNALS) - set(request.ignored_signals):
        is_ctrl_c = number == signal.SIGINT
        signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)
    exec(request.code, {"__name__": "__main__"})


def _exit_after(function: Callable[[], None]) -> NoReturn:
    """A fork must not return into the code that it was copied from."""
    status = 1
    try:
        function()
        status = 0
    except SystemExit as exit:
        status = int(exit.code or 0)
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            ctypes.CDLL(None).fflush(None)  # what drivers and C code have printed
        os._exit(status)
