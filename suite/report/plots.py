"""The PNG files. Their margins are set in inches, since a layout engine takes seconds."""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from suite.report.charts import Chart
from suite.report.curves import COLOURS, Plot, PlotGroup, number_text
from suite.report.overview import FAIL, PASS, RunStatus
from suite.report.results import UNFINISHED
from suite.report.text import one_line, shortened

_MARKERS = "os^Dv<>PX*"
_STATES = {PASS: ("✓", "#14632e"), FAIL: ("✗", "#a31b0b"), UNFINISHED: ("?", "#6b4700")}
_DPI = 100
_MAX_COLUMNS, _MAX_ROWS = 5, 120
# In inches.
_ROW, _LETTER, _BAR_COLUMN, _PLOT_WIDTH, _PLOT_HEIGHT = 0.19, 0.068, 2.0, 3.2, 2.7


@contextlib.contextmanager
def _plain_text() -> Iterator[None]:
    """Names come from drivers and users: a dollar starts no formula, and any letter may occur."""
    with mpl.rc_context({"text.parse_math": False, "font.size": 8.5}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@_plain_text()
def plots_png(title: str, note: str, groups: Sequence[PlotGroup]) -> bytes:
    across = min(4, max(len(group.plots) for group in groups))
    width = max(across * _PLOT_WIDTH + 0.3, 7.5)
    step = (width - 0.3) / across
    notes = _wrapped(note, width)
    legends = [_legend_shape(group, width) for group in groups]
    heights = [
        0.25 + 0.2 * rows + _PLOT_HEIGHT * math.ceil(len(group.plots) / across)
        for group, (rows, _) in zip(groups, legends, strict=True)
    ]
    top = 0.4 + 0.16 * len(notes)
    figure = Figure((width, height := top + sum(heights)))
    for group, (rows, columns), own_height in zip(groups, legends, heights, strict=True):
        handles = [Line2D([], [], **_style(group, at)) for at in range(len(group.legend))]
        figure.legend(
            handles,
            # A label that starts with an underscore would be left out.
            [f" {shortened(name, 60)}" for name in group.legend],
            loc="upper left",
            bbox_to_anchor=(0.1 / width, 1 - top / height),
            ncols=columns,
            frameon=False,
            title=group.title or None,
            title_fontproperties={"weight": "bold", "size": 10},
            alignment="left",
        )
        for at, plot in enumerate(group.plots):
            left = 0.75 + at % across * step
            bottom = top + 0.25 + 0.2 * rows + (at // across + 1) * _PLOT_HEIGHT - 0.45
            size = (step - 0.7) / width, (_PLOT_HEIGHT - 0.75) / height
            _draw_plot(figure.add_axes((left / width, 1 - bottom / height, *size)), group, plot)
        top += own_height
    return _png(figure, title, notes, colours=200)


def _legend_shape(group: PlotGroup, width: float) -> tuple[int, int]:
    columns = max(1, int(width / (0.8 + _LETTER * min(60, max(map(len, group.legend))))))
    return math.ceil(len(group.legend) / columns), columns


def _style(group: PlotGroup, number: int) -> dict[str, Any]:
    at = number % len(COLOURS)
    return {
        "color": COLOURS[at],
        "marker": _MARKERS[at],
        "ms": 4,
        "lw": 0 if group.is_roofline else 1.2,
    }


def _draw_plot(axes: Axes, group: PlotGroup, plot: Plot) -> None:
    """Points go by their positions on linear axes: logarithmic ones are slow to draw."""

    def draw(points: Sequence[tuple[float, float]], **style: Any) -> None:
        xs, ys = zip(*points, strict=True)
        axes.plot(list(map(plot.x.position, xs)), list(map(plot.y.position, ys)), **style)

    x_label, y_label = group.axis_labels
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=x_label, ylabel=y_label)
    axes.set_title(shortened(plot.title, 40), y=1, pad=3)
    xs, ys = plot.x.ticks(4), plot.y.ticks(7)
    axes.set_xticks(list(map(plot.x.position, xs)), list(map(group.x_text, xs)))
    axes.set_yticks(list(map(plot.y.position, ys)), list(map(number_text, ys)))
    axes.grid(alpha=0.25)
    for label, points in plot.limits.items():
        draw(points, color="0.35", ls="--", lw=1)
        x, side = (0.98, "right") if group.is_roofline else (0.02, "left")
        axes.text(x, plot.y.position(points[-1][1]) + 0.015, label, ha=side, color="0.35", size=7.5)
    for name, points in plot.series.items():
        draw(points, **_style(group, group.legend.index(name)))


@_plain_text()
def chart_png(chart: Chart, subtitle: str) -> bytes:
    """A panel of bars for each column."""
    rows: list[tuple[str, list[Any]]] = []  # a section's heading has no bars
    lines, last_section = list(chart.rows()), ""
    for section, label, bars in lines[:_MAX_ROWS]:
        if section != last_section:
            rows.append((shortened(last_section := section, 76), []))
        rows.append((shortened(label, 76), bars))
    bands = math.ceil(len(chart.columns) / _MAX_COLUMNS)
    across = math.ceil(len(chart.columns) / bands)
    left = 0.3 + _LETTER * max(len(label) for label, _ in rows)
    width = max(left + across * _BAR_COLUMN + 0.1, 7.5)
    step = (width - left - 0.1) / across
    headers = [_wrapped(shortened(name, 80), step - 0.2) for name in chart.columns]
    note = f"{subtitle} {chart.caption}"
    if len(lines) > _MAX_ROWS:
        note += f" {len(lines) - _MAX_ROWS:,} more are in the CSV file."
    notes = _wrapped(note, width)
    top, header = 0.45 + 0.16 * len(notes), 0.15 + 0.16 * max(map(len, headers))
    band = header + _ROW * len(rows) + 0.15
    axes = _canvas(width, top + bands * band)
    for column, words in enumerate(headers):
        x, y = left + column % across * step, top + column // across * band + header
        axes.text(x, y - 0.05, "\n".join(words), va="bottom", weight="bold", size=8)
        if column % across == 0:
            rules = [y + at * _ROW for at in range(1, len(rows) + 1)]
            axes.hlines(rules, 0.15, width - 0.1, color="0.9", lw=0.7, zorder=0)
            for at, (label, bars) in enumerate(rows):
                axes.text(0.15, y + (at + 0.75) * _ROW, label, weight="normal" if bars else "bold")
        own = [bars[column] if bars else None for _, bars in rows]
        _draw_bars(axes, chart, own, x, y, step - 1.15)
    return _png(axes.figure, chart.title, notes, colours=32)


def _draw_bars(axes: Axes, chart: Chart, bars: list[Any], x: float, y: float, width: float) -> None:
    one = x + width * chart.position(1)
    start, boxes, faces = one if chart.of_ratios else x, [], []
    for at, bar in enumerate(bars):
        if bar is None:
            continue
        end = x + width * chart.position(bar.value) if bar.value > 0 else start
        axes.text(max(end, one) + 0.06, y + (at + 0.75) * _ROW, bar.text, size=8)
        upper, lower = y + (at + 0.18) * _ROW, y + (at + 0.86) * _ROW
        boxes.append([(start, upper), (end, upper), (end, lower), (start, lower)])
        is_behind = chart.of_ratios and bar.value < 1
        faces.append("white" if bar.is_hollow else COLOURS[1 if is_behind else 0])
    axes.add_collection(PolyCollection(boxes, facecolors=faces, edgecolors="0.3", linewidths=0.5))
    bottom = y + len(bars) * _ROW
    axes.plot([one, one], [y, bottom], color="black", ls="--", lw=0.8)
    axes.text(one, bottom + 0.02, "1", ha="center", va="top", size=7)


@_plain_text()
def overview_png(runs: Sequence[RunStatus]) -> bytes:
    """The page's first table, 800 pixels wide."""
    row, top = 0.46, 0.3
    groups = list(dict.fromkeys(run.group for run in runs))
    axes = _canvas(8, top + 0.36 * len(groups) + row * len(runs) + 0.1)

    def write(x: float, first: str, second: str, letters: int, colour: str = "black") -> None:
        axes.text(x, top + 0.2, shortened(first, letters), size=10, weight="bold", color=colour)
        axes.text(
            x,
            top + 0.38,
            textwrap.shorten(one_line(second), letters * 3 // 2, placeholder="…"),
            color="0.3",
        )

    for group in groups:
        top += 0.36
        headers = {0.15: group, 2.25: "The driver itself", 5.55: "Speed"}
        for x, header in headers.items():
            axes.text(x, top - 0.07, shortened(header, 29), size=9, color="0.3")
        for run in (run for run in runs if run.group == group):
            axes.hlines(top, 0.15, 7.85, color="0.8", lw=0.7)
            write(0.15, run.name, run.about, 22)
            driver, speed = run.driver, run.speed
            sign, colour = _STATES.get(driver.state, ("\N{EN DASH}", "0.4"))
            write(2.25, f"{sign} {driver.text}", next(iter(driver.reasons), ""), 35, colour)
            if speed.time_ratio >= 1:
                axes.barh(top + 0.15, 0.55 / speed.time_ratio, 0.14, left=7.3, color=COLOURS[0])
            write(5.55, speed.text, speed.rates, 25)
            top += row
    return _png(axes.figure, "Which OpenCL drivers are right, and which is fastest", [], colours=64)


def _canvas(width: float, height: float) -> Axes:
    """Axes over a whole figure, in inches from its top left."""
    axes = Figure((width, height)).add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return axes


def _wrapped(text: str, inches: float) -> list[str]:
    return textwrap.wrap(one_line(text).strip(), int(inches / _LETTER) - 2)


def _png(figure: Any, title: str, notes: list[str], colours: int) -> bytes:
    """With a palette, which takes a third of the size."""
    width, height = figure.get_size_inches()
    figure.text(0.15 / width, 1 - 0.1 / height, title, va="top", size=11, weight="bold")
    figure.text(0.15 / width, 1 - 0.33 / height, "\n".join(notes), va="top", color="0.25")
    figure.set_dpi(_DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    file = io.BytesIO()
    image.quantize(colours, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(file, "png")
    return file.getvalue()
