"""What a comparison can say of a case."""

import enum


class Outcome(enum.StrEnum):
    """In the order in which they are shown."""

    BROKE = "broke"
    NEW_FAILURE = "new failure"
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


REGRESSIONS = (Outcome.BROKE, Outcome.NEW_FAILURE, Outcome.NO_LONGER_RUNS, Outcome.SLOWER)
