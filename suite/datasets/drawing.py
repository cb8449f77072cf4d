"""Draws further cases for an implementation that takes only some of the built-in ones.

A layer with axes gets what its generator gives within the declaration. Where that is too little, a
random walk changes a few fields of a case at a time, and never moves away from the declaration.
Most new values come from built-in cases, so they are aimed as those are.
"""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

from suite.datasets.case import Case
from suite.datasets.covering import Demand, Levels, Row, Space, cases_of, cover
from suite.datasets.families import FAMILIES, case_of, quick_rows
from suite.datasets.selection import Selection, unique
from suite.errors import InputError
from suite.runs.evidence import FEWEST_CASES
from suite.tensor.types import Shape

_MOST_STEPS = 6000
_MOVES_BETWEEN_CASES = 6  # so that two drawn cases differ in most fields
_FIELDS_CHANGED = 3  # in a step, on average; more would rarely leave a well-formed case
_MOST_ELEMENTS = 1 << 20
_STARTS, _CLIMBS, _MOST_FORMS = 4, 2, 8
_SNAPPED_AXES = (-1, -2)
_SIZES = (1, 2, 3, 5, 7, 13, 16, 17, 31, 32, 33, 64, 67, 96, 128, 255, 256, 257, 1024, 1031, 4099)


class Declaration(Protocol):
    """What an implementation says that it takes of one layer."""

    layer: str
    literals: Sequence[object]  # the numbers and shapes in its conditions, which are worth trying

    def distance(self, case: Case) -> int:
        """0 for a case that it takes; otherwise more, the more conditions are unmet."""

    def may_take_other_sizes(self, case: Case) -> bool:
        """Whether it takes the case's types and options."""


def drawn_cases(declaration: Declaration, seed: int) -> list[Case]:
    """Those that the quick tier lacks, or as many as could be found."""
    quick = Selection(layers=(declaration.layer,)).validation_cases()
    if not (space := FAMILIES[declaration.layer].spaces.get(declaration.layer)):
        return _walked_cases(declaration, quick, seed)
    generated = _generated_cases(declaration, space, quick_rows(declaration.layer), seed)
    walked = _walked_cases(declaration, [*quick, *generated], seed)
    forms = list({case.shape: case for case in walked}.values())[:_MOST_FORMS]
    on_forms = _generated_cases(declaration, space.at(forms), [], seed) if forms else []
    known = {case.id for case in quick}
    return [case for case in unique([*generated, *walked, *on_forms]) if case.id not in known]


def _generated_cases(
    declaration: Declaration, space: Space, listed: Sequence[Row], seed: int
) -> list[Case]:
    """Every path meets every option, as far as the declaration allows."""
    rng = random.Random(seed)

    def distance(levels: Levels) -> float:
        case = space.case(levels, rng)
        return declaration.distance(_snapped(declaration, case)) if case else math.inf

    taken = [row for row in listed if not declaration.distance(row.case)]
    starts = [row.levels for row in rng.sample(taken, min(len(taken), _STARTS))]
    starts = starts or _climbed(space, distance, rng)

    @functools.cache
    def is_possible(name: str, level: Hashable) -> bool:
        """A level that no start can take would make each combination with it a vain search."""
        tries = [case for start in starts if (case := space.case({**start, name: level}, rng))]
        return not tries or any(taken_as_it_is(_snapped(declaration, case)) for case in tries)

    def narrowed(demand: Demand) -> Demand:
        return {
            name: [level for level in levels if is_possible(name, level)]
            for name, levels in demand.items()
        }

    names = tuple(dict.fromkeys((*space.size_axes, *space.path)))

    @functools.cache
    def form_at(*levels: Hashable) -> Case | None:
        """Fitting sizes to the declaration takes long, so each is drawn once."""
        wanted = dict(zip(names, levels, strict=True))
        tries = filter(None, (space.case({**start, **wanted}, rng) for start in starts))
        return next(filter(None, (taken_as_it_is(_snapped(declaration, c)) for c in tries)), None)

    def sizes(levels: Levels, rng: random.Random) -> Case | None:
        return space.sizes(levels, rng) and form_at(*(levels[name] for name in names))

    def taken_as_it_is(case: Case) -> Case | None:
        return None if declaration.distance(case) else case

    if not starts:
        return []
    demands = map(narrowed, replace(space, usual={}).pairs())
    fitted = replace(space, axes=narrowed(space.axes), sizes=sizes)
    return cases_of(cover(fitted, demands, taken, starts=starts, fit=taken_as_it_is, seed=seed))


def _climbed(space: Space, distance: Callable[[Levels], float], rng: random.Random) -> list[Levels]:
    """Levels that the declaration takes, found by changing one axis at a time."""
    found: list[Levels] = []
    for _ in range(_CLIMBS):
        levels: Levels = {name: own[0] for name, own in space.axes.items()}
        for name in [*space.axes] * 2:
            choices = [{**levels, name: level} for level in space.axes[name]]
            levels = min(rng.sample(choices, len(choices)), key=distance)
            if not distance(levels):
                found.append(levels)
                break
    return found


def _snapped(declaration: Declaration, case: Case) -> Case:
    """With K, N or the rows rounded up to a number in the declaration, where that helps."""
    units = sorted({unit for unit in declaration.literals if type(unit) is int and unit > 1})
    distance = declaration.distance(case)
    for _ in range(len(_SNAPPED_AXES) + 1):
        if not distance or not declaration.may_take_other_sizes(case):
            break
        nearer = (
            (other, found)
            for unit in units
            for other in _rounded_up(case, unit)
            if (found := declaration.distance(other)) < distance
        )
        if not (step := next(nearer, None)):
            break
        case, distance = step
    return case


def _rounded_up(case: Case, unit: int) -> Iterator[Case]:
    changes: list[dict[str, Any]] = []
    if (n := getattr(case, "n", 0)) % unit:
        changes.append({"n": n + -n % unit})
    for axis in _SNAPPED_AXES[: len(case.shape)]:
        sizes = list(case.shape)
        sizes[axis] += -sizes[axis] % unit
        changes += [{"shape": tuple(sizes)}] if sizes[axis] != case.shape[axis] else []
    for change in changes:
        with contextlib.suppress(InputError):
            if (other := case_of(case.changed(change).id)).size <= max(
                case.size * 2, _MOST_ELEMENTS
            ):
                yield other


def _walked_cases(declaration: Declaration, quick: Sequence[Case], seed: int) -> list[Case]:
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
