"""The shapes that charts are made of. The page writes them as SVG, and `Picture` as a PNG file."""

import math
from dataclasses import dataclass

Point = tuple[float, float]  # in pixels from the top left

INK, FAINT, RULE, WHITE = "#1b1f24", "#4b535e", "#d5d9df", "#ffffff"
BLUE, ORANGE = "#0072B2", "#D55E00"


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
