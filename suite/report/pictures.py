"""Paints charts as PNG files. Bare numbers are arbitrary layout: x and y in pixels, or letters."""

import functools
import importlib.metadata
import io
import itertools
import math
import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from suite.report import bars, curves
from suite.report.curves import INK, Label, Line, PlotGroup
from suite.report.text import one_line, shortened

_MAX_PLOTS_ACROSS, _MAX_BAR_COLUMNS, _MAX_BAR_ROWS = 4, 5, 120
MIN_WIDTH, _MARGIN, _LETTER_WIDTH, _ROW_HEIGHT = 800, 15, 7, 19
_BAR_COLUMN, _LONGEST_BAR = 200, 85  # widths
_FONTS = "matplotlib/mpl-data/fonts/ttf"
_OVERSAMPLING = 2  # Pillow does not smooth lines, so a picture is painted larger and then reduced


class Picture:
    def __init__(self, width: int, title: str, note: str = "") -> None:
        self.width = max(width, MIN_WIDTH)
        self.top = 0  # where the next shapes go; the picture is filled from the top down
        self.separator = Line([(0, 0), (self.width - 2 * _MARGIN, 0)])  # across the whole sheet
        self._placed: list[tuple[Label | Line, int, int]] = []
        self.add_row(36, Label(0, 24, title, colour=INK, size=15, is_bold=True))
        for line in textwrap.wrap(one_line(note).strip(), self.width // _LETTER_WIDTH):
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
        # Reducing the colours to a palette of 200 makes the file a third of the size.
        image.reduce(_OVERSAMPLING).quantize(200, Image.Quantize.MAXCOVERAGE).save(file, "png")
        return file.getvalue()


def plots_png(title: str, note: str, groups: Sequence[PlotGroup]) -> bytes:
    per_row = min(_MAX_PLOTS_ACROSS, max(len(group.plots) for group in groups))
    picture = Picture(per_row * curves.PLOT_WIDTH + 2 * _MARGIN, title, note)
    for group in groups:
        picture.add_row(28, Label(0, 20, group.title, colour=INK, size=13, is_bold=True))
        left = 0
        for name in group.legend:
            label = Label(32, 10, shortened(name, 60), colour=INK)
            width = 50 + _LETTER_WIDTH * len(label.text)  # with the line's sample and a gap
            if left + width > picture.width:
                left, picture.top = 0, picture.top + _ROW_HEIGHT
            picture.add(left, label, *group.legend_key(name))
            left += width
        for first in range(0, len(group.plots), per_row):
            picture.top += 40  # room for the captions
            for column, plot in enumerate(group.plots[first : first + per_row]):
                caption = Label(52, 0, shortened(plot.title, 38), colour=INK, is_bold=True)
                picture.add(column * curves.PLOT_WIDTH, caption, *group.shapes(plot))
            picture.top += curves.PLOT_HEIGHT - 10
    return picture.png()


def bars_png(chart: bars.BarChart, subtitle: str) -> bytes:
    """A chart with too many columns is cut into several blocks, one below the other."""
    rows = list(chart.rows)[:_MAX_BAR_ROWS]
    note = f"{subtitle} {chart.caption}"
    if omitted := len(chart.rows) - len(rows):
        note += f" {omitted:,} more are in the CSV file."
    block_count = math.ceil(len(chart.columns) / _MAX_BAR_COLUMNS)
    per_row = math.ceil(len(chart.columns) / block_count)
    labels_width = _MARGIN + _LETTER_WIDTH * max(len(shortened(name, 76)) for _, name in rows)
    picture = Picture(labels_width + per_row * _BAR_COLUMN + 2 * _MARGIN, chart.title, note)
    x_of_one = _LONGEST_BAR * chart.position(1)  # a dashed line marks the peak, or equal speed
    line_at_one = Line([(x_of_one, 0), (x_of_one, _ROW_HEIGHT)], INK, is_dashed=True)
    for first in range(0, len(chart.columns), per_row):
        columns = chart.columns[first : first + per_row]
        lefts = {column: labels_width + at * _BAR_COLUMN for at, column in enumerate(columns)}
        picture.top += 50  # room for the columns' titles, which are written from the bottom up
        for column, left in lefts.items():
            for at, line in enumerate(reversed(textwrap.wrap(shortened(column, 60), 24))):
                picture.add(left, Label(0, -6 - 13 * at, line, colour=INK, is_bold=True))
        for section, section_rows in itertools.groupby(rows, lambda row: row[0]):
            if section:
                picture.add_row(_ROW_HEIGHT, Label(0, 14, shortened(section, 76), is_bold=True))
            for _, name in section_rows:
                for column, left in lefts.items():
                    if bar := chart.rows[section, name].get(column):
                        start, end = _LONGEST_BAR * bar.start, _LONGEST_BAR * bar.end
                        span = [(start, _ROW_HEIGHT / 2), (end, _ROW_HEIGHT / 2)]
                        text = Label(max(end, x_of_one) + 6, 14, bar.text, colour=INK)
                        picture.add(left, Line(span, bar.colour, width=12), text)
                    picture.add(left, line_at_one)
                label = Label(0, 14, shortened(name, 76), colour=INK)
                picture.add_row(_ROW_HEIGHT, picture.separator, label)
        for left in lefts.values():
            picture.add(left, Label(x_of_one, 12, "1", "middle"))
    return picture.png()


def _paint_line(pen: ImageDraw.ImageDraw, line: Line, left: int, top: int) -> None:
    points = np.add(line.points, (left, top)) * _OVERSAMPLING
    for start, end in itertools.pairwise(points if line.width else []):
        # A dashed line is cut into pieces of about 8 pixels, and every second one is drawn.
        cuts = int(math.dist(start, end) / 8) if line.is_dashed else 0
        ends = np.linspace(start, end, cuts + 2).tolist()
        for head, tail in zip(ends[::2], ends[1::2], strict=False):
            pen.line([*head, *tail], line.colour, round(line.width * _OVERSAMPLING))
    if line.marker is not None:
        _, outline = curves.MARKERS[line.marker]
        for point in points:
            pen.polygon((point + np.multiply(outline, _OVERSAMPLING)).ravel().tolist(), line.colour)


@functools.cache
def _font(size: int, is_bold: bool) -> ImageFont.FreeTypeFont:
    """The font that comes with matplotlib, found without the second that importing it takes."""
    name = "DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf"
    file = importlib.metadata.distribution("matplotlib").locate_file(f"{_FONTS}/{name}")
    return ImageFont.truetype(str(file), size * _OVERSAMPLING)
