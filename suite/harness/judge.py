"""Compares outputs with the reference's, and with what the rules allow besides.

Each element gets a *mark*: EQUAL (0), REFUSED if no rule accepts its value, or else the number,
from 1, of the first rule that does.
"""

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
    marks: dict[str, Array] = field(default_factory=dict)  # for each output that differs
    rules: list[str] = field(default_factory=list)  # numbered from 1
    mismatches: int = 0  # the count of elements that differ
    refused: int = 0  # the count of those that no rule accepts
    max_error: float = 0.0
    nans: int = 0  # refused elements that are NaN, and should be finite
    infinities: int = 0  # refused elements that are infinite, and should be finite
    arithmetics: tuple[str, ...] = ()  # of those that the implementation declares, the ones met

    @property
    def verdict(self) -> Verdict:
        if self.refused:
            return Verdict.FAIL
        return Verdict.PERMITTED if self.mismatches else Verdict.EXACT

    @property
    def is_unavoidable(self) -> bool:
        """Whether all differences are of kinds that no product can avoid, such as a sum's order."""
        return self.verdict is Verdict.PERMITTED and set(self.rules) <= set(UNAVOIDABLE_RULES)

    def register_rule(self, rule: str) -> int:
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
    yield from beyond_promise(layer, outcome, name, index)  # what relaxed math leaves undefined


def compare(layer: Layer, outcome: Outcome) -> Comparison:
    """Judges well-shaped outputs by the declared arithmetic that refuses the fewest elements."""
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
    """Marks the differing elements of one output, whose flat indices are in `index`."""
    got = outcome.returned[name].ravel()[index].astype(np.float64)
    marks = np.full(index.size, REFUSED, np.uint8)
    for band in bands_for(layer, outcome, name, index):
        if (accepted := band.holds(got) & (marks == REFUSED)).any():
            marks[accepted] = comparison.register_rule(band.rule)
        if REFUSED not in marks:
            break
    if name not in comparison.marks:
        comparison.marks[name] = np.full(outcome.expected[name].size, EQUAL, np.uint8)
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
