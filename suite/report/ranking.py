"""Ranks by time on the same cases. A wrong result gets none."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from suite.report.entrants import Entrant
from suite.report.figures import Measurement, on_like_clocks

WRONG, STAND_IN, UNSHARED, UNTIMED = "wrong result", "stand-in", "other cases", "not timed"
UNFINISHED = "unfinished"

# A case's id and the digest of its inputs.
Trial = tuple[str, str]


@dataclass(frozen=True)
class Place:
    rank: int | None = None
    seconds: float | None = None
    clock: str = ""
    why_unranked: str = ""


@dataclass(frozen=True)
class Contest:
    layer: str
    cases: list[str]
    clock: str  # of those who are ranked
    places: list[Place]  # one for each entrant. The time is the sum over the cases


@dataclass(frozen=True)
class Ranking:
    entrants: Sequence[Entrant]
    contests: list[Contest]
    overall_layers: list[str]
    overall: list[Place]  # the time is the geometric mean over those layers

    @property
    def order(self) -> list[int]:
        """The entrants' indices, the best first."""
        last = len(self.entrants) + 1
        return sorted(range(last - 1), key=lambda index: self.overall[index].rank or last)

    @property
    def left_out(self) -> list[Entrant]:
        """Those without an overall rank only because they ran other cases."""
        pairs = zip(self.entrants, self.overall, strict=True)
        return [entrant for entrant, place in pairs if place.why_unranked == UNSHARED]


def ranking_of(entrants: Sequence[Entrant]) -> Ranking:
    layers = dict.fromkeys(each.record.layer for entrant in entrants for each in entrant.timed)
    contests = [_contest(layer, entrants) for layer in layers]
    reasons = [_why_not_overall(each) for each in entrants]
    fields = [
        {index for index, place in enumerate(each.places) if place.rank and not reasons[index]}
        for each in contests
    ]
    widest: set[int] = max(fields, key=len, default=set())
    common = [each for each, field in zip(contests, fields, strict=True) if field >= widest]
    means = {
        index: statistics.geometric_mean(each.places[index].seconds or 0 for each in common)
        for index in widest
    }
    overall = [
        Place(_rank(index, means), means[index])
        if index in means
        else Place(why_unranked=reason or UNSHARED)
        for index, reason in enumerate(reasons)
    ]
    return Ranking(entrants, contests, [each.layer for each in common if widest], overall)


def _why_not_overall(entrant: Entrant) -> str:
    if any(entrant.failures(layer) for layer in entrant.verdicts):
        return WRONG
    if entrant.study.unjudged or entrant.study.run.unstarted_stages:
        return UNFINISHED
    if not entrant.timed:
        return UNTIMED
    return STAND_IN if all(each.is_stand_in for each in entrant.timed) else ""


def _contest(layer: str, entrants: Sequence[Entrant]) -> Contest:
    timed = [
        {
            (each.record.case, each.record.input_digest): each
            for each in entrant.timed
            if each.record.layer == layer
        }
        for entrant in entrants
    ]
    sound = {
        index: {trial: each for trial, each in timed[index].items() if not each.is_stand_in}
        for index, entrant in enumerate(entrants)
        if not entrant.failures(layer)
    }
    trials = _most_shared(list(sound.values())) or _most_shared(timed)
    ranked = [index for index, own in sound.items() if own.keys() >= set(trials)]
    clock, _ = on_like_clocks([timed[index][trial].timing for index in ranked for trial in trials])

    def time_of(index: int) -> tuple[float | None, str]:
        if not timed[index].keys() >= set(trials):
            return None, ""
        timings = [timed[index][trial].timing for trial in trials]
        if clock == "wall":
            return sum(timing.wall_s for timing in timings), clock
        own_clock, seconds = on_like_clocks(timings)
        return sum(seconds), own_clock

    sums = {index: time_of(index)[0] or 0.0 for index in ranked}
    if len(ranked) == 1 and sum(map(bool, sound.values())) > 1:
        sums = {}  # it has rivals, and met none of them

    def why_unranked(index: int) -> str:
        if index not in sound:
            return WRONG
        if not timed[index]:
            return UNTIMED
        stands_in = not sound[index] or (index not in ranked and time_of(index)[0])
        return STAND_IN if stands_in else UNSHARED

    places = [
        Place(_rank(index, sums), *time_of(index))
        if index in sums
        else Place(None, *time_of(index), why_unranked(index))
        for index in range(len(entrants))
    ]
    clock = clock if ranked else ""
    return Contest(layer, [case for case, _ in trials], clock, places)


def _most_shared(timed: list[dict[Trial, Measurement]]) -> list[Trial]:
    """All that is common to those who ran the most widely run case.

    So one run on other shapes or another seed loses its own rank, and takes no one else's.
    """
    holders = Counter(trial for own in timed for trial in own)
    sizes = {trial: each.timing.bytes for own in timed for trial, each in own.items()}
    widest = max(holders, key=lambda trial: (holders[trial], sizes[trial]), default=None)
    field = [own for own in timed if widest in own]
    return [trial for trial in holders if all(trial in own for own in field)]


def _rank(index: int, seconds: dict[int, float]) -> int:
    return 1 + sum(other < seconds[index] for other in seconds.values())
