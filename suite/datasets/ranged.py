"""Cases of min_max, range_quantize and range_dequantize."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.datasets import models, shapes, values
from suite.datasets.calibration import stored_values
from suite.datasets.case import Case, Draw, Family, grouped, register
from suite.datasets.rows import AIMED_PATTERNS, SEAMS_SHAPE, Pattern, row_sizes, rows_for
from suite.datasets.tensor_files import StoredTensor
from suite.reference.layer import Call
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.inference import BLOCK_RANK
from suite.tensor.types import FLOAT32, FLOATS, UINT8, Array, DType, Shape

LAYERS = ("min_max", "range_quantize", "range_dequantize")
_AIMED_SHAPES: list[Shape] = [(41, 3, 7, 13), (40, 1, 1, 3), (16, 2, 8, 16)]


def _cases(shape: Shape, pattern: str, tensor: StoredTensor | None = None) -> list[Case]:
    shape = (1,) * (BLOCK_RANK - len(shape)) + shape
    types = (FLOAT32, FLOAT32, UINT8)
    return [
        Case(layer, shape, dtype, pattern, tensor=tensor)
        for layer, dtype in zip(LAYERS, types, strict=True)
    ]


def _aimed(*of_shapes: Shape) -> Iterator[Case]:
    for shape in of_shapes:
        for pattern in (*AIMED_PATTERNS, *_OWN_PATTERNS):
            yield from _cases(shape, pattern)


def _quick() -> Iterator[Case]:
    for case in _aimed(*_AIMED_SHAPES):
        # A range without a normal reciprocal waits for the full tier, as such a scale does.
        if case.layer != "range_quantize" or case.pattern not in ("magnitudes", "subnormal"):
            yield case
    for pattern in ("signs", "nan", "constant", "bin_edges"):
        yield from _cases((7, 3, 5, 17489), pattern)
    yield from _cases((SEAMS_SHAPE[0], 1, 1, SEAMS_SHAPE[1]), "seams")[:2]
    for shape in (*shapes.ACL_SMALL, (6, 6, 6, 6), (2, 3, 2, 3, 4, 5), (0, 2, 3, 4)):
        yield from _cases(shape, "planted")
    for rows, length in row_sizes(shapes.around(shapes.QUICK_TILES), 1 << 20):
        yield from _cases((rows, 1, 1, length), "planted")
    for shape in (
        (107, 3, 5, 7),
        (1_000_003, 1, 1, 3),
        (1, 1, shapes.LARGE_COUNT),
        (70, 5, 7, 4099),
    ):
        yield from _cases(shape, "planted")


def _full() -> Iterator[Case]:
    yield from _aimed(*_AIMED_SHAPES, *shapes.ACL_SMALL, (16, 3, 5, 17489), (1000, 1, 1, 1))
    for shape in (*shapes.ACL_LARGE, (2053, 1, 1, 4099), (9, 1, 1, 1 << 21)):
        yield from _cases(shape, "planted")
    for rows, length in row_sizes(shapes.around(shapes.ALL_TILES), 1 << 23):
        yield from _cases((rows, 1, 1, length), "planted")


def _exhaustive() -> list[Case]:
    return _cases((1, 1, shapes.BEYOND_INT32), "planted")[1:]


def _of_tensor(tensor: StoredTensor) -> list[Case]:
    return _cases(tensor.shape, "calibrated", tensor) if tensor.dtype in FLOATS else []


def _sweep(count: int) -> list[Case]:
    """Feature maps of 4x32x32, which every device keeps on chip."""
    return _cases((max(count // 4096, 1), min(count // 1024, 4), 32, 32), "random")


def _large(count: int) -> Iterator[Case]:
    one_block = _cases((1, count // 4096, 4096), "random")[:2]
    small_blocks = _cases((count // 27, 3, 3, 3), values.REPEATED)[:1]
    yield from grouped(AWKWARD_GROUP, one_block + small_blocks)
    yield from grouped(models.MOBILENET, _cases(models.MOBILENET_MAP, values.REPEATED))
    yield from grouped(models.RESNET, _cases(models.RESNET_FIRST_MAP, values.REPEATED)[:1])


def _wider(count: int) -> Iterator[Case]:
    for rows, length in shapes.awkward_rows(count):
        yield from grouped(AWKWARD_GROUP, _cases((rows, 1, 1, length), values.REPEATED))


def _bin_edges(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Every edge between two bins, and its neighbours; exact in every other row."""
    exact = np.arange(rows)[:, None] % 2 == 0
    low = np.where(exact, rng.integers(-3, 2, (rows, 1)), rng.uniform(-3, 1, (rows, 1)))
    width = np.where(exact, 2.0 ** rng.integers(0, 4, (rows, 1)), rng.uniform(1, 9, (rows, 1)))
    edges = values.scattered(rng, np.arange(1, 256), (rows, length)) / 256
    x = values.nudged(rng, (low + edges * width).astype(np.float32))
    x[:, :1], x[:, -1:] = low, low + width
    return x


def _spread(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """From tiny ranges to huge ones. Every third block has a subnormal minimum."""
    x = rng.uniform(1, 2, (rows, length)) * 2 ** np.linspace(-95, 120, rows)[:, None]
    x[:, 0] *= -1
    x[::3, 0] = -1e-39
    return np.asarray(x, np.float32)


_OWN_PATTERNS: dict[str, Pattern] = {"bin_edges": _bin_edges, "spread": _spread}


def _call(case: Case, draw: Draw) -> Call:
    if case.tensor:
        x = stored_values(case, draw).astype(np.float32, copy=False)
        if case.layer != "range_dequantize":
            return Call({"x": x})
        return Call(dict(zip(("q", "pairs"), reference.range_quantize(x), strict=True)))
    batch, length = case.shape[:-BLOCK_RANK], math.prod(case.shape[-BLOCK_RANK:])
    pattern = _OWN_PATTERNS.get(case.pattern, case.pattern)
    if case.layer != "range_dequantize":
        x = rows_for(pattern, draw, math.prod(batch), length, FLOAT32)
        return Call({"x": x.reshape(case.shape)})
    # The ranges that short blocks of this pattern have.
    blocks = rows_for(pattern, draw, math.prod(batch), 4, FLOAT32).reshape(*batch, 1, 1, 4)
    q = values.codes(draw.data_generator(), UINT8, case.shape)
    return Call({"q": q, "pairs": reference.min_max(blocks)})


register(
    Family(
        layers=LAYERS,
        call=_call,
        tiers={"quick": _quick, "full": _full, "exhaustive": _exhaustive},
        of_shape=lambda shape: [*_cases(shape, "random"), *_aimed(shape)],
        of_tensor=_of_tensor,
        sweep=_sweep,
        large=_large,
        wider=_wider,
    )
)
