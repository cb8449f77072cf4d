"""A record stores its causes as strings. They are parsed here, once, for the whole report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from suite.runs.record import LOST_INPUTS, NEVER_WRITTEN, NOT_FINITE, WRONG_VALUES, Record

_SYMPTOMS = (WRONG_VALUES, NOT_FINITE, NEVER_WRITTEN, LOST_INPUTS)
_EITHER = " | "  # the first release put this between rules that one case could not tell apart


@dataclass(frozen=True)
class ParsedCause:
    name: str  # such as "ties away from zero" or "wrong values: only the tail"
    # Such as "wrong values". It is set if the name says how an output is wrong, and not why.
    symptom: str = ""
    only_with: tuple[str, ...] = ()  # the traits that all cases with this cause have


def parsed_causes(records: Sequence[Record]) -> list[tuple[ParsedCause, ...]]:
    """One or more for each record. Of several possible rules, the commonest is taken."""
    mentions = Counter(
        (record.impl, _rule(name))
        for record in records
        for stored in record.causes
        for name in stored.split(_EITHER)
    )

    def parse(impl: str, stored: str) -> ParsedCause:
        name = max(stored.split(_EITHER), key=lambda name: mentions[impl, _rule(name)])
        symptom = name.partition(":")[0]
        return ParsedCause(name, symptom if symptom in _SYMPTOMS else "")

    return [
        tuple(parse(record.impl, stored) for stored in record.causes or ["no diagnosis"])
        for record in records
    ]


def _rule(name: str) -> str:
    return name.partition(", ")[0]
