"""Cases of hybrid_fully_connected. A case's shape is that of x."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.datasets import models, shapes, values
from suite.datasets.calibration import calibrated, stored_values
from suite.datasets.case import Case, Draw, Family, grouped, register
from suite.datasets.rows import AIMED_PATTERNS, rows_for
from suite.datasets.tensor_files import StoredTensor
from suite.reference.layer import Call
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.inference import MAX_DEPTH
from suite.tensor.types import FLOAT16, FLOAT32, FLOATS, INT8, Array, DType, Shape

_LAYER = "hybrid_fully_connected"
_LARGEST_SIDE = 16384
_USERS_ROWS = 8


def _case(shape: Shape, outputs: int, pattern: str = "planted", dtype: DType = FLOAT32) -> Case:
    """With a bias, and a scale for each output."""
    return Case(
        _LAYER, shape, dtype, pattern, scale=0.012345678, axis=0, outputs=outputs, bias=True
    )


def _bare(case: Case) -> Case:
    return replace(case, axis=None, bias=False)


def _aimed(shape: Shape, outputs: int, dtype: DType = FLOAT32) -> Iterator[Case]:
    for pattern in (*AIMED_PATTERNS, "ties", *_SUMS):
        yield _case(shape, outputs, pattern, dtype)
    # No bias to swallow a tiny product.
    for pattern in ("constant", "magnitudes", "subnormal"):
        yield _bare(_case(shape, outputs, pattern, dtype))


def _quick() -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _aimed((17, 67), 19, dtype)
        yield _case((1, 1031), 37, dtype=dtype)
    yield from _aimed((32, 256), 64)
    for depth in (*shapes.around((4, 16, 32, 64, 256)), 1031, 4099):
        yield from (_case((1, depth), 13), _case((5, depth), 7))
    for rows in (2, 3, 4, 7, 8, 9, 16, 31, 32, 33, 65):
        yield _case((rows, 37), 21)
    for outputs in shapes.around((4, 16, 64, 256)):
        yield from (_case((1, 37), outputs), _case((9, 21), outputs))
    for shape in ((37,), (2, 3, 37), (0, 37), (17, 17)):
        case = _case(shape, 17)
        yield from (case, _bare(case), replace(case, bias=False), replace(case, axis=None))
    yield _bare(_case((3, 5), 0))
    for shape, pattern in itertools.product(((1, 8209), (5, 8209), (2, MAX_DEPTH)), _SUMS):
        yield _bare(_case(shape, 5, pattern))
    yield from (_case((70001, 3), 2), _case((1, 3), 70001), _case((33, 1031), 523))
    yield from (_case((1, 4096), 256), _case((1, 4099), 4101))


def _full() -> Iterator[Case]:
    for dtype in FLOATS:
        for shape, outputs in (((1, 67), 19), ((40, 3), 5), ((41, 4099), 131)):
            yield from _aimed(shape, outputs, dtype)
    for rows, depth, outputs in itertools.product(
        (1, 2, 5, 16, 33), (1, 31, 128, 513, 2048, 16411), (1, 3, 32, 129, 1000)
    ):
        yield _case((rows, depth), outputs)
    for depth, rows, pattern in itertools.product((MAX_DEPTH - 1, MAX_DEPTH), (1, 33), _SUMS):
        yield _bare(_case((rows, depth), 67, pattern))
    yield _case((2099, 4099), 67)  # two bands of rows on a GPU, and part of a third


def _of_shape(shape: Shape) -> Iterator[Case]:
    if shape[-1] <= MAX_DEPTH:
        yield _case(shape, min(shape[-1], 1024), "random")
        yield from _aimed(shape, min(shape[-1], 19))


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """A matrix serves as the weights, and its first rows as x."""
    if tensor.dtype in FLOATS and len(tensor.shape) == 2 and tensor.shape[1] <= MAX_DEPTH:
        outputs, depth = tensor.shape
        shape = (min(outputs, _USERS_ROWS), depth)
        yield Case(
            _LAYER, shape, tensor.dtype, "calibrated", axis=0, outputs=outputs, tensor=tensor
        )


def _timed(rows: int, weights: Shape, dtype: DType = FLOAT32) -> Case:
    return _case((rows, weights[1]), weights[0], values.REPEATED, dtype)


def _square(count: int) -> Shape:
    """Of `count` weights, or half as deep as it is high."""
    depth = 1 << (count.bit_length() - 1) // 2
    return count // depth, depth


def _largest(count: int) -> Shape:
    """Weights fit wherever `count` floats do."""
    return (min(_square(4 * count)[1], _LARGEST_SIDE),) * 2


def _large(count: int) -> Iterator[Case]:
    yield from grouped(REGULAR_GROUP, (_timed(rows, _largest(count)) for rows in (1, 32)))
    for model, rows, weights in (
        (models.MOBILENET, 1, models.MOBILENET_CLASSIFIER),
        (models.RESNET, 8, models.RESNET_CLASSIFIER),
        (models.BERT, 128, models.BERT_WEIGHTS),
        (models.LANGUAGE_7B, 1, models.FEED_FORWARD_7B),
    ):
        yield from grouped(model, [_timed(rows, weights)])


def _wider(count: int) -> Iterator[Case]:
    side = _largest(count)[0]
    yield from grouped(REGULAR_GROUP, (_timed(rows, (side, side)) for rows in (2, 8)))
    ragged = (_timed(rows, (side - 3, side + 5)) for rows in (1, 33))
    yield from grouped(AWKWARD_GROUP, [*ragged, _timed(1, (side, side), FLOAT16)])


def _extremes(rng: Generator, rows: int, depth: int, outputs: int) -> tuple[Array, Array]:
    """The largest products, all of one sign in some sums and of either in others."""
    signs = rng.choice(np.array([-1, 1], np.int8), depth)
    codes = np.resize(
        np.stack([np.full(depth, 127), signs * 127, np.full(depth, -127)]), (rows, depth)
    )
    kinds = [np.full(depth, -128), np.where(signs > 0, 127, -128), np.full(depth, 127)]
    return codes, np.resize(np.stack(kinds).astype(np.int8), (outputs, depth))


def _cancelling(rng: Generator, rows: int, depth: int, outputs: int) -> tuple[Array, Array]:
    """The first half of a sum climbs past what float32 counts exactly; the second undoes it."""
    half = depth // 2
    codes = rng.integers(100, 128, (rows, depth), np.int8)
    weights = rng.integers(100, 128, (outputs, depth), np.int8)
    order = rng.permutation(half)
    codes[:, half : 2 * half], weights[:, half : 2 * half] = codes[:, order], -weights[:, order]
    codes[:, -1] = 127
    return codes, weights


# Each gives codes and weights.
_SUMS = {"extremes": _extremes, "cancelling": _cancelling}


def _tensors(case: Case, draw: Draw) -> tuple[Array, Array]:
    rows, depth, rng = math.prod(case.shape[:-1]), case.shape[-1], draw.data_generator()
    if case.pattern not in _SUMS:
        x = rows_for(case.pattern, draw, rows, depth, case.dtype)
        return x, values.codes(rng, INT8, (case.outputs, depth))
    codes, weights = _SUMS[case.pattern](rng, rows, depth, case.outputs)
    # Whole steps leave no code in doubt, so that the rules forgive nothing in the sums.
    return values.narrowed(codes * 2.0 ** rng.integers(-9, -3, (rows, 1)), case.dtype), weights


def _call(case: Case, draw: Draw) -> Call:
    if case.tensor:
        scale = calibrated(case.tensor.load(), INT8, axis=0)["scale"]
        matrix = stored_values(replace(case, shape=case.tensor.shape), draw)
        inputs = {
            "x": matrix[: case.shape[0]],
            "weights": reference.quantize(matrix, scale, axis=0),
        }
        return Call(inputs, {"weight_scale": scale})
    rng = draw.parameter_generator()
    parameters: dict[str, Any] = {"weight_scale": float(np.float32(case.scale))}
    if case.axis is not None:
        parameters["weight_scale"] *= np.exp2(rng.uniform(-3, 3, case.outputs)).astype(np.float32)
    if case.bias:
        parameters["bias"] = rng.standard_normal(case.outputs, np.float32)
    x, weights = _tensors(case, draw)
    return Call({"x": x.reshape(case.shape), "weights": weights}, parameters)


register(
    Family(
        layers=(_LAYER,),
        call=_call,
        tiers={
            "quick": _quick,
            "full": _full,
            "exhaustive": lambda: [_case((1, 32771), shapes.BEYOND_INT32 // 32771)],
        },
        of_shape=_of_shape,
        of_tensor=_of_tensor,
        sweep=lambda count: [_timed(1, _square(count))],
        large=_large,
        wider=_wider,
    )
)
