"""Decides what got slower or faster, allowing for what the machine did meanwhile.

docs/comparing.md gives the reasoning.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from suite.runs.compare.evidence import (
    Shift,
    corrected,
    noise_of,
    shift_between,
    unexplained_variance,
)
from suite.runs.compare.findings import Finding, Outcome, Speed
from suite.runs.compare.series import (
    MEMORY_BOUND,
    Kind,
    Series,
    series_of,
    steadied,
    taken_together,
)
from suite.runs.compare.setups import same_platform
from suite.runs.folder import Run, Setup
from suite.runs.record import COPY_LAYER, Key

_CONFIDENCE, _SIGNIFICANCE = 0.95, 0.05
_FEWEST_WITNESSES = 3
_DOUBT = math.log(1.08)
# Under another driver the copies may have changed for good, so they excuse this much at most.
_MOST_HOST_DRIFT, _MOST_DEVICE_DRIFT = math.log(1.5), math.log(1.1)


@dataclass(frozen=True)
class Speeds:
    findings: list[Finding]
    copies: dict[str, float]  # the ratio of new time to old, for each way to copy
    typical: dict[str, float]  # likewise, the median for each kind of case


@dataclass(frozen=True)
class _Test:
    series: Series
    shift: Shift
    drift: float
    threshold: float
    p_value: float


def compare_speeds(old: Run, new: Run, keys: Sequence[Key], threshold: float) -> Speeds:
    """`threshold` is the log of the least ratio that matters."""
    found, refused = series_of(old, new, keys)
    copies = {
        each.key.case.rpartition("-")[2]: each.levels[1].mean - each.levels[0].mean
        for each in found
        if each.key.layer == COPY_LAYER
    }
    judge = _Judge(old.setup, new.setup, threshold, statistics.median(copies.values() or [0]))
    kinds: dict[Kind, list[Series]] = defaultdict(list)
    for each in found:
        if each.key.layer != COPY_LAYER:
            kinds[each.kind].append(each)
    tests = [test for alike in kinds.values() for test in judge.tests_of(alike)]
    singles = [test for test in tests if test.series.cases == 1]
    findings: list[Finding] = []
    # The few tests of whole kernels are corrected apart, or the many cases would drown them.
    for family in ([test for test in tests if test.series.cases > 1], singles):
        findings += map(_finding, family, corrected([test.p_value for test in family]))
    sizes = defaultdict(list)
    for test in singles:
        sizes[test.series.kind.bound].append(test.shift.size)
    return Speeds(
        [*findings, *refused],
        {name: math.exp(size) for name, size in copies.items()},
        {bound: math.exp(statistics.median(each)) for bound, each in sizes.items()},
    )


@dataclass(frozen=True)
class _Judge:
    old: Setup
    new: Setup
    threshold: float
    copies_shift: float

    def tests_of(self, alike: list[Series]) -> list[_Test]:
        """One for each case, and one for each kernel's cases together."""
        tests = []
        for kernel in dict.fromkeys(each.kernel for each in alike):
            own = [each for each in alike if each.kernel == kernel]
            others = [each for each in alike if each.kernel != kernel]
            witnesses = list(filter(self._is_unchanged, others))
            subjects = [taken_together(own), *own] if len(own) > 1 else own
            measured = _shifts(subjects, alike)
            if len(witnesses) >= _FEWEST_WITNESSES:
                # They ran in the same rounds, so a slow round of theirs was one of the machine's.
                pace = taken_together(witnesses)
                steady, witnessing, lenders = (
                    [steadied(each, pace) for each in group]
                    for group in (subjects, witnesses, alike)
                )
                tested, seen = _shifts(steady, lenders), _shifts(witnessing, lenders)
            else:
                tested, seen = measured, []
            peers = seen or _shifts(others, alike)
            enough = len(peers) >= _FEWEST_WITNESSES and self._is_one_device
            lasting = unexplained_variance(peers) if enough else 0
            trios = zip(subjects, measured, tested, strict=True)
            tests += [self._test(*trio, seen, lasting) for trio in trios]
        return tests

    def _test(
        self, series: Series, shift: Shift, tested: Shift, witnesses: list[Shift], lasting: float
    ) -> _Test:
        kind, sign = series.kind, math.copysign(1, tested.size)
        least = max(self.threshold, math.log1p(kind.jitter_s / math.exp(series.levels[0].mean)))
        # On shared cores it takes more where nothing vouches for the machine's pace, and more
        # again where nothing in the set-up would explain a change.
        doubts = kind.on_host * ((not witnesses) + self._is_unchanged(series))
        needed = least + doubts * _DOUBT
        # Of the drifts that the evidence admits, the one that explains the most.
        drift = max(self._drifts(kind, witnesses), key=lambda each: sign * each)
        matters = sign * shift.size > needed
        p_value = tested.p_beyond(drift + sign * needed, lasting) if matters else 1
        return _Test(series, shift, drift, self.threshold, p_value)

    def _drifts(self, kind: Kind, witnesses: list[Shift]) -> list[float]:
        if witnesses:
            seen = statistics.median(each.size for each in witnesses)
            return [seen, self.copies_shift] if kind.bound == MEMORY_BOUND else [seen]
        if same_platform(self.old, self.new):
            return [0, self.copies_shift]
        most = (_MOST_HOST_DRIFT if kind.on_host else _MOST_DEVICE_DRIFT) * self._is_one_device
        return [0, max(-most, min(self.copies_shift, most))]

    @property
    def _is_one_device(self) -> bool:
        """Two drivers may name one processor differently, so any two CPUs may be one."""
        old, new = self.old.device, self.new.device
        return old.name == new.name or old.kind == new.kind == "cpu"

    def _is_unchanged(self, series: Series) -> bool:
        label = series.key.impl
        same_code = self.old.implementations.get(label) == self.new.implementations.get(label)
        return same_code and same_platform(self.old, self.new)


def _shifts(subjects: list[Series], alike: list[Series]) -> list[Shift]:
    noises = [noise_of([each.levels[side] for each in alike]) for side in (0, 1)]
    return [
        shift_between(each.levels, [noise.of_median(each.cases) for noise in noises])
        for each in subjects
    ]


def _finding(test: _Test, p_value: float) -> Finding:
    series, shift = test.series, test.shift
    low, high = shift.interval(_CONFIDENCE)
    notes = [series.note]
    if p_value < _SIGNIFICANCE:
        outcome = Outcome.SLOWER if shift.size > 0 else Outcome.FASTER
    elif -test.threshold < low and high < test.threshold:
        outcome = Outcome.SAME_SPEED
    else:
        outcome = Outcome.INCONCLUSIVE
        if any(len(side) == 1 for side in series.logs):
            notes.append("a single round")
        elif abs(shift.size) > test.threshold > abs(shift.size - test.drift):
            notes.append("may be drift")
    old_s, new_s = (math.exp(each.mean) if series.cases == 1 else None for each in series.levels)
    # Two wild rounds give an interval that no float holds.
    ratio, least, most = (math.exp(min(each, 100)) for each in (shift.size, low, high))
    speed = Speed(old_s, new_s, ratio, least, most, math.exp(test.drift), p_value)
    clock = series.kind.clock
    return Finding(outcome, series.key, clock, clock, speed, "; ".join(filter(None, notes)))
