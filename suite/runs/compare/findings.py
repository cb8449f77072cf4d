"""One line of a comparison."""

import enum
from dataclasses import dataclass

from suite.runs.record import Key


class Outcome(enum.StrEnum):
    """In the order in which they are shown."""

    BROKE = "broke"
    NO_LONGER_RUNS = "no longer runs"
    SLOWER = "slower"
    UNFINISHED = "unfinished"
    FIXED = "fixed"
    NOW_RUNS = "now runs"
    NOW_PERMITTED = "exact to permitted"
    NOW_EXACT = "permitted to exact"
    FASTER = "faster"
    INCONCLUSIVE = "inconclusive"
    SAME_SPEED = "same speed"
    STILL_FAILS = "still fails"
    OTHER_INPUTS = "on different inputs"
    OTHER_CLOCKS = "on different clocks"
    ONLY_OLD = "only in old"
    ONLY_NEW = "only in new"

    @property
    def is_regression(self) -> bool:
        return self in (Outcome.BROKE, Outcome.NO_LONGER_RUNS, Outcome.SLOWER)


@dataclass(frozen=True)
class Speed:
    """Ratios are of the new time to the old."""

    old_s: float | None  # None for several cases taken together
    new_s: float | None
    ratio: float
    low: float  # these two bound the 95% confidence interval
    high: float
    drift: float  # as much of the ratio as may be the machine's doing
    p_value: float  # corrected for the number of tests


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    key: Key
    old: str = ""  # a verdict or a clock
    new: str = ""
    speed: Speed | None = None
    note: str = ""
