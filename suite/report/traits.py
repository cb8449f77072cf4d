"""Finds what failing cases share and passing ones lack.

A trait is a phrase about a case, such as "unequal dilations".
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

Traits: TypeAlias = tuple[str, ...]  # all that one case has

_MOST_TRAITS, _MOST_FAULTS = 3, 3
# A case has many traits, so a few failures share some by chance. Hence a strict significance level.
_BY_CHANCE = 0.002
# Failures are split only if a part's failure rate is this much above that of all together.
_CLEARER_BY = 0.25


def shared(failing: Sequence[Traits], passing: Sequence[Traits]) -> Traits:
    """The fewest traits that every failing case has, and that rule out most passing ones."""
    common = [trait for trait in failing[0] if all(trait in case for case in failing)]
    chosen: list[str] = []
    while common and passing and len(chosen) < _MOST_TRAITS:
        counts = Counter(chain(*passing))
        best = min(common, key=counts.__getitem__)
        if _chance(len(failing), counts[best], len(passing)) > _BY_CHANCE:
            break
        chosen.append(best)
        passing = _having([best], passing)
    return tuple(sorted(chosen, key=failing[0].index))


def split(rows: list[Any], passing: Sequence[Traits]) -> Iterator[list[Any]]:
    """Splits failing rows by the fault that their `traits` suggest. Mostly there is one fault."""
    if not rows:
        return
    failing = [row.traits for row in rows]
    overall_rate = _failure_rate(shared(failing, passing), failing, passing)
    parts: list[list[Any]] = []
    while rows and len(parts) < _MOST_FAULTS:
        failing = [row.traits for row in rows]
        part = _having(_narrowed(failing, passing), failing)
        traits = set(shared(part, passing))
        if not traits or _failure_rate(traits, part, passing) < overall_rate + _CLEARER_BY:
            break
        parts.append([row for row in rows if traits.issubset(row.traits)])
        rows = [row for row in rows if not traits.issubset(row.traits)]
    # The remaining rows join the last part, which is the least certain one.
    last = parts.pop() if parts else []
    yield from (*parts, last + rows)


def _narrowed(failing: Sequence[Traits], passing: Sequence[Traits]) -> list[str]:
    """Traits under which many cases fail and few pass, chosen by information gain."""
    chosen: list[str] = []
    while passing and len(chosen) < _MOST_TRAITS:
        fails, passes = (Counter(chain(*failing)), Counter(chain(*passing)))
        before = len(failing) / (len(failing) + len(passing))
        gains = {
            trait: count * math.log(count / (count + passes[trait]) / before)
            for trait, count in fails.items()
        }
        if max(gains.values(), default=0) <= 0:
            break
        chosen.append(max(gains, key=gains.__getitem__))
        failing, passing = _having(chosen, failing), _having(chosen, passing)
    return chosen


def _chance(failing: int, passing_with: int, passing: int) -> float:
    """The probability that random failures would all hit cases that have the trait."""
    return math.comb(failing + passing_with, failing) / math.comb(failing + passing, failing)


def _failure_rate(
    traits: Collection[str], failing: Sequence[Traits], passing: Sequence[Traits]
) -> float:
    return len(failing) / (len(failing) + len(_having(traits, passing)))


def _having(traits: Collection[str], cases: Sequence[Traits]) -> list[Traits]:
    return [case for case in cases if all(trait in case for trait in traits)]
