"""Draws further cases for an implementation that takes few of the built-in ones.

A random walk changes a few fields of a case at a time, and never moves away from what the
implementation declares. Most new values come from built-in cases, so they are aimed as those are.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

from suite.datasets.case import Case
from suite.datasets.family import case_of
from suite.datasets.selection import Selection
from suite.errors import InputError
from suite.tensor.types import Shape

FEWEST_CASES = 30
_MOST_STEPS = 6000
_MOVES_BETWEEN_CASES = 6  # so that two drawn cases differ in most fields
_FIELDS_CHANGED = 3  # in a step, on average; more would rarely leave a well-formed case
_MOST_ELEMENTS = 1 << 20
_SIZES = (1, 2, 3, 5, 7, 13, 16, 17, 31, 32, 33, 64, 67, 96, 128, 255, 256, 257, 1024, 1031, 4099)


class Declaration(Protocol):
    """What an implementation says that it takes of one layer."""

    layer: str
    literals: Sequence[object]  # the numbers and shapes in its conditions, which are worth trying

    def distance(self, case: Case) -> int:
        """0 for a case that it takes; otherwise more, the more conditions are unmet."""


def drawn_cases(declaration: Declaration, seed: int) -> list[Case]:
    """As many as the quick tier lacks, or as many as could be found."""
    quick = Selection(layers=(declaration.layer,)).validation_cases()
    donors = [case for case in quick if 0 < case.size <= _MOST_ELEMENTS and not case.is_empty]
    distances: dict[Case, int] = {}
    for case in donors:
        distances[case] = declaration.distance(case)
        if list(distances.values()).count(0) == FEWEST_CASES:
            return []
    lacking = FEWEST_CASES - list(distances.values()).count(0)
    start = min(donors, key=distances.__getitem__)
    found, known = list[Case](), {case.id for case in quick}
    for number, case in enumerate(_walk(start, donors, declaration, random.Random(seed))):
        if number % _MOVES_BETWEEN_CASES == 0 and case.id not in known:
            known.add(case.id)
            found.append(case)
        if len(found) == lacking:
            break
    return found


def adapted(case: Case, donor: Case, takes: Callable[[Case], bool]) -> Case | None:
    """The case at its own size, with as few of the donor's types and options as get it taken."""

    def with_donors(names: Sequence[str]) -> Case | None:
        try:
            changed = case_of(replace(case, **{name: getattr(donor, name) for name in names}).id)
        except InputError:
            return None
        return changed if takes(changed) else None

    names = [word.field for word in case.WORDS if word.field not in case.SIZE_FIELDS]
    if not with_donors(names):
        return None
    for name in tuple(names):
        if with_donors(fewer := [each for each in names if each != name]):
            names = fewer
    return with_donors(names)


def _walk(
    case: Case, donors: Sequence[Case], declaration: Declaration, rng: random.Random
) -> Iterator[Case]:
    """Yields each step that lies within the declaration."""
    distance = declaration.distance(case)
    for _ in range(_MOST_STEPS):
        try:
            changed = case_of(varied(case, rng.choice(donors), declaration.literals, rng).id)
        except InputError:
            continue
        if changed.id == case.id or changed.is_empty or changed.size > _MOST_ELEMENTS:
            continue
        if (nearer := declaration.distance(changed)) <= distance:
            case, distance = changed, nearer
            if not distance:
                yield case


def varied(case: Case, donor: Case, literals: Sequence[object], rng: random.Random) -> Case:
    """The result may be malformed."""
    changes: dict[str, Any] = {}
    fields = [word.field for word in case.WORDS]
    for name in ("pattern", *fields):
        if rng.random() < min(0.3, _FIELDS_CHANGED / len(fields)):
            value = getattr(donor, name)
            if name == "shape":
                value = _varied_shape(case.shape, literals, rng)
            elif name == "n":
                value = _size(literals, rng)
            alike = [each for each in literals if type(each) is type(value)]
            changes[name] = rng.choice(alike) if alike and rng.random() < 0.5 else value
    return case.changed(changes)


def _varied_shape(shape: Shape, literals: Sequence[object], rng: random.Random) -> Shape:
    if not shape or rng.random() < 0.5:
        return tuple(_size(literals, rng) for _ in range(rng.randint(1, 5)))
    axis = rng.randrange(len(shape))
    return (*shape[:axis], _size(literals, rng), *shape[axis + 1 :])


def _size(literals: Sequence[object], rng: random.Random) -> int:
    named = [each for each in literals if type(each) is int and each > 0]
    if named and rng.random() < 0.5:
        return rng.choice(named) * rng.choice((1, 1, 2, 3, 5, 17))
    return rng.choice(_SIZES[: rng.choice((6, len(_SIZES)))])
