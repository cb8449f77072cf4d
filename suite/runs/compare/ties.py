"""Ranks with ties, by the statistics that compare two runs."""

import numpy as np
import numpy.typing as npt
from scipy import stats  # type: ignore[import-untyped]

from suite.runs.compare.shifts import (
    CONFIDENCE,
    HOST_MARGIN,
    Floats,
    Mask,
    estimates_of,
    shift_between,
)


def ranks_with_ties(
    times: Floats, rounds: Floats, cases: Floats, case_count: int, is_apart: Mask
) -> npt.NDArray[np.int64]:
    """A new rank starts only where all before are clearly faster than all after.

    So any two with different ranks differ by more than their noise.

    `times` are by rival, and `rounds` by [rival, round]. Each stands for `case_count` cases.
    `cases`, by [case, rival, round], tell more of the noise. `is_apart`, by [rival, rival], marks
    the pairs that the host's cores timed in different runs.
    """
    logs = estimates_of(np.log(rounds)[np.newaxis], np.log(cases), case_count).at(0)
    order = np.argsort(times, kind="stable")
    faster, slower = order[:, np.newaxis], order[np.newaxis]
    shifts = shift_between(logs.at(faster), logs.at(slower))
    least, _ = stats.t.interval(CONFIDENCE, shifts.freedom, shifts.mean, shifts.variance**0.5)
    is_clear = least > HOST_MARGIN * is_apart[faster, slower]
    starts = [at + 1 if is_clear[:at, at:].all() else 0 for at in range(len(order))]
    return np.maximum.accumulate(starts)[np.argsort(order)]
