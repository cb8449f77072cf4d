"""Shares the tuner's time among classes of similar cases, and keeps the tuning file up to date.

A `Contest` searches one class. Its result, an `Entry`, is *kept* for use if it is a clear gain.
"""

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

_LEAST_SHARE_S = 10  # a class gets at least this long, or builds would take all of its time


class Session:
    """One run of the tuner. `options` and the environment `variables` go in replay commands."""

    def __init__(
        self, options: Options, variables: dict[str, str], spec: Spec, empty: Tuning, out: Path
    ) -> None:
        self._options, self._environment, self._out = options, variables, out
        self._empty_tuning = empty  # names the device and the implementation, and has no entries
        loaded = read_tuning(spec.tuning).tuning if spec.tuning else empty
        # Entries written by hand list no timed cases. Searches start from them, but none is saved.
        measured = tuple(entry for entry in loaded.entries if entry.cases)
        has_handwritten = len(measured) < len(loaded.entries)
        if has_handwritten and out.exists():  # the command accepts an existing `out` only as input
            raise InputError(
                f"{out} has entries written by hand, which would be lost: choose another --out"
            )
        entries, not_kept = measured, loaded.not_kept
        # `kernels` is a digest. For `tuned`, only old files have one: now each entry has its own.
        if empty.implementation == TUNED and loaded.kernels:
            entries = _with_digest(entries, loaded.kernels)
            not_kept = _with_digest(not_kept, loaded.kernels)
        self.tuning = msgspec.structs.replace(
            loaded, kernels=empty.kernels, entries=entries, not_kept=not_kept
        )
        self.new_faults: list[FaultyCandidate] = []
        self.searched: list[Contest] = []
        self.unsearched: list[Contest] = []

    def run(
        self,
        worker: Worker,
        tasks: Sequence[Task],
        deadline: float,
        on_step: Callable[[Task], None],
        on_result: Callable[[Contest, Entry, bool], None],  # the bool says if the entry is kept
    ) -> None:
        searched_earlier = {  # the classes already searched with the present kernels, which go last
            entry.work
            for entry in (*self.tuning.entries, *self.tuning.not_kept)
            if not is_outdated(entry.layer, entry.digest)
        }
        self.unsearched = [
            Contest(worker, task, self._note_fault, on_step)
            for task in sorted(tasks, key=lambda task: task.work in searched_earlier)
        ]
        self._save()
        # The first class is searched even if the time is up.
        while self.unsearched and (time.monotonic() < deadline or not self.searched):
            entry, is_kept = self._search(self.unsearched[0], deadline, len(self.unsearched))
            self.searched.append(self.unsearched.pop(0))
            on_result(self.searched[-1], entry, is_kept)
        # Time that some classes did not need goes to those that ran out of it.
        unfinished = [contest for contest in self.searched if contest.is_cut_short]
        while unfinished and deadline - time.monotonic() > _LEAST_SHARE_S:
            on_result(unfinished[0], *self._search(unfinished[0], deadline, len(unfinished)))
            del unfinished[0]

    def _search(self, contest: Contest, deadline: float, classes_left: int) -> tuple[Entry, bool]:
        """Searches one class for its share of the remaining time, and saves the result."""
        remaining = deadline - time.monotonic()
        share = min(max(remaining / classes_left, _LEAST_SHARE_S), remaining)
        layer = contest.task.work.layer
        winners = [done.winner for done in self.searched if done.task.work.layer == layer]
        hints = [winner for winner in winners if winner][-1:]  # try the layer's latest winner first
        entry, is_kept = contest.run(share, hints)
        if self._empty_tuning.implementation == TUNED:
            entry = msgspec.structs.replace(entry, digest=layer_digest(layer))
        kept = [old for old in self.tuning.entries if old.work != entry.work]
        not_kept = [old for old in self.tuning.not_kept if old.work != entry.work]
        (kept if is_kept else not_kept).append(entry)
        self._save(entries=tuple(kept), not_kept=tuple(not_kept))
        return entry, is_kept

    def _note_fault(self, record: Record, point: Point) -> None:
        """Saves a faulty candidate as a tuning file of its own, with a command to replay it."""
        path = self._out.with_stem(f"{self._out.stem}-fault{len(self.tuning.faults) + 1}")
        entry = Entry(layer=record.layer, settings=point)
        write_tuning(path, msgspec.structs.replace(self._empty_tuning, entries=(entry,)))
        options = replace(
            self._options,
            layer=(),
            rounds=1 if record.stage == BENCHMARK else None,
            case=[record.case],
            tuning=[str(path)],
            exact=record.verdict is Verdict.PERMITTED,
        )
        words = [word for pair in options.pairs() for word in pair if word is not None]
        replay = command_line(self._environment, "clquant run", ["--only", record.stage, *words])
        fault = FaultyCandidate(record.case, record.verdict.value, record.headline, replay)
        self.new_faults.append(fault)
        self._save(faults=(*self.tuning.faults, fault))

    def _save(self, **changes: object) -> None:
        self.tuning = msgspec.structs.replace(self.tuning, **changes)
        write_tuning(self._out, self.tuning)


def _with_digest(entries: Sequence[Entry], digest: str) -> tuple[Entry, ...]:
    return tuple(msgspec.structs.replace(entry, digest=digest) for entry in entries)
