"""The files through which a worker tells the controller what it is doing, even if it then dies."""

import enum
import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from suite.harness.result import Result
from suite.runs.record import Key

IN_PROCESS = "main"  # the name of the one worker where xdist is not used
_STATUS_BYTES = 64


class Phase(enum.StrEnum):
    IDLE = "idle"
    SUITE = "suite"  # making data, the reference, judging
    IMPLEMENTATION = "implementation"


class Status(NamedTuple):
    pid: int
    step: int  # grows with every change of phase
    phase: Phase
    is_diagnosing: bool


class Mailbox:
    def __init__(self, folder: str, worker: str) -> None:
        self.crash_log = Path(folder, f"{worker}.txt")
        self._status = Path(folder, f"{worker}.status")
        self._keys = Path(folder, f"{worker}.keys")
        self._provisional = Path(folder, f"{worker}.result")
        self._step, self._is_diagnosing = 0, False

    def post_keys(self, keys: dict[str, Key]) -> None:
        self._keys.write_bytes(msgspec.json.encode(keys))
        self._status_file = self._status.open("wb", buffering=0)
        self.post_phase(Phase.IDLE)

    def post_phase(self, phase: Phase) -> None:
        """Overwrites the status file in place, which works on a full disk too."""
        self._step += 1
        status = Status(os.getpid(), self._step, phase, self._is_diagnosing)
        self._status_file.seek(0)
        self._status_file.write(msgspec.json.encode(status).ljust(_STATUS_BYTES))

    def post_provisional(self, result: Result | None) -> None:
        """Saves the result so far, in case the worker dies in the extra runs of a diagnosis."""
        if result:
            self._provisional.write_bytes(msgspec.json.encode(result))
        self._is_diagnosing = result is not None
        self.post_phase(Phase.SUITE)

    def keys(self) -> dict[str, Key]:
        """By pytest's node id."""
        return msgspec.json.decode(self._keys.read_bytes(), type=dict[str, Key])

    def status(self) -> Status | None:
        try:
            return msgspec.json.decode(self._status.read_bytes(), type=Status)
        except (OSError, msgspec.DecodeError):
            return None  # the worker is still starting, or is writing it just now

    def provisional(self) -> Result:
        return msgspec.json.decode(self._provisional.read_bytes(), type=Result)
