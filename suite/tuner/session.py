"""Shares the budget among the classes of work, and keeps the file up to date."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from suite.adapters.spec import Spec
from suite.errors import InputError
from suite.impl.catalog import layer_digest
from suite.impl.settings import is_outdated
from suite.impl.tuning.entries import Entry
from suite.impl.tuning.file import TUNED, FaultyCandidate, Tuning, read_tuning, write_tuning
from suite.plugin.options import Options
from suite.plugin.replay import command_line
from suite.runs.record import BENCHMARK, Record, Verdict
from suite.tuner.bench import Task
from suite.tuner.contest import Contest
from suite.tuner.search import Point
from suite.tuner.worker import Worker

# A class gets at least this long, or builds would take all its time. The last may then get none.
_LEAST_SHARE_S = 10


class Session:
    """One run of the tuner. `options` and `variables` serve to write replay commands."""

    def __init__(
        self, options: Options, variables: dict[str, str], spec: Spec, blank: Tuning, out: Path
    ) -> None:
        self._options, self._variables, self._blank, self._out = options, variables, blank, out
        self.tuning = read_tuning(spec.tuning).tuning if spec.tuning else blank
        # An entry written by hand is only a place to start from: nobody has measured it.
        measured = tuple(entry for entry in self.tuning.entries if entry.cases)
        if measured != self.tuning.entries and out.exists():
            raise InputError(
                f"{out} has entries written by hand, which would be lost: choose another --out"
            )
        entries, not_kept = map(self._with_own_digests, (measured, self.tuning.not_kept))
        self.tuning = msgspec.structs.replace(
            self.tuning, kernels=blank.kernels, entries=entries, not_kept=not_kept
        )
        self.new_faults: list[FaultyCandidate] = []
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
        # Classes that were already searched with the present kernels go last.
        earlier = {
            entry.work
            for entry in (*self.tuning.entries, *self.tuning.not_kept)
            if not is_outdated(entry.layer, entry.digest)
        }
        self.left = [
            Contest(worker, task, self._note_fault, on_step)
            for task in sorted(tasks, key=lambda task: task.work in earlier)
        ]
        self._save()
        while self.left and (time.monotonic() < deadline or not self.searched):  # at least one
            result = self._search(self.left[0], deadline, len(self.left))
            self.searched.append(self.left.pop(0))
            on_result(self.searched[-1], *result)
        # Time that some classes did not need goes to those that ran out of it.
        unfinished = [contest for contest in self.searched if contest.is_cut_short]
        while unfinished and deadline - time.monotonic() > _LEAST_SHARE_S:
            on_result(unfinished[0], *self._search(unfinished[0], deadline, len(unfinished)))
            del unfinished[0]

    def _search(self, contest: Contest, deadline: float, classes: int) -> tuple[Entry, bool]:
        """Searches one of so many classes for its share of the time, and saves the result."""
        remaining = deadline - time.monotonic()
        share = min(max(remaining / classes, _LEAST_SHARE_S), remaining)
        # The latest winner for the same layer is a good first guess.
        layer = contest.task.work.layer
        winners = [done.winner for done in self.searched if done.task.work.layer == layer]
        hints = [winner for winner in winners if winner][-1:]
        entry, is_kept = contest.run(share, hints)
        if self._blank.implementation == TUNED:
            entry = msgspec.structs.replace(entry, digest=layer_digest(layer))
        kept = [old for old in self.tuning.entries if old.work != entry.work]
        others = [old for old in self.tuning.not_kept if old.work != entry.work]
        (kept if is_kept else others).append(entry)
        self._save(entries=tuple(kept), not_kept=tuple(others))
        return entry, is_kept

    def _with_own_digests(self, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        """Moves the one digest of a file from the first release into each of its entries."""
        if self._blank.implementation != TUNED or not self.tuning.kernels:
            return entries
        return tuple(msgspec.structs.replace(old, digest=self.tuning.kernels) for old in entries)

    def _note_fault(self, record: Record, point: Point) -> None:
        """Saves a faulty candidate as a tuning file of its own, with a command to replay it."""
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
        fault = FaultyCandidate(record.case, record.verdict.value, record.headline, replay)
        self.new_faults.append(fault)
        self._save(faults=(*self.tuning.faults, fault))

    def _save(self, **changes: object) -> None:
        self.tuning = msgspec.structs.replace(self.tuning, **changes)
        write_tuning(self._out, self.tuning)
