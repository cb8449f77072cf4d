"""The statistics: from each round's log time to the shift between two runs, with its variance.

A shift is the new log time minus the old.
Each round counts as one observation, because the samples within a round are not independent.
"""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import scipy  # type: ignore[import-untyped]  # loads its parts on first use; `stats` is slow

# Log times are indexed [case, run, round], the old run first. A missing round is NaN.
Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool]  # by case

# Shared cores may be this much slower for a whole run, which its rounds do not show.
HOST_MARGIN = math.log(1.08)
# The variance pooled from similar cases weighs at most this many degrees of freedom.
_MAX_POOLED_FREEDOM = 6
# One round says nothing about the noise, so that of a busy machine is assumed.
_SINGLE_ROUND_VARIANCE, _SINGLE_ROUND_FREEDOM = 0.3**2, 10
_MIN_VARIANCE = 0.005**2
# The part of a round's variance that is assumed common to all of its cases.
_COMMON_SHARE = 0.5


class Trimmed(NamedTuple):
    """Trimmed means with their winsorized sums of squares, as in Yuen's test. By [case, run]."""

    mean: Floats
    squares: Floats
    kept: Floats  # rounds


class Estimates(NamedTuple):
    """Log times, or for each case the new one minus the old, with their uncertainty."""

    mean: Floats
    variance: Floats
    freedom: Floats  # degrees of freedom

    def at(self, index: Any) -> "Estimates":
        return Estimates(self.mean[index], self.variance[index], self.freedom[index])


def trimmed(logs: Floats) -> Trimmed:
    """Disturbances only ever add time, so the slowest quarter of the rounds is trimmed."""
    rounds = np.isfinite(logs).sum(axis=-1, keepdims=True)
    kept = rounds - (rounds + 1) // 4
    ordered = np.sort(logs)
    mean = np.mean(ordered, axis=-1, where=np.arange(logs.shape[-1]) < kept)
    winsorized = np.minimum(logs, np.take_along_axis(ordered, kept - 1, axis=-1))
    return Trimmed(mean, np.nanvar(winsorized, axis=-1) * rounds[..., 0], kept[..., 0])


def estimates_of(logs: Floats, similar: Floats, case_counts: npt.ArrayLike = 1) -> Estimates:
    """Each log time by [case, run], with variance pooled across the `similar` cases.

    `case_counts` says of how many cases each row of `logs` is the median.
    """
    own, pool = trimmed(logs), trimmed(similar)
    pool_freedom = (pool.kept - 1).sum(axis=0)
    pooled = pool.squares.sum(axis=0) / np.maximum(pool_freedom, 1)
    # A median over several cases averages out the noise that they do not share.
    pooled = pooled * (_COMMON_SHARE + (1 - _COMMON_SHARE) / np.reshape(case_counts, (-1, 1)))
    # The pool includes the case itself, which must not count twice.
    weight = np.minimum(pool_freedom - (pool.kept - 1).max(axis=0), _MAX_POOLED_FREEDOM)
    freedom = own.kept - 1 + weight
    variance = (own.squares + pooled * weight) / np.maximum(freedom, 1)
    variance = np.maximum(variance, _MIN_VARIANCE) / own.kept
    variance = np.where(own.kept == 1, _SINGLE_ROUND_VARIANCE, variance)
    freedom = np.where(own.kept == 1, _SINGLE_ROUND_FREEDOM, freedom)
    return Estimates(own.mean, variance, freedom)


def shift_between(old: Estimates, new: Estimates) -> Estimates:
    """Welch's comparison."""
    total = old.variance + new.variance
    freedom = total**2 / (old.variance**2 / old.freedom + new.variance**2 / new.freedom)
    return Estimates(new.mean - old.mean, total, freedom)


def shifts_of(logs: Floats, similar: Floats, case_counts: npt.ArrayLike = 1) -> Estimates:
    both = estimates_of(logs, similar, case_counts)
    return shift_between(both.at(np.s_[:, 0]), both.at(np.s_[:, 1]))


def median_case(logs: Floats) -> Floats:
    """Several cases as one: in each round, the median of their times relative to the old run."""
    old = trimmed(logs).mean[:, :1, np.newaxis]
    with warnings.catch_warnings(action="ignore"):  # of rounds that no case has
        return np.asarray(np.nanmedian(logs - old, axis=0, keepdims=True) + np.median(old))


def without_common_noise(logs: Floats, controls: Floats) -> Floats:
    """A round that was slow for the control cases was slow for every case, so that is removed."""
    common = median_case(controls)
    return logs - np.nan_to_num(common - trimmed(common).mean[..., np.newaxis])


def between_run_variance(shifts: Estimates) -> float:
    """Noise that lasts a whole run, which no number of rounds would show.

    It is the scatter of the shifts beyond what their rounds explain, plus their median's error.
    """
    scatter = float(scipy.stats.median_abs_deviation(shifts.mean, scale="normal")) ** 2
    explained = float(np.median(shifts.variance))
    return max(scatter - explained, 0) + max(scatter, explained) / len(shifts.mean)


def ranks_with_ties(
    times: Floats, rounds: Floats, cases: Floats, case_count: int, is_apart: Mask
) -> npt.NDArray[np.int64]:
    """A new rank starts only where all before it are clearly faster than all after.

    `times` are indexed by rival and `rounds` by [rival, round]; both are totals over `case_count`
    cases. `cases`, by [case, rival, round], improve the estimate of the noise. `is_apart`, by
    [rival, rival], marks the pairs that were timed on the host's cores in different runs.
    """
    logs = estimates_of(np.log(rounds)[np.newaxis], np.log(cases), case_count).at(0)
    order = np.argsort(times, kind="stable")
    faster, slower = order[:, np.newaxis], order[np.newaxis]
    least_gap, _ = interval(shift_between(logs.at(faster), logs.at(slower)))
    is_clear = least_gap > np.where(is_apart[faster, slower], HOST_MARGIN, 0)
    # In order of speed: the rank that starts at each place, or 0 where the one before goes on.
    starts = [at + 1 if is_clear[:at, at:].all() else 0 for at in range(len(order))]
    return np.maximum.accumulate(starts)[np.argsort(order)]


def interval(shifts: Estimates) -> tuple[Floats, Floats]:
    """The 95% confidence interval, by Student's t distribution."""
    half = scipy.special.stdtrit(shifts.freedom, 0.975) * np.sqrt(shifts.variance)
    return shifts.mean - half, shifts.mean + half
