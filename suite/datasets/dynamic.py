"""Cases of dynamic_quantize. The whole tensor is one row, so each range in _RANGES is a case.

Sizes are arbitrary, and mostly odd. The pattern "planted" puts the extremes at the edges of tiles.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.datasets import models, shapes, values
from suite.datasets.case import CALIBRATED, Case, Draw, grouped
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, refusal_maker
from suite.datasets.files import StoredTensor
from suite.datasets.rows import PATTERNS, Pattern, rows_for
from suite.reference.dynamic.operands import dynamic_codes_of
from suite.reference.layer import Tensors
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT16, FLOAT32, FLOATS, UINT8, Array, DType, Shape

_LAYER = "dynamic_quantize"
_SMALL: Shape = (5, 11, 27)
_PEAK_RANGE = (7, 9)  # larger than the standard normal values around the peak


def _ties(low: float, scale: float, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """One row of rounding ties and the floats beside them. x / scale spans `low` to `low + 255`."""
    limit = low + 254  # one code below the maximum, so that nudged values stay below it too
    ties = np.arange(math.ceil(low), limit) + 0.5
    quotients = values.scattered(rng, ties, (rows, length)).clip(max=limit)
    x = values.nudged(rng, values.narrowed(quotients * scale, dtype))  # moves half by a few ulps
    # The layer computes its scale from the minimum and the maximum, so those two are planted.
    two_places = rng.choice(length, 2, replace=length < 2)
    x[0, two_places] = low * scale, (low + 255) * scale
    return x


def _extremes_at_ends(sign: int, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.normal(rng, (rows, length))
    x[0, 0], x[0, -1] = sign * rng.uniform(*_PEAK_RANGE, 2) * [-1, 1]
    return x


def _at_tile_edges(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.normal(rng, (rows, length))
    x[0, rng.choice(values.edge_positions(length), 2)] = rng.uniform(*_PEAK_RANGE, 2) * [-1, 1]
    return x


def _one_sign(sign: int, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    return np.asarray(sign * (np.abs(values.normal(rng, (rows, length))) + 2))


def _constant(value: float, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    return np.full((rows, length), value, np.float32)


def _nan(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.normal(rng, (rows, length))
    holes = (rng.random(x.shape) < 0.3) | np.isin(np.arange(length), (0, length - 1))
    return np.where(holes, rng.choice(values.nans(FLOAT32), x.shape), x)


def _outliers(sizes: list[float], rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Ordinary values, and a few that are `sizes` times the type's largest value."""
    x = values.normal(rng, (rows, length))
    x[0, rng.integers(0, length, len(sizes))] = np.array(sizes) * float(ml_dtypes.finfo(dtype).max)
    return x


def _scaled(factor: float, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    return values.normal(rng, (rows, length)) * np.float32(factor)


_RANGES: dict[str, Pattern] = {
    "random": PATTERNS["random"],
    "ties": partial(_ties, -101, 0.25),  # low = -101 and scale = 0.25
    "near_ties": partial(_ties, -101, 0.7),  # multiples of 0.7 are inexact in binary
    # The zero point is itself a tie. Where it rounds up, the maximum lands past the last code.
    "zero_point_down": partial(_ties, -100.5, 0.25),
    "zero_point_up": partial(_ties, -101.5, 0.25),
    "max_last": partial(_extremes_at_ends, 1),
    "min_last": partial(_extremes_at_ends, -1),
    "positive": partial(_one_sign, 1),
    "negative": partial(_one_sign, -1),
    "zeros": partial(_constant, 0),
    "constant": partial(_constant, -3.3),
    "all_nan": partial(_constant, np.nan),
    "nan": _nan,
    "infinite": partial(_outliers, [np.inf]),
    "minus_infinite": partial(_outliers, [-np.inf]),
    "huge": partial(_outliers, [0.25, -0.125]),
    "overflowing": partial(_outliers, [1, -1]),
    "tiny": partial(_scaled, 1e-33),
}
_BELOW_NORMAL: dict[str, Pattern] = {  # in float32, these give scales whose reciprocals overflow
    "subnormal": PATTERNS["subnormal"],
    "underflowing": partial(_scaled, 1e-44),
}
_PATTERNS: dict[str, Pattern] = {**_RANGES, **_BELOW_NORMAL, "planted": _at_tile_edges}


class DynamicCase(Case):
    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        codes = dynamic_codes_of(self.inputs["x"])
        return {"q": codes, "scale": TensorInfo((), FLOAT32), "zero_point": TensorInfo((), UINT8)}

    def patterns(self) -> Collection[str]:
        return [*_PATTERNS, values.REPEATED]

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        if self.tensor:
            return {"x": self.stored_values(draw)}
        pattern = _PATTERNS.get(self.pattern, self.pattern)  # rows_for knows REPEATED by name
        x = rows_for(pattern, draw, 1, math.prod(self.shape), self.dtype)
        return {"x": x.reshape(self.shape)}


def _cases(shape: Shape, patterns: Iterable[str], dtype: DType = FLOAT32) -> list[Case]:
    return [DynamicCase(_LAYER, shape, dtype, pattern) for pattern in patterns]


def _timed(shape: Shape, dtype: DType = FLOAT32) -> list[Case]:
    return _cases(shape, [values.REPEATED], dtype)


def _of_sizes(tiles: tuple[int, ...], dtype: DType = FLOAT32) -> Iterator[Case]:
    for elements in shapes.around(tiles):
        yield from _cases((elements,), ("max_last", "min_last", "planted"), dtype)


def _smoke() -> Iterator[Case]:
    yield from _cases(_SMALL, ["ties", "nan"])
    yield from _cases((262161,), ["max_last"])


def _quick() -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _cases(_SMALL, _RANGES, dtype)
        yield from _cases(shapes.BEYOND_TILES, ("max_last", "nan"), dtype)
    yield from _cases(_SMALL, ["subnormal"], FLOAT16)
    for shape in ((7,), shapes.RAGGED):
        yield from _cases(shape, _RANGES)
    yield from _of_sizes(shapes.QUICK_TILES)
    for shape in ((), (17, 17), (70001, 3), *shapes.ACL_SMALL):
        yield from _cases(shape, ["planted"])
    yield from _cases(shapes.BEYOND_TILES, ("positive", "negative", "zeros", "all_nan", "ties"))
    yield from _cases((shapes.LARGE_COUNT,), ["max_last"])
    for shape, _ in shapes.varying_each_axis(rank=3):
        yield from _cases(shape, ["max_last"])


def _full() -> Iterator[Case]:
    for dtype in FLOATS:
        for shape in ((), (7,), _SMALL, shapes.REGULAR, shapes.BEYOND_TILES):
            yield from _cases(shape, _PATTERNS, dtype)
        yield from _of_sizes(shapes.ALL_TILES, dtype)
        for shape in shapes.ACL_LARGE:
            yield from _cases(shape, ["planted"], dtype)


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    if tensor.dtype in FLOATS:
        yield DynamicCase(_LAYER, tensor.shape, tensor.dtype, CALIBRATED, tensor=tensor)


def _timed_quick(elements: int) -> list[Case]:
    return [
        *grouped(models.BERT, _timed(models.BERT_TOKENS) + _timed(models.BERT_EXPANDED)),
        *grouped(models.RESNET, _timed(models.RESNET_LAST_MAP)),
    ]


def _timed_full(elements: int) -> Iterator[Case]:
    for dtype in values.FLOATS_OF_16_BITS:
        yield from grouped(AWKWARD_GROUP, _timed((elements,), dtype))


_BEYOND_INT32 = _cases((shapes.BEYOND_INT32,), ["max_last"])
_refusal = refusal_maker(_LAYER, "DynamicQuantize")
FAMILY = Family(
    {_LAYER: DynamicCase},
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: lambda: _BEYOND_INT32},
    sweep=lambda elements: _timed((elements,)),
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    of_shape=lambda shape: [case for dtype in FLOATS for case in _cases(shape, _RANGES, dtype)],
    of_tensor=_of_tensor,
    refusals=[
        # Each refusal has a name, a word that the reason must hold, and the operands.
        _refusal("empty", "no elements", TensorInfo((2, 0), FLOAT32)),
        _refusal("integers", "int8", TensorInfo((2, 3), "int8", 0.5)),
        _refusal("signed_codes", "uint8", TensorInfo((2, 3), FLOAT32), TensorInfo((2, 3), "int8")),
    ],
)
