"""Cases of scale_factor_symm8 and quantize_symm8."""

import itertools
import math
from collections.abc import Iterator

from suite.datasets import models, shapes, values
from suite.datasets.calibration import stored_values
from suite.datasets.case import Case, Draw, Family, grouped, register
from suite.datasets.rows import AIMED_PATTERNS, SEAMS_SHAPE, row_sizes, rows_for
from suite.datasets.tensor_files import StoredTensor
from suite.reference.layer import Call
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.types import FLOAT16, FLOAT32, FLOATS, DType, Shape

LAYERS = ("scale_factor_symm8", "quantize_symm8")


def _cases(
    shape: Shape, pattern: str, dtype: DType = FLOAT32, tensor: StoredTensor | None = None
) -> list[Case]:
    return [Case(layer, shape, dtype, pattern, tensor=tensor) for layer in LAYERS]


def _aimed(dtype: DType, *of_shapes: Shape) -> Iterator[Case]:
    for shape in of_shapes:
        for pattern in (*AIMED_PATTERNS, "ties"):
            yield from _cases(shape, pattern, dtype)


def _quick() -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _aimed(dtype, (41, 273), (40, 3), (16, 256))
    for dtype in FLOATS[1:]:
        yield from _cases((2048, 32), "every_value", dtype)
        yield from _cases((65536, 1), "every_value", dtype)
        yield from _cases((4, 262147), "planted", dtype)
    for pattern in ("signs", "nan", "constant", "ties"):
        yield from _cases((7, 262335), pattern)
    yield from _cases(SEAMS_SHAPE, "seams")
    odd: list[Shape] = [(5,), (33, 33), (0, 7), (107, 105), (1_000_003, 3), (2053, 4099)]
    sizes = row_sizes(shapes.around(shapes.QUICK_TILES), 1 << 20)
    for shape in (*shapes.ACL_SMALL, *odd, *sizes, (shapes.LARGE_COUNT,)):
        yield from _cases(shape, "planted")


def _full() -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _aimed(dtype, *shapes.ACL_SMALL, (16, 262335), (1000, 1))
        for shape in (*shapes.ACL_LARGE, *row_sizes(shapes.around(shapes.ALL_TILES), 1 << 21)):
            yield from _cases(shape, "planted", dtype)


def _exhaustive() -> list[Case]:
    return _cases((shapes.BEYOND_INT32 // 4096, 4096), "planted")[1:]


def _of_tensor(tensor: StoredTensor) -> list[Case]:
    if tensor.dtype not in FLOATS:
        return []
    return _cases(tensor.shape or (1,), "calibrated", tensor.dtype, tensor)


def _sweep(count: int, dtype: DType = FLOAT32) -> list[Case]:
    length = min(count, 4096)
    return _cases((count // length, length), "random", dtype)


def _large(count: int) -> Iterator[Case]:
    rows = [_cases(shape, values.REPEATED)[1] for shape in shapes.awkward_rows(count)]
    yield from grouped(AWKWARD_GROUP, [*_sweep(count, FLOAT16)[1:], *rows])
    yield from grouped(models.BERT, _cases(models.BERT_TOKENS, values.REPEATED))
    yield from grouped(models.LANGUAGE_7B, _cases(models.PROMPT_7B, values.REPEATED, FLOAT16)[1:])


def _wider(count: int) -> Iterator[Case]:
    for shape, dtype in itertools.product(shapes.awkward_rows(count), FLOATS):
        yield from grouped(AWKWARD_GROUP, _cases(shape, values.REPEATED, dtype))


def _call(case: Case, draw: Draw) -> Call:
    if case.tensor:
        return Call({"x": stored_values(case, draw)})
    x = rows_for(case.pattern, draw, math.prod(case.shape[:-1]), case.shape[-1], case.dtype)
    return Call({"x": x.reshape(case.shape)})


register(
    Family(
        layers=LAYERS,
        call=_call,
        tiers={"quick": _quick, "full": _full, "exhaustive": _exhaustive},
        of_shape=lambda shape: [*_aimed(FLOAT32, shape), *_aimed(FLOAT16, shape)],
        of_tensor=_of_tensor,
        sweep=_sweep,
        large=_large,
        wider=_wider,
    )
)
