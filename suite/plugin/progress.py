"""A progress bar in place of pytest's dots, for `clquant run`."""

import time
from collections.abc import Generator

import pytest
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_LOG_INTERVAL_S = 20


class ProgressBar:
    def __init__(self, title: str) -> None:
        columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        # Drawn after each case and never by a thread, which would disturb the timings.
        self._bar = Progress(*columns, console=Console(), auto_refresh=False)
        self._task = self._bar.add_task(title)
        self._drawn = time.monotonic()

    def start(self, total: int) -> None:
        self._bar.update(self._task, total=total)
        self._bar.start()

    def advance(self) -> None:
        if not self._bar.live.is_started:
            return
        self._bar.advance(self._task)
        live = self._bar.console.is_terminal
        if time.monotonic() - self._drawn > (0.1 if live else _LOG_INTERVAL_S):
            self._drawn = time.monotonic()
            if live:
                self._bar.refresh()
            else:
                self._bar.console.print(self._bar.get_renderable())

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self) -> Generator[None, tuple[str, ...], tuple[str, ...]]:
        category, _, _ = yield
        return category, "", ""
