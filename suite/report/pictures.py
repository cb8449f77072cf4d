"""Lays charts out on a sheet and paints them as PNG files."""

import functools
import importlib.metadata
import io
import itertools
import math
import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from suite.report import curves
from suite.report.bars import BarChart
from suite.report.columns import UNFINISHED
from suite.report.curves import BLUE, FAINT, INK, Label, Line, PlotGroup
from suite.report.overview import FAIL, PASS, RunStatus
from suite.report.text import one_line, shortened

_SIGNS = {PASS: ("✓", "#14632e"), FAIL: ("✗", "#a31b0b"), UNFINISHED: ("?", "#6b4700")}
_MAX_PLOTS_ACROSS, _MAX_BAR_COLUMNS, _MAX_BAR_ROWS = 4, 5, 120
# In pixels. `_LETTER` is the width of an average letter.
_MIN_WIDTH, _MARGIN, _LETTER, _ROW, _BAR_COLUMN, _LONGEST_BAR = 800, 15, 7, 19, 200, 85
_FONTS = "matplotlib/mpl-data/fonts/ttf"
_OVERSAMPLING = 2  # Pillow does not smooth lines, so a picture is painted larger and then reduced


class Picture:
    """A sheet that is filled from the top down."""

    def __init__(self, width: int, title: str, note: str = "") -> None:
        self.width = max(width, _MIN_WIDTH)
        self.top = 0  # where the next shapes go
        self.rule = Line([(0, 0), (self.width - 2 * _MARGIN, 0)])  # across the whole sheet
        self._placed: list[tuple[Label | Line, int, int]] = []
        self.add_row(36, Label(0, 24, title, colour=INK, size=15, is_bold=True))
        for line in textwrap.wrap(one_line(note).strip(), self.width // _LETTER):
            self.add_row(16, Label(0, 10, line))

    def add(self, left: int, *shapes: Label | Line) -> None:
        self._placed += [(shape, _MARGIN + left, self.top) for shape in shapes]

    def add_row(self, height: int, *shapes: Label | Line) -> None:
        self.add(0, *shapes)
        self.top += height

    def png(self) -> bytes:
        size = self.width * _OVERSAMPLING, (self.top + _MARGIN) * _OVERSAMPLING
        image, file = Image.new("RGB", size, "white"), io.BytesIO()
        pen = ImageDraw.Draw(image)
        for shape, left, top in self._placed:
            if isinstance(shape, Line):
                _paint_line(pen, shape, left, top)
            else:
                place = (left + shape.x) * _OVERSAMPLING, (top + shape.y) * _OVERSAMPLING
                anchor = {"start": "ls", "middle": "ms", "end": "rs"}[shape.anchor]
                pen.text(place, shape.text, shape.colour, _font(shape.size, shape.is_bold), anchor)
        # With a palette the file is a third of the size.
        image.reduce(_OVERSAMPLING).quantize(200, Image.Quantize.MAXCOVERAGE).save(file, "png")
        return file.getvalue()


def plots_png(title: str, note: str, groups: Sequence[PlotGroup]) -> bytes:
    across = min(_MAX_PLOTS_ACROSS, max(len(group.plots) for group in groups))
    picture = Picture(across * curves.PLOT_WIDTH + 2 * _MARGIN, title, note)
    for group in groups:
        picture.add_row(28, Label(0, 20, group.title, colour=INK, size=13, is_bold=True))
        left = 0
        for name in group.legend:
            label = Label(32, 10, shortened(name, 60), colour=INK)
            width = 50 + _LETTER * len(label.text)
            if left + width > picture.width:
                left, picture.top = 0, picture.top + _ROW
            picture.add(left, label, *group.legend_key(name))
            left += width
        for first in range(0, len(group.plots), across):
            picture.top += 40
            for column, plot in enumerate(group.plots[first : first + across]):
                caption = Label(52, 0, shortened(plot.title, 38), colour=INK, is_bold=True)
                picture.add(column * curves.PLOT_WIDTH, caption, *group.shapes(plot))
            picture.top += curves.PLOT_HEIGHT - 10
    return picture.png()


def bars_png(chart: BarChart, subtitle: str) -> bytes:
    """Where the chart has many columns, its rows are repeated for each few of them."""
    rows = list(chart.rows)[:_MAX_BAR_ROWS]
    note = f"{subtitle} {chart.caption}"
    if omitted := len(chart.rows) - len(rows):
        note += f" {omitted:,} more are in the CSV file."
    # The columns are spread evenly over as few repeats as will hold them.
    across = math.ceil(len(chart.columns) / math.ceil(len(chart.columns) / _MAX_BAR_COLUMNS))
    labels_width = _MARGIN + _LETTER * max(len(shortened(name, 76)) for _, name in rows)
    picture = Picture(labels_width + across * _BAR_COLUMN + 2 * _MARGIN, chart.title, note)
    x_of_one = _LONGEST_BAR * chart.position(1)
    for first in range(0, len(chart.columns), across):
        columns = chart.columns[first : first + across]
        lefts = {column: labels_width + at * _BAR_COLUMN for at, column in enumerate(columns)}
        picture.top += 50
        for column, left in lefts.items():
            for at, line in enumerate(reversed(textwrap.wrap(shortened(column, 60), 24))):
                picture.add(left, Label(0, -6 - 13 * at, line, colour=INK, is_bold=True))
        for section, section_rows in itertools.groupby(rows, lambda row: row[0]):
            if section:
                picture.add_row(_ROW, Label(0, 14, shortened(section, 76), is_bold=True))
            for _, name in section_rows:
                for column, left in lefts.items():
                    if bar := chart.rows[section, name].get(column):
                        span = [(_LONGEST_BAR * end, _ROW / 2) for end in (bar.start, bar.end)]
                        text = Label(max(span[1][0], x_of_one) + 6, 14, bar.text, colour=INK)
                        picture.add(left, Line(span, bar.colour, 12), text)
                    picture.add(left, Line([(x_of_one, 0), (x_of_one, _ROW)], INK, is_dashed=True))
                label = Label(0, 14, shortened(name, 76), colour=INK)
                picture.add_row(_ROW, picture.rule, label)
        for left in lefts.values():
            picture.add(left, Label(x_of_one, 12, "1", "middle"))
    return picture.png()


def overview_png(runs: Sequence[RunStatus]) -> bytes:
    """The page's first table."""
    picture = Picture(_MIN_WIDTH, "Which OpenCL drivers are right, and which is fastest")

    def add_cell(left: int, letters: int, text: str, remark: str, colour: str = INK) -> None:
        headline = Label(0, 20, shortened(text, letters), colour=colour, size=14, is_bold=True)
        remark = textwrap.shorten(one_line(remark), letters * 3 // 2, placeholder="…")
        picture.add(left, headline, Label(0, 38, remark))

    for heading, own_runs in itertools.groupby(runs, lambda run: run.heading):
        titles = {0: shortened(heading, 29), 210: "The driver itself", 540: "Speed"}
        picture.add_row(34, *(Label(x, 27, title, size=12) for x, title in titles.items()))
        for run in own_runs:
            driver, speed = run.driver, run.speed
            sign, colour = _SIGNS.get(driver.state, ("\N{EN DASH}", FAINT))
            add_cell(0, 22, run.name, run.about)
            add_cell(210, 35, f"{sign} {driver.text}", next(iter(driver.reasons), ""), colour)
            add_cell(540, 25, speed.text, speed.rates)
            if speed.time_ratio >= 1:
                picture.add(715, Line([(0, 15), (55 / speed.time_ratio, 15)], BLUE, 14))
            picture.add_row(46, picture.rule)
    return picture.png()


def _paint_line(pen: ImageDraw.ImageDraw, line: Line, left: int, top: int) -> None:
    points = np.add(line.points, (left, top)) * _OVERSAMPLING
    for start, end in itertools.pairwise(points if line.width else []):
        # Dashes are every second of the pieces that a line is cut into.
        cuts = int(math.dist(start, end) / 8) if line.is_dashed else 0
        ends = np.linspace(start, end, cuts + 2).tolist()
        for head, tail in zip(ends[::2], ends[1::2], strict=False):
            pen.line([*head, *tail], line.colour, round(line.width * _OVERSAMPLING))
    if line.marker is not None:
        outline = np.multiply(curves.MARKERS[line.marker][1], _OVERSAMPLING)
        for point in points:
            pen.polygon((point + outline).ravel().tolist(), line.colour)


@functools.cache
def _font(size: int, is_bold: bool) -> ImageFont.FreeTypeFont:
    """The font that comes with matplotlib, found without the second that importing it takes."""
    name = "DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf"
    file = importlib.metadata.distribution("matplotlib").locate_file(f"{_FONTS}/{name}")
    return ImageFont.truetype(str(file), size * _OVERSAMPLING)
