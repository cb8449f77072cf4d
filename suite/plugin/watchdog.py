"""Follows what each worker is doing, kills one that hangs, and tells what its death means."""

import contextlib
import enum
import os
import threading
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from suite.errors import HostError
from suite.harness.boundary import require_disk_space
from suite.harness.result import Result, result_of_error
from suite.processes.blame import blamed_for_death
from suite.runs.record import Key, Verdict, record_for

IN_PROCESS = "main"  # the name of the one worker where xdist is not used
_STATUS_BYTES, _TICK_SECONDS = 64, 0.25
_LEAST_SUITE_SECONDS = 1800  # for the suite's own work; --case-timeout is for the implementation
_MOST_DIAGNOSIS_SECONDS = 60


class Phase(enum.StrEnum):
    IDLE = "idle"
    SUITE = "suite"  # making data, the reference, judging
    IMPLEMENTATION = "implementation"


class Activity(NamedTuple):
    pid: int
    step: int  # grows with every change of phase
    phase: Phase
    is_diagnosing: bool


class Mailbox:
    """The files in which a worker posts what it is doing. They remain if it then dies."""

    def __init__(self, folder: str, worker: str) -> None:
        self.crash_log = Path(folder, f"{worker}.txt")
        self._status = Path(folder, f"{worker}.status")
        self._keys = Path(folder, f"{worker}.keys")
        self.saved_result = Path(folder, f"{worker}.result")
        self._step, self._is_diagnosing = 0, False

    def post_keys(self, keys: dict[str, Key]) -> None:
        self._keys.write_bytes(msgspec.json.encode(keys))
        self._status_file = self._status.open("wb", buffering=0)
        self.post_phase(Phase.IDLE)

    def post_phase(self, phase: Phase) -> None:
        self._step += 1
        status = Activity(os.getpid(), self._step, phase, self._is_diagnosing)
        self._status_file.seek(0)  # overwriting in place works on a full disk too
        self._status_file.write(msgspec.json.encode(status).ljust(_STATUS_BYTES))

    def save_before_diagnosis(self, result: Result | None) -> None:
        """Saves the result so far, in case the worker dies in the extra runs of a diagnosis."""
        if result:
            self.saved_result.write_bytes(msgspec.json.encode(result))
        self._is_diagnosing = result is not None
        self.post_phase(Phase.SUITE)

    def keys_by_node_id(self) -> dict[str, Key]:
        return msgspec.json.decode(self._keys.read_bytes(), type=dict[str, Key])

    def status(self) -> Activity | None:
        try:
            return msgspec.json.decode(self._status.read_bytes(), type=Activity)
        except (OSError, msgspec.DecodeError):
            return None  # the worker is still starting, or is writing it just now


class Watchdog:
    """Time is counted in the watchdog's own ticks, so a suspended machine causes no timeout."""

    def __init__(self, case_timeout: float) -> None:
        self._timeout = case_timeout
        self.mailboxes: dict[str, Mailbox] = {}  # of the workers to watch, by name
        self._waited: dict[str, tuple[Activity, float]] = {}  # the seconds in each activity
        self._hung: set[str] = set()
        self.stopping = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def result_of_death(
        self, key: Key, worker: str, mailbox: Mailbox, exit_status: int | None
    ) -> Result:
        """Raises HostError unless the implementation is to blame."""
        status, crash_log = mailbox.status(), ""
        with contextlib.suppress(OSError):
            crash_log = mailbox.crash_log.read_text(errors="replace")
        if status and status.is_diagnosing:  # the verdict was saved before the diagnosis began
            return msgspec.json.decode(mailbox.saved_result.read_bytes(), type=Result)
        has_hung = worker in self._hung  # then our own kill set the exit status, so ignore that
        error = blamed_for_death(None if has_hung else exit_status, crash_log)
        if isinstance(error, HostError):
            raise error
        if status is None or status.phase is not Phase.IMPLEMENTATION:
            what = "it hung" if has_hung else error.detail
            raise HostError(f"a worker ended in the suite's own code: {what}")
        require_disk_space()  # a full disk, and not the implementation, may be the cause
        if has_hung:
            detail = f"no result after {self._timeout:g} s; --case-timeout sets the limit"
            return Result(record_for(key, Verdict.TIMEOUT, causes=("hung",), detail=detail))
        return result_of_error(key, error)

    def _watch(self) -> None:
        while not self.stopping.wait(_TICK_SECONDS):
            for worker, mailbox in list(self.mailboxes.items()):
                if (status := mailbox.status()) and status.phase is not Phase.IDLE:
                    with contextlib.suppress(psutil.Error):
                        self._tick(worker, status)

    def _tick(self, worker: str, status: Activity) -> None:
        earlier, seconds = self._waited.get(worker, (None, 0.0))
        if status != earlier:
            seconds = 0.0
        elif psutil.Process(status.pid).status() != psutil.STATUS_STOPPED:
            seconds += _TICK_SECONDS
        self._waited[worker] = status, seconds
        limit = self._timeout
        if status.phase is Phase.SUITE:  # our own work, such as the reference, may be slow
            limit = max(limit, _LEAST_SUITE_SECONDS)
        elif status.is_diagnosing:  # the verdict is known, so a rerun is not worth a long wait
            limit = min(limit, _MOST_DIAGNOSIS_SECONDS)
        if seconds >= limit:
            self._hung.add(worker)
            psutil.Process(status.pid).kill()
