"""The PNG files. Their margins are set in inches, since a layout engine takes seconds."""

import contextlib
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator
from PIL import Image

from suite.report.charts import Chart, Line
from suite.report.entrants import Entrant
from suite.report.figures import kind_of
from suite.report.text import one_line, shortened

# Colours that colour-blind readers tell apart; markers say the same again.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")
_MARKERS = "os^Dv<>PX*h"
_DPI = 100
_MOST_PANELS, _MOST_LINES = 4, 120
# In inches.
_LINE, _LETTER, _PANEL = 0.19, 0.068, 2.2


@contextlib.contextmanager
def _plain_text() -> Iterator[None]:
    """Names come from drivers and users: a dollar starts no formula, and any letter may occur."""
    with mpl.rc_context({"text.parse_math": False, "font.size": 8.5}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@_plain_text()
def throughput_png(
    entrants: Sequence[Entrant], name_of: Callable[[Entrant], str], subtitle: str
) -> bytes:
    """Of one run, with its peak and its cache; or of several, with their sweeps alone."""
    study = entrants[0].study
    alone = all(entrant.study is study for entrant in entrants)
    layers = list(dict.fromkeys(one.record.layer for each in entrants for one in each.timed))
    columns = min(4, len(layers))
    rows = math.ceil(len(layers) / columns)
    legend = [(Line2D([], [], **_style(at)), name_of(each)) for at, each in enumerate(entrants)]
    peak = study.benchmark.peak_gb_per_s if alone else None
    if peak:
        legend.append((Line2D([], [], c="k", ls="--", lw=1), f"peak copy, {peak:,.1f} GB/s"))
    width = max(2.75 * columns + 0.6, 7.5)
    across = max(1, int(width / (0.8 + _LETTER * max(len(name) for _, name in legend))))
    below = 0.65 + 0.2 * math.ceil(len(legend) / across)
    height = 2.3 * rows + below + 0.6
    figure = Figure((width, height))
    margins = {"left": 0.8 / width, "right": 1 - 0.2 / width, "wspace": 0.06, "hspace": 0.3}
    margins |= {"top": 1 - 0.9 / height, "bottom": below / height}
    grid = figure.add_gridspec(rows, columns, **margins)
    timings = [each.timing for entrant in entrants for each in entrant.timed]
    sizes = [max(timing.footprint_bytes, 1) for timing in timings]
    rates = [rate for rate in (peak, *(timing.gb_per_s for timing in timings)) if rate] or [1]
    for at, layer in enumerate(layers):
        axes = figure.add_subplot(grid[at], xscale="log", yscale="log")
        axes.set(xlim=(min(sizes) / 4, max(sizes) * 4), ylim=(min(rates) / 4, max(rates) * 4))
        axes.set_title(shortened(layer, 32), y=1, pad=3)
        _log_axes(axes, is_first=at % columns == 0, is_last=at + columns >= len(layers))
        for number, entrant in enumerate(entrants):
            _series(axes, entrant, layer, number, alone)
        if peak:
            axes.axhline(peak, color="black", ls="--", lw=1)
        if alone:
            axes.axvspan(0.1, study.run.setup.device.memory_bound_bytes, color="0.93", zorder=0)
    # A label that starts with an underscore would be left out.
    handles, names = [each for each, _ in legend], [f" {name}" for _, name in legend]
    figure.legend(handles, names, loc="lower center", ncols=across, frameon=False)
    marks = " Hollow: other cases and stand-ins. Grey: a cache may serve it." * alone
    _heading(figure, "Throughput against size", f"{subtitle}\nLines: the sweep over sizes.{marks}")
    return _png(figure, colours=160)


def _style(number: int) -> dict[str, Any]:
    colour, marker = _COLOURS[number % len(_COLOURS)], _MARKERS[number % len(_MARKERS)]
    return {"color": colour, "marker": marker, "ms": 4, "lw": 1.2}


def _log_axes(axes: Axes, *, is_first: bool, is_last: bool) -> None:
    for axis, name in (
        (axes.xaxis, "size of all tensors" * is_last),
        (axes.yaxis, "GB/s" * is_first),
    ):
        axis.set_major_locator(LogLocator(numticks=5))
        axis.set_minor_locator(NullLocator())
        if name:
            axis.set_label_text(name)
    axes.xaxis.set_major_formatter(EngFormatter(unit="B"))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.tick_params(labelleft=is_first, labelbottom=is_last)
    axes.grid(alpha=0.25)


def _series(axes: Axes, entrant: Entrant, layer: str, number: int, with_others: bool) -> None:
    """A line through the cases that differ from the layer's headline only in size."""
    if not (timed := [each for each in entrant.timed if each.record.layer == layer]):
        return
    kind = kind_of(entrant.study.benchmark.headlines[layer])
    sweep = [each for each in timed if kind_of(each.record) == kind and not each.is_stand_in]
    others = [each for each in timed if with_others and each not in sweep]
    hollow = _style(number) | {"ls": "", "mfc": "none", "mew": 0.7}
    for found, style in ((others, hollow), (sweep, _style(number))):
        if points := sorted((each.timing.footprint_bytes, each.timing.gb_per_s) for each in found):
            axes.plot(*zip(*points, strict=True), **style)


@_plain_text()
def chart_png(chart: Chart, subtitle: str) -> bytes:
    """A panel of bars for each column."""
    rows: list[Line | str] = []
    for section, lines in itertools.groupby(chart.lines[:_MOST_LINES], lambda line: line.section):
        rows += [*[section] * bool(section), *lines]
    labels = [shortened(row if isinstance(row, str) else row.label, 76) for row in rows]
    # Long charts grow sideways, since a second band would repeat all their labels.
    bands = math.ceil(len(chart.columns) / (_MOST_PANELS * (1 + (len(rows) > 20))))
    across = math.ceil(len(chart.columns) / bands)
    left = 0.3 + _LETTER * max(map(len, labels))
    width = max(left + across * _PANEL + 0.1, 7.5)
    step = (width - left - 0.1) / across
    headers = [
        textwrap.wrap(shortened(each, 110), int(step / _LETTER) - 3) for each in chart.columns
    ]
    left_out = len(chart.lines) - _MOST_LINES
    note = chart.caption + f" {left_out:,} more are in the CSV file." * (left_out > 0)
    notes = [subtitle] * bool(subtitle) + textwrap.wrap(one_line(note), int(width / _LETTER) - 4)
    top, header = 0.45 + 0.16 * len(notes), 0.15 + 0.16 * max(map(len, headers))
    band = header + _LINE * len(rows) + 0.15
    figure = Figure((width, top + bands * band))
    # One frame, in inches from the top left, holds all panels.
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(top + bands * band, 0))
    axes.set_axis_off()
    for column, words in enumerate(headers):
        x, y = left + column % across * step, top + column // across * band + header
        axes.text(x, y - 0.05, "\n".join(words), va="bottom", weight="bold", size=8)
        if column % across == 0:
            rules = [y + at * _LINE for at in range(1, len(rows) + 1)]
            axes.hlines(rules, 0.15, width - 0.1, color="0.9", lw=0.7, zorder=0)
            for at, (row, label) in enumerate(zip(rows, labels, strict=True)):
                weight = "bold" if isinstance(row, str) else "normal"
                axes.text(0.15, y + (at + 0.75) * _LINE, label, weight=weight)
        _panel(axes, chart, rows, column, (x, y, step - 1.25))
    _heading(figure, chart.title, "\n".join(notes))
    return _png(figure, colours=32)


def _panel(
    axes: Axes, chart: Chart, rows: list[Line | str], column: int, frame: tuple[float, float, float]
) -> None:
    x, y, width = frame
    one = x + width * chart.place_of(1)
    start, boxes, faces = one if chart.of_ratios else x, [], []
    for at, row in enumerate(rows):
        if isinstance(row, str) or not (bar := row.bars[column]).text:
            continue
        end, upper = x + width * chart.place_of(bar.value or 1), y + (at + 0.18) * _LINE
        axes.text(max(end, one) + 0.06, y + (at + 0.75) * _LINE, bar.text, size=8)
        if bar.value:
            lower = upper + 0.68 * _LINE
            boxes.append([(start, upper), (end, upper), (end, lower), (start, lower)])
            behind = chart.of_ratios and bar.value < 1
            faces.append("white" if bar.doubtful else _COLOURS[5 if behind else 0])
    axes.add_collection(PolyCollection(boxes, facecolors=faces, edgecolors="0.3", linewidths=0.5))
    bottom = y + len(rows) * _LINE
    axes.plot([one, one], [y, bottom], color="black", ls="--", lw=0.8)
    axes.text(one, bottom + 0.02, "1", ha="center", va="top", size=7)


def _heading(figure: Figure, title: str, notes: str) -> None:
    width, height = figure.get_size_inches()
    figure.text(0.15 / width, 1 - 0.1 / height, title, va="top", size=11, weight="bold")
    figure.text(0.15 / width, 1 - 0.33 / height, notes.strip(), va="top", color="0.25")


def _png(figure: Figure, colours: int) -> bytes:
    """With a palette, a third of the size."""
    figure.set_dpi(_DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    file = io.BytesIO()
    image.quantize(colours, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(file, "png")
    return file.getvalue()
