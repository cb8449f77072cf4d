"""The search for one class of similar cases, from the first timing to the checks of the finalists.

A *point* has a value for every setting. Its *plan* for a case is a digest of the launches, or "" if
it cannot run. An `Entry` is a result for the tuning file. A *ratio* below 1 means faster.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from suite.impl.tuning.entries import WORK_SHAPE, Entry
from suite.runs.record import Record, Verdict
from suite.tuner.bench import Task
from suite.tuner.search import Grid, Point, is_clear_gain, leaders, speedup_of
from suite.tuner.worker import Worker

OnFault = Callable[[Record, Point], None]

_FINALISTS, _VALIDATIONS_OF_A_WINNER = 2, 4
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 10
_SEARCHING_PART = 0.75  # of a class's time; the rest is for checking the finalists
_HOPELESS_RATIO = 1.5  # a candidate this much slower on one case is not timed on the others
_CLEARLY_SLOWER = 1.05  # one timing is enough to reject a candidate at this ratio
_CLEARLY_FASTER = 1 / _CLEARLY_SLOWER


class _OutOfTimeError(Exception):
    pass


class Contest:
    """`on_fault` gets each wrong candidate. `on_step` is called between timings."""

    def __init__(
        self, worker: Worker, task: Task, on_fault: OnFault, on_step: Callable[[Task], None]
    ) -> None:
        self._worker, self.task, self._on_fault, self._on_step = worker, task, on_fault, on_step
        self._search_end = self._end = math.inf
        self._timings: dict[tuple[str, str], list[float]] = {}  # seconds, by (case, plan)
        self._retimed_ratios: dict[object, float] = {}  # of the second search, by two points' plans
        self._inexact_cases: set[str] = set()  # where even the default is not exact
        self.cases: list[str] = []  # those of the task that the default settings can run
        self.is_cut_short = False
        self.winner: Point | None = None
        self._winning_entry: Entry | None = None

    @property
    def candidates(self) -> int:
        """How many plans were tried on the first case."""
        return sum(case == self.cases[0] for case, _ in self._timings) if self.cases else 0

    def run(self, seconds: float, hints: Sequence[Point] = ()) -> tuple[Entry, bool]:
        """Returns the best entry, and whether it is worth keeping. `hints` are points to try first.
        If the time ran out, another call resumes the search."""
        task = self.task
        self._worker.load(task.cases)
        self.cases = self.cases or [case for case in task.cases if self._time_default(case)]
        self._search_end = time.monotonic() + _SEARCHING_PART * seconds
        self._end = time.monotonic() + seconds
        self.is_cut_short = False
        points = [task.start]  # each beats the one before it
        try:
            if self.cases:
                for point in self._better_points(hints):
                    points.append(point)
        except _OutOfTimeError:  # the points found so far still count
            self.is_cut_short = True
        return self._winner(finalists=points[::-1][:_FINALISTS])  # the best comes first

    def _winner(self, finalists: Sequence[Point]) -> tuple[Entry, bool]:
        """The entry of the first correct, clearly faster finalist, and whether there is one."""
        unclear_gains: list[Entry] = []
        for point in map(self._without_ineffective_settings, finalists):
            is_default = self._plans(point) == self._plans(self.task.default)
            # No finalist after the default is faster. With no result yet, the deadline is ignored.
            if is_default or (unclear_gains and time.monotonic() > self._end):
                break
            if not (rounds := self._final_rounds(point)):
                continue  # the point or the default failed to run correctly
            if not is_clear_gain(rounds):
                unclear_gains.append(self._entry(point, speedup_of(rounds)))
            elif self._is_correct(point):
                self.winner, self._winning_entry = point, self._entry(point, speedup_of(rounds))
                break
        if self._winning_entry:  # from this call of `run`, or else from an earlier one
            return self._winning_entry, True
        return next(iter(unclear_gains), self._entry(self.task.default, 1.0)), False

    def _better_points(self, hints: Sequence[Point]) -> Iterator[Point]:
        best = self.task.start
        for hint in hints:
            if self._ratio(hint, best) < _CLEARLY_FASTER:
                best = hint
                yield best
        for point in leaders(best, self.task.grids, self._ratio):  # each beats the one before it
            best = point
            yield best
        # The device's speed drifts, so search the best point's own grid again with fresh timings.
        yield from leaders(best, [self._grid_of(best)], self._retimed_ratio)

    def _retimed_ratio(self, point: Point, other: Point) -> float:
        """As `_ratio`, but forgets all old timings, so that both points are timed back to back."""
        pair = tuple(self._plans(point)), tuple(self._plans(other))
        if pair not in self._retimed_ratios:
            for times in self._timings.values():
                if math.inf not in times:  # inf marks a failed plan, which is not tried again
                    times.clear()
            self._retimed_ratios[pair] = self._ratio(point, other)
        return self._retimed_ratios[pair]

    def _time_default(self, case: str) -> bool:
        """Times the default settings on a case. False if they cannot run it, or fail."""
        if not (plan := self._worker.plan_digest(case, self.task.default)):
            return False
        record = self._worker.time(case, self.task.default)
        if record.fails():
            self._on_fault(record, self.task.default)
        if record.fails() or not record.timing:
            return False
        if record.fails(exact=True):  # the result is permitted, but is not exact
            self._inexact_cases.add(case)
        self._timings[case, plan] = [record.timing.median_s]
        return True

    def _ratio(self, point: Point, other: Point) -> float:
        """The time of `point` over that of `other`, as a geometric mean over the cases."""
        ratio = self._mean_ratio(point, other, repeats=1)
        if ratio >= _CLEARLY_SLOWER:
            return ratio
        return self._mean_ratio(point, other, repeats=2)  # the lesser time of each counts

    def _mean_ratio(self, point: Point, other: Point, repeats: int) -> float:
        """The mean over all cases, or the ratio on the first where `point` fails or is hopeless."""
        ratios, plans = [], zip(self.cases, self._plans(point), self._plans(other), strict=True)
        for case, plan, other_plan in plans:
            if plan == other_plan:
                ratios.append(1.0)
                continue
            seconds = self._least_time(case, plan, point, repeats)
            if seconds == math.inf:
                return math.inf
            ratio = seconds / self._least_time(case, other_plan, other, repeats)
            ratios.append(ratio if ratio > 0 else 1e-9)  # the mean refuses 0, from a failed `other`
            has_no_big_win = min(ratios) > 1 / _HOPELESS_RATIO  # on any case so far
            if ratio > _HOPELESS_RATIO and has_no_big_win:
                return ratio  # far slower here, and no earlier case makes up for it
        return statistics.geometric_mean(ratios)

    def _least_time(self, case: str, plan: str, point: Point, repeats: int) -> float:
        """The plan's least time on the case, once it has been timed `repeats` times."""
        times = self._timings.get((case, plan), []) if plan else [math.inf]
        while len(times) < repeats and math.inf not in times:
            if time.monotonic() > self._search_end:
                raise _OutOfTimeError
            times = [*times, self._time(case, point)]
            self._timings[case, plan] = times
        return math.inf if math.inf in times else min(times)

    def _time(self, case: str, point: Point) -> float:
        """Infinite for a candidate that is not offered, or is less exact than the default."""
        self._on_step(self.task)
        record = self._worker.time(case, point)
        if record.fails(exact=case not in self._inexact_cases):
            self._on_fault(record, point)
            return math.inf
        return record.timing.median_s if record.timing else math.inf

    def _plans(self, point: Point) -> list[str]:
        return [self._worker.plan_digest(case, point) for case in self.cases]

    def _without_ineffective_settings(self, point: Point) -> Point:
        """Resets each setting that changes no timed case, since its effect was not measured."""
        plans, grid = self._plans(point), self._grid_of(point)
        for name in grid.changed(point):
            if self._plans(other := {**point, name: grid.default[name]}) == plans:
                point = other
        return point

    def _grid_of(self, point: Point) -> Grid:
        return next(grid for grid in self.task.grids if grid.holds(point))

    def _final_rounds(self, point: Point) -> list[list[float]]:
        """Each round's speedup on each case, from new timings. Empty if either side went wrong."""
        default, rounds = self.task.default, list[list[float]]()
        case_plans = list(zip(self.cases, self._plans(point), self._plans(default), strict=True))
        if any(math.inf in self._timings.get((case, plan), ()) for case, plan, _ in case_plans):
            return []  # a plan that failed during the search is not timed again
        while len(rounds) < _MOST_ROUNDS:
            speedups = []
            for case, plan, default_plan in case_plans:
                if plan == default_plan:
                    default_s = point_s = 1.0
                elif len(rounds) % 2 == 0:  # the two take turns to be timed first
                    default_s, point_s = self._time(case, default), self._time(case, point)
                else:
                    point_s, default_s = self._time(case, point), self._time(case, default)
                if math.inf in (default_s, point_s):
                    return []
                speedups.append(default_s / point_s)
            rounds.append(speedups)
            if len(rounds) >= _FEWEST_ROUNDS and (
                is_clear_gain(rounds) or speedup_of(rounds) < 1 or time.monotonic() > self._end
            ):
                break
        return rounds

    def _is_correct(self, point: Point) -> bool:
        """Whether the point is as exact as the default, on a few awkward validation cases."""
        for record in itertools.islice(self._validation_records(point), _VALIDATIONS_OF_A_WINNER):
            if record.fails() or self._is_less_exact_than_default(record):
                self._on_fault(record, point)
                return False
        return True

    def _is_less_exact_than_default(self, record: Record) -> bool:
        if not record.fails(exact=True):
            return False  # the candidate is exact. If it is not, see whether the default is
        return not self._worker.validate(record.case, self.task.default).fails(exact=True)

    def _validation_records(self, point: Point) -> Iterator[Record]:
        for case in self._worker.awkward_cases(self.task):
            self._on_step(self.task)
            if (record := self._worker.validate(case, point)).verdict is not Verdict.UNSUPPORTED:
                yield record

    def _entry(self, point: Point, speedup: float) -> Entry:
        # Store the settings that differ from their defaults, and WORK_SHAPE, which selects those.
        names = [WORK_SHAPE, *self._grid_of(point).changed(point)]
        changed = {name: value for name, value in point.items() if name in names}
        work, cases = self.task.work._asdict(), tuple(self.cases)
        return Entry(**work, settings=changed, speedup=round(speedup, 3), cases=cases)
