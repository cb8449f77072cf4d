"""Kills a worker that hangs, and tells what a worker's death means."""

import contextlib
import threading
import time

import psutil

from suite.errors import HostError
from suite.harness.boundary import require_disk_space
from suite.harness.result import Result, result_of_error
from suite.plugin.mailbox import Mailbox, Phase, Status
from suite.processes.blame import blamed_for_death
from suite.runs.record import Key, Verdict, record_for

_TICK_SECONDS = 0.25
# --case-timeout is for the implementation. The suite's own work gets at least this long.
_LEAST_SUITE_SECONDS = 1800
_MOST_DIAGNOSIS_SECONDS = 60


class Watchdog:
    """Time is counted in the watchdog's own ticks, so a suspended machine causes no timeout."""

    def __init__(self, case_timeout: float) -> None:
        self._timeout = case_timeout
        self._mailboxes: dict[str, Mailbox] = {}
        self._waited: dict[str, tuple[Status, float]] = {}
        self._hung: set[str] = set()
        self._stopping = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def add(self, worker: str, mailbox: Mailbox) -> None:
        self._mailboxes[worker] = mailbox

    def remove(self, worker: str) -> None:
        self._mailboxes.pop(worker, None)

    def stop(self) -> None:
        self._stopping.set()

    def result_of_death(
        self, key: Key, worker: str, mailbox: Mailbox, exit_status: int | None
    ) -> Result:
        """Raises HostError unless the implementation is to blame."""
        status, crash_log = mailbox.status(), ""
        with contextlib.suppress(OSError):
            crash_log = mailbox.crash_log.read_text(errors="replace")
        if status and status.is_diagnosing:
            return mailbox.provisional()
        error = blamed_for_death(None if worker in self._hung else exit_status, crash_log)
        if isinstance(error, HostError):
            raise error
        if not status or status.phase is not Phase.IMPLEMENTATION:
            what = "it hung" if worker in self._hung else error.detail
            raise HostError(f"a worker ended in the suite's own code: {what}")
        require_disk_space()
        if worker not in self._hung:
            return result_of_error(key, error)
        detail = f"no result after {self._timeout:g} s; --case-timeout sets the limit"
        return Result(record_for(key, Verdict.TIMEOUT, causes=("hung",), detail=detail))

    def _watch(self) -> None:
        while not self._stopping.is_set():
            time.sleep(_TICK_SECONDS)
            for worker, mailbox in list(self._mailboxes.items()):
                if (status := mailbox.status()) and status.phase is not Phase.IDLE:
                    with contextlib.suppress(psutil.Error):
                        self._tick(worker, status)

    def _tick(self, worker: str, status: Status) -> None:
        earlier, seconds = self._waited.get(worker, (None, 0.0))
        if status != earlier:
            seconds = 0.0
        elif psutil.Process(status.pid).status() != psutil.STATUS_STOPPED:
            seconds += _TICK_SECONDS
        self._waited[worker] = status, seconds
        if seconds >= self._limit(status):
            self._hung.add(worker)
            psutil.Process(status.pid).kill()

    def _limit(self, status: Status) -> float:
        if status.phase is Phase.SUITE:
            return max(self._timeout, _LEAST_SUITE_SECONDS)
        return (
            min(self._timeout, _MOST_DIAGNOSIS_SECONDS) if status.is_diagnosing else self._timeout
        )
