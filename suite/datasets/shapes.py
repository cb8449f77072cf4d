"""Shapes worth testing, and the user's own."""

import math
import re

from suite.errors import InputError
from suite.tensor.types import Shape

MAX_ELEMENTS = 1 << 36
MAX_RANK = 32

# Arm Compute Library's test shapes, in NumPy order.
ACL_SMALL: list[Shape] = [
    (7, 7, 1),
    (4, 5, 2),
    (5, 7, 7),
    (37, 13, 27),
    (3, 5, 7, 7),
    (2, 37, 13, 27),
    (3, 21, 64, 128),
]
ACL_LARGE: list[Shape] = [
    (3, 240, 320),
    (2, 653, 383),
    (13, 123, 721),
    (3, 3, 123, 320),
    (3, 2, 413, 383),
    (2, 13, 123, 517),
    (3120, 4160),
]

# Vectors, work-groups, a GPU's tiles, the rows that it keeps in registers, and a CPU's run.
QUICK_TILES = (4, 16, 256, 4096, 32768, 262144)
ALL_TILES = tuple(1 << power for power in range(1, 20))

# Has a vector body, a ragged tail at every width, and rows that are no multiple of anything.
AIMED: Shape = (2, 37, 13, 27)
# Rows of whole vectors, for kernels that take nothing else.
REGULAR: Shape = (2, 3, 16, 64)
# Past 2^24, where a float no longer counts elements, and past the cache, where stores stream.
LARGE_COUNT = (1 << 24) + 77
BEYOND_INT32 = (1 << 31) + (1 << 20) + 3


def around(tiles: tuple[int, ...]) -> list[int]:
    return sorted({1, *(tile + step for tile in tiles for step in (-1, 0, 1))})


def awkward_rows(count: int) -> list[Shape]:
    """About `count` elements: in short rows, ragged ones, very long ones, and one row."""
    return [(max(count // length, 1), length) for length in (16, 33, 4099, 1 << 20, count)]


def parse_shape(text: str) -> Shape:
    """Reads 1x3x224x224, and also the commas and brackets of a shape pasted from Python."""
    parts = re.split(r"\s*[x\N{MULTIPLICATION SIGN},]\s*", text.strip("()[], \t").lower())
    if not all(re.fullmatch(r"[0-9]{1,12}", part) and int(part) for part in parts):
        raise InputError(f"--shape {text!r}: a shape is sizes of 1 or more, such as 1x3x224x224")
    shape = tuple(map(int, parts))
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"--shape {text}: the limits are {MAX_RANK} axes and 2^36 elements")
    return shape
