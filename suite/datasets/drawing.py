"""Draws further cases for an implementation that supports only some of the built-in ones.

A layer that has a `Space` gets a covering array (see covering.py) within what the implementation
declares. If that gives too few cases, a random walk changes a few fields of a case at a time. New
values come from built-in cases, the *donors*, or from the declaration's *literals*, the numbers in
its conditions. A case's *distance* grows with its unmet conditions, and is 0 if it is supported.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from random import Random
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
_STARTS = 4  # supported combinations of levels from which a covering array grows
_START_SEARCHES = 2  # searches for such a combination, if the quick tier has none
_MOST_WALKED_SHAPES = 8  # shapes from the random walk that get a covering array of their own
_K_AND_M_AXES = (-1, -2)  # of a product's x
_SMALL_SIZES = (1, 2, 3, 5, 7, 13)
_SIZES = (*_SMALL_SIZES, 16, 17, 31, 32, 33, 64, 67, 96, 128, 255, 256, 257, 1024, 1031, 4099)


class Declaration(Protocol):  # what an implementation declares that it supports of one layer
    layer: str
    literals: Sequence[object]  # the numbers and shapes in its conditions, which are worth trying

    def distance(self, case: Case) -> int:
        """0 for a supported case. Otherwise it grows with the number of unmet conditions."""

    def may_take_other_sizes(self, case: Case) -> bool:
        """Whether the case's types and options are supported, whatever its sizes."""


def drawn_cases(declaration: Declaration, seed: int) -> list[Case]:
    """Supported cases to run in addition to the quick tier, as many as could be found."""
    quick = Selection(layers=(declaration.layer,)).validation_cases()
    if not (space := FAMILIES[declaration.layer].spaces.get(declaration.layer)):
        return _walked_cases(declaration, quick, seed)
    generated = _generated_cases(declaration, space, quick_rows(declaration.layer), seed)
    walked = _walked_cases(declaration, [*quick, *generated], seed)
    # The walk may find sizes that the axes lack, so some of its shapes get a covering array too.
    base_cases = list({case.shape: case for case in walked}.values())[:_MOST_WALKED_SHAPES]
    more = _generated_cases(declaration, space.at(base_cases), [], seed) if base_cases else []
    known = {case.id for case in quick}
    return [case for case in unique([*generated, *walked, *more]) if case.id not in known]


def _generated_cases(
    declaration: Declaration, space: Space, existing: Sequence[Row], seed: int
) -> list[Case]:
    """A covering array of the supported part of `space`, beyond the `existing` rows."""
    rng = Random(seed)
    supported_rows = [row for row in existing if declaration.distance(row.case) == 0]
    # A start is a level for each axis that gives a supported case. New rows are variations of one.
    starts = [row.levels for row in rng.sample(supported_rows, min(len(supported_rows), _STARTS))]
    if not starts:
        starts = _searched_starts(declaration, space, rng)
    if not starts:
        return []
    supported = _SupportedPart(declaration, space, starts, rng)
    # Demand every pair of supported levels. `usual` is emptied, as its extra demands only guess
    # what a runtime supports, and here the declaration says so.
    demands = map(supported.narrowed, replace(space, usual={}).pairs())
    space = replace(space, axes=supported.narrowed(space.axes), sizes=supported.base_case)
    rows = cover(space, demands, supported_rows, starts=starts, accepts=supported.holds, seed=seed)
    return cases_of(rows)


class _SupportedPart:
    """The part of a space that a declaration supports, found by varying the supported `starts`."""

    def __init__(self, declaration: Declaration, space: Space, starts: list[Levels], rng: Random):
        self._declaration, self._space, self._starts, self._rng = declaration, space, starts, rng
        self._may_support_cached = functools.cache(self._may_support)
        self._fit_case_cached = functools.cache(self._fit_case)

    def holds(self, case: Case) -> bool:
        return self._declaration.distance(case) == 0

    def narrowed(self, levels_by_axis: Demand) -> Demand:
        return {
            axis: [level for level in levels if self._may_support_cached(axis, level)]
            for axis, levels in levels_by_axis.items()
        }

    def base_case(self, levels: Levels, rng: Random) -> Case | None:
        """A supported base case. All levels that agree on the sizes and the path share one."""
        if self._space.sizes(levels, rng) is None:  # only asks whether the levels go together
            return None
        axes = (*self._space.size_axes, *self._space.path)
        return self._fit_case_cached(tuple((axis, levels[axis]) for axis in axes))

    def _may_support(self, axis: str, level: Hashable) -> bool:
        cases = list(self._varied_starts({axis: level}))
        if not cases:
            return True  # no start can hold this level, so nothing is known about it
        return any(self.holds(_with_sizes_fitted(self._declaration, case)) for case in cases)

    def _fit_case(self, levels: tuple[tuple[str, Hashable], ...]) -> Case | None:
        cases = self._varied_starts(dict(levels))
        fitted_cases = (_with_sizes_fitted(self._declaration, case) for case in cases)
        return next(filter(self.holds, fitted_cases), None)

    def _varied_starts(self, changes: Levels) -> Iterator[Case]:
        for start in self._starts:
            if case := self._space.case({**start, **changes}, self._rng):
                yield case


def _searched_starts(declaration: Declaration, space: Space, rng: Random) -> list[Levels]:
    """Supported levels, found by hill climbing from the usual ones, one axis at a time."""

    def distance(levels: Levels) -> float:
        case = space.case(levels, rng)
        return declaration.distance(_with_sizes_fitted(declaration, case)) if case else math.inf

    found: list[Levels] = []
    for _ in range(_START_SEARCHES):
        levels: Levels = {name: usual for name, (usual, *_) in space.axes.items()}
        for name in [*space.axes] * 2:  # twice, as one axis's best level depends on others
            choices = [{**levels, name: level} for level in space.axes[name]]
            levels = min(rng.sample(choices, len(choices)), key=distance)  # shuffled, to break ties
            if distance(levels) == 0:
                found.append(levels)
                break
    return found


def _with_sizes_fitted(declaration: Declaration, case: Case) -> Case:
    """The case with K, N or its rows rounded up to multiples of declared numbers, if that helps."""
    units = sorted({unit for unit in declaration.literals if type(unit) is int and unit > 1})
    for _ in range(len(_K_AND_M_AXES) + 1):  # once for each of those axes, and once for N
        distance = declaration.distance(case)
        if distance == 0 or not declaration.may_take_other_sizes(case):
            break
        rounded = (other for unit in units for other in _rounded_up(case, unit))
        nearer = next((other for other in rounded if declaration.distance(other) < distance), None)
        if not nearer:
            break
        case = nearer
    return case


def _rounded_up(case: Case, unit: int) -> Iterator[Case]:
    """The case with N, K or its rows rounded up to a multiple of `unit`, one at a time."""
    changes: list[dict[str, Any]] = []
    if (n := getattr(case, "n", 0)) % unit:
        changes.append({"n": math.ceil(n / unit) * unit})
    for axis in _K_AND_M_AXES[: len(case.shape)]:  # a vector has K only
        sizes = list(case.shape)
        sizes[axis] = math.ceil(sizes[axis] / unit) * unit
        if sizes[axis] != case.shape[axis]:
            changes.append({"shape": tuple(sizes)})
    for change in changes:
        other = _if_valid(case.changed(change))
        if other and other.size <= max(case.size * 2, _MOST_ELEMENTS):
            yield other


def _if_valid(case: Case) -> Case | None:
    """The case, or None if it is invalid. Parsing its id runs every check."""
    try:
        return case_of(case.id)
    except InputError:
        return None


def _walked_cases(declaration: Declaration, quick: Sequence[Case], seed: int) -> list[Case]:
    """Cases from a random walk, until they and the supported donors number FEWEST_CASES."""
    # `size` is that of the largest tensor, while `is_empty` looks only at the outputs.
    donors = [case for case in quick if 0 < case.size <= _MOST_ELEMENTS and not case.is_empty]
    distances, still_needed = dict[Case, int](), FEWEST_CASES
    for case in donors:
        distances[case] = declaration.distance(case)
        if distances[case] == 0:
            still_needed -= 1
        if still_needed == 0:
            return []  # enough built-in cases are supported
    start = min(donors, key=distances.__getitem__)
    found, known = list[Case](), {case.id for case in quick}
    for number, case in enumerate(_walk(start, donors, declaration, Random(seed))):
        if number % _MOVES_BETWEEN_CASES == 0 and case.id not in known:
            known.add(case.id)
            found.append(case)
        if len(found) == still_needed:
            break
    return found


def adapted(case: Case, donor: Case, takes: Callable[[Case], bool]) -> Case | None:
    """The case at its own size, with only those of the donor's options that `takes` requires."""

    def with_donor_fields(names: Sequence[str]) -> Case | None:
        changed = _if_valid(replace(case, **{name: getattr(donor, name) for name in names}))
        return changed if changed and takes(changed) else None

    names = [word.field for word in case.WORDS if word.field not in case.SIZE_FIELDS]
    if not with_donor_fields(names):
        return None
    for name in tuple(names):  # drops each of the donor's options that is not needed
        if with_donor_fields(fewer := [other for other in names if other != name]):
            names = fewer
    return with_donor_fields(names)


def _walk(
    case: Case, donors: Sequence[Case], declaration: Declaration, rng: Random
) -> Iterator[Case]:
    """Walks randomly towards the declaration, and yields every supported case on the way."""
    distance = declaration.distance(case)
    for _ in range(_MOST_STEPS):
        candidate = _if_valid(varied(case, rng.choice(donors), declaration.literals, rng))
        fits = candidate and not candidate.is_empty and candidate.size <= _MOST_ELEMENTS
        if not (candidate and fits) or candidate.id == case.id:  # invalid, ill-sized or unchanged
            continue
        if (new_distance := declaration.distance(candidate)) <= distance:
            case, distance = candidate, new_distance
            if not distance:
                yield case


def varied(case: Case, donor: Case, literals: Sequence[object], rng: Random) -> Case:
    """The case with a few fields taken from the donor or the literals. It may be invalid."""
    changes: dict[str, Any] = {}
    fields = [word.field for word in case.WORDS]
    chance_of_change = min(0.3, _FIELDS_CHANGED / len(fields))
    for name in ("pattern", *fields):
        if rng.random() < chance_of_change:
            if name == "shape":
                changes[name] = _varied_shape(case.shape, literals, rng)
            elif name == "n":  # the count of a product's output channels
                changes[name] = _size(literals, rng)
            else:
                changes[name] = getattr(donor, name)
            same_type = [literal for literal in literals if type(literal) is type(changes[name])]
            if same_type and rng.random() < 0.5:  # half of the time, a literal is tried instead
                changes[name] = rng.choice(same_type)
    return case.changed(changes)


def _varied_shape(shape: Shape, literals: Sequence[object], rng: Random) -> Shape:
    if not shape or rng.random() < 0.5:
        return tuple(_size(literals, rng) for _ in range(rng.randint(1, 5)))
    axis = rng.randrange(len(shape))
    return (*shape[:axis], _size(literals, rng), *shape[axis + 1 :])


def _size(literals: Sequence[object], rng: Random) -> int:
    """A random size: often a multiple of a declared number, and otherwise most likely small."""
    declared_sizes = [literal for literal in literals if type(literal) is int and literal > 0]
    if declared_sizes and rng.random() < 0.5:
        return rng.choice(declared_sizes) * rng.choice((1, 1, 2, 3, 5, 17))  # arbitrary factors
    return rng.choice(rng.choice((_SMALL_SIZES, _SIZES)))
