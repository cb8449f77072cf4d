"""Holds the device for the tuner, chooses its cases, and judges and times its candidates.

A *point* has a value for every setting, and a *grid* lists the legal values. A *plan* is the
launches that a point gives for a case. A `WorkClass` is a class of cases that share settings.
"""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from suite.adapters.interface import Problem, outline_of
from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.spec import Spec
from suite.adapters.tunings import class_of, entries_of
from suite.backend.launch import Constant, Launch, Value
from suite.datasets.case import Case
from suite.datasets.selection import Selection, first_of_each_kind, unique
from suite.devices.survey import Device
from suite.digests import digest_of
from suite.errors import InputError, UnsupportedError
from suite.harness.boundary import restore_float_mode
from suite.harness.diagnosis import Candidate
from suite.harness.result import Result, contained
from suite.harness.room import within_room
from suite.harness.rounds import Rounds
from suite.harness.subject import Subject
from suite.harness.trials import opened
from suite.harness.validation import validate
from suite.impl.tuning.entries import Size, WorkClass
from suite.plugin.options import Options
from suite.plugin.settings import settings_of
from suite.reference import LAYERS
from suite.runs.record import AWKWARD_GROUP, BENCHMARK, REGULAR_GROUP, VALIDATION, Key
from suite.tuner.search import Grid, Point
from suite.tuner.subjects import OwnKernels, TunableManifest

_ROUNDS = 4  # one timing is as long as one round of a benchmark that has this many
_CASES_OF_A_CLASS = 3
_MOST_SIZE_RATIO = 16  # a built-in case far larger than its class's smallest would use up the time
_LARGEST_AWKWARD_CASE = 1 << 20


@dataclass(frozen=True)
class Task:
    work: WorkClass
    cases: Sequence[str]
    grids: Sequence[Grid]
    start: Point

    @property
    def default(self) -> Point:
        return self.grids[0].default


class Bench:
    """Lives in a child process. The tuner's main process calls its methods through worker.py."""

    def open(self, options: Options, spec: Spec, device: Device) -> int:
        self._selection, self._seed = settings_of(options, ()).selection, options.seed
        self._spec, self._device = spec, device.info
        context = opened(device.info, device.agent)
        restore_float_mode()  # loading a driver may have made this thread flush subnormals
        self._tunable = TunableManifest(spec, context) if spec.path else OwnKernels(spec, context)
        self._default_point = self._tunable.point_of(WorkClass(), tuning=())  # of no special class
        self._rounds = Rounds(device.info, _ROUNDS)
        timed = self._selection.benchmark_cases(device.info)
        extra = self._extra_cases(self._selection, BENCHMARK)
        self._cases = {case.id: case for case in unique([*timed, *extra])}
        return os.getpid()  # so that the caller can find this process's children

    def tasks(self) -> list[Task]:
        tuning, tasks = entries_of(self._spec, self._device), []
        offered = filter(self._is_offered, self._cases.values())
        for work, cases in by_class(offered, self._selection).items():
            grids, start = self._tunable.grids(work), self._tunable.point_of(work, tuning)
            tasks.append(Task(work, [case.id for case in cases], grids, start))
        return tasks

    def load(self, case_ids: Sequence[str]) -> None:
        """Makes the data and the references of these cases, and forgets those of all others."""
        self._subjects: dict[str, Subject] = {}
        self._problems: dict[str, Problem] = {}
        for name in case_ids:
            case, implementation = self._cases[name], self._tunable.at(self._default_point)
            call = functools.partial(case.call, self._seed)
            self._subjects[name] = subject = Subject(LAYERS[case.layer], call, case.expected)
            with (
                contextlib.suppress(UnsupportedError),  # leaves out a case too large for memory
                within_room(case, implementation, self._device),
            ):
                self._problems[name] = subject.sample.problem(for_timing=True)

    def plan_digest(self, case_id: str, point: Point) -> str:
        """The digest of the case's launches. Empty if the case cannot run with these settings."""
        if case_id not in self._problems:
            return ""
        try:
            launches = self._tunable.launches(self._problems[case_id], point)
        except UnsupportedError:
            return ""
        except InputError as error:
            return f"refused: {error}"  # not empty, so the point is timed, which reports the error
        return digest_of(part for launch in launches for part in _digest_parts(launch))

    def time(self, case_id: str, point: Point) -> Result:
        """The first output of each plan is judged in full, and every later one by its checksum."""
        key = Key(BENCHMARK, case_id, self.plan_digest(case_id, point))  # the plan is the label
        implementation, subject = self._tunable.at(point), self._subjects[case_id]

        def attempt() -> Result:
            with within_room(self._cases[case_id], implementation, self._device):
                return self._rounds.time(key, subject, implementation.prepare)

        return contained(key, attempt)  # turns the candidate's errors into a result

    def awkward_cases(self, task: Task) -> list[str]:
        """The validation cases on which to check a winner, those with odd sizes first."""
        timed = [self._cases[name] for name in task.cases]
        cases = filter(self._is_offered, self._validation_cases(task.work.layer).values())
        return [case.id for case in awkward_first(cases, task.work, timed)]

    def validate(self, case_id: str, point: Point) -> Result:
        """Gives the verdict alone, without the reruns of a diagnosis."""
        key = Key(VALIDATION, case_id, self._spec.label)
        candidate = Candidate(self._tunable.at(point), self._device, self._seed, may_rerun=False)
        return validate(key, self._validation_cases(key.layer)[case_id], candidate)

    @functools.lru_cache(maxsize=1)  # noqa: B019  (it lives as long as the process)
    def _validation_cases(self, layer: str) -> dict[str, Case]:
        selection = Selection(layers=(layer,))
        cases = (*selection.validation_cases(), *self._extra_cases(selection, VALIDATION))
        return {case.id: case for case in cases}

    def _extra_cases(self, selection: Selection, stage: str) -> list[Case]:
        return list(extra_cases([self._spec], selection, stage, self._device, self._seed))

    def _is_offered(self, case: Case) -> bool:
        try:
            self._tunable.at(self._default_point).require_offered(outline_of(case))
        except UnsupportedError:
            return False
        return True


def by_class(cases: Iterable[Case], selection: Selection) -> dict[WorkClass, list[Case]]:
    """A few cases for each class. Classes with most of the models' work come first."""
    node_counts = Counter(node.timed_case for node in selection.nodes)
    classes: dict[WorkClass, list[Case]] = {}
    for case in cases:
        if not case.is_empty:
            classes.setdefault(class_of(outline_of(case)), []).append(case)

    def model_work(case: Case) -> int:
        """The case's operations, or else its elements, times its count of nodes in the models."""
        if case.group in (REGULAR_GROUP, AWKWARD_GROUP) and not selection.is_users_own:
            return 0  # a built-in synthetic case belongs to no model
        cost = LAYERS[case.layer].operations(outline_of(case).call) or case.size
        return cost * max(node_counts[case.id], 1)

    def representatives(alike: list[Case]) -> list[Case]:
        ranked = sorted(alike, key=lambda case: (-model_work(case), case.size))
        if not selection.is_users_own:  # of built-in cases, drop those that would use up the time
            largest_size = _MOST_SIZE_RATIO * min(case.size for case in alike)
            ranked = [case for case in ranked if case.size <= largest_size]
            ranked = unique([*first_of_each_kind(ranked), *ranked])  # one of each kind goes first
        return ranked[:_CASES_OF_A_CLASS]

    def search_order(work: WorkClass) -> tuple[int, bool, int]:
        total = sum(map(model_work, classes[work]))
        # The most model work goes first. Ties go in the order small, medium, large, and tiny last.
        return -total, work.size == "tiny", get_args(Size).index(work.size)

    return {work: representatives(classes[work]) for work in sorted(classes, key=search_order)}


def awkward_first(cases: Iterable[Case], work: WorkClass, timed: Sequence[Case]) -> list[Case]:
    """Orders validation cases: first those like the timed ones, in varied odd shapes and data."""
    kinds = {case.kind for case in timed}

    def priority(case: Case) -> tuple[bool, bool, bool, int]:
        its_class = class_of(outline_of(case))
        is_alike = its_class == work._replace(size=its_class.size)  # the size may differ
        is_ragged = any(info.size % 2 for info in (*case.inputs.values(), *case.outputs.values()))
        return is_alike, case.kind in kinds, is_ragged, case.size

    small = (case for case in cases if 0 not in case.shape and case.size <= _LARGEST_AWKWARD_CASE)
    ranked = sorted(small, key=priority, reverse=True)
    varied, shapes, patterns = [], set(), set()  # each varied case has a new shape and pattern
    for case in ranked:
        if case.shape not in shapes and case.pattern not in patterns:
            varied.append(case)
            shapes.add(case.shape)
            patterns.add(case.pattern)
    return unique([*varied, *ranked])


def _digest_parts(launch: Launch) -> Iterator[str | bytes]:
    yield launch.source
    yield repr((launch.entry, launch.options, launch.global_size, launch.local_size))
    for argument in launch.arguments:
        yield argument.data.tobytes() if isinstance(argument, Constant | Value) else repr(argument)
