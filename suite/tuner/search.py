"""Coordinate descent over settings, and the test that a gain is more than noise."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from scipy.special import stdtrit  # type: ignore[import-untyped]

# A value for every setting.
Point: TypeAlias = Mapping[str, Any]
# The first point's time over the second's. Infinite if the first cannot be used.
Ratio: TypeAlias = Callable[[Point, Point], float]

# A smaller gain is not worth a change.
LEAST_SPEEDUP = 1.02
# A point that takes less than this times another's time is no slower.
_TIE = 1.01
# A shape of work is not searched if its default takes this many times the best time so far.
_MOST_BEHIND = 1.5
# A gain for a class does not count if any of its cases has a lower speedup than this.
_WORST_SPEEDUP = 0.95
_CONFIDENCE = 0.99


@dataclass(frozen=True)
class Grid:
    """The legal values within one shape of work."""

    values: Mapping[str, Sequence[Any]]
    default: Point

    def holds(self, point: Point) -> bool:
        return all(point.get(name) in legal for name, legal in self.values.items())

    def changed(self, point: Point) -> list[str]:
        """The settings that differ from their defaults."""
        return [name for name, value in self.default.items() if point[name] != value]

    def near_moves(self, point: Point) -> list[Point]:
        return [{name: value} for name in self.values for value in self._near(name, point[name])]

    def paired_moves(self, point: Point) -> list[Point]:
        """Two settings back to their defaults: each may be of no use without the other."""
        pairs = itertools.combinations(self.changed(point), 2)
        return [{name: self.default[name] for name in pair} for pair in pairs]

    def all_moves(self, point: Point) -> list[Point]:
        return [{name: value} for name, legal in self.values.items() for value in legal]

    def _near(self, name: str, value: Any) -> Sequence[Any]:
        """The values to try first: the default and both neighbours of a number, or all strings."""
        if any(isinstance(choice, str) for choice in self.values[name]):
            return self.values[name]
        ordered = sorted(self.values[name])
        place = ordered.index(value)
        return [self.default[name], *ordered[max(place - 1, 0) : place + 2]]


def leaders(start: Point, grids: Sequence[Grid], ratio: Ratio) -> Iterator[Point]:
    """Yields ever better points, so that the caller can stop at any time and take the last."""
    home = next(grid for grid in grids if grid.holds(start))
    starts = [(home, start), *((grid, grid.default) for grid in grids if grid is not home)]
    best = start
    for _, point in starts[1:]:
        if _beats(point, best, ratio):
            yield (best := point)
    # The grid whose starting point leads is searched first.
    for grid, point in sorted(starts, key=lambda pair: pair[1] is not best):
        if grid is home or ratio(point, best) < _MOST_BEHIND:
            for better in _descent(grid, point, ratio):
                if _is_step_forward(grid, better, best, ratio):
                    yield (best := better)


def _descent(grid: Grid, point: Point, ratio: Ratio) -> Iterator[Point]:
    """Makes one move at a time, until none helps.

    Near values of all settings come before far ones, since the time may end at any moment.
    """
    visited = [point]
    for moves_from in (grid.near_moves, grid.paired_moves, grid.all_moves):
        visited_before = 0
        while visited_before < len(visited):  # until a whole pass finds nothing better
            visited_before = len(visited)
            for move in moves_from(point):
                other = {**point, **move}
                if other not in visited and _is_step_forward(grid, other, point, ratio):
                    visited.append(other)
                    yield (point := other)


def _is_step_forward(grid: Grid, point: Point, other: Point, ratio: Ratio) -> bool:
    """Whether `point` is faster than `other`, or is as fast with fewer changed settings."""
    if grid.holds(other) and len(grid.changed(point)) < len(grid.changed(other)):
        return ratio(point, other) < _TIE
    return _beats(point, other, ratio)


def _beats(point: Point, other: Point, ratio: Ratio) -> bool:
    return ratio(point, other) * LEAST_SPEEDUP < 1


def speedup_of(rounds: Sequence[Sequence[float]]) -> float:
    """The mean speedup over all rounds, each of which has one for every case."""
    return statistics.geometric_mean(map(statistics.geometric_mean, rounds))


def is_clear_gain(rounds: Sequence[Sequence[float]]) -> bool:
    """A one-sided t-test on the rounds, each of which timed both sides one after the other."""
    logs = [math.log(statistics.geometric_mean(speedups)) for speedups in rounds]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    return (
        statistics.fmean(logs) > float(stdtrit(len(logs) - 1, _CONFIDENCE)) * error
        and speedup_of(rounds) >= LEAST_SPEEDUP
        and min(map(statistics.median, zip(*rounds, strict=True))) >= _WORST_SPEEDUP
    )
