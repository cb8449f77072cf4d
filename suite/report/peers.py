"""The speed of one implementation over that of the others in the same run."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from suite.report.figures import BASELINE, OURS, Benchmark, Measurement, grouped, on_like_clocks
from suite.report.text import counted, shortened, times

WALL_MARK = "w"


@dataclass(frozen=True)
class Ratio:
    subject: Measurement
    other: Measurement
    clock: str
    subject_s: float
    other_s: float

    @property
    def speed(self) -> float:
        """Above 1, the subject is the faster."""
        return self.other_s / self.subject_s

    @property
    def is_over_peer(self) -> bool:
        ours = self.other.record.impl.partition(":")[0] in (OURS, BASELINE)
        return not ours and not self.other.is_stand_in


@dataclass(frozen=True)
class SideBySide:
    subject: str
    others: list[str]
    ratios: list[Ratio]
    untimed: list[Measurement]  # of the others, on the same cases
    in_cache: bool  # no case was too large for the cache, so the small ones stand here

    @cached_property
    def over_fastest_peer(self) -> list[Ratio]:
        peers = (ratio for ratio in self.ratios if ratio.is_over_peer)
        cases = grouped(peers, lambda ratio: ratio.subject.record.case)
        return [min(ratios, key=lambda ratio: ratio.speed) for ratios in cases.values()]

    @property
    def title(self) -> str:
        cases = "small enough for a cache" if self.in_cache else "too large for the cache"
        return f"Speed of {shortened(self.subject, 40)} over the others, on cases {cases}"

    @property
    def legend(self) -> str:
        walls = sum(ratio.clock == "wall" for ratio in self.ratios)
        clocks = f"{WALL_MARK}: both sides by the wall clock. Unmarked: both by the device's."
        if walls in (0, len(self.ratios)):
            clocks = f"Both sides are timed by the {'wall' if walls else 'device'} clock."
        stand_ins = any(ratio.other.is_stand_in for ratio in self.ratios)
        return (
            f"Above 1, {shortened(self.subject, 40)} is faster. {clocks}"
            + " No figure: unsupported."
            * any(not each.record.verdict.fails() for each in self.untimed)
            + " A stand-in is a runtime's nearest operator, and counts as no peer." * stand_ins
        )

    def figure(self, ratios: list[Ratio]) -> str:
        """The geometric mean, marked where the clocks need telling apart."""
        mixed = len({ratio.clock for ratio in self.ratios}) > 1
        on_wall = mixed and any(ratio.clock == "wall" for ratio in ratios)
        return times(mean_speed(ratios)) + f" {WALL_MARK}" * on_wall

    def stand_ins(self) -> list[str]:
        """What they are: a line for each implementation and layer."""
        records = (ratio.other.record for ratio in self.ratios if ratio.other.is_stand_in)
        details = {(record.impl, record.layer): record.headline for record in records}
        return [
            shortened(f"The stand-in of {impl} for {layer}: {detail}", 300)
            for (impl, layer), detail in details.items()
        ]

    def conclusion(self) -> list[str]:
        if not (fastest := self.over_fastest_peer):
            return []
        layer, ratios = min(by_layer(fastest).items(), key=lambda each: mean_speed(each[1]))
        worst = min(fastest, key=lambda ratio: ratio.speed)
        return [
            f"Over the fastest peer: {times(mean_speed(fastest))}, "
            f"the geometric mean of {counted(len(fastest), 'case')}.",
            f"Worst layer: {shortened(layer, 40)}, {times(mean_speed(ratios))}.",
            f"Worst case: {shortened(worst.subject.record.case, 100)}, "
            f"{times(worst.speed)} against {shortened(worst.other.record.impl, 40)}.",
        ]


def side_by_side(benchmark: Benchmark) -> SideBySide | None:
    if len(benchmark.labels) < 2:
        return None
    label, of_case = benchmark.labels[0], benchmark.of_case
    own = [each for each in benchmark.timed if each.record.impl == label and not each.is_stand_in]
    large = [each for each in own if not each.in_cache]
    ratios, untimed = [], []
    for subject in large or own:
        for other in of_case[subject.record.case].values():
            if other.record.timing is None:
                untimed.append(other)
            elif other is not subject:
                clock, seconds = on_like_clocks([subject.timing, other.timing])
                ratios.append(Ratio(subject, other, clock, *seconds))
    labels = dict.fromkeys(each.record.impl for each in benchmark.measurements)
    others = [each for each in labels if each != label]
    return SideBySide(label, others, ratios, untimed, not large) if ratios else None


def mean_speed(ratios: Iterable[Ratio]) -> float:
    return statistics.geometric_mean(ratio.speed for ratio in ratios)


def by_layer(ratios: Iterable[Ratio]) -> dict[str, list[Ratio]]:
    return grouped(ratios, lambda ratio: ratio.subject.record.layer)
