"""Bar charts of speed ratios and of shares, for the page and the PNG files alike.

A share is a case's rate over the device's peak. `has_share` is false where a cache may inflate it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from suite.report import curves, peers, rates
from suite.report.columns import STAND_IN, WALL, WORST_FIRST, WRONG, WRONG_ELSEWHERE
from suite.report.results import ARITHMETIC, legend_names, on_one_clock, rows_of
from suite.report.text import shortened, times
from suite.runs.record import REGULAR_GROUP

# Bars end here, so that one outlier does not flatten the rest.
_MAX_RATIO, _MAX_SHARE = 16, 1.5
_GREY = "#b4bac2"  # for a result that counts in no rank or mean
_WRONG_ELSEWHERE_NOTE = f"{WRONG_ELSEWHERE}: it fails another case of that layer"


class Bar(NamedTuple):
    start: float  # from 0 to 1 along the axis
    end: float
    colour: str
    text: str


@dataclass(frozen=True)
class BarChart:
    title: str
    note: str
    # A row for each bar: section, label, column, value, text, and whether it `is_muted`.
    values: pd.DataFrame
    of_ratios: bool = False  # bars start at 1, on a logarithmic axis

    @property
    def caption(self) -> str:
        if self.values.value.dropna().between(*self._ends).all():
            return self.note
        return f"{self.note} The longest bars are cut off; their figures are not."

    @cached_property
    def columns(self) -> list[str]:
        return list(self.values.column.unique())

    @cached_property
    def rows(self) -> dict[tuple[str, str], dict[str, Bar]]:
        rows: dict[tuple[str, str], dict[str, Bar]] = {}  # by section and label, then by column
        base = self.position(1) if self.of_ratios else 0
        for entry in rows_of(self.values):
            tip = self.position(entry.value) if entry.value > 0 else base
            colour = curves.ORANGE if tip < base else curves.BLUE
            start, end = sorted([base, tip])
            bar = Bar(start, end, _GREY if entry.is_muted else colour, entry.text)
            rows.setdefault((entry.section, entry.label), {})[entry.column] = bar
        return rows

    def position(self, value: float) -> float:
        low, high = self._ends
        value = min(max(value, low), high)
        return math.log(value / low, high / low) if self.of_ratios else value / high

    @cached_property
    def _ends(self) -> tuple[float, float]:
        # The ends follow the values, within limits. The axis always includes 1, with some margin.
        values = self.values.value.dropna()
        if self.of_ratios:
            return max(min([0.8, *values]), 1 / _MAX_RATIO), min(max([2, *values]), _MAX_RATIO)
        return 0, min(max([1.05, *values]), _MAX_SHARE)


def shares_by_layer(results: pd.DataFrame, column: str) -> BarChart:
    """`column` is "run" or "impl": what the chart has a column for."""
    rows = rates.representatives(on_one_clock(results, "layer"))  # one clock for each layer
    rows = rows[rows.peak_gb_per_s.notna()]
    bars = _share_bars(rows).assign(section="", column=legend_names(rows, column))
    note = f"Each layer's largest regular case. {_share_note(rows)}"
    return BarChart("Share of the peak by layer", note, bars[bars.text != ""])  # no text, no bar


def shares_by_case(results: pd.DataFrame) -> BarChart:
    rows = on_one_clock(rates.layer_benchmarks(results), "layer")
    # A case keeps the rows of all implementations if any one of them has a share.
    rows = _by_group(rows[rows.case.isin(rows.case[rows.has_share])])
    any_is_arithmetic = rows.case.isin(rows.case[rows.bound == ARITHMETIC])
    label = rows.case.mask(any_is_arithmetic, rows.case + " (arithmetic)")
    bars = _share_bars(rows).assign(section=rows.group, label=label, column=rows.impl)
    note = f"Every case that a cache cannot speed up. {_share_note(rows)}"
    return BarChart("Share of the peak by case", note, bars[bars.text != ""])


def ratio_chart(ratios: pd.DataFrame, label: str) -> BarChart:
    """One run's `ratios_of` as bars. `label` names the column of row titles: "case" or "layer"."""
    # A wrong implementation has no ratio, but is kept so that its verdict is shown.
    ratios = ratios[ratios.is_compared & (ratios.ratio.notna() | ratios.other_verdict.isin(WRONG))]
    # A bar averages one row's ratios to one `other`. It uses stand-ins only if it has nothing else.
    is_stand_in = ratios.other_verdict == STAND_IN
    is_real_ratio = ratios.ratio.notna() & ~is_stand_in
    bar_has_real_ratio = is_real_ratio.groupby([ratios[label], ratios.other]).transform("any")
    rows = ratios[~(is_stand_in & bar_has_real_ratio)]
    peers_fastest_somewhere = set(rows[rows.fastest_peer].other)
    if len(peers_fastest_somewhere) > 1:  # then the best of them on each case gets a column too
        fastest = _over_fastest_peer(rows).assign(other="fastest peer")
        rows = pd.concat([rows, fastest], ignore_index=True)
    rows = _by_group(rows) if label == "case" else rows.assign(group="")
    subject = shortened(next(iter(ratios.impl), ""), 40)
    size_phrase = "small enough for a cache" if ratios.in_cache.any() else "too large for the cache"
    note = f"Above 1, {subject} is faster. {_clock_note(rows)}"
    if (rows.other_verdict != "exact").any():
        note += " The other's verdict is given unless it is exact."
    if label == "layer":
        note = f"The geometric mean of each layer's cases. {note}"
    if (rows.other_verdict == STAND_IN).any():
        note += " A stand-in is a runtime's nearest operator, and counts as no peer."
    if (rows.other_verdict == WRONG_ELSEWHERE).any():
        note += f" {_WRONG_ELSEWHERE_NOTE}, so it counts as no peer."
    if rows.other_is_chain.any():
        note += " chain: some run as several uncompiled operators in a row."
    bars = _ratio_bars(rows.assign(section=rows.group, label=rows[label], column=rows.other))
    title = f"Speed of {subject} over the others, on cases {size_phrase}"
    return BarChart(title, note, bars, of_ratios=True)


def peer_chart(ratios: pd.DataFrame) -> BarChart:
    rows = _over_fastest_peer(ratios)
    rows = rows.assign(section="", label=rows.layer, column=legend_names(rows, "run"))
    note = f"The geometric mean of each layer's cases. {_clock_note(rows)}"
    if rows.in_cache.any():
        note += " Where a run has no large case, its cases are small enough for a cache."
    return BarChart("Speed over the fastest peer", note, _ratio_bars(rows), of_ratios=True)


def _over_fastest_peer(ratios: pd.DataFrame) -> pd.DataFrame:
    rows = ratios[ratios.is_compared & ratios.fastest_peer & ~ratios.only_chains]
    # The peer differs from case to case, so these neutral values keep its marks off the bar.
    return rows.assign(other_verdict="exact", other_is_chain=False)


def _by_group(rows: pd.DataFrame) -> pd.DataFrame:
    """Sorts by benchmark group, the regular one first, and then by layer as first seen."""
    case_group = rows.groupby("case").group.transform("max")  # fills in rows whose group is ""
    rows = rows.assign(group=case_group)
    groups = [REGULAR_GROUP, *rows.group.unique()]
    rows = rows.assign(order=rows.group.map(groups.index), layer_order=pd.factorize(rows.layer)[0])
    return rows.sort_values(["order", "layer_order"], kind="stable")


def _share_note(rows: pd.DataFrame) -> str:
    """Explains the axis, and the marks such as "cache" and "w" that follow a bar's figure."""
    note = "1 is the device's best copy rate"
    if (rows.bound == ARITHMETIC).any():
        note += ", or its arithmetic peak for a product that arithmetic bounds"
    if (rows.is_timed & ~rows.has_share).any():
        note += ". cache: small enough for a cache, so no measure of the memory"
    if (rows.is_timed & rows.layer_fails).any():
        note += f". {_WRONG_ELSEWHERE_NOTE}"
    if len(clocks := rows.clock[rows.is_timed].unique()) > 1:
        note += ". w: the whole row is by the wall clock"
    elif len(clocks):
        note += f". All are by the {clocks[0]} clock"
    return f"{note}."


def _share_bars(rows: pd.DataFrame) -> pd.DataFrame:
    def text(row: Any) -> str:
        if not row.is_timed:
            return row.verdict if row.is_wrong else ""
        share = f"{row.share:.2f}" + (" w" if has_both_clocks and row.clock == WALL else "")
        if row.is_stand_in:
            return f"{share} {STAND_IN}"
        share += "" if row.has_share else " cache"
        return f"{share} {WRONG_ELSEWHERE}" if row.layer_fails else share

    has_both_clocks = rows.clock[rows.is_timed].nunique() > 1
    is_muted = ~rows.has_share | rows.is_stand_in | rows.layer_fails
    texts = [text(row) for row in rows_of(rows)]
    return rows.assign(value=rows.share, text=texts, is_muted=is_muted)


def _ratio_bars(rows: pd.DataFrame) -> pd.DataFrame:
    not_wrong = [verdict for verdict in WORST_FIRST if verdict not in WRONG]
    worst_first = [*WRONG, WRONG_ELSEWHERE, *not_wrong, STAND_IN]
    bars = rows.groupby(["section", "label", "column"], sort=False, as_index=False).agg(
        value=("ratio", peers.geometric_mean),
        verdict=("other_verdict", lambda verdicts: min(verdicts, key=worst_first.index)),
        clock=("clock", "max"),  # "wall" if any row has it, since it sorts after "device"
        is_chain=("other_is_chain", "any"),
    )

    def text(bar: Any) -> str:
        mark = " w" if bar.clock == WALL and rows.clock.nunique() > 1 else ""
        mark += " chain" if bar.is_chain else ""
        mark += "" if bar.verdict == "exact" else f" {bar.verdict}"
        return bar.verdict if math.isnan(bar.value) else times(bar.value) + mark

    texts = [text(bar) for bar in rows_of(bars)]
    return bars.assign(text=texts, is_muted=bars.verdict.isin([*WRONG, *peers.UNCOUNTED_VERDICTS]))


def _clock_note(rows: pd.DataFrame) -> str:
    if rows.clock.nunique() > 1:
        return "w: both sides by the wall clock. Unmarked: both by the device's."
    return f"Both sides are timed by the {rows.clock.max()} clock."
