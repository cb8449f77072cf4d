"""Bar charts as data, which the page, the plots and the terminal each draw in their own way."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from suite.report.entrants import Entrant, Study
from suite.report.figures import Measurement, grouped
from suite.report.findings import severity
from suite.report.peers import Ratio, SideBySide, by_layer, mean_speed
from suite.report.text import shortened, times
from suite.runs.record import REGULAR_GROUP, Record, Verdict

FASTEST_PEER = "fastest peer"
CACHE_NOTE = "*: small enough for a cache, so no measure of the memory."
# Bars end here, so that one outlier does not flatten the rest.
_WIDEST_RATIO, _WIDEST_SHARE = 16, 1.5


@dataclass(frozen=True)
class Bar:
    value: float | None = None
    text: str = ""
    doubtful: bool = False  # drawn hollow


@dataclass(frozen=True)
class Line:
    section: str
    label: str
    bars: list[Bar]  # one for each column


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    columns: list[str]
    lines: list[Line]
    of_ratios: bool = False  # bars start at 1, on a logarithmic axis

    @property
    def caption(self) -> str:
        low, high = self._ends
        is_cut = any(not low <= value <= high for value in self._values)
        return self.note + " The longest bars are cut off; their figures are not." * is_cut

    @property
    def _values(self) -> list[float]:
        return [bar.value for line in self.lines for bar in line.bars if bar.value]

    @cached_property
    def _ends(self) -> tuple[float, float]:
        values = self._values
        if self.of_ratios:
            return max(min([0.8, *values]), 1 / _WIDEST_RATIO), min(
                max([2, *values]), _WIDEST_RATIO
            )
        return 0, min(max([1.05, *values]), _WIDEST_SHARE)

    def place_of(self, value: float) -> float:
        """From 0 to 1 along the axis."""
        low, high = self._ends
        value = min(max(value, low), high)
        return math.log(value / low, high / low) if self.of_ratios else value / high


def shares_by_layer(entrants: Sequence[Entrant], name_of: Callable[[Entrant], str]) -> Chart:
    entrants = [each for each in entrants if each.timed and each.study.benchmark.peak_gb_per_s]
    columns = []
    for entrant in entrants:
        benchmark = entrant.study.benchmark
        of_case, headlines = benchmark.of_case, benchmark.headlines
        columns.append(
            {name: of_case[each.case].get(entrant.impl) for name, each in headlines.items()}
        )
    lines = [
        Line("", layer, [_share(column.get(layer)) for column in columns])
        for layer in dict.fromkeys(layer for column in columns for layer in column)
    ]
    cached = any("*" in bar.text for line in lines for bar in line.bars)
    note = "Each layer's largest regular case. 1 is the device's best copy rate."
    names = [name_of(entrant) for entrant in entrants]
    notes = [note, *[CACHE_NOTE] * cached]
    doubts = {each.study.name: each.study.benchmark.peak_doubt for each in entrants}
    notes += [f"{name}: {doubt}" for name, doubt in doubts.items() if doubt]
    return Chart("Share of the peak by layer", " ".join(notes), names, lines)


def shares_by_case(study: Study) -> Chart:
    benchmark = study.benchmark
    of_case, labels = benchmark.of_case, benchmark.labels
    large = [each.record for each in benchmark.timed if each.fraction_of_peak]
    lines = [
        Line(group, case, [_share(of_case[case].get(label)) for label in labels])
        for group, case in _in_sections(large)
    ]
    note = "Every case that is too large for the cache. 1 is the device's best copy rate."
    note = f"{note} {benchmark.peak_doubt}".strip()
    return Chart("Share of the peak by case", note, labels, lines)


def ratios_by_case(peers: SideBySide) -> Chart:
    ratios = grouped(peers.ratios, lambda ratio: ratio.subject.record.case)
    untimed = grouped(peers.untimed, lambda each: each.record.case)
    lines = [
        Line(group, case, _ratio_bars(peers, ratios[case], untimed.get(case, [])))
        for group, case in _in_sections([ratio.subject.record for ratio in peers.ratios])
    ]
    return Chart(peers.title, peers.legend, _ratio_columns(peers), lines, of_ratios=True)


def ratios_by_layer(peers: SideBySide) -> Chart:
    untimed = grouped(peers.untimed, lambda each: each.record.layer)
    lines = [
        Line("", layer, _ratio_bars(peers, ratios, untimed.get(layer, [])))
        for layer, ratios in by_layer(peers.ratios).items()
    ]
    note = f"Geometric means of each layer's cases, with the worst verdict on them. {peers.legend}"
    return Chart(peers.title, note, _ratio_columns(peers), lines, of_ratios=True)


def leads_by_run(studies: Sequence[Study]) -> Chart:
    columns = {
        f"{study.name}: {shortened(study.peers.subject, 40)}": by_layer(fastest)
        for study in studies
        if study.peers and (fastest := study.peers.over_fastest_peer)
    }

    def bar(ratios: list[Ratio]) -> Bar:
        clocks = " and ".join(sorted({ratio.clock for ratio in ratios}))
        cached = " *" * any(ratio.subject.in_cache for ratio in ratios)
        return Bar(mean_speed(ratios), f"{times(mean_speed(ratios))} {clocks}{cached}")

    lines = [
        Line("", layer, [bar(each[layer]) if layer in each else Bar() for each in columns.values()])
        for layer in dict.fromkeys(layer for column in columns.values() for layer in column)
    ]
    cached = any("*" in each.text for line in lines for each in line.bars)
    note = "The geometric mean of each layer's cases, beside the clock that timed both sides."
    note += f" {CACHE_NOTE}" * cached
    return Chart("Speed over the fastest peer", note, list(columns), lines, of_ratios=True)


def _in_sections(records: list[Record]) -> list[tuple[str, str]]:
    """Groups and their cases: the regular ones first, and those of one layer together."""
    layers = list(dict.fromkeys(record.layer for record in records))
    groups = grouped(records, lambda record: record.group)
    return [
        (group, case)
        for group in sorted(groups, key=lambda group: group != REGULAR_GROUP)
        for case in dict.fromkeys(
            each.case for each in sorted(groups[group], key=lambda one: layers.index(one.layer))
        )
    ]


def _share(measured: Measurement | None) -> Bar:
    if measured is None:
        return Bar()
    if measured.share is None:
        return _without_time(measured.record.verdict)
    marks = " *" * measured.in_cache + " stand-in" * measured.is_stand_in
    return Bar(measured.share, f"{measured.share:.2f}{marks}", doubtful=bool(marks))


def _without_time(verdict: Verdict) -> Bar:
    return Bar(text=verdict.value) if verdict.fails() else Bar()


def _ratio_columns(peers: SideBySide) -> list[str]:
    return peers.others + [FASTEST_PEER] * _has_choice_of_peers(peers)


def _has_choice_of_peers(peers: SideBySide) -> bool:
    return len({ratio.other.record.impl for ratio in peers.ratios if ratio.is_over_peer}) > 1


def _ratio_bars(peers: SideBySide, ratios: list[Ratio], untimed: list[Measurement]) -> list[Bar]:
    bars = [
        _ratio_bar(
            peers,
            [ratio for ratio in ratios if ratio.other.record.impl == label],
            [each.record for each in untimed if each.record.impl == label],
        )
        for label in peers.others
    ]
    if _has_choice_of_peers(peers):
        cases = {ratio.subject.record.case for ratio in ratios}
        fastest = [each for each in peers.over_fastest_peer if each.subject.record.case in cases]
        bars.append(Bar(mean_speed(fastest), peers.figure(fastest)) if fastest else Bar())
    return bars


def _ratio_bar(peers: SideBySide, ratios: list[Ratio], untimed: list[Record]) -> Bar:
    # Stand-ins do other work, and stay out of a mean that has the real thing.
    ratios = [ratio for ratio in ratios if not ratio.other.is_stand_in] or ratios
    records = [*(ratio.other.record for ratio in ratios), *untimed]
    if not records:
        return Bar()
    verdict = max(records, key=severity).verdict
    if not ratios:
        return _without_time(verdict)
    stand_in = ratios[0].other.is_stand_in
    words = ["stand-in"] * stand_in + [verdict.value] * (verdict is not Verdict.UNSUPPORTED)
    text = f"{peers.figure(ratios)} {', '.join(words)}"
    return Bar(mean_speed(ratios), text, doubtful=stand_in or verdict.fails())
