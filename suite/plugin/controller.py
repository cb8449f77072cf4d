"""The side of a run that never loads OpenCL. It alone writes records."""

import gc
import importlib
import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest
from rich.console import Console, RenderableType

from suite.devices.drivers import cache_environment
from suite.devices.survey import survey, survey_driver
from suite.plugin import benchmark_json
from suite.plugin.baseline import Baseline
from suite.plugin.crashes import record_of_death
from suite.plugin.opening import open_run, require_writable
from suite.plugin.outcome import outcome_of
from suite.plugin.progress import ProgressBar
from suite.plugin.settings import Assignment, Settings
from suite.plugin.trials import key_of
from suite.report import summary
from suite.runs.changes import Change
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK, Record, Verdict, record_for

_MOST_FRUITLESS_DEATHS = 3
# For the workers' glibc. Fresh pages for a large tensor cost more than all else that a case does.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2 << 30)}


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._notes = settings.selection.check_files()
        if config.option.benchmark_json:
            require_writable(config.option.benchmark_json.parent)
        self._temporary = tempfile.TemporaryDirectory(prefix="clquant-", ignore_cleanup_errors=True)
        config.add_cleanup(self._temporary.cleanup)
        os.environ.update(_KEEP_FREED_MEMORY | dict(os.environ))
        if settings.driver:
            # Two builds of a driver may share a version, and with it the keys of their caches.
            os.environ.update(cache_environment(Path(self._temporary.name)))
        found = survey_driver(settings.driver) if settings.driver else survey()
        device = found.choose(settings.device)
        self._baseline = (
            Baseline(settings.baseline, settings, device.info) if settings.baseline else None
        )
        self._run: Run = open_run(settings, device.info)
        index, finished = found.devices.index(device), frozenset(self._run.records)
        self.assignment = Assignment(device, index, finished, self._run.ended, self._temporary.name)
        self._writing = False
        self._fruitless_deaths = 0
        self._closing_lines: list[str] = []
        self._collection_errors: list[str] = []
        self._progress = ProgressBar(" and ".join(settings.stages))
        if config.option.clquant_progress:
            config.pluginmanager.register(self._progress)

    def pytest_report_header(self) -> list[str]:
        return [f"device: {summary.plain(self.assignment.device.info.title)}"]

    def pytest_sessionstart(self) -> None:
        benchmark_json.enable_timing(self._config)
        if self._config.option.clquant_progress:
            # xdist's own lines, about workers that come and go, would break up the bar.
            self._config.pluginmanager.unregister(name="terminaldistreporter")
            if distribution := self._config.pluginmanager.getplugin("dsession"):
                vars(distribution)["terminal"] = None

    def pytest_configure_node(self, node: Any) -> None:
        assignment = msgspec.structs.replace(self.assignment, ended=self._run.ended)
        node.workerinput["clquant"] = msgspec.json.encode(assignment)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # The plots' libraries take seconds to load, and the workers are starting meanwhile.
        importlib.import_module("suite.report.page")
        gc.freeze()

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._plan(ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._config.option.collectonly:
            self._plan([item.nodeid for item in session.items])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # Without tracebacks pytest says nothing of these, and no case's record does either.
        if report.failed and self._config.option.tbstyle == "no":
            self._collection_errors.append(f"The cases did not load:\n{report.longreprtext}")

    def pytest_testnodedown(self, error: object) -> None:
        self._fruitless_deaths += bool(error)
        if self._fruitless_deaths > _MOST_FRUITLESS_DEATHS * self._config.option.numprocesses:
            distribution: Any = self._config.pluginmanager.getplugin("dsession")
            distribution.shouldstop = "workers keep dying before they reach a case"
            distribution._max_worker_restart = 0

    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        self._fruitless_deaths = 0
        if BENCHMARK in self._settings.stages and self._config.option.dist == "load":
            sched.pending.sort()  # xdist put the dead worker's share last, after later rounds
        if (key := key_of(crashitem)) is None:
            return
        if key in self._run.records:
            # The worker retired, with its record sent. This stands for the test's teardown.
            report.when, report.outcome, report.longrepr = "teardown", "passed", None
            return
        last_words = Path(self.assignment.last_words, report.node.gateway.id)
        replay = self._settings.replay(key, self.assignment.device_index)
        record = record_of_death(key, last_words, self._settings.case_timeout, replay)
        report.when, report.clquant_record = "call", msgspec.json.encode(record)
        report.longrepr = f"{record.verdict}: {record.detail}\nreplay: {replay}"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, None, None]:
        if report.when == "setup" and report.skipped:
            self._progress.advance()
        if record := self._record_in(report):
            self._run.add(record)
            self._progress.advance()
            change = self._baseline.change(record) if self._baseline else None
            if change is Change.STILL_FAILS:
                report.outcome, report.wasxfail = "skipped", "it fails in the baseline too"
            elif change is Change.NO_LONGER_RUNS:
                report.outcome = "failed"
                report.longrepr = f"it ran in the baseline, and is now unsupported: {record.detail}"
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        from suite.report.page import write_files

        self._progress.stop()
        if self._writing:
            self._run.save_setup(complete=not self._run.missing)
            write_files(self._run)
            if BENCHMARK in self._settings.stages:
                benchmark_json.restore_results(self._config, self._run)
        if not self._config.option.collectonly:
            session.exitstatus, self._closing_lines = outcome_of(
                self._run, self._settings, self._baseline, session.exitstatus
            )
        return (yield)

    @pytest.hookimpl(specname="pytest_sessionfinish")
    def pytest_sessionfinish_after_saving(self) -> None:
        benchmark_json.finish(self._config)

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        machine_info["device"] = msgspec.to_builtins(self._run.setup.device)
        machine_info["node"] = ""  # run folders get shared

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        console = Console(width=None if terminalreporter.isatty() else 200, highlight=False)
        with console.capture() as capture:
            for part in self._summary():
                console.print()
                console.print(part, soft_wrap=not hasattr(part, "columns"))
        for line in capture.get().splitlines():
            terminalreporter.write_line(line.rstrip())

    def _summary(self) -> Iterator[RenderableType]:
        if self._notes:
            yield summary.plain("\n".join(self._notes))
        for stage in self._settings.stages:
            records = self._run.stage(stage)
            yield from summary.round_trips(records)
            yield from summary.driver_profile(records)
            yield from (
                summary.speeds(self._run) if stage == BENCHMARK else summary.verdict_table(records)
            )
            yield from summary.causes(records, with_examples=self._config.option.tbstyle == "no")
        where = [f"Results: {self._run.folder}"] * self._writing
        yield summary.plain("\n".join([*self._collection_errors, *self._closing_lines, *where]))

    def _plan(self, node_ids: Sequence[str]) -> None:
        """Every worker reports its collection, a restarted one too."""
        keys = list(filter(None, map(key_of, node_ids)))
        if self._writing or not (keys or self._run.planned):
            return
        self._run.open_for_writing()
        self._run.add_plan(keys)
        self._writing = True
        if self._config.option.clquant_progress:
            self._progress.start(len(keys))

    def _record_in(self, report: Any) -> Record | None:
        if hasattr(report, "clquant_record"):
            return msgspec.json.decode(report.clquant_record, type=Record)
        key = key_of(report.nodeid)
        if key and report.failed and key not in self._run.records:
            detail = f"{report.longreprtext.splitlines()[-1]}\n{report.longreprtext}"
            return record_for(key, Verdict.FAIL, causes=("could not be set up",), detail=detail)
        return None
