"""A progress bar in place of pytest's dots, for `clquant run`."""

import time
from collections.abc import Generator

import pytest
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_TERMINAL_INTERVAL_S, _LOG_INTERVAL_S = 0.1, 20


class ProgressBar:
    def __init__(self, title: str, total: int) -> None:
        columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        # Drawn after each case and never by a thread, which would disturb the timings.
        self._bar = Progress(*columns, console=Console(), auto_refresh=False)
        self._task = self._bar.add_task(title, total=total)
        self._drawn = time.monotonic()
        self._bar.start()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call" and report.passed:
            return  # a setup or a teardown, unless it skipped or failed the test
        self._bar.advance(self._task)
        is_terminal, waited = self._bar.console.is_terminal, time.monotonic() - self._drawn
        if waited > (_TERMINAL_INTERVAL_S if is_terminal else _LOG_INTERVAL_S):
            self._drawn = time.monotonic()
            if is_terminal:
                self._bar.refresh()
            else:
                self._bar.console.print(self._bar.get_renderable())

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # before the controller writes the page
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        self._bar.stop()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self) -> Generator[None, tuple[str, ...], tuple[str, ...]]:
        category, _, _ = yield
        return category, "", ""
