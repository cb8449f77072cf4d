"""Shares the budget among the classes of work, and keeps the file up to date."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from suite.adapters.spec import Spec
from suite.errors import InputError
from suite.impl.tuning.entries import Entry
from suite.impl.tuning.file import Fault, Tuning, read_tuning, write_tuning
from suite.plugin.options import Options
from suite.plugin.replay import command_line
from suite.runs.record import BENCHMARK, Record, Verdict
from suite.tuner.bench import Task
from suite.tuner.contest import Contest
from suite.tuner.search import Point
from suite.tuner.worker import Worker

# With less, builds take all of a class's time. The last classes then go unsearched instead.
_LEAST_SHARE_S = 10


class Session:
    """`options` name the one device and implementation, as a replay needs them."""

    def __init__(
        self, options: Options, variables: dict[str, str], spec: Spec, blank: Tuning, out: Path
    ) -> None:
        self._options, self._variables, self._blank, self._out = options, variables, blank, out
        self.tuning = read_tuning(spec.tuning).tuning if spec.tuning else blank
        # An entry written by hand is only a place to start from: nobody has measured it.
        measured = tuple(each for each in self.tuning.entries if each.cases)
        if measured != self.tuning.entries and out.exists():
            raise InputError(
                f"{out} has entries written by hand, which would be lost: choose another --out"
            )
        self.tuning = msgspec.structs.replace(self.tuning, entries=measured, kernels=blank.kernels)
        self.new_faults: list[Fault] = []
        self.searched: list[Contest] = []
        self.left: list[Contest] = []

    def run(
        self,
        worker: Worker,
        tasks: Sequence[Task],
        deadline: float,
        on_step: Callable[[Task], None],
        on_result: Callable[[Contest, Entry, bool], None],
    ) -> None:
        earlier = {each.work for each in (*self.tuning.entries, *self.tuning.not_kept)}
        self.left = [
            Contest(worker, task, self._note_fault, functools.partial(on_step, task))
            for task in sorted(tasks, key=lambda task: task.work in earlier)
        ]
        self._save()
        while self.left and (time.monotonic() < deadline or not self.searched):
            result = self._search(self.left[0], deadline, len(self.left))
            self.searched.append(self.left.pop(0))
            on_result(self.searched[-1], *result)
        # Time that some classes did not need goes to those that ran out of it.
        unfinished = [each for each in self.searched if each.is_cut_short]
        while unfinished and deadline - time.monotonic() > _LEAST_SHARE_S:
            on_result(unfinished[0], *self._search(unfinished[0], deadline, len(unfinished)))
            del unfinished[0]

    def _search(self, contest: Contest, deadline: float, classes: int) -> tuple[Entry, bool]:
        remaining = deadline - time.monotonic()
        share = min(max(remaining / classes, _LEAST_SHARE_S), remaining)
        alike = (each for each in self.searched if each.task.work.layer == contest.task.work.layer)
        hints = [each.winner for each in alike if each.winner][-1:]
        entry, is_kept = contest.run(share, hints)
        self._note(entry, is_kept)
        return entry, is_kept

    def _note(self, entry: Entry, is_kept: bool) -> None:
        kept, others = (
            [each for each in entries if each.work != entry.work]
            for entries in (self.tuning.entries, self.tuning.not_kept)
        )
        (kept if is_kept else others).append(entry)
        self._save(entries=tuple(kept), not_kept=tuple(others))

    def _note_fault(self, record: Record, point: Point) -> None:
        """Its settings go into a tuning file of their own, which a command replays."""
        path = self._out.with_stem(f"{self._out.stem}-fault{len(self.tuning.faults) + 1}")
        entry = Entry(layer=record.layer, settings=point)
        write_tuning(path, msgspec.structs.replace(self._blank, entries=(entry,)))
        options = replace(
            self._options,
            layer=(),
            rounds=1 if record.stage == BENCHMARK else None,
            case=[record.case],
            tuning=[str(path)],
            exact=record.verdict is Verdict.PERMITTED,
        )
        words = [word for pair in options.pairs() for word in pair if word is not None]
        replay = command_line(self._variables, "clquant run", ["--only", record.stage, *words])
        self.new_faults.append(Fault(record.case, record.verdict.value, record.headline, replay))
        self._save(faults=(*self.tuning.faults, self.new_faults[-1]))

    def _save(self, **changes: object) -> None:
        self.tuning = msgspec.structs.replace(self.tuning, **changes)
        write_tuning(self._out, self.tuning)
