"""Writes the run folder. Only the controller's process does that."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

import msgspec

from suite.errors import InputError
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK, COPY_LAYER, Key, Record

_MOST_STORED_TROUBLES = 20


class Recorder:
    """If a write fails, it calls `give_up` with the reason, and writes nothing more."""

    def __init__(self, run: Run, give_up: Callable[[str], None]) -> None:
        self._run, self._give_up = run, give_up
        self.is_writing = False
        self._benchmark_started = 0.0
        self._seconds_before_resume = max((old.at_s for old in run.records.values()), default=0.0)

    def start(self, planned: list[Key]) -> None:
        self.is_writing = True
        with self._storing():
            self._run.open_for_writing()
            self._run.add_plan(planned)

    def add(self, record: Record, duration_s: float) -> None:
        if record.stage == BENCHMARK:
            self._benchmark_started = self._benchmark_started or time.monotonic() - duration_s
            if record.key.layer == COPY_LAYER:  # the page plots the copy rate over time
                at_s = self._seconds_before_resume + time.monotonic() - self._benchmark_started
                record = msgspec.structs.replace(record, at_s=round(at_s, 3))
        if self.is_writing:
            with self._storing():
                self._run.add(record)

    def finish(self, troubles: Sequence[str], expectations: dict[str, tuple[str, ...]]) -> None:
        from suite.report.page import write_files  # slow to import, and a wrong call needs none

        with self._storing():
            is_complete = not self._run.missing and not self._run.unstarted_stages
            headlines = list(dict.fromkeys(trouble.partition("\n")[0] for trouble in troubles))
            self._run.save_setup(
                complete=is_complete,
                troubles=tuple(headlines[:_MOST_STORED_TROUBLES]),
                expectations=self._run.setup.expectations | expectations,
            )
            write_files(self._run)

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            self.is_writing = False
            reason = error.strerror if isinstance(error, OSError) else error
            self._give_up(f"the results cannot be stored in {self._run.folder}: {reason}")
