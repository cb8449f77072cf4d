"""Throughput and roofline plots, as labels and lines in pixels, for the page and the PNG files."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from suite.report.columns import WALL
from suite.report.contents import KINDS
from suite.report.rates import layer_benchmarks, sweeps
from suite.report.results import (
    ARITHMETIC,
    RUN_IMPL,
    SUBSTITUTE_PEAK,
    implementations,
    legend_names,
    on_one_clock,
)
from suite.report.text import shortened

Point = tuple[float, float]  # in pixels from the top left
INK, FAINT, RULE = "#1b1f24", "#4b535e", "#d5d9df"
BLUE, ORANGE = "#0072B2", "#D55E00"
# In pixels, so that a plot fits a phone. The frame leaves room for the axes' labels.
PLOT_WIDTH, PLOT_HEIGHT = 320, 272
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 314, 6, 236
_LABEL_WIDTH = 76  # of a peak's name
# A run that is this much slower than the fastest gets plots of its own, or all lines would be flat.
_MAX_SLOWDOWN_IN_PLOT = 16

ROOFLINE_NOTE = (
    "Each point is a product. Under a roof's slope memory bounds it, at the copy rate. "
    "Under the flat part arithmetic bounds it."
)


@dataclass(frozen=True)
class Label:
    x: float
    y: float  # of the baseline
    text: str
    anchor: str = "start"  # which part of the text is at x: "start", "middle" or "end"
    colour: str = FAINT
    size: int = 11
    is_bold: bool = False


@dataclass(frozen=True)
class Line:
    points: list[Point]
    colour: str = RULE
    width: float = 1  # 0 shows only the markers
    is_dashed: bool = False
    marker: int | None = None  # an index into MARKERS; drawn at every point
    tooltip: str = ""


def _outline(corners: int, degrees: float, notch_radius: float = 4) -> list[Point]:
    """A polygon around the origin. A smaller radius for every second corner makes it a star."""
    points = []
    for corner in range(corners):
        radius = notch_radius if corner % 2 else 4
        angle = math.radians(degrees + 360 * corner / corners)
        points.append((radius * math.sin(angle), -radius * math.cos(angle)))
    return points


# Each series has a colour that colour-blind readers can tell apart, and an outline of its own.
MARKERS = (
    (BLUE, _outline(12, 0)),  # circle
    (ORANGE, _outline(4, 45)),  # square
    ("#009E73", _outline(3, 0)),  # triangle
    ("#CC79A7", _outline(4, 0)),  # diamond
    ("#E69F00", _outline(3, 180)),
    ("#000000", _outline(3, 270)),
    ("#56B4E9", _outline(3, 90)),
    ("#7F3C8D", _outline(8, 0, notch_radius=1.5)),
    ("#8C6D31", _outline(8, 45, notch_radius=1.5)),
    ("#808080", _outline(10, 0, notch_radius=1.8)),
)


@dataclass(frozen=True)
class Axis:
    low: float  # the axis is logarithmic
    high: float

    def position(self, value: float) -> float:
        return math.log(value / self.low, self.high / self.low)  # from 0 to 1 along the axis

    def ticks(self, most: int) -> list[float]:
        """Round values along the axis, as closely spaced as `most` of them allow."""
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            values = (step * 10.0**power for power in powers for step in steps)
            ticks = [value for value in values if self.low <= value <= self.high]
            if len(ticks) <= most:
                return ticks
        return ticks[:: math.ceil(len(ticks) / most)]


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    series: dict[str, list[Point]]  # by their names in the legend
    limits: dict[str, list[Point]]  # the device's peaks, as dashed lines, by label

    @cached_property
    def y(self) -> Axis:
        values = [y for line in (*self.series.values(), *self.limits.values()) for _, y in line]
        headroom = max(1.25, (max(values) / min(values)) ** 0.08)  # for a label above the top point
        return Axis(min(values) / 1.25, max(values) * headroom)

    def pixels(self, points: Iterable[Point]) -> list[Point]:
        width, height = _RIGHT - _LEFT, _BOTTOM - _TOP
        positions = ((self.x.position(x), self.y.position(y)) for x, y in points)
        return [(_LEFT + width * across, _BOTTOM - height * up) for across, up in positions]


@dataclass(frozen=True)
class PlotGroup:
    title: str
    legend: list[str]  # the plots share it
    plots: list[Plot]
    axis_labels: str = "GB/s against the size of all tensors"
    is_roofline: bool = False

    def shapes(self, plot: Plot) -> Iterator[Label | Line]:
        for tick in plot.y.ticks(8):
            ((_, y),) = plot.pixels([(plot.x.low, tick)])
            yield Line([(_LEFT, y), (_RIGHT, y)])
            yield Label(_LEFT - 4, y + 4, _number_text(tick), "end")
        for tick in plot.x.ticks(4):
            ((x, _),) = plot.pixels([(tick, plot.y.low)])
            text = _number_text(tick) if self.is_roofline else _size_text(tick)
            yield Line([(x, _TOP), (x, _BOTTOM)])
            yield Label(x, _BOTTOM + 14, text, "end" if x > _RIGHT - 18 else "middle")
        yield Label((_LEFT + _RIGHT) / 2, _BOTTOM + 30, self.axis_labels, "middle")
        yield Line([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], FAINT)
        for label, points in plot.limits.items():
            line = plot.pixels(points)
            # The label stands before the flat part, where no point of a lower roof can cover it.
            flat_x, flat_y = line[-2]
            x, anchor = (flat_x, "end") if flat_x > _LEFT + _LABEL_WIDTH else (_LEFT + 4, "start")
            yield Line(line, FAINT, is_dashed=True)
            yield Label(x, flat_y - 4, shortened(label, 30), anchor)
        for name, points in plot.series.items():
            yield self._series(name, plot.pixels(points))

    def legend_key(self, name: str) -> list[Line]:
        """A line of 26 pixels, at y = 6, with one marker in its middle."""
        line, middle_point = self._series(name, [(0, 6), (26, 6)]), self._series(name, [(13, 6)])
        return [replace(line, marker=None), middle_point]

    def _series(self, name: str, points: list[Point]) -> Line:
        index = self.legend.index(name) % len(MARKERS)
        colour, _ = MARKERS[index]
        # A roofline's points are unrelated cases, so its line has a width of 0.
        return Line(points, colour, 0 if self.is_roofline else 1.7, marker=index, tooltip=name)


def throughput(results: pd.DataFrame, line_by: str) -> list[PlotGroup]:
    """A plot for each layer, with a line for each value of the column `line_by`: run or impl."""
    rows = sweeps(results)
    rows = rows[rows.is_timed & ~rows.is_stand_in & ~rows.layer_fails & (rows.gb_per_s > 0)]
    if rows.empty:
        return []
    sizes = rows.footprint_bytes.astype(float).clip(lower=1)
    rows = rows.assign(x=sizes, line=legend_names(rows, line_by))
    groups = [("", rows)] if line_by == "impl" else _runs_of_similar_speed(rows)
    # The plots with the most to compare come first.
    return [
        PlotGroup(title, list(part.line[implementations(part).index]), _throughput_plots(part))
        for title, part in sorted(groups, key=lambda group: -group[1].run.nunique())
    ]


def rooflines(results: pd.DataFrame) -> list[PlotGroup]:
    has_both_peaks = results.bound != ""  # `bound` is "memory", "arithmetic", or "" if unknown
    rows = layer_benchmarks(results[has_both_peaks & ~results.is_stand_in])
    # Products that a cache may speed up are dropped, unless a plot would then be empty.
    rows = rows.assign(is_cached=~rows.has_share)
    plot_has_only_cached = rows.groupby(RUN_IMPL).is_cached.transform("all")
    rows = rows[~rows.is_cached | plot_has_only_cached]
    if (rows := rows[rows.gb_per_s > 0]).empty:
        return []
    rows = on_one_clock(rows, RUN_IMPL)
    rows = rows.assign(x=rows.gop_per_s / rows.gb_per_s, label=rows.layer + ", " + rows.arithmetic)
    ridges = rows.peak_gop_per_s / rows.peak_gb_per_s  # where a roof's slope meets its flat part
    flat_end = ridges.max() * 4  # so that some of each flat part shows
    # The column "x" is operations per byte. Its axis has a margin of a factor of 2 at each end.
    x = Axis(min(rows.x.min(), ridges.min()) / 2, max(rows.x.max(), flat_end) * 2)
    plots = []
    for (run, impl), products in rows.groupby(RUN_IMPL, sort=False):
        copy_rate = products.peak_gb_per_s.max()
        peak_type = products.arithmetic.replace(SUBSTITUTE_PEAK)
        roofs = {  # each has three points: the slope's start, the ridge, the flat part's end
            f"{name} peak": [(x.low, x.low * copy_rate), (peak / copy_rate, peak), (x.high, peak)]
            for name, peak in products.groupby(peak_type).peak_gop_per_s.max().items()
        }
        series = {
            str(label): list(zip(points.x, points.gop_per_s, strict=True))
            for label, points in products.groupby("label")
        }
        plots.append(Plot(f"{run}: {impl}", x, series, roofs))
    axis_labels = "Gop/s against operations per byte"
    return [PlotGroup("", list(rows.label.unique()), plots, axis_labels, is_roofline=True)]


def _runs_of_similar_speed(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Splits the rows by kind of device, and sets much slower runs apart. Yields titles too."""
    # GB/s tell a device's speed only where memory sets the pace. A run without such a case, as a
    # small model's is, has no speed and stays with the fastest.
    streams = rows[rows.is_largest & ~rows.in_cache & (rows.bound != ARITHMETIC)]
    speed = rows.run.map(streams.groupby("run").gb_per_s.median()).astype(float)
    for kind, noun in KINDS.items():
        is_remaining, title = rows.kind == kind, f"{noun}s"
        while is_remaining.any():
            slowest_allowed = speed[is_remaining].max() / _MAX_SLOWDOWN_IN_PLOT
            is_taken = is_remaining & (speed.isna() | (speed >= slowest_allowed))
            yield title, rows[is_taken]
            is_remaining, title = is_remaining & ~is_taken, f"Much slower {noun}s"


def _throughput_plots(rows: pd.DataFrame) -> list[Plot]:
    x = Axis(rows.x.min() / 2, rows.x.max() * 2)  # bytes of all tensors, with a margin at each end
    plots = []
    for layer, points in on_one_clock(rows, "layer").groupby("layer", sort=False):
        peak = points.peak_gb_per_s.max() if rows.run.nunique() == 1 else math.nan
        limits = {"copy rate": [(x.low, peak), (x.high, peak)]} if peak > 0 else {}
        title = f"{layer}, wall clock" if (points.clock == WALL).any() else str(layer)
        lines = points.sort_values("x").groupby("line")
        series = {str(name): list(zip(line.x, line.gb_per_s, strict=True)) for name, line in lines}
        plots.append(Plot(title, x, series, limits))
    return plots


def _number_text(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1000:g}k" if value >= 10_000 else f"{value:,g}"


def _size_text(nbytes: float) -> str:
    # The 1e-9 keeps a rounding error from putting an exact power of 1000 into the unit below.
    power = min(max(int(math.log10(nbytes) + 1e-9) // 3, 0), 4)
    return f"{nbytes / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
