"""From the rounds' log times to a shift and its uncertainty. The round is the unit of evidence."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats  # type: ignore[import-untyped]

# Like cases lend a case their variance, with the weight of at most so many degrees of freedom.
_MOST_BORROWED = 6
# One round tells nothing of the noise, so it is taken to be that of a busy machine.
_LONE_ROUND_VARIANCE, _LONE_ROUND_FREEDOM = 0.3**2, 10
_LEAST_VARIANCE = 0.005**2
# The share of a round's noise that cases which run one after another are taken to have in common.
_COMMON_SHARE = 0.5


@dataclass(frozen=True)
class Level:
    """A trimmed mean with its winsorized sum of squares, as in Yuen's test."""

    mean: float
    squares: float
    kept: int

    @property
    def freedom(self) -> int:
        return self.kept - 1


@dataclass(frozen=True)
class Noise:
    """A round's variance, as like cases show it."""

    variance: float
    freedom: int

    def of_median(self, cases: int) -> "Noise":
        return Noise(self.variance * (_COMMON_SHARE + (1 - _COMMON_SHARE) / cases), self.freedom)


@dataclass(frozen=True)
class Shift:
    """The new log time less the old."""

    size: float
    variance: float
    freedom: float

    def interval(self, confidence: float) -> tuple[float, float]:
        low, high = stats.t.interval(confidence, self.freedom, self.size, math.sqrt(self.variance))
        return float(low), float(high)

    def p_beyond(self, bound: float, more_variance: float) -> float:
        """The one-sided p-value of lying further from zero than `bound`, on its own side."""
        excess = (self.size - bound) * math.copysign(1, self.size)
        return float(stats.t.sf(excess / math.sqrt(self.variance + more_variance), self.freedom))


def level_of(logs: Collection[float]) -> Level:
    """Disturbances only ever add time, so the slowest quarter of the rounds is trimmed."""
    kept = sorted(logs)[: len(logs) - (len(logs) + 1) // 4]
    winsorized = [min(log, kept[-1]) for log in logs]
    centre = statistics.fmean(winsorized)
    return Level(statistics.fmean(kept), sum((log - centre) ** 2 for log in winsorized), len(kept))


def noise_of(levels: Sequence[Level]) -> Noise:
    freedom = sum(each.freedom for each in levels)
    # Less one case's worth: a case that stands alone has nobody to borrow from.
    others = freedom - max(each.freedom for each in levels)
    variance = sum(each.squares for each in levels) / max(freedom, 1)
    return Noise(variance, min(others, _MOST_BORROWED))


def shift_between(levels: Sequence[Level], noises: Sequence[Noise]) -> Shift:
    """Welch's comparison of the old level and the new."""
    sides = [_uncertainty(level, noise) for level, noise in zip(levels, noises, strict=True)]
    variance = sum(own for own, _ in sides)
    freedom = variance**2 / sum(own**2 / freedom for own, freedom in sides)
    return Shift(levels[1].mean - levels[0].mean, variance, freedom)


def unexplained_variance(shifts: Sequence[Shift]) -> float:
    """How far like cases' shifts scatter beyond what their rounds explain, and their median errs.

    That is the noise which lasts for a whole run, and which no number of rounds would show.
    """
    scatter = float(stats.median_abs_deviation([each.size for each in shifts], scale="normal")) ** 2
    explained = statistics.median(each.variance for each in shifts)
    return max(scatter - explained, 0) + max(scatter, explained) / len(shifts)


def corrected(p_values: Sequence[float]) -> list[float]:
    """Benjamini and Hochberg's. Where nothing changed, it bounds the chance of any alarm."""
    return (
        list(map(float, stats.false_discovery_control(np.array(p_values, float))))
        if p_values
        else []
    )


def _uncertainty(level: Level, noise: Noise) -> tuple[float, float]:
    if not level.freedom:
        return _LONE_ROUND_VARIANCE, _LONE_ROUND_FREEDOM
    freedom = level.freedom + noise.freedom
    variance = (level.squares + noise.variance * noise.freedom) / freedom
    return max(variance, _LEAST_VARIANCE) / level.kept, freedom
