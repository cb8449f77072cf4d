"""Plots on two logarithmic axes as data, which the page and the PNG files each draw."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from suite.report.rates import sweeps
from suite.report.results import implementations

# Colour-blind readers can tell these apart, and each has a marker of its own too.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"),
    *("#000000", "#56B4E9", "#7F3C8D", "#8C6D31", "#808080"),
)
# A throughput plot spans this factor, so that rates a third apart are clearly apart.
_RATE_SPAN = 30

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
    x_label: str = "size of all tensors"
    y_label: str = "GB/s"
    x_text: Callable[[float], str] = lambda value: _size_text(value)


def throughput(results: pd.DataFrame, line: str) -> list[PlotGroup]:
    """A plot for each layer. `line` is "run" or "impl": what it has a line for."""
    rows = sweeps(results)
    rows = rows[rows.is_timed & ~rows.is_stand_in & (rows.gb_per_s > 0)]
    rows = rows.assign(x=rows.footprint_bytes.astype(float).clip(lower=1)).sort_index()
    if rows.empty:
        return []
    legend = list(implementations(rows)[line])
    return [PlotGroup("", legend, _throughput_plots(rows, line))]


def _throughput_plots(rows: pd.DataFrame, line: str) -> list[Plot]:
    x = Axis(rows.x.min() / 2, rows.x.max() * 2)
    peak = rows.peak_gb_per_s.max() if rows.run.nunique() == 1 else math.nan
    limits = {"copy rate": [(x.low, peak), (x.high, peak)]} if peak > 0 else {}
    plots = []
    for layer, points in rows.groupby("layer", sort=False):
        lines = points.sort_values("x").groupby(line)
        top = max(points.gb_per_s.max(), peak)
        # Small cases only measure the launch, so they may fall below the axis. No line's end does.
        bottom = min(max(points.gb_per_s.min(), top / _RATE_SPAN), lines.gb_per_s.last().min())
        series = {str(name): list(zip(own.x, own.gb_per_s, strict=True)) for name, own in lines}
        plots.append(Plot(str(layer), x, Axis(bottom / 1.25, top * 1.25), series, limits))
    return plots


def _size_text(nbytes: float) -> str:
    power = min(max(int(math.log10(nbytes) + 1e-9) // 3, 0), 4)
    return f"{nbytes / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
