"""Coordinate descent over settings, and the test that a gain is more than noise.

A *point* has a value for every setting. `ratio(a, b)` is a's time over b's. Each shape of work,
such as "cpu" or "gpu", has its own settings, and so its own *grid* of legal values.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from scipy.special import stdtrit  # type: ignore[import-untyped]

Point: TypeAlias = Mapping[str, Any]
Ratio: TypeAlias = Callable[[Point, Point], float]  # infinite if the first point cannot be used

LEAST_SPEEDUP = 1.02  # a smaller gain is not worth a change
_TIE_RATIO = 1.01  # below this ratio, a point counts as no slower
_HOPELESS_RATIO = 1.5  # a grid is not searched if its default is this much slower than the best
_WORST_SPEEDUP = 0.95  # a gain does not count if any one case has a lower speedup
_CONFIDENCE = 0.99


@dataclass(frozen=True)
class Grid:
    values: Mapping[str, Sequence[Any]]
    default: Point

    def holds(self, point: Point) -> bool:
        return all(point.get(name) in legal for name, legal in self.values.items())

    def changed(self, point: Point) -> list[str]:
        """The settings that differ from their defaults."""
        return [name for name, value in self.default.items() if point[name] != value]

    def near_moves(self, point: Point) -> list[Point]:  # a move holds only the settings to change
        return [{name: value} for name in self.values for value in self._near(name, point[name])]

    def paired_moves(self, point: Point) -> list[Point]:
        """Moves that reset two settings at once, since resetting either alone may gain nothing."""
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
    start_grid = next(grid for grid in grids if grid.holds(start))
    other_grids = [grid for grid in grids if grid is not start_grid]
    best, best_grid = start, start_grid
    for grid in other_grids:  # first see whether another grid's default beats the start
        if _is_faster(grid.default, best, ratio):
            best, best_grid = grid.default, grid
            yield best
    remaining_grids = [grid for grid in (start_grid, *other_grids) if grid is not best_grid]
    for grid in (best_grid, *remaining_grids):  # then search each grid, the leading one first
        if grid is not start_grid and ratio(grid.default, best) >= _HOPELESS_RATIO:
            continue  # its default is far too slow; only the start's grid is always searched
        origin = start if grid is start_grid else grid.default
        for candidate in _descend(grid, origin, ratio):
            if _is_faster_or_simpler(grid, candidate, best, ratio):
                best = candidate
                yield best


def _descend(grid: Grid, best: Point, ratio: Ratio) -> Iterator[Point]:
    """Makes one move at a time until none helps. Near values go first, as the time may run out."""
    accepted = [best]  # none is accepted twice, so ties cannot lead in a circle
    for moves_from in (grid.near_moves, grid.paired_moves, grid.all_moves):
        has_improved = True
        while has_improved:
            has_improved = False
            for move in moves_from(best):
                point = {**best, **move}
                if point not in accepted and _is_faster_or_simpler(grid, point, best, ratio):
                    best, has_improved = point, True
                    accepted.append(best)
                    yield best


def _is_faster_or_simpler(grid: Grid, point: Point, best: Point, ratio: Ratio) -> bool:
    """Whether `point` is faster than `best`, or is as fast with fewer changed settings."""
    is_same_grid = grid.holds(best)  # changed settings can be counted only within one grid
    if is_same_grid and len(grid.changed(point)) < len(grid.changed(best)):
        return ratio(point, best) < _TIE_RATIO
    return _is_faster(point, best, ratio)


def _is_faster(point: Point, other: Point, ratio: Ratio) -> bool:
    return ratio(point, other) * LEAST_SPEEDUP < 1


def speedup_of(rounds: Sequence[Sequence[float]]) -> float:
    return statistics.geometric_mean(map(statistics.geometric_mean, rounds))  # rounds[round][case]


def is_clear_gain(rounds: Sequence[Sequence[float]]) -> bool:
    """Whether the speedups, by round and case, pass a one-sided t-test and are large enough."""
    logs = [math.log(statistics.geometric_mean(speedups)) for speedups in rounds]
    standard_error = statistics.stdev(logs) / math.sqrt(len(logs))
    critical_t = float(stdtrit(len(logs) - 1, _CONFIDENCE))  # the quantile of Student's t
    is_significant = statistics.fmean(logs) > critical_t * standard_error
    on_worst_case = min(statistics.median(of_case) for of_case in zip(*rounds, strict=True))
    is_large_enough = speedup_of(rounds) >= LEAST_SPEEDUP and on_worst_case >= _WORST_SPEEDUP
    return is_significant and is_large_enough
