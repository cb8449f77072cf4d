"""Plots on two logarithmic axes as data, which the page and the PNG files each draw."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from suite.report.contents import KINDS
from suite.report.rates import layer_benchmarks, sweeps
from suite.report.results import PEAK_OF, RUN_IMPL, WALL, implementations, on_one_clock

# Colour-blind readers can tell these apart, and each has a marker of its own too.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"),
    *("#000000", "#56B4E9", "#7F3C8D", "#8C6D31", "#808080"),
)
# A throughput plot spans this factor, so that rates a third apart are clearly apart.
_RATE_SPAN = 30
# A run that is this much slower than the fastest gets plots of its own, for the same reason.
_RUN_SPAN = 16

ROOFLINE_NOTE = (
    "Each point is a product. Under a roof's slope memory bounds it, at the copy rate. "
    "Under the flat part arithmetic bounds it."
)

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    def position(self, value: float) -> float:
        """From 0 to 1."""
        return math.log(value / self.low, self.high / self.low)

    def ticks(self, most: int) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            values = (step * 10.0**power for power in powers for step in steps)
            if len(ticks := [each for each in values if self.low <= each <= self.high]) <= most:
                return ticks
        return ticks[:: math.ceil(len(ticks) / most)]


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: dict[str, list[Point]]  # by their names in the legend
    limits: dict[str, list[Point]] = field(default_factory=dict)  # dashed lines, by label


@dataclass(frozen=True)
class PlotGroup:
    """Plots that share a legend."""

    title: str
    legend: list[str]
    plots: list[Plot]
    is_roofline: bool = False  # its points are not joined

    @property
    def axis_labels(self) -> tuple[str, str]:
        if self.is_roofline:
            return "operations per byte", "Gop/s"
        return "size of all tensors", "GB/s"

    def x_text(self, value: float) -> str:
        return number_text(value) if self.is_roofline else _size_text(value)


def throughput(results: pd.DataFrame, line: str) -> list[PlotGroup]:
    """A plot for each layer. `line` is "run" or "impl": what it has a line for."""
    rows = sweeps(results)
    rows = rows[rows.is_timed & ~rows.is_stand_in & ~rows.layer_fails & (rows.gb_per_s > 0)]
    rows = rows.assign(x=rows.footprint_bytes.astype(float).clip(lower=1))
    if line == "impl":
        groups = [("", rows)] if len(rows) else []
    else:
        # The plots with the most to compare come first.
        groups = sorted(_runs_of_similar_speed(rows), key=lambda group: -group[1].run.nunique())
    return [
        PlotGroup(title, list(implementations(own)[line]), _throughput_plots(own, line))
        for title, own in groups
    ]


def rooflines(results: pd.DataFrame) -> list[PlotGroup]:
    """A plot for each run and implementation whose products have both peaks."""
    rows = layer_benchmarks(results[(results.bound != "") & ~results.is_stand_in])
    # A cache lifts a small product above the memory's roof, so it is shown only for want of others.
    rows = rows[rows.has_share | ~rows.groupby(RUN_IMPL).has_share.transform("any")]
    if (rows := rows[rows.gb_per_s > 0]).empty:
        return []
    rows = on_one_clock(rows, RUN_IMPL)
    rows = rows.assign(x=rows.gop_per_s / rows.gb_per_s, label=rows.layer + ", " + rows.arithmetic)
    ridges = rows.peak_gop_per_s / rows.peak_gb_per_s
    x = Axis(min(rows.x.min(), ridges.min()) / 2, max(rows.x.max(), ridges.max() * 4) * 2)
    plots = []
    for (run, impl), own in rows.groupby(RUN_IMPL, sort=False):
        copy, counts_against = own.peak_gb_per_s.max(), own.arithmetic.replace(PEAK_OF)
        roofs = {
            f"{name} peak": [(x.low, x.low * copy), (peak / copy, peak), (x.high, peak)]
            for name, peak in own.groupby(counts_against).peak_gop_per_s.max().items()
        }
        top = max(own.gop_per_s.max(), own.peak_gop_per_s.max())
        y = Axis(min(own.gop_per_s.min() / 1.5, x.low * copy), top * 2)
        series = {
            str(label): list(zip(points.x, points.gop_per_s, strict=True))
            for label, points in own.groupby("label")
        }
        plots.append(Plot(f"{run}: {impl}", x, y, series, roofs))
    return [PlotGroup("", list(rows.label.unique()), plots, is_roofline=True)]


def _runs_of_similar_speed(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    typical = rows[rows.is_largest].groupby("run").gb_per_s.median()
    speed = rows.run.map(typical).fillna(rows.gb_per_s.groupby(rows.run).transform("max"))
    for kind, noun in KINDS.items():
        is_left, title = rows.kind == kind, f"{noun}s"
        while is_left.any():
            is_taken = is_left & (speed * _RUN_SPAN >= speed[is_left].max())
            yield title, rows[is_taken]
            is_left, title = is_left & ~is_taken, f"Much slower {noun}s"


def _throughput_plots(rows: pd.DataFrame, line: str) -> list[Plot]:
    x = Axis(rows.x.min() / 2, rows.x.max() * 2)
    plots = []
    for layer, points in on_one_clock(rows, "layer").groupby("layer", sort=False):
        peak = points.peak_gb_per_s.max() if rows.run.nunique() == 1 else math.nan
        limits = {"copy rate": [(x.low, peak), (x.high, peak)]} if peak > 0 else {}
        title = f"{layer}, wall clock" if (points.clock == WALL).any() else str(layer)
        lines = points.sort_values("x").groupby(line)
        top = max(points.gb_per_s.max(), peak)
        bottom = points.gb_per_s.min()
        if lines.ngroups > 1:
            # Small cases only measure the launch, so they may be cut off. No line's end is.
            bottom = min(max(bottom, top / _RATE_SPAN), lines.gb_per_s.last().min())
        series = {str(name): list(zip(own.x, own.gb_per_s, strict=True)) for name, own in lines}
        label_room = max(1.25, (top / bottom) ** 0.08)
        plots.append(Plot(title, x, Axis(bottom / 1.25, top * label_room), series, limits))
    return plots


def number_text(value: float) -> str:
    """A tick's label, in at most five letters where it can be."""
    return f"{value / 1000:g}k" if value >= 10_000 else f"{value:,g}"


def _size_text(nbytes: float) -> str:
    power = min(max(int(math.log10(nbytes) + 1e-9) // 3, 0), 4)
    return f"{nbytes / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
