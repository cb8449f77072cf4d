"""Compares outputs with the reference's, and with what the rules allow besides."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from suite.reference.layer import Band, Layer, Outcome
from suite.reference.tolerance import UNAVOIDABLE_RULES, beyond_promise
from suite.runs.record import Verdict
from suite.tensor.types import Array, bits_of

EQUAL, REFUSED = 0, 255
_CHUNK = 1 << 18  # elements that are compared at once, so that temporaries stay small


@dataclass
class Comparison:
    """`marks` holds EQUAL, REFUSED or a rule's number for each element of a differing output."""

    marks: dict[str, Array] = field(default_factory=dict)
    rules: list[str] = field(default_factory=list)  # numbered from 1
    mismatches: int = 0
    refused: int = 0
    max_error: float = 0.0
    # Of the refused elements, those that should be finite and are not.
    nans: int = 0
    infinities: int = 0
    arithmetics: tuple[str, ...] = ()  # of those that the implementation declares, the ones met

    @property
    def verdict(self) -> Verdict:
        if self.refused:
            return Verdict.FAIL
        return Verdict.PERMITTED if self.mismatches else Verdict.EXACT

    @property
    def is_unavoidable(self) -> bool:
        return self.verdict is Verdict.PERMITTED and set(self.rules) <= set(UNAVOIDABLE_RULES)

    def number_of(self, rule: str) -> int:
        if rule not in self.rules:
            self.rules.append(rule)
        return self.rules.index(rule) + 1


def differs(a: Array, b: Array) -> Array:
    """Which elements differ, where -0 equals +0 and NaN equals NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray((a != b) & ((a == a) | (b == b)))


def bands_for(layer: Layer, outcome: Outcome, name: str, index: Array) -> Iterator[Band]:
    """All that the rules accept for these flat indices of one output."""
    if name in layer.allowances:
        yield from layer.allowances[name](outcome, index)
    yield from beyond_promise(layer, outcome, name, index)


def compare(layer: Layer, outcome: Outcome) -> Comparison:
    """The outputs must have the reference's shapes and types.

    Of several declared arithmetics, one must account for all of them.
    """
    if not (declared := outcome.rules.arithmetics):
        return _compared(layer, outcome)
    comparisons = {
        name: _compared(layer, replace(outcome, rules=replace(outcome.rules, arithmetics=(name,))))
        for name in declared
    }
    best = min(comparisons.values(), key=lambda comparison: comparison.refused)
    best.arithmetics = tuple(name for name in declared if not comparisons[name].refused)
    return best


def _compared(layer: Layer, outcome: Outcome) -> Comparison:
    comparison = Comparison()
    for name in layer.outputs:
        expected, returned = outcome.expected[name].ravel(), outcome.returned[name].ravel()
        for start in range(0, expected.size, _CHUNK):
            right, got = expected[start : start + _CHUNK], returned[start : start + _CHUNK]
            if (bits_of(right) == bits_of(got)).all():
                continue
            if (index := start + np.flatnonzero(differs(right, got))).size:
                with np.errstate(all="ignore"):
                    _mark(comparison, layer, outcome, name, index)
    return comparison


def _mark(comparison: Comparison, layer: Layer, outcome: Outcome, name: str, index: Array) -> None:
    got = outcome.returned[name].ravel()[index].astype(np.float64)
    marks = np.full(index.size, REFUSED, np.uint8)
    for band in bands_for(layer, outcome, name, index):
        if (accepted := band.holds(got) & (marks == REFUSED)).any():
            marks[accepted] = comparison.number_of(band.rule)
        if REFUSED not in marks:
            break
    if name not in comparison.marks:
        comparison.marks[name] = np.zeros(outcome.expected[name].size, np.uint8)
    comparison.marks[name][index] = marks
    comparison.mismatches += index.size
    comparison.refused += int(np.count_nonzero(marks == REFUSED))
    expected = outcome.expected[name].ravel()[index].astype(np.float64)
    unexpected = got[(marks == REFUSED) & np.isfinite(expected)]
    comparison.nans += int(np.isnan(unexpected).sum())
    comparison.infinities += int(np.isinf(unexpected).sum())
    error = np.abs(got - expected)
    largest = float(error.max(initial=0, where=np.isfinite(error)))
    comparison.max_error = max(comparison.max_error, largest)
