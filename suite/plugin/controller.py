"""A run's pytest process. It follows the workers, stores their records, and loads no OpenCL."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import msgspec
import pytest
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from suite.errors import HostError, InputError
from suite.plugin import upstream
from suite.plugin.outcome import TROUBLE, outcome_of
from suite.plugin.preparation import prepare
from suite.plugin.replay import replay_command
from suite.plugin.settings import Settings
from suite.plugin.watchdog import IN_PROCESS, Mailbox, Watchdog
from suite.processes.starting import status_within
from suite.report import PAGE_FILE, summary
from suite.runs.changes import Change
from suite.runs.record import BENCHMARK, COPY_LAYER, Key, Record

_TERMINAL_INTERVAL_S, _LOG_INTERVAL_S = 0.1, 20
_MOST_DEATHS_PER_WORKER, _MOST_TROUBLES_IN_A_ROW = 3, 10
_MOST_STORED_TROUBLES = 20


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._run, self.assignment, self._expectations, self._notes = prepare(config, settings)
        self._is_writing = False  # true from the plan on, until a write to the run folder fails
        self._benchmark_start_s: float | None = None
        self._before_resume_s = max((old.at_s for old in self._run.records.values()), default=0.0)
        self._watchdog = Watchdog(settings.options.case_timeout)
        config.add_cleanup(self._watchdog.stopping.set)
        upstream.fork_workers(config)
        self._keys: dict[str, Key] = {}  # by pytest's node id
        self._workers: list[Any] = []
        self._labels_not_to_diagnose: set[str] = set()  # diagnosing them has killed a worker
        self._deaths_outside_tests = self._troubles_in_a_row = 0
        self._troubles: list[str] = []
        self._closing_lines: list[str] = []

    def pytest_report_header(self) -> list[str]:
        return [f"device: {summary.plain(self.assignment.device.info.title)}"]

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        upstream.quieten_plugins(self._config)

    def pytest_configure_node(self, node: Any) -> None:
        trials, labels = self._run.ended, frozenset(self._labels_not_to_diagnose)
        updates = {"trials_to_skip": trials, "labels_not_to_diagnose": labels}  # learnt so far
        assignment = msgspec.structs.replace(self.assignment, **updates)
        node.workerinput["clquant"] = msgspec.json.encode(assignment)
        self._workers.append(node)
        self._watchdog.mailboxes[node.gateway.id] = self._mailbox(node.gateway.id)

    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        self._plan(node.gateway.id, ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._config.option.collectonly:
            self._plan(IN_PROCESS, [item.nodeid for item in session.items])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # With --tb=no pytest hides a collection error, and no record would show it either.
        if report.failed and self._config.option.tbstyle == "no":
            self._closing_lines.append(f"The cases did not load:\n{report.longreprtext}")

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._watchdog.mailboxes.pop(node.gateway.id, None)
        self._check_working_folder()
        self._deaths_outside_tests += bool(error)  # reset below, if a test was running
        if self._deaths_outside_tests > _MOST_DEATHS_PER_WORKER * self._config.option.numprocesses:
            self._give_up("workers keep dying before they reach a case")

    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        """A worker died during a test. xdist's `report` says failed, and this corrects it."""
        self._deaths_outside_tests = 0  # a death inside a test ends the streak of other deaths
        # xdist's `load` scheduler has queued the dead worker's tests behind the later rounds.
        if BENCHMARK in self._settings.stages and self._config.option.dist == "load":
            sched.pending.sort()  # these are indices of tests, so this restores the planned order
        if (key := self._keys.get(crashitem)) is None:
            return
        if key in self._run.records:
            # The worker sent its record and then exited on purpose: report a clean teardown.
            report.when, report.outcome, report.longrepr = "teardown", "passed", None
            return
        report.when, worker = "call", report.node.gateway.id
        mailbox, process = self._mailbox(worker), upstream.process_of(report.node)
        exit_status = status_within(process, seconds=5) if process else None
        try:
            result = self._watchdog.result_of_death(key, worker, mailbox, exit_status)
        except HostError as error:
            report.longrepr = f"this machine is in trouble: {error}"
            return  # the test stays failed, and gets no record
        if (activity := mailbox.status()) and activity.is_diagnosing:
            self._labels_not_to_diagnose.add(key.impl)  # its diagnosis has killed this worker
        replay = replay_command(result, self._settings, self.assignment)
        record = result.amended(replay=replay).record
        report.clquant_record = msgspec.json.encode(record)
        report.longrepr = f"{record.verdict}: {record.detail}\nreplay: {replay}"
        if not record.fails(self._settings.options.exact):
            report.outcome, report.longrepr = "passed", None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, None, None]:
        if hasattr(report, "clquant_record"):
            self._receive(msgspec.json.decode(report.clquant_record, type=Record), report)
        elif report.failed and report.nodeid in self._keys:
            self._troubles.append(str(report.longrepr).strip())
            self._troubles_in_a_row += 1
            if hasattr(report, "clquant_link_broke"):
                upstream.stop_session(self._session, "the agent is out of reach")
            elif self._troubles_in_a_row == _MOST_TROUBLES_IN_A_ROW:
                upstream.stop_session(self._session, "one case after another got no verdict")
        return (yield)

    def _receive(self, record: Record, report: Any) -> None:
        """Stores the record. Makes an expected failure an xfail, and lost support a failure."""
        self._troubles_in_a_row = 0
        if record.stage == BENCHMARK:
            if self._benchmark_start_s is None:  # this is the first timed trial
                self._benchmark_start_s = time.monotonic() - report.duration
            if record.key.layer == COPY_LAYER:  # the page plots copies by seconds of benchmarking
                elapsed_s = self._before_resume_s + time.monotonic() - self._benchmark_start_s
                record = msgspec.structs.replace(record, at_s=round(elapsed_s, 3))
        change = self._expectations.change(record)
        is_known = report.failed and record.case in self._expectations.known_failures
        if is_known or change is Change.STILL_FAILS:
            record = msgspec.structs.replace(record, is_expected=True)
        if self._is_writing:
            with self._storing():
                self._run.add(record)
        if change is Change.STILL_FAILS:  # to pytest, an xfail is a skip with `wasxfail`
            report.outcome, report.wasxfail = "skipped", "it fails in the baseline too"
        elif change is Change.NO_LONGER_RUNS:
            report.outcome = "failed"
            report.longrepr = f"it ran in the baseline, and is now unsupported: {record.detail}"
        elif is_known:
            report.outcome, report.wasxfail = "skipped", "a known failure of this driver"

    def pytest_keyboard_interrupt(self) -> None:
        """Kills the workers, which may be stuck in a kernel. Their results are stored already."""
        for process in filter(None, map(upstream.process_of, self._workers)):
            process.kill()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._check_working_folder()

    def _check_working_folder(self) -> None:
        """pytest needs its working folder to end, so a deleted one is restored until then."""
        if not (start := self._config.invocation_params.dir).exists():
            start.mkdir(parents=True)
            os.chdir(start)
            self._config.add_cleanup(start.rmdir)
            self._is_writing &= self._run.folder.exists()
            self._give_up(f"the working folder, {start}, was deleted during the run")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        failures = self._expectations.failures_of(self._run)
        if self._is_writing:
            self._finish_folder(failures.remarks)
        written = self._write_baseline() if self._is_writing else []
        if self._is_writing and BENCHMARK in self._settings.stages:
            upstream.restore_results(self._config, self._run)
        if not self._config.option.collectonly:
            session.exitstatus, lines = outcome_of(
                self._run, self._settings, failures, self._troubles, session.exitstatus
            )
            self._closing_lines += lines + written
        return (yield)

    @pytest.hookimpl(specname="pytest_sessionfinish")
    def pytest_sessionfinish_after_saving(self) -> None:
        upstream.finish(self._config)

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        machine_info["device"] = msgspec.to_builtins(self._run.setup.device)
        machine_info["node"] = ""  # run folders get shared

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        console = Console(width=None if terminalreporter.isatty() else 200, highlight=False)
        with console.capture() as capture:
            for part in self._summary():
                console.print()
                is_table = hasattr(part, "columns")
                console.print(part, soft_wrap=not is_table)
        for line in capture.get().splitlines():
            terminalreporter.write_line(line.rstrip())

    def _summary(self) -> Iterator[RenderableType]:
        from suite.report import terminal  # imported late, as it is slow to load

        if self._notes:
            yield summary.plain("\n".join(self._notes))
        for stage in self._settings.stages:
            yield from terminal.stage_summary(self._run, stage)
        status, folder = self._session.exitstatus, self._run.folder
        where = [f"Results: {folder}"] if self._is_writing else []
        if lines := [*self._closing_lines, *where]:
            yield summary.plain("\n".join(lines))
        if self._config.option.clquant_stage and status != TROUBLE:
            return  # `clquant run` started this pytest, and will sum up all its runs itself
        if self._is_writing:
            page = folder / PAGE_FILE
            yield from terminal.closing_summary([self._run], [page], passed=not status)

    def _mailbox(self, worker: str) -> Mailbox:
        return Mailbox(self.assignment.mailboxes, worker)

    def _plan(self, worker: str, node_ids: Sequence[str]) -> None:
        """Stores the planned trials. Every worker reports them, and the first report counts."""
        # A plan with no trial left sets no `_keys`, and a failed write clears `_is_writing`.
        has_plan_already = bool(self._keys) or self._is_writing
        if has_plan_already:
            return
        key_of = self._mailbox(worker).keys_by_node_id() if node_ids else {}  # as the worker posted
        self._keys = {node_id: key_of[node_id] for node_id in node_ids if node_id in key_of}
        if self._keys or self._run.planned:  # a resumed run has a plan, but may have no trial left
            self._is_writing = True
            with self._storing():
                self._run.open_for_writing()
                self._run.add_plan(list(self._keys.values()))
            if self._config.option.clquant_stage:  # set by `clquant run`, and not by plain pytest
                bar = ProgressBar(" and ".join(self._settings.stages), len(self._keys))
                self._config.pluginmanager.register(bar)

    def _finish_folder(self, expectation_remarks: list[str]) -> None:
        from suite.report.page import write_files  # imported late, as it is slow to load

        headlines = tuple(dict.fromkeys(trouble.partition("\n")[0] for trouble in self._troubles))
        stages = " and ".join(self._settings.stages)
        with self._storing():
            self._run.save_setup(
                complete=not self._run.missing and not self._run.unstarted_stages,
                troubles=headlines[:_MOST_STORED_TROUBLES],
                expectations=self._run.setup.expectations | {stages: tuple(expectation_remarks)},
            )
            write_files(self._run)

    def _write_baseline(self) -> list[str]:
        try:
            return self._expectations.write_file(self._run)
        except (OSError, InputError) as error:
            self._troubles.append(f"--write-baseline failed: {error}")
            return []

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        """If a write to the run folder fails, the run ends and writes nothing more."""
        try:
            yield
        except (OSError, InputError) as error:
            self._is_writing = False
            reason = error.strerror if isinstance(error, OSError) else error
            self._give_up(f"the results cannot be stored in {self._run.folder}: {reason}")

    def _give_up(self, reason: str) -> None:
        self._troubles.append(reason)
        upstream.stop_session(self._session, "the run cannot go on")


class ProgressBar:  # takes the place of pytest's dots in `clquant run`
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
