"""Value patterns for the layers that reduce rows. A block counts as one row.

A pattern makes a [rows, length] array. The second draw has a smaller range than the first, which
reveals a range that was left over from the first run.
"""

from collections.abc import Callable

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.datasets import values
from suite.datasets.case import Draw
from suite.tensor.types import FLOAT32, Array, DType

Pattern = Callable[[Generator, int, int, DType], Array]


def rows_for(pattern: Pattern | str, draw: Draw, rows: int, length: int, dtype: DType) -> Array:
    chosen = PATTERNS[pattern] if isinstance(pattern, str) else pattern
    with np.errstate(all="ignore"):
        x = chosen(draw.data_generator(), rows, length, dtype)
        # Scaling would spoil the two patterns that aim at particular bits.
        if draw.number and chosen not in (_subnormal, _every_value):
            x = x * np.float32(0.125)
    return values.narrowed(x, dtype)


def _random(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.normal(rng, (rows, length))
    x *= (2 ** rng.uniform(-4, 4, (rows, 1))).astype(np.float32)  # a magnitude for each row
    return x


def _repeated(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Repeats one pool of values. Long rows would have similar maxima, so each gets a peak."""
    shape = (rows, length)
    x = values.filled(values.narrowed(values.normal_pool(rng, shape), dtype), shape)
    if length > 1 << 14:
        x[np.arange(rows), rng.integers(0, length, rows)] = rng.uniform(6, 9, rows)  # over 6 sigma
    return x


def _extremes_at_tile_edges(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Each row has its minimum and maximum at other positions, mostly at the edges of tiles."""
    x = _random(rng, rows, length, dtype)
    edges = np.array(values.edge_positions(length))
    if rows >= length:  # there are enough rows to try every position
        edges = np.arange(length)
    elif rows > len(edges):  # the spare rows try random positions
        edges = np.concatenate([edges, rng.integers(0, length, rows - len(edges))])
    return _with_extremes_at(rng, x, edges)


def _seams(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """The extremes lie where the halves, thirds and quarters of a row meet, in vectors of 16."""
    part_lengths = {parts: length // parts // 16 * 16 for parts in (4, 3, 2)}
    starts = [n * part_lengths[parts] for parts in part_lengths for n in range(1, parts)]
    places = np.add.outer(starts, [-1, 0]).ravel()
    return _with_extremes_at(rng, _random(rng, rows, length, dtype), places)


def _with_extremes_at(rng: Generator, x: Array, edges: Array) -> Array:
    """Puts each row's two extremes at neighbouring entries of `edges`, unequal in magnitude."""
    count = len(x)
    every_row = np.arange(count)
    peak = (rng.uniform(200, 400, count) * rng.choice([-1, 1], count)).astype(np.float32)
    x[every_row, edges[(every_row + 1) % len(edges)]] = -0.7 * peak
    x[every_row, edges[every_row % len(edges)]] = peak
    return x


def _signs(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """All negative or all positive; some rows far from zero."""
    row_number = np.arange(rows)[:, None]
    offset = np.where(row_number % 4 < 2, 0.01, 1000).astype(np.float32)
    x = np.abs(_random(rng, rows, length, dtype)) + offset
    return np.where(row_number % 2, x, -x)


def _constant(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Rows of zeros of both signs, and of other constants, between ordinary rows."""
    x = _random(rng, rows, length, dtype)
    x[0::5], x[3::5] = -np.abs(x[0::5, :1]), np.abs(x[3::5, :1])
    x[1::5] = 0
    x[4::5] *= 0  # keeps each sign, so 0 and -0 are mixed
    return x


def _nan(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """NaN first, last, here and there, nearly everywhere and everywhere, between clean rows."""
    x = _signs(rng, rows, length, dtype)
    variant, place = np.arange(rows)[:, None] % 7, np.arange(length)
    spots = [
        place == 0,
        place == length - 1,
        rng.random(x.shape) < 0.2,
        np.array(False),  # a clean row
        place != rng.integers(0, length, (rows, 1)),  # all but one element
        np.array(True),  # the whole row
        place < length * 3 // 4,  # the first three quarters
    ]
    holes = np.select([variant == index for index in range(7)], spots, False)
    return np.where(holes, rng.choice(values.nans(FLOAT32), x.shape), x)


def _infinite(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Infinities and the largest finite values, alone, in pairs and filling a row."""
    x, largest = _random(rng, rows, length, dtype), float(ml_dtypes.finfo(dtype).max)
    pairs = [(np.inf, 1), (1, -np.inf), (np.inf, -np.inf), (largest / 8, -1), (largest, -largest)]
    for first_row, pair in enumerate(pairs):  # of every 8 rows, the first five get one pair each
        x[first_row::8, rng.choice(length, 2, replace=length < 2)] = pair
    x[5::8], x[6::8] = np.inf, -np.inf  # two are all infinite, and the last stays ordinary
    return x


def _magnitudes(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """From huge rows down to those so tiny that 127 / max overflows."""
    limits = ml_dtypes.finfo(dtype)
    exponents = np.linspace(limits.minexp + 1, limits.maxexp - 6, rows)[:, None]  # all finite
    return np.asarray(rng.uniform(-2, 2, (rows, length)) * 2**exponents, np.float32)


def _subnormal(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.subnormals(rng, dtype, (rows, length)).astype(np.float32)
    shrink = rng.integers(0, ml_dtypes.finfo(dtype).nmant + 1, (rows, 1))
    return np.asarray(x * 2.0**-shrink, np.float32)


def _every_value(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Every bit pattern of a 16-bit type, with neighbours in one row."""
    bits = (np.arange(rows * length) + rng.integers(1 << 16)).astype(np.uint16)
    return bits.view(dtype).reshape(rows, length)


def _ties(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Rounding ties of symmetric int8, and their neighbours. Even rows have exact scales."""
    is_inexact = (np.arange(rows) % 2)[:, None]
    scale = 2.0 ** (rng.integers(-4, 4, (rows, 1)) + rng.random((rows, 1)) * is_inexact)
    ties = values.scattered(rng, np.arange(-120, 120) + 0.5, (rows, length))  # inside ±127
    ties = np.where(rng.random(ties.shape) < 0.2, np.fmod(ties, 3), ties)  # some near 0
    x = values.nudged(rng, values.narrowed(ties * scale, dtype))
    # A peak of 127 steps makes the layer arrive at this very scale.
    x[np.arange(rows), rng.integers(0, length, rows)] = rng.choice([-127, 127], rows) * scale[:, 0]
    return x


PATTERNS: dict[str, Pattern] = {
    "random": _random,
    "planted": _extremes_at_tile_edges,
    "seams": _seams,
    "signs": _signs,
    "constant": _constant,
    "nan": _nan,
    "infinite": _infinite,
    "magnitudes": _magnitudes,
    "subnormal": _subnormal,
    "every_value": _every_value,
    "ties": _ties,
    values.REPEATED: _repeated,
}
_FOR_SOME_SHAPES = ("seams", "every_value", "ties", values.REPEATED)
ANY_SHAPE_PATTERNS = [name for name in PATTERNS if name not in _FOR_SOME_SHAPES]


def patterns_for(dtype: DType) -> list[str]:
    return [name for name in PATTERNS if name != "every_value" or dtype.itemsize == 2]


def row_sizes(lengths: list[int], elements: int) -> list[tuple[int, int]]:
    """Shapes with enough rows to put an extreme at each position, capped at about `elements`."""
    return [(max(3, min(length + 2, elements // length)), length) for length in lengths]
