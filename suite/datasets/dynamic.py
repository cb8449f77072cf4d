"""Cases of dynamic_quantize. The whole tensor is one row, so each kind of range is a case."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.datasets import models, shapes, values
from suite.datasets.calibration import stored_values
from suite.datasets.case import Case, Draw, Family, grouped, register
from suite.datasets.rows import PATTERNS, Pattern, rows_for
from suite.datasets.tensor_files import StoredTensor
from suite.reference.layer import Call
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.types import FLOAT16, FLOAT32, FLOATS, Array, DType, Shape

_SMALL: Shape = (5, 11, 27)


def _ties(low: float, step: float, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Halves and their neighbours, in a range of 255 steps that starts `low` steps from zero."""
    halves = values.scattered(rng, np.arange(math.ceil(low), low + 254) + 0.5, (rows, length))
    x = values.nudged(rng, values.narrowed(halves.clip(max=low + 254) * step, dtype))
    x[0, rng.choice(length, 2, replace=length < 2)] = low * step, (low + 255) * step
    return x


def _ends(sign: int, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.normal(rng, (rows, length))
    x[0, 0], x[0, -1] = sign * rng.uniform(7, 9, 2) * [-1, 1]
    return x


def _planted(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.normal(rng, (rows, length))
    x[0, rng.choice(values.edge_positions(length), 2)] = rng.uniform(7, 9, 2) * [-1, 1]
    return x


def _one_sign(sign: int, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    return np.asarray(sign * (np.abs(values.normal(rng, (rows, length))) + 2))


def _constant(value: float, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    return np.full((rows, length), value, np.float32)


def _nan(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    x = values.normal(rng, (rows, length))
    holes = (rng.random(x.shape) < 0.3) | np.isin(np.arange(length), (0, length - 1))
    return np.where(holes, rng.choice(values.nans(FLOAT32), x.shape), x)


def _holding(sizes: list[float], rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Ordinary values, and these multiples of the largest."""
    x = values.normal(rng, (rows, length))
    x[0, rng.integers(0, length, len(sizes))] = np.array(sizes) * float(ml_dtypes.finfo(dtype).max)
    return x


def _scaled(factor: float, rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    return values.normal(rng, (rows, length)) * np.float32(factor)


_AIMED: dict[str, Pattern] = {
    "random": PATTERNS["random"],
    "ties": partial(_ties, -101, 0.25),
    "near_ties": partial(_ties, -101, 0.7),
    # The zero point is a tie. Where it goes up, the largest value lands past the last code.
    "zero_point_down": partial(_ties, -100.5, 0.25),
    "zero_point_up": partial(_ties, -101.5, 0.25),
    "max_last": partial(_ends, 1),
    "min_last": partial(_ends, -1),
    "positive": partial(_one_sign, 1),
    "negative": partial(_one_sign, -1),
    "zeros": partial(_constant, 0),
    "constant": partial(_constant, -3.3),
    "all_nan": partial(_constant, np.nan),
    "nan": _nan,
    "infinite": partial(_holding, [np.inf]),
    "minus_infinite": partial(_holding, [-np.inf]),
    "huge": partial(_holding, [0.25, -0.125]),
    "overflowing": partial(_holding, [1, -1]),
    "tiny": partial(_scaled, 1e-33),
}
# As float32, their scales have no normal reciprocal.
_BELOW_NORMAL: dict[str, Pattern] = {
    "subnormal": PATTERNS["subnormal"],
    "underflowing": partial(_scaled, 1e-44),
}
_PATTERNS: dict[str, Pattern] = {**_AIMED, **_BELOW_NORMAL, "planted": _planted}


def _cases(shape: Shape, patterns: Iterable[str], dtype: DType = FLOAT32) -> list[Case]:
    return [Case("dynamic_quantize", shape, dtype, pattern) for pattern in patterns]


def _timed(shape: Shape, dtype: DType = FLOAT32) -> list[Case]:
    return _cases(shape, [values.REPEATED], dtype)


def _of_sizes(tiles: tuple[int, ...], dtype: DType = FLOAT32) -> Iterator[Case]:
    for count in shapes.around(tiles):
        yield from _cases((count,), ("max_last", "min_last", "planted"), dtype)


def _quick() -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _cases(_SMALL, _AIMED, dtype)
        yield from _cases((1031, 523), ("max_last", "nan"), dtype)
    yield from _cases(_SMALL, ["subnormal"], FLOAT16)
    for shape in ((7,), shapes.AIMED):
        yield from _cases(shape, _AIMED)
    yield from _of_sizes(shapes.QUICK_TILES)
    for shape in ((), (17, 17), (70001, 3), *shapes.ACL_SMALL):
        yield from _cases(shape, ["planted"])
    yield from _cases((1031, 523), ("positive", "negative", "zeros", "all_nan", "ties"))
    yield from _cases((shapes.LARGE_COUNT,), ["max_last"])


def _full() -> Iterator[Case]:
    for dtype in FLOATS:
        for shape in ((), (7,), _SMALL, shapes.REGULAR, (1031, 523)):
            yield from _cases(shape, _PATTERNS, dtype)
        yield from _of_sizes(shapes.ALL_TILES, dtype)
        for shape in shapes.ACL_LARGE:
            yield from _cases(shape, ["planted"], dtype)


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    if tensor.dtype in FLOATS:
        yield Case("dynamic_quantize", tensor.shape, tensor.dtype, "calibrated", tensor=tensor)


def _of_models() -> list[Case]:
    return [
        *grouped(models.BERT, _timed(models.BERT_TOKENS) + _timed(models.BERT_EXPANDED)),
        *grouped(models.RESNET, _timed(models.RESNET_LAST_MAP)),
    ]


def _call(case: Case, draw: Draw) -> Call:
    if case.tensor:
        return Call({"x": stored_values(case, draw)})
    pattern = _PATTERNS.get(case.pattern, case.pattern)
    x = rows_for(pattern, draw, 1, math.prod(case.shape), case.dtype)
    return Call({"x": x.reshape(case.shape)})


register(
    Family(
        layers=("dynamic_quantize",),
        call=_call,
        tiers={
            "quick": _quick,
            "full": _full,
            "exhaustive": lambda: _cases((shapes.BEYOND_INT32,), ["max_last"]),
        },
        of_shape=lambda shape: [*_cases(shape, _AIMED), *_cases(shape, ["ties"], FLOAT16)],
        of_tensor=_of_tensor,
        sweep=lambda count: _timed((count,)),
        large=lambda count: _of_models(),
        wider=lambda count: grouped(
            AWKWARD_GROUP, (case for dtype in FLOATS[1:] for case in _timed((count,), dtype))
        ),
    )
)
