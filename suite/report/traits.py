"""Finds what failing cases share, and passing ones lack. A case is the tuple of its traits."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

Traits: TypeAlias = tuple[str, ...]

_MOST_TRAITS, _MOST_FAULTS = 3, 3
# Some of a case's many traits are always shared by a few cases.
_BY_CHANCE = 0.002
# The failures are split only where each part fails so much more reliably than the whole.
_CLEARER_BY = 0.25


def shared(failing: Sequence[Traits], passing: Sequence[Traits]) -> Traits:
    """The fewest traits that every failing case has, and that rule out most passing ones."""
    common = [trait for trait in failing[0] if all(trait in case for case in failing)]
    chosen: list[str] = []
    while common and passing and len(chosen) < _MOST_TRAITS:
        counts = Counter(trait for case in passing for trait in case)
        best = min(common, key=counts.__getitem__)
        if _chance(len(failing), counts[best], len(passing)) > _BY_CHANCE:
            break
        chosen.append(best)
        passing = _having([best], passing)
    return tuple(sorted(chosen, key=failing[0].index))


def split(failing: Sequence[Traits], passing: Sequence[Traits]) -> list[int]:
    """For each failing case, the number of the fault that it seems to have. Mostly there is one."""
    whole = _failure_rate(shared(failing, passing), failing, passing)
    numbers = [-1] * len(failing)
    for fault in range(_MOST_FAULTS):
        left = [case for case, number in zip(failing, numbers, strict=True) if number < 0]
        part = _having(_narrowed(left, passing), left)
        traits = shared(part, passing)
        if not traits or _failure_rate(traits, part, passing) < whole + _CLEARER_BY:
            break
        numbers = [
            fault if number < 0 and set(traits) <= set(case) else number
            for case, number in zip(failing, numbers, strict=True)
        ]
        if min(numbers) >= 0:
            break
    # What no clear part holds is put down to the last, which is the least clear.
    return [max(*numbers, 0) if number < 0 else number for number in numbers]


def _narrowed(failing: Sequence[Traits], passing: Sequence[Traits]) -> list[str]:
    """Traits under which many cases fail and few pass, chosen by information gain."""
    chosen: list[str] = []
    while passing and len(chosen) < _MOST_TRAITS:
        fails, passes = (Counter(t for case in side for t in case) for side in (failing, passing))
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
    """That failures which strike at random all hit cases with some trait."""
    return math.comb(failing + passing_with, failing) / math.comb(failing + passing, failing)


def _failure_rate(traits: Traits, failing: Sequence[Traits], passing: Sequence[Traits]) -> float:
    return len(failing) / (len(failing) + len(_having(traits, passing)))


def _having(traits: Sequence[str], cases: Sequence[Traits]) -> list[Traits]:
    return [case for case in cases if all(trait in case for trait in traits)]
