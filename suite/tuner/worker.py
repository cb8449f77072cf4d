"""Runs a `Bench` in a child process, and replaces the process if a candidate crashes or hangs."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import Any

import psutil

from suite.adapters.spec import Spec
from suite.devices.survey import Device
from suite.errors import HostError, ImplementationError, UnsupportedError
from suite.harness.result import Result, result_of_error
from suite.plugin.options import Options
from suite.processes.child import Child
from suite.runs.record import BENCHMARK, VALIDATION, Key, Record, Verdict, record_for
from suite.tuner.bench import Bench, Task
from suite.tuner.search import Point

# A candidate counts as hung after 45 s, or ten times the longest so far if that is more.
_PATIENCE_S, _TIMES_THE_LONGEST = 45, 10


class Worker:
    def __init__(self, options: Options, spec: Spec, device: Device) -> None:
        self._open_arguments, self._label = (options, spec, device), spec.label
        self._child: Child | None = None
        self._agent_processes: list[psutil.Process] = []
        self._loaded_case_ids: Sequence[str] = ()
        self._case_timeout, self._longest_s = options.case_timeout, 0.0

    def tasks(self) -> list[Task]:
        return list(self._ask("tasks"))

    def load(self, case_ids: Sequence[str]) -> None:
        self._loaded_case_ids, self._longest_s = (), 0.0
        self._ask("load", case_ids)
        self._loaded_case_ids = case_ids

    def plan_digest(self, case_id: str, point: Point) -> str:
        return str(self._ask("plan_digest", case_id, point))

    def awkward_cases(self, task: Task) -> list[str]:
        return list(self._ask("awkward_cases", task))

    def time(self, case_id: str, point: Point) -> Record:
        return self._try("time", Key(BENCHMARK, case_id, self._label), point)

    def validate(self, case_id: str, point: Point) -> Record:
        return self._try("validate", Key(VALIDATION, case_id, self._label), point)

    def close(self) -> None:
        """Also kills the child's agent, which would not notice a closed pipe during a hang."""
        if self._child:
            self._child.close()
        for process in self._agent_processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._child, self._agent_processes = None, []

    def _try(self, method: str, key: Key, point: Point) -> Record:
        child, started = self._running(), time.monotonic()
        limit = min(max(_PATIENCE_S, _TIMES_THE_LONGEST * self._longest_s), self._case_timeout)
        try:
            result: Result = child.call(method, key.case, point, timeout=limit)
            self._longest_s = max(self._longest_s, time.monotonic() - started)
        except TimeoutError:
            result = Result(record_for(key, Verdict.TIMEOUT, detail=f"no result in {limit:.0f} s"))
        except ImplementationError as error:
            if not error.crashed:  # the implementation's own errors come as results
                raise HostError(f"the tuner's worker failed: {error.detail}") from None
            result = result_of_error(key, error)
        if result.spoils_process or result.record.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
            self.close()
        return result.record

    def _running(self) -> Child:
        if self._child is None:
            self._child = Child(Bench, os.environ, quiet=True)
            child_pid = self._ask("open", *self._open_arguments)
            self._agent_processes = psutil.Process(child_pid).children(recursive=True)
            self._ask("load", self._loaded_case_ids)  # what the previous child had loaded
        return self._child

    def _ask(self, method: str, *arguments: object) -> Any:
        try:
            return self._running().call(method, *arguments)
        except (ImplementationError, UnsupportedError) as error:
            detail = getattr(error, "detail", error)
            raise HostError(f"the tuner's worker failed: {detail}") from None
