"""What changed for one case between two runs."""

import enum
from collections.abc import Iterable

from suite.runs.record import Key, Record, Verdict


class Change(enum.Enum):
    NONE = "unchanged"
    STILL_FAILS = "still fails"
    BROKE = "broke"
    FIXED = "fixed"
    NO_LONGER_RUNS = "no longer runs"
    INCOMPARABLE = "new, or on other inputs"


def standing(records: Iterable[Record]) -> dict[Key, Record]:
    """For each case and implementation, the first of its worst rounds."""
    found: dict[Key, Record] = {}
    for record in records:
        key = record.key.in_any_round
        found[key] = max(found.get(key, record), record, key=gravity)
    return found


def gravity(record: Record) -> tuple[bool, ...]:
    """Greatest for the round that speaks for its case. A stand-in has a time and no verdict."""
    verdict = record.verdict
    return verdict.fails(), verdict.fails(exact=True), verdict is Verdict.EXACT, bool(record.timing)


def change_between(old: Record | None, new: Record | None, *, exact: bool = False) -> Change:
    if old is None or old.verdict is Verdict.UNSUPPORTED:
        return Change.INCOMPARABLE
    if new is None or new.verdict is Verdict.UNSUPPORTED:
        return Change.INCOMPARABLE if (new or old).is_empty else Change.NO_LONGER_RUNS
    # A crash leaves no digest.
    if old.input_digest and new.input_digest and old.input_digest != new.input_digest:
        return Change.INCOMPARABLE
    if new.fails(exact):
        return Change.BROKE if is_worse(old, new, exact=exact) else Change.STILL_FAILS
    return Change.FIXED if old.fails(exact) else Change.NONE


def is_worse(old: Record, new: Record, *, exact: bool) -> bool:
    """`new` fails. A wrong result is worse than one that failed only by --exact."""
    return not old.fails(exact) or (new.verdict.fails() and not old.verdict.fails())
