"""--host: `clquant run` on other machines, through execnet. Their replies are only data."""

import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import execnet

from suite.cli import remote
from suite.cli.common import FAILED, say
from suite.errors import InputError
from suite.plugin.upstream import BENCHMARK_FILE
from suite.runs.claiming import require_writable
from suite.runs.folder import RESULTS_FILE, SETUP_FILE, Run, folder_name, read_run

# The rest of a run folder is made afresh from these, so no host's page is ever opened.
_FILES = [SETUP_FILE, RESULTS_FILE, BENCHMARK_FILE]
_MOST_SILENT_SECONDS, _CLOSING_SECONDS = 120, 10
_HOSTS_OWN_PATHS = ("Results: ", "Report: ")


def run_on_hosts(specs: Sequence[str], arguments: list[str], out: Path) -> tuple[int, list[Run]]:
    for spec in specs:
        _require_spec(spec)
    require_writable(out)
    if taken := [*out.glob(SETUP_FILE), *out.glob(f"host*/{SETUP_FILE}")]:
        raise InputError(f"{taken[0].parent} already holds a run: choose another --out")
    # Folders and output carry a number, since run folders get shared and a host's name must not.
    hosts = [_Host(f"host{number}", spec, out) for number, spec in enumerate(specs, 1)]
    for host in hosts:
        say(f"{host.name} is {host.spec}")
    with ThreadPoolExecutor(len(hosts)) as pool:
        try:
            statuses = set(pool.map(lambda host: host.run(arguments), hosts))
        finally:
            for host in hosts:
                host.is_cancelled = True  # after Ctrl-C, this ends the threads that still wait
    say("")
    for host in hosts:
        say(f"{host.name} ({host.spec}): {host.fate}")
        for run in host.runs:
            say(f"  Results: {run.folder}")
    # A wrong call, or a driver that does not load, keeps its status where all hosts agree.
    status = statuses.pop() if len(statuses) == 1 else FAILED
    return status, [run for host in hosts for run in host.runs]


def _require_spec(text: str) -> None:
    try:
        spec = execnet.XSpec(text)
    except (ValueError, AttributeError, IndexError) as error:
        raise InputError(f"--host {text}: {error}") from None
    if not (spec.popen or any(isinstance(address, str) for address in (spec.ssh, spec.socket))):
        raise InputError(f"--host {text}: give an execnet spec, such as ssh=board1")


def _reason(error: Exception, has_started: bool) -> str:
    """Explains a failed connection from the type of execnet's error, which names no cause."""
    if isinstance(error, AssertionError) and not has_started:  # execnet's handshake failed
        return "something printed text before its Python started: silence the login's banner"
    is_closed = isinstance(error, EOFError | BrokenPipeError) or "already closed" in str(error)
    if not is_closed:
        return str(error).strip().rpartition("\n")[2] or type(error).__name__
    if has_started:
        return "the connection closed"
    return "its Python did not start: check that it is there, or add //python=PATH"


class _Host:
    def __init__(self, name: str, spec: str, out: Path) -> None:
        self.name, self.spec, self._out = name, spec, out
        self.runs: list[Run] = []
        self.fate = ""  # how its run ended, in words for the closing summary
        self.is_cancelled = False  # set by the main thread
        self._unfinished_line = b""

    def run(self, arguments: list[str]) -> int:
        group, has_started = execnet.Group(), False
        try:
            gateway = self._connect(group)
            # A gateway is made even where its Python did not start.
            gateway.remote_exec("pass").waitclose(_MOST_SILENT_SECONDS)
            has_started = True
            channel = gateway.remote_exec(remote)
            channel.send((arguments, _FILES))
            status = self._receive(channel)
        except Exception as error:  # any error here must leave the other hosts running
            trouble = "lost" if has_started else "unreachable"
            if isinstance(error, execnet.RemoteError | InputError):
                trouble = "failed"
            self.fate = f"{trouble}: {_reason(error, has_started)}"
            say(f"[{self.name}] {self.fate}")
            return FAILED
        finally:
            group.terminate(_CLOSING_SECONDS)
        self.fate = f"ended with status {status}" if status else "all is well"
        return status if 0 <= status < 128 else FAILED  # any other status stands for a signal

    def _connect(self, group: execnet.Group) -> execnet.Gateway:
        """execnet waits for ever on a silent host, so connect in a thread, with a deadline."""
        outcome: Future[execnet.Gateway] = Future()

        def connect() -> None:
            try:
                outcome.set_result(group.makegateway(self.spec))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=connect, daemon=True).start()
        for _ in range(_MOST_SILENT_SECONDS):
            if wait([outcome], timeout=1).done:
                return outcome.result()
            if self.is_cancelled:
                raise EOFError("interrupted")
        raise TimeoutError(f"it said nothing for {_MOST_SILENT_SECONDS} s")

    def _receive(self, channel: execnet.Channel) -> int:
        while not self.is_cancelled:
            match channel.receive(_MOST_SILENT_SECONDS):
                case ("output", bytes(data)):
                    self._show(data)
                case ("run", dict(files)):
                    self._keep(files)
                case ("status", int(status)):
                    return status
                case _:
                    raise InputError("it sent something other than results")
        raise EOFError("interrupted")

    def _show(self, data: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        texts = (line.decode(errors="replace").rstrip() for line in lines)
        if shown := [text for text in texts if text and not text.startswith(_HOSTS_OWN_PATHS)]:
            say("\n".join(f"[{self.name}] {text}" for text in shown))

    def _keep(self, files: dict[object, object]) -> None:
        """Stores a run that the host sent. It must parse, and the host chooses no file's name."""
        from suite.report.page import write_files

        self._out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._out) as folder:
            (draft := Path(folder, "run")).mkdir()
            for name in _FILES:
                if isinstance(content := files.get(name), bytes):
                    (draft / name).write_bytes(content)
            run = read_run(draft)
            stem = f"{self.name}-{folder_name(run.setup.device)}"
            place, number = self._out / stem, 2
            while place.exists():
                place, number = self._out / f"{stem}_{number}", number + 1
            run.folder = draft.rename(place)
        self.runs.append(run)
        write_files(run)
