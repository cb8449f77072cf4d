"""What changed for one case between two runs."""

import enum
from collections.abc import Iterable

from suite.runs.record import Key, Record, Verdict


class Change(enum.StrEnum):
    """In the order in which `clquant compare` lists them. See docs/comparing.md."""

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
    # These two are never listed.
    NONE = "unchanged"
    INCOMPARABLE = "new, or on other inputs"


def worst_rounds(records: Iterable[Record]) -> dict[Key, Record]:
    worst: dict[Key, Record] = {}
    for record in records:
        key = record.key.in_any_round
        worst[key] = max(worst.get(key, record), record, key=severity)
    return worst


def severity(record: Record) -> tuple[bool, ...]:
    """A key by which `max` picks the worst round: wrong, else permitted, else exact, else timed."""
    verdict = record.verdict
    is_permitted, is_exact = verdict is Verdict.PERMITTED, verdict is Verdict.EXACT
    return verdict.fails(), is_permitted, is_exact, bool(record.timing)


def change_between(old: Record | None, new: Record | None, *, exact: bool = False) -> Change:
    """How one case's verdict changed. None stands for a run that has no record of the case."""
    if old is None or old.verdict is Verdict.UNSUPPORTED:
        return Change.INCOMPARABLE
    if new is None or new.verdict is Verdict.UNSUPPORTED:  # no loss, if the case has no output
        return Change.INCOMPARABLE if (new or old).is_empty else Change.NO_LONGER_RUNS
    # Inputs are known to differ only if both records have a digest. A crash leaves none.
    if old.input_digest and new.input_digest and old.input_digest != new.input_digest:
        return Change.INCOMPARABLE
    if new.fails(exact):
        return Change.BROKE if is_worse(old, new, exact=exact) else Change.STILL_FAILS
    return Change.FIXED if old.fails(exact) else Change.NONE


def is_worse(old: Record, new: Record, *, exact: bool) -> bool:
    """A failing `new` is worse if `old` passed, or failed only by --exact while `new` is wrong."""
    became_wrong = new.verdict.fails() and not old.verdict.fails()  # both without --exact
    return became_wrong or not old.fails(exact)
