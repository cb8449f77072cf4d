"""The side of a run that loads OpenCL: it lists the trials, runs them and reports records."""

import faulthandler
import functools
import gc
import os
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import pytest

from suite.adapters.interface import Implementation
from suite.adapters.loading import load_implementation
from suite.adapters.spec import DRIVER_LABEL
from suite.datasets.refusals import REFUSALS
from suite.devices.platforms import device_described_by
from suite.harness.peak import copy_methods
from suite.harness.probes import PROBES
from suite.harness.result import Result
from suite.harness.rounds import Rounds
from suite.impl.context import Context
from suite.plugin import benchmark_json
from suite.plugin.settings import Assignment, settings_of
from suite.plugin.trials import key_of, parameter_id
from suite.runs.record import BENCHMARK, COPY_LAYER, PROBE_LAYER, VALIDATION, Key, Verdict

_RESULT = pytest.StashKey[Result]()


@dataclass(frozen=True)
class Trial:
    key: Key
    subject: Any  # a case, a refusal, a probe, or a way to copy and a size


class Worker:
    def __init__(self, config: pytest.Config, assignment: Assignment) -> None:
        self.settings, self.device = settings_of(config), assignment.device.info
        self._config, self._assignment = config, assignment
        self._name: str | None = getattr(config, "workerinput", {}).get("workerid")
        self._implementations: dict[str, Implementation] = {}
        self.rounds = Rounds(self.device, self.settings.rounds_on(self.device))
        self._ended = set(assignment.ended)
        self._item: pytest.Item | None = None

    @functools.cached_property
    def context(self) -> Context:
        return Context(device_described_by(self.device))

    def implementation(self, label: str) -> Implementation:
        if label not in self._implementations:
            spec = next(spec for spec in self.settings.specs if spec.label == label)
            self._implementations[label] = load_implementation(spec, self.context)
        return self._implementations[label]

    def conclude(self, result: Result) -> None:
        """Hands the record to the controller, and ends the test as its verdict demands."""
        assert self._item is not None
        record = result.record
        if record.ends_rounds:
            self._ended.add(record.key.in_any_round)
        if record.verdict.fails(self.settings.exact) or (
            record.verdict.fails(True) and record.detail
        ):
            replay = self.settings.replay(record.key, self._assignment.device_index)
            record = msgspec.structs.replace(record, replay=replay)
        self._item.stash[_RESULT] = Result(record, result.spoils_process)
        if record.verdict is Verdict.UNSUPPORTED:
            pytest.skip(f"unsupported: {record.headline}")
        if record.verdict.fails(self.settings.exact):
            pytest.fail(
                f"{record.verdict}: {record.detail}\nreplay: {record.replay}", pytrace=False
            )

    @pytest.fixture
    def worker(self) -> "Worker":
        return self

    def pytest_sessionstart(self) -> None:
        benchmark_json.enable_timing(self._config)
        if self._name:
            self._last_words = Path(self._assignment.last_words, self._name).open("w")  # noqa: SIM115
            faulthandler.enable(self._last_words, all_threads=False)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "trial" in metafunc.fixturenames and "worker" in metafunc.fixturenames:
            source = getattr(self, metafunc.function.__name__.replace("test_", "_", 1))
            trials = [trial for trial in source() if trial.key not in self._assignment.finished]
            metafunc.parametrize("trial", trials, ids=[parameter_id(each.key) for each in trials])

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # pytest stands in a skipped item for an empty list of trials.
        items[:] = [item for item in items if not item.nodeid.endswith("[NOTSET]")]
        keys = [key_of(item.nodeid) for item in items]
        order = {item: key.round if key else 0 for item, key in zip(items, keys, strict=True)}
        items.sort(key=lambda item: ("test_benchmark_" in item.name, order[item]))

    def pytest_collection_finish(self) -> None:
        gc.freeze()  # the trials stay to the end, so the collector need not search them

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if (key := key_of(item.nodeid)) and key.in_any_round in self._ended:
            pytest.skip("it failed or was unsupported in an earlier round")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        if not self._name or not key_of(item.nodeid):
            return (yield)
        # This watchdog is a native thread, so it fires during a hang in native code too.
        seconds = self.settings.case_timeout
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._last_words)
        try:
            return (yield)
        finally:
            faulthandler.cancel_dump_traceback_later()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and _RESULT in item.stash:
            vars(report)["clquant_record"] = msgspec.json.encode(
                item.stash[_RESULT].record
            ).decode()
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = self._item.stash.get(_RESULT, None) if self._item else None
        if self._name and report.when == "call" and result and result.spoils_process:
            os._exit(0)  # the record is sent; xdist starts a fresh worker

    def _validation_of_layer(self) -> Iterator[Trial]:
        for case in self.settings.selection.validation_cases():
            for spec in self.settings.specs:
                yield Trial(Key(VALIDATION, case.id, spec.label), case)

    def _validation_of_refusal(self) -> Iterator[Trial]:
        selection = self.settings.selection
        labels = [spec.label for spec in self.settings.specs if spec.name == "tuned"]
        for refusal in REFUSALS if labels and not selection.is_users_own else ():
            if selection.admits(refusal.layer, refusal.id):
                yield Trial(Key(VALIDATION, refusal.id, labels[0]), refusal)

    def _validation_of_builtin(self) -> Iterator[Trial]:
        for probe in PROBES if self.settings.probes else ():
            if self.settings.selection.admits(PROBE_LAYER, probe.id):
                yield Trial(Key(VALIDATION, probe.id, DRIVER_LABEL), probe)

    def _benchmark_of_layer(self) -> Iterator[Trial]:
        cases = self.settings.selection.benchmark_cases(self.device)
        for round_, case, spec in product(range(self.rounds.count), cases, self.settings.specs):
            yield Trial(Key(BENCHMARK, case.id, spec.label, round_), case)

    def _benchmark_of_copy(self) -> Iterator[Trial]:
        """In every round, since a shared machine's pace drifts."""
        count = self.settings.selection.sweep_counts(self.device)[-1]
        methods = {
            f"{COPY_LAYER}-float32-{count}-{each}": each for each in copy_methods(self.device)
        }
        wanted = any(self._benchmark_of_layer()) or set(self.settings.selection.globs) & set(
            methods
        )
        for round_ in range(self.rounds.count * bool(wanted)):
            for case, method in methods.items():
                yield Trial(Key(BENCHMARK, case, DRIVER_LABEL, round_), (method, count))
