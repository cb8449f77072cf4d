"""Shapes worth testing, and the user's own."""

import itertools
import math
import re
from collections.abc import Iterator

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

# A tile is a unit of a kernel's work: a vector, a work-group, or a CPU work-item's share.
QUICK_TILES = (4, 16, 256, 4096, 32768, 262144)
ALL_TILES = tuple(1 << power for power in range(1, 20))
BEYOND_TILES: Shape = (1031, 523)  # has more elements than the largest tile, 2^19

# Has a vector body, a ragged tail at every width, and rows that are no multiple of anything.
RAGGED: Shape = (2, 37, 13, 27)
REGULAR: Shape = (2, 3, 16, 64)  # rows of whole vectors, for kernels that take nothing else
# Long rows that kernels split into parts. Each row has an extreme at another border between parts.
SEAMS: Shape = (12, 66007)
EVERY_VALUE: Shape = (4, 128, 128)  # holds every value of a 16-bit type
# Past 2^24, where a float no longer counts elements, and past the cache, where stores stream.
LARGE_COUNT = (1 << 24) + 77  # the added terms, here and below, leave a ragged tail
BEYOND_INT32 = (1 << 31) + (1 << 20) + 3
# 1; a multiple of 32 and its neighbour; and the same past the ranges of short and ushort.
_AXIS_SIZES = (1, 32, 33, (1 << 15) + 32, (1 << 16) + 33)


def tiles_up_to(largest: int) -> tuple[int, ...]:
    return tuple(tile for tile in ALL_TILES if tile <= largest)


def around(tiles: tuple[int, ...]) -> list[int]:
    return sorted({1, *(tile + step for tile in tiles for step in (-1, 0, 1))})


def varying_each_axis(rank: int) -> Iterator[tuple[Shape, int]]:
    """Yields (shape, axis): that axis takes each of _AXIS_SIZES, while the others stay small."""
    for axis, size in itertools.product(range(rank), _AXIS_SIZES):
        small_sizes = ((7, 5, 13) if size < 1 << 15 else (3, 2, 3))[: rank - 1]  # arbitrary
        yield (*small_sizes[:axis], size, *small_sizes[axis:]), axis


def awkward_rows(count: int) -> list[Shape]:
    """Matrices of about `count` elements, with short, ragged and very long rows, and one row."""
    return [(max(count // length, 1), length) for length in (16, 33, 4099, 1 << 20, count)]


def parse_shape(text: str) -> Shape:
    """Reads 1x3x224x224, and also the commas and brackets of a shape pasted from Python."""
    parts = re.split(r"\s*[x\N{MULTIPLICATION SIGN},]\s*", text.strip("()[], \t").lower())
    if not all(re.fullmatch(r"[0-9]{1,12}", part) and int(part) for part in parts):
        raise InputError(f"--shape {text!r}: a shape is sizes of 1 or more, such as 1x3x224x224")
    try:
        return checked_shape(tuple(map(int, parts)))
    except InputError as error:
        raise InputError(f"--shape {text}: {error}") from None


def checked_shape(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise InputError(f"the limits are {MAX_RANK} axes and 2^36 elements")
    return shape
