"""The process of a run that loads OpenCL. It runs trials as pytest's tests, and reports on them."""

import contextlib
import faulthandler
import os
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Generator, Iterator

import msgspec
import pytest

from suite.adapters.spec import DRIVER_LABEL
from suite.agent.link import SILENCE_OBSERVERS, LinkError
from suite.errors import HostError, is_exhaustion
from suite.harness import boundary
from suite.harness.peak import moment_of
from suite.harness.result import Result
from suite.harness.rounds import Rounds
from suite.harness.trials import Runner, Trial
from suite.plugin import upstream
from suite.plugin.replay import replay_command
from suite.plugin.settings import Assignment, Settings
from suite.plugin.watchdog import IN_PROCESS, Mailbox, Phase
from suite.processes import lifetime
from suite.runs.record import BENCHMARK, VALIDATION, Key, Verdict, record_for

_BEFORE_ALL_ROUNDS = (-1, 0.0)  # a position in `_schedule`


class PytestWorker:
    def __init__(self, config: pytest.Config, settings: Settings, assignment: Assignment) -> None:
        self._config, self._settings, self._assignment = config, settings, assignment
        self._name: str = getattr(config, "workerinput", {}).get("workerid", IN_PROCESS)
        self._mailbox = Mailbox(assignment.mailboxes, self._name)
        options, device = settings.options, assignment.device.info
        self._runner = Runner(
            device,
            [assignment.tuned(spec) for spec in settings.specs],
            Rounds(device, settings.rounds_on(device), options.time_failures),
            options.seed,
            options.repeat,
            assignment.labels_not_to_diagnose,
            self._mailbox.save_before_diagnosis,
            assignment.extra_cases_of(VALIDATION),
            assignment.device.agent,
        )
        self._trials_to_skip = set(assignment.trials_to_skip)
        self._result: Result | None = None
        self._broken_link: LinkError | None = None
        self._is_in_implementation = False

    def run(self, trial: Trial) -> None:
        """Passes, skips or fails the test by its verdict. Trouble fails it without a record."""
        self._mailbox.post_phase(Phase.SUITE)
        try:
            result = self._result_of(trial)
        except Exception as error:
            if isinstance(error, LinkError):
                self._broken_link = error
            raise pytest.fail.Exception(_trouble(error), pytrace=False) from None
        finally:
            self._mailbox.post_phase(Phase.IDLE)
            sys.stdout.flush()
        record = result.record
        if record.ends_rounds:  # it has no timing, so the later rounds skip it
            self._trials_to_skip.add(record.key.in_any_round)
        fails = record.fails(self._settings.options.exact)
        if fails or (record.verdict is Verdict.PERMITTED and record.detail):  # a difference to show
            result = result.amended(replay=replay_command(result, self._settings, self._assignment))
        self._result = result
        if record.verdict is Verdict.UNSUPPORTED:
            pytest.skip(f"unsupported: {record.headline}")
        if fails:
            message = f"{record.verdict}: {record.detail}\nreplay: {result.record.replay}"
            pytest.fail(message, pytrace=False)

    def _result_of(self, trial: Trial) -> Result:
        if self._broken_link:
            raise self._broken_link
        offer = self._assignment.offers.get(trial.key.impl)
        if offer and offer.refusal:
            return Result(record_for(trial.key, **msgspec.structs.asdict(offer.refusal)))
        return self._runner.run(trial)

    def _note_boundary(self, is_inside: bool) -> None:
        self._is_in_implementation = is_inside
        self._mailbox.post_phase(Phase.IMPLEMENTATION if is_inside else Phase.SUITE)

    def _note_silence(self, is_silent: bool) -> None:
        """While the agent's pipe is silent, a hang is the connection's fault, not the driver's."""
        if self._is_in_implementation:
            self._mailbox.post_phase(Phase.SUITE if is_silent else Phase.IMPLEMENTATION)

    @pytest.fixture
    def worker(self) -> "PytestWorker":
        return self

    def pytest_sessionstart(self) -> None:
        upstream.quieten_plugins(self._config)
        boundary.OBSERVERS.append(self._note_boundary)
        SILENCE_OBSERVERS.append(self._note_silence)
        if self._name == IN_PROCESS:
            return
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the controller decides when to stop
        # The process that runs a user's Python file must end when this worker is killed.
        children = contextlib.ExitStack()
        children.enter_context(lifetime.owning_children())
        self._config.add_cleanup(children.close)
        self._config.add_cleanup(self._runner.close)
        self._crash_log = self._mailbox.crash_log.open("w")
        faulthandler.enable(self._crash_log, all_threads=False)
        if self._config.option.capture == "no":
            # xdist throws a worker's standard output away, and keeps its standard error.
            os.dup2(2, 1)
            self._config.pluginmanager.unregister(name="terminalreporter")

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if mark := metafunc.definition.get_closest_marker("trials"):
            listed = mark.kwargs["source"](self._settings, self._assignment)
            trials = [trial for trial in listed if trial.key not in self._assignment.finished]
            metafunc.parametrize("trial", trials, ids=[_name_of(trial.key) for trial in trials])

    @pytest.hookimpl(trylast=True)  # after -k has chosen
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # For an empty list of trials, pytest makes one skipped item. Drop those.
        tests = [item for item in items if _key_of(item) or not item.get_closest_marker("trials")]
        items[:] = self._refusing_once(tests)
        keys = {item.nodeid: key for item in items if (key := _key_of(item))}
        # Validation runs first, and then the benchmark, round by round.
        positions = _schedule(list(keys.values()), self._runner.rounds.count)
        position_by_id = dict(zip(keys, positions, strict=True))
        items.sort(key=lambda item: position_by_id.get(item.nodeid, _BEFORE_ALL_ROUNDS))
        self._mailbox.post_keys(keys)

    def _refusing_once(self, items: list[pytest.Item]) -> Iterator[pytest.Item]:
        """Keeps only the first trial in each stage of an implementation that cannot start."""
        refused = {label for label, offer in self._assignment.offers.items() if offer.refusal}
        already_reported = {(key.stage, key.impl) for key in self._assignment.finished}
        for item in items:
            if (key := _key_of(item)) and key.impl in refused:
                if (key.stage, key.impl) in already_reported:
                    continue
                already_reported.add((key.stage, key.impl))
            yield item

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._result = None
        if (key := _key_of(item)) and key.in_any_round in self._trials_to_skip:
            pytest.skip("it failed or was unsupported in an earlier round")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and self._result:
            vars(report)["clquant_record"] = msgspec.json.encode(self._result.record).decode()
        if call.when == "call" and self._broken_link:
            vars(report)["clquant_link_broke"] = True
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        must_restart = report.when == "call" and self._result and self._result.spoils_process
        if must_restart and self._name != IN_PROCESS:  # only a separate process can be replaced
            os._exit(0)  # the record is sent; xdist starts a fresh worker


def _schedule(keys: list[Key], round_count: int) -> Iterator[tuple[int, float]]:
    """When each trial is to run: its round, and how far through that round, from 0 to 1."""
    timed = [key for key in keys if key.stage == BENCHMARK and key.impl != DRIVER_LABEL]
    trials_in_round = Counter(key.round for key in timed)
    placed_in_round = Counter[int]()
    for key in keys:
        if key.stage != BENCHMARK:
            yield _BEFORE_ALL_ROUNDS
        elif key.impl == DRIVER_LABEL:  # a peak test, whose `round` also numbers its repeats
            yield moment_of(key.round, round_count)
        else:
            yield key.round, placed_in_round[key.round] / trials_in_round[key.round]
            placed_in_round[key.round] += 1


def _name_of(key: Key) -> str:
    return f"{key.case}@{key.impl}" + (f"#{key.round}" if key.round else "")


def _key_of(item: pytest.Item) -> Key | None:
    trial = item.callspec.params.get("trial") if hasattr(item, "callspec") else None
    return trial.key if isinstance(trial, Trial) else None


def _trouble(error: Exception) -> str:
    """Describes an error that is not the implementation's. run.json keeps the first line."""
    if isinstance(error, LinkError):
        return str(error)
    if isinstance(error, HostError):
        return f"this machine is in trouble: {error}"
    if is_exhaustion(error):
        return f"this machine is in trouble: {type(error).__name__}: {error}"
    where = "".join(traceback.format_tb(error.__traceback__)[-3:])
    return f"an error in clquant itself: {type(error).__name__}: {error}\n{where}"
