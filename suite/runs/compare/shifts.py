"""The statistics: from each round's log time to the shift between two runs, with its variance.

A shift is the new log time minus the old. "Freedom" is short for degrees of freedom.
Arrays of `logs` hold log times by [case, run, round], the old run first. A missing round is NaN.
Each round counts as one observation, because the samples within a round are not independent.
"""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import scipy  # type: ignore[import-untyped]  # loads its parts on first use; `stats` is slow

Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool]  # by case

# Other programs may slow the host's cores by 8% for a whole run, which its rounds do not show.
HOST_MARGIN = math.log(1.08)
# A case's variance is averaged with that of similar cases, which count as at most 6 more rounds.
_MAX_POOLED_FREEDOM = 6
# One round says nothing about the noise, so a busy machine's 30% is assumed, as if from 11 rounds.
_SINGLE_ROUND_VARIANCE, _SINGLE_ROUND_FREEDOM = 0.3**2, 10
_MIN_VARIANCE = 0.005**2  # a chosen floor: no timing is taken to be steadier than 0.5%
# The part of a round's variance that is assumed common to all of its cases.
_COMMON_SHARE = 0.5


class Trimmed(NamedTuple):
    """The statistics of Yuen's test, by [case, run]."""

    mean: Floats
    squares: Floats  # the sum of squared deviations from the mean, after winsorizing
    kept: Floats  # the number of rounds that are left after trimming


class Estimates(NamedTuple):
    """Log times, or for each case the new one minus the old, with their uncertainty."""

    mean: Floats
    variance: Floats
    freedom: Floats

    def at(self, index: Any) -> "Estimates":
        return Estimates(self.mean[index], self.variance[index], self.freedom[index])


def trimmed(logs: Floats) -> Trimmed:
    """Disturbances only ever add time, so the slowest quarter of the rounds is trimmed."""
    rounds = np.isfinite(logs).sum(axis=-1, keepdims=True)
    kept = rounds - (rounds + 1) // 4  # of 7 rounds 5 are kept, and of 2 rounds 1
    ordered = np.sort(logs)  # missing rounds, which are NaN, sort last
    mean = np.mean(ordered, axis=-1, where=np.arange(logs.shape[-1]) < kept)
    # Winsorizing gives each trimmed round the time of the slowest kept round.
    winsorized = np.minimum(logs, np.take_along_axis(ordered, kept - 1, axis=-1))
    return Trimmed(mean, squares=np.nanvar(winsorized, axis=-1) * rounds[..., 0], kept=kept[..., 0])


def estimates_of(logs: Floats, similar: Floats, case_counts: npt.ArrayLike = 1) -> Estimates:
    """Each log time by [case, run]. Its variance is a weighted mean of its own and `similar`'s."""
    case, pool = trimmed(logs), trimmed(similar)
    pool_freedom = (pool.kept - 1).sum(axis=0)
    pool_variance = pool.squares.sum(axis=0) / np.maximum(pool_freedom, 1)
    # A row is the median of n = `case_counts` cases: it has their common noise and 1/n of the rest.
    noise_share = _COMMON_SHARE + (1 - _COMMON_SHARE) / np.reshape(case_counts, (-1, 1))
    # The pool's weight is its freedom less the most that one case gave it, so none counts twice.
    borrowed_freedom = np.minimum(pool_freedom - (pool.kept - 1).max(axis=0), _MAX_POOLED_FREEDOM)
    borrowed_squares = pool_variance * noise_share * borrowed_freedom
    freedom = case.kept - 1 + borrowed_freedom
    round_variance = (case.squares + borrowed_squares) / np.maximum(freedom, 1)
    mean_variance = np.maximum(round_variance, _MIN_VARIANCE) / case.kept
    variance = np.where(case.kept == 1, _SINGLE_ROUND_VARIANCE, mean_variance)
    freedom = np.where(case.kept == 1, _SINGLE_ROUND_FREEDOM, freedom)
    return Estimates(case.mean, variance, freedom)


def shift_between(old: Estimates, new: Estimates) -> Estimates:
    total = old.variance + new.variance  # this is Welch's comparison
    freedom = total**2 / (old.variance**2 / old.freedom + new.variance**2 / new.freedom)
    return Estimates(new.mean - old.mean, total, freedom)


def shifts_of(logs: Floats, similar: Floats, case_counts: npt.ArrayLike = 1) -> Estimates:
    both = estimates_of(logs, similar, case_counts)
    return shift_between(both.at(np.s_[:, 0]), both.at(np.s_[:, 1]))


def median_case(logs: Floats) -> Floats:
    """Merges cases into one, by [1, run, round], taking each relative to its old mean log time."""
    old = trimmed(logs).mean[:, :1, np.newaxis]  # their median is added back, to give log times
    with warnings.catch_warnings(action="ignore"):  # of rounds that no case has
        return np.asarray(np.nanmedian(logs - old, axis=0, keepdims=True) + np.median(old))


def without_common_noise(logs: Floats, controls: Floats) -> Floats:
    """A round that was slow for the control cases was slow for every case, so that is removed."""
    common = median_case(controls)
    return logs - np.nan_to_num(common - trimmed(common).mean[..., np.newaxis])


def between_run_variance(shifts: Estimates) -> float:
    """The variance of noise that lasts a whole run, which no number of rounds would show."""
    scatter = float(scipy.stats.median_abs_deviation(shifts.mean, scale="normal")) ** 2
    explained = float(np.median(shifts.variance))
    # The scatter that the rounds' noise does not explain, plus the variance of the shifts' median.
    return max(scatter - explained, 0) + max(scatter, explained) / len(shifts.mean)


def ranks_with_ties(
    total_s: Floats, rounds_s: Floats, case_rounds_s: Floats, case_count: int, add_margin: Mask
) -> npt.NDArray[np.int64]:
    """Ranks rivals, as in 1, 1, 3. A new rank starts where all before are clearly faster.

    `total_s`, by rival, and `rounds_s`, by [rival, round], are totals over `case_count` cases.
    `case_rounds_s`, by [case, rival, round], improves the estimate of the noise. `add_margin`, by
    [rival, rival], marks the pairs whose gap must also exceed HOST_MARGIN.
    """
    as_one_case = np.log(rounds_s)[np.newaxis]  # the totals as one case, with rivals as its runs
    by_rival = estimates_of(as_one_case, np.log(case_rounds_s), case_count).at(0)
    order = np.argsort(total_s, kind="stable")
    faster, slower = order[:, np.newaxis], order[np.newaxis]  # broadcast to all pairs of rivals
    least_gap, _ = interval(shift_between(by_rival.at(faster), by_rival.at(slower)))
    # beats[i, j] says whether the i-th fastest rival clearly beats the j-th fastest.
    beats = least_gap > np.where(add_margin[faster, slower], HOST_MARGIN, 0)
    ranks = np.ones(len(order), np.int64)
    for place in range(1, len(order)):
        starts_new_rank = beats[:place, place:].all()  # all faster rivals beat all the rest
        ranks[order[place]] = place + 1 if starts_new_rank else ranks[order[place - 1]]
    return ranks


def interval(shifts: Estimates) -> tuple[Floats, Floats]:  # 95% confidence, by Student's t
    half = scipy.special.stdtrit(shifts.freedom, 0.975) * np.sqrt(shifts.variance)
    return shifts.mean - half, shifts.mean + half
