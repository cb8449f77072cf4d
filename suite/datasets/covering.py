"""Generates cases from axes, as a covering array with constraints.

A runtime picks a kernel by a case's path, and each kernel has its own clamp, zero points and
tail. So every path must meet every level of the other axes, on data where that level shows.

An *axis* is a choice, such as the type, and its *levels* are the alternatives. A *path* is a level
on each axis that selects a kernel. A *demand* lists axes whose levels must occur in all
combinations. A *base case* has its final sizes, but still the default options. A *row* is a case
together with the level of each axis that made it.
"""

import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, TypeAlias

from suite.datasets.case import Case

DATA = "data"  # the axis whose levels are patterns of values
# `Space.hidden` returns this sentinel for a case whose data are no fair test of any option.
EVERY_AXIS = ("every axis",)

Levels: TypeAlias = Mapping[str, Any]  # one level for each axis
Demand: TypeAlias = Mapping[str, Sequence[Hashable]]  # some levels for each of some axes


@dataclass(frozen=True)
class Space:
    """The axes along which one layer's cases vary, and how levels on them become a case."""

    axes: Demand  # all levels of each axis, with the default level first
    path: tuple[str, ...]  # the axes that together select a kernel
    size_axes: tuple[str, ...]  # the axes that the function `sizes` reads
    sizes: Callable[[Levels, Random], Case | None]  # makes a base case for these levels
    # Gives a base case the options and data of these levels, or None if they exclude each other.
    options: Callable[[Any, Levels], Case | None]
    fixed_by: Callable[[Any], Demand] = lambda case: {}  # the levels that suit a user's weights
    hidden: Callable[[Any], Collection[str]] = lambda case: ()  # gives the axes a case cannot test
    # Many runtimes support only these levels, so `on_paths` repeats its demands within them.
    usual: Demand = field(default_factory=dict)
    rare_data: Collection[Hashable] = ()  # DATA levels that need not meet every path
    further_demands: Sequence[Demand] = ()

    def on_paths(self) -> list[Demand]:
        """Pairs every path with each other axis: once with any options, once with usual ones."""
        common = [level for level in self.axes[DATA] if level not in self.rare_data]
        axes = {**self.axes, DATA: common}
        demands = [{name: axes[name] for name in (*self.path, axis)} for axis in self._off_the_path]
        usual_only = [{**demand, **self.usual} for demand in demands] if self.usual else []
        return [*usual_only, *demands]

    def pairs(self) -> list[Demand]:
        """The demands of the `quick` tier: those on paths, and all pairs of the other axes."""
        pairs = itertools.combinations(self._off_the_path, 2)
        other_pairs = [{name: self.axes[name] for name in names} for names in pairs]
        return [*self.on_paths(), *self.further_demands, *other_pairs]

    def triples(self) -> list[Demand]:
        """The demands of the `full` tier: all triples of axes, with the path as one axis."""
        combinations = [(*self.path, *two) for two in itertools.combinations(self._off_the_path, 2)]
        combinations += itertools.combinations(self._off_the_path, 3)
        return [{name: self.axes[name] for name in names} for names in combinations]

    def at(self, base_cases: Sequence[Case]) -> "Space":
        """This space at the sizes of `base_cases` only. Each of them counts as a path."""
        others = {name: levels for name, levels in self.axes.items() if name not in self.size_axes}
        return replace(
            self,
            axes={"base case": base_cases, **others},
            path=("base case", *(name for name in self.path if name in others)),
            size_axes=("base case",),
            sizes=lambda levels, rng: levels["base case"],
            further_demands=(),
        )

    def within(self, levels: Demand) -> "Space":
        """This space, with the named axes limited to the given levels."""

        def narrowed(demand: Demand) -> Demand:
            return {
                name: [level for level in listed if level in levels.get(name, listed)]
                for name, listed in demand.items()
            }

        return replace(
            self,
            axes=narrowed(self.axes),
            usual={name: kept for name, kept in narrowed(self.usual).items() if kept},
            further_demands=list(map(narrowed, self.further_demands)),
        )

    def case(self, levels: Levels, rng: Random) -> Case | None:
        base_case = self.sizes(levels, rng)
        return base_case and self.options(base_case, levels)

    @property
    def _off_the_path(self) -> list[str]:
        """The axes that select no kernel. DATA is first, as its many cases cover much else."""
        return [DATA, *(name for name in self.axes if name not in (*self.path, DATA))]


@dataclass(frozen=True)
class Row:
    levels: Levels
    case: Case


class _Goals:
    """The combinations of levels that one demand asks for, and that no row has covered yet."""

    def __init__(self, demand: Demand) -> None:
        self.names = tuple(demand)
        self.levels_in = operator.itemgetter(*self.names)
        self.uncovered = dict.fromkeys(itertools.product(*demand.values()))

    def can_be_met(self, hidden: Collection[str]) -> bool:
        """Whether a case counts for these goals, given the `hidden` axes that it cannot test."""
        if DATA in self.names:
            return True  # each pattern must run with each option, even if that has no effect
        return hidden != EVERY_AXIS and set(hidden).isdisjoint(self.names)


def cover(
    space: Space,
    demands: Iterable[Demand],
    existing_rows: Iterable[Row] = (),
    *,
    starts: Sequence[Levels] = (),
    accepts: Callable[[Case], bool] = lambda case: True,
    seed: int = 0,
) -> list[Row]:
    """Greedily builds rows that meet every feasible demand that `existing_rows` do not meet.

    A row starts as one of `starts` (by default the usual levels) with an uncovered combination put
    in. It then changes one axis at a time to cover more. `accepts` rejects unwanted cases.
    """
    rng, rows = Random(seed), list[Row]()
    all_goals = [_Goals(demand) for demand in demands]
    by_axis = {name: [goals for goals in all_goals if name in goals.names] for name in space.axes}
    starts = starts or [{name: levels[0] for name, levels in space.axes.items()}]

    def row_at(levels: Levels, goals: _Goals) -> Row | None:
        """The row at these levels; None if its case is invalid, unwanted or no test of `goals`."""
        case = space.case(levels, rng)
        if not case or not accepts(case):
            return None
        untested_axes = space.hidden(case)
        return Row(levels, case) if goals.can_be_met(untested_axes) else None

    def improved(row: Row, name: str, goals: _Goals) -> Row:
        """The row with axis `name` at the valid level that covers the most further goals."""
        hidden = space.hidden(row.case)
        unmet = [other for other in by_axis[name] if other.uncovered and other.can_be_met(hidden)]
        choices = [{**row.levels, name: level} for level in space.axes[name]]
        rng.shuffle(choices)
        choices.sort(
            key=lambda levels: -sum(other.levels_in(levels) in other.uncovered for other in unmet)
        )
        rows_best_first = (row if new == row.levels else row_at(new, goals) for new in choices)
        return next(filter(None, rows_best_first), row)  # lazy: stops at the first valid row

    def mark_covered(row: Row) -> None:
        hidden = space.hidden(row.case)
        for goals in all_goals:
            if goals.uncovered and goals.can_be_met(hidden):
                goals.uncovered.pop(goals.levels_in(row.levels), None)

    for row in existing_rows:
        mark_covered(row)
    for goals in all_goals:
        while goals.uncovered:
            combination, _ = goals.uncovered.popitem()
            wanted = dict(zip(goals.names, combination, strict=True))
            # A combination that no start can hold is taken to be infeasible, and is dropped.
            tries = (row_at({**start, **wanted}, goals) for start in starts)
            if new_row := next(filter(None, tries), None):
                for name in space.axes:
                    if name not in wanted:
                        new_row = improved(new_row, name, goals)
                mark_covered(new_row)
                rows.append(new_row)
    # Cases of one kind share their compiled kernels, so they run together, the small ones first.
    return sorted(rows, key=lambda row: (str(row.case.kind), math.prod(row.case.shape)))


def cases_at(space: Space, base_cases: Sequence[Case]) -> list[Case]:
    """Just enough cases for each base case to meet every option, as its sizes may be large."""
    space = space.at(base_cases)
    return cases_of(cover(space, space.on_paths()))


def cases_of(rows: Iterable[Row]) -> list[Case]:
    return [row.case for row in rows]
