"""The side of a run that never loads OpenCL. It alone writes records."""

import contextlib
import importlib
import os
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pytest
from rich.console import Console, RenderableType

from suite import processes
from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.survey import offer_of, tuned_specs
from suite.devices.drivers import cache_environment, environment_for
from suite.devices.known import known_failures
from suite.devices.survey import survey_named
from suite.errors import HostError, InputError
from suite.plugin import upstream
from suite.plugin.baseline import Baseline
from suite.plugin.mailbox import IN_PROCESS, Mailbox
from suite.plugin.opening import folder_in, open_run, setup_of
from suite.plugin.outcome import TROUBLE, outcome_of
from suite.plugin.progress import ProgressBar
from suite.plugin.replay import replay_command, variables_for_replay
from suite.plugin.settings import Assignment, Settings
from suite.plugin.watchdog import Watchdog
from suite.report import PAGE_FILE, summary
from suite.runs.changes import Change
from suite.runs.claiming import out_folder, require_writable, sole_writer
from suite.runs.record import BENCHMARK, COPY_LAYER, Key, Record

_MOST_FRUITLESS_DEATHS, _MOST_TROUBLES_IN_A_ROW = 3, 10


class Controller:
    def __init__(
        self, config: pytest.Config, settings: Settings, resources: contextlib.ExitStack
    ) -> None:
        self._config, self._settings, self._resources = config, settings, resources
        self._check_call()
        self._notes = settings.selection.check()
        temporary = resources.enter_context(
            tempfile.TemporaryDirectory(prefix="clquant-", ignore_cleanup_errors=True)
        )
        resources.enter_context(processes.interrupted_once())
        resources.enter_context(processes.owning_children())
        self._open(temporary)
        self._watchdog = Watchdog(settings.options.case_timeout)
        resources.callback(self._watchdog.stop)
        self._keys: dict[str, Key] = {}
        self._workers: list[Any] = []
        self._undiagnosed: set[str] = set()
        self._is_writing = False
        self._fruitless_deaths = self._troubles_in_a_row = 0
        self._timing_since = 0.0
        self._timed_earlier_s = max((each.at_s for each in self._run.records.values()), default=0.0)
        self._troubles: list[str] = []
        self._closing_lines: list[str] = []
        self._progress = ProgressBar(" and ".join(settings.stages))
        if config.option.clquant_stage:
            config.pluginmanager.register(self._progress)

    def _check_call(self) -> None:
        options, option = self._settings.options, self._config.option
        if max(map(len, (options.device, options.driver, options.agent))) > 1:
            raise InputError("one pytest run tests one device; `clquant run` takes several")
        if BENCHMARK in self._settings.stages and (option.numprocesses or 0) > 1:
            raise InputError("the benchmark runs in one worker: more would time each other")
        if option.benchmark_json:
            require_writable(option.benchmark_json.parent)

    def _open(self, temporary: str) -> None:
        """Finds the device, asks the implementations, and claims the run folder."""
        settings, options = self._settings, self._settings.options
        if options.driver:
            # Two builds of a driver may share a version, and with it the keys of their caches.
            os.environ.update(cache_environment(Path(temporary)))
        found = survey_named(options.driver, options.agent)
        device = found.choose(next(iter(options.device), None))
        environment = environment_for(device.library)
        settings = replace(settings, specs=tuned_specs(settings.specs, options.tuning, device.info))
        self._notes += [note for spec in settings.specs for note in spec.tuning_notes]
        offers = {
            spec.label: offer_of(spec, environment, options.case_timeout) for spec in settings.specs
        }
        self._baseline = None
        if options.baseline:
            self._baseline = Baseline(Path(options.baseline).expanduser(), settings, device.info)
        # Whoever asks for a driver or a case by name gets the plain verdict.
        is_asked_for = options.driver or options.case or options.layer
        self._known_failures = () if is_asked_for else known_failures(device)

        folder = folder_in(self._resources.enter_context(out_folder(settings.out)), device.info)
        if not self._config.option.collectonly:
            self._resources.enter_context(sole_writer(folder))
        stages = self._config.option.clquant_stage or settings.stages
        self._run = open_run(folder, setup_of(settings, device, offers, stages), settings)
        self.assignment = Assignment(
            device=device,
            device_name=found.name_of(device),
            variables=variables_for_replay(settings, device),
            offers=offers,
            extra_cases={
                stage: [
                    case.id
                    for case in extra_cases(
                        settings.specs, settings.selection, stage, device.info, options.seed
                    )
                ]
                for stage in settings.stages
            },
            finished=frozenset(self._run.records),
            mailboxes=temporary,
            ended=self._run.ended,
        )

    def pytest_report_header(self) -> list[str]:
        return [f"device: {summary.plain(self.assignment.device.info.title)}"]

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        upstream.enable_timing(self._config)
        if self._config.option.clquant_stage:
            upstream.silence_xdist(self._config)

    def pytest_configure_node(self, node: Any) -> None:
        news = {"ended": self._run.ended, "undiagnosed": frozenset(self._undiagnosed)}
        assignment = msgspec.structs.replace(self.assignment, **news)
        node.workerinput["clquant"] = msgspec.json.encode(assignment)
        self._workers.append(node)
        self._watchdog.add(node.gateway.id, self._mailbox(node.gateway.id))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # The plots' libraries take seconds to load, and the workers are starting meanwhile.
        importlib.import_module("suite.report.page")

    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        self._plan(node.gateway.id, ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._config.option.collectonly:
            self._plan(IN_PROCESS, [item.nodeid for item in session.items])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # Without tracebacks pytest says nothing of these, and no case's record does either.
        if report.failed and self._config.option.tbstyle == "no":
            self._closing_lines.append(f"The cases did not load:\n{report.longreprtext}")

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._watchdog.remove(node.gateway.id)
        self._check_working_folder()
        self._fruitless_deaths += bool(error)
        if self._fruitless_deaths > _MOST_FRUITLESS_DEATHS * self._config.option.numprocesses:
            self._give_up("workers keep dying before they reach a case")

    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        self._fruitless_deaths = 0
        if BENCHMARK in self._settings.stages and self._config.option.dist == "load":
            upstream.restore_order(sched)
        if (key := self._keys.get(crashitem)) is None:
            return
        if key in self._run.records:
            # The worker retired, with its record sent. This stands for the test's teardown.
            report.when, report.outcome, report.longrepr = "teardown", "passed", None
            return
        report.when, worker = "call", report.node.gateway.id
        mailbox = self._mailbox(worker)
        try:
            result = self._watchdog.result_of_death(key, worker, mailbox, _exit_status(report.node))
        except HostError as error:
            report.longrepr = f"this machine is in trouble: {error}"
            return
        if (status := mailbox.status()) and status.is_diagnosing:
            self._undiagnosed.add(key.impl)
        replay = replay_command(result, self._settings, self.assignment)
        record = result.amended(replay=replay).record
        report.clquant_record = msgspec.json.encode(record)
        report.longrepr = f"{record.verdict}: {record.detail}\nreplay: {replay}"
        if not record.fails(self._settings.options.exact):
            report.outcome, report.longrepr = "passed", None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, None, None]:
        if report.when == "setup" and report.skipped:
            self._progress.advance()
        elif hasattr(report, "clquant_record"):
            self._take(msgspec.json.decode(report.clquant_record, type=Record), report)
        elif report.failed and report.nodeid in self._keys:
            self._progress.advance()
            self._troubles.append(str(report.longrepr).strip())
            self._troubles_in_a_row += 1
            if hasattr(report, "clquant_link_broke"):
                upstream.stop_session(self._session, "the agent is out of reach")
            elif self._troubles_in_a_row == _MOST_TROUBLES_IN_A_ROW:
                upstream.stop_session(self._session, "one case after another got no verdict")
        return (yield)

    def _take(self, record: Record, report: Any) -> None:
        self._troubles_in_a_row = 0
        if record.stage == BENCHMARK:
            self._timing_since = self._timing_since or time.monotonic() - report.duration
            if record.key.layer == COPY_LAYER:
                at_s = self._timed_earlier_s + time.monotonic() - self._timing_since
                record = msgspec.structs.replace(record, at_s=round(at_s, 3))
        if self._is_writing:
            with self._storing():
                self._run.add(record)
        self._progress.advance()
        change = self._baseline.change(record) if self._baseline else None
        if change is Change.STILL_FAILS:
            report.outcome, report.wasxfail = "skipped", "it fails in the baseline too"
        elif change is Change.NO_LONGER_RUNS:
            report.outcome = "failed"
            report.longrepr = f"it ran in the baseline, and is now unsupported: {record.detail}"
        elif report.failed and record.case in self._known_failures:
            report.outcome, report.wasxfail = "skipped", "a known failure of this driver"

    def pytest_keyboard_interrupt(self) -> None:
        """A worker may be stuck in a kernel, and all that it finished is stored already."""
        for process in filter(None, map(upstream.process_of, self._workers)):
            process.kill()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._check_working_folder()

    def _check_working_folder(self) -> None:
        """Neither pytest nor a new worker can do without it, so it is made again for a moment."""
        if not (start := self._config.invocation_params.dir).exists():
            start.mkdir(parents=True)
            os.chdir(start)
            self._resources.callback(start.rmdir)
            self._is_writing = self._is_writing and self._run.folder.exists()
            self._give_up(f"the working folder, {start}, was deleted during the run")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        from suite.report.page import write_files

        self._progress.stop()
        run = self._run
        if self._is_writing:
            with self._storing():
                is_complete = not run.missing and not run.unstarted_stages
                headlines = dict.fromkeys(each.partition("\n")[0] for each in self._troubles)
                run.save_setup(complete=is_complete, troubles=list(headlines)[:20])
                write_files(run)
                if BENCHMARK in self._settings.stages:
                    upstream.restore_results(self._config, run)
        if not self._config.option.collectonly:
            session.exitstatus, lines = outcome_of(
                run,
                self._settings,
                self._baseline,
                self._known_failures,
                self._troubles,
                session.exitstatus,
            )
            self._closing_lines += lines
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
                console.print(part, soft_wrap=not hasattr(part, "columns"))
        for line in capture.get().splitlines():
            terminalreporter.write_line(line.rstrip())

    def _summary(self) -> Iterator[RenderableType]:
        from suite.report import terminal  # loads pandas, which must not delay the workers' start

        if self._notes:
            yield summary.plain("\n".join(self._notes))
        for stage in self._settings.stages:
            yield from terminal.stage_summary(self._run, stage)
        status, folder = self._session.exitstatus, self._run.folder
        # `clquant run` sums up all its runs itself, unless trouble ends it here.
        is_last = not self._config.option.clquant_stage or status == TROUBLE
        where = [f"Results: {folder}"] if self._is_writing else []
        if lines := [*self._closing_lines, *where]:
            yield summary.plain("\n".join(lines))
        if is_last and self._is_writing:
            yield from terminal.closing_summary(
                [self._run], [folder / PAGE_FILE], passed=not status
            )

    def _mailbox(self, worker: str) -> Mailbox:
        return Mailbox(self.assignment.mailboxes, worker)

    def _plan(self, worker: str, node_ids: Sequence[str]) -> None:
        """Every worker reports its collection, a restarted one too."""
        if self._keys or self._is_writing:
            return
        known = self._mailbox(worker).keys() if node_ids else {}
        self._keys = {name: known[name] for name in node_ids if name in known}
        if self._keys or self._run.planned:
            self._is_writing = True
            with self._storing():
                self._run.open_for_writing()
                self._run.add_plan(list(self._keys.values()))
            if self._config.option.clquant_stage:
                self._progress.start(len(self._keys))

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            self._is_writing = False
            reason = error.strerror if isinstance(error, OSError) else error
            self._give_up(f"the results cannot be stored in {self._run.folder}: {reason}")

    def _give_up(self, reason: str) -> None:
        self._troubles.append(reason)
        upstream.stop_session(self._session, "the run cannot go on")


def _exit_status(node: Any) -> int | None:
    process = upstream.process_of(node)
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(5) if process else None
    return None
