"""Cases of min_max, range_quantize and range_dequantize.

A block is the last three axes. Sizes are arbitrary, and mostly odd. The pattern "planted" puts a
block's extremes at the edges of tiles, and "seams" where its halves, thirds and quarters meet.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.datasets import models, shapes, values
from suite.datasets.case import CALIBRATED, Case, Draw, grouped
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal, refusal_maker
from suite.datasets.files import StoredTensor
from suite.datasets.rows import ANY_SHAPE_PATTERNS, Pattern, patterns_for, row_sizes, rows_for
from suite.reference.layer import Tensors
from suite.reference.ranged.operands import BLOCK_RANK, pairs_for, pairs_of, require_ranged_codes
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, FLOATS, UINT8, Array, DType, Shape

_SHAPES: list[Shape] = [(41, 3, 7, 13), (40, 1, 1, 3), (16, 2, 8, 16)]


class RangeCase(Case):  # of min_max or range_quantize, which find the range of each block
    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        pairs = {"pairs": pairs_of(self.inputs["x"])}
        return pairs if self.layer == "min_max" else {"q": TensorInfo(self.shape, UINT8), **pairs}

    def patterns(self) -> Collection[str]:
        return [*patterns_for(FLOAT32), *_RANGE_PATTERNS]

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        if self.tensor:
            x = self.stored_values(draw).astype(np.float32, copy=False)
        else:
            x = self._blocks(draw, math.prod(self.shape[-BLOCK_RANK:]))
        return {"x": x.reshape(self.shape)}

    def _blocks(self, draw: Draw, length: int) -> Array:
        pattern = _RANGE_PATTERNS.get(self.pattern, self.pattern)  # rows_for looks up other names
        batch = self.shape[:-BLOCK_RANK]
        rows = rows_for(pattern, draw, math.prod(batch), length, FLOAT32)
        return rows.reshape(*batch, 1, 1, length)


class RangeDequantizeCase(RangeCase):
    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        q = TensorInfo(self.shape, self.dtype)
        return {"q": q, "pairs": pairs_for("q", q)}

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        require_ranged_codes(**self.inputs)
        return {"x": TensorInfo(self.shape, FLOAT32)}

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        if self.tensor:
            q, pairs = reference.range_quantize(**super().data(draw, parameters))
            return {"q": q, "pairs": pairs}
        # The pairs are the ranges of four-element blocks of this pattern.
        pairs = reference.min_max(self._blocks(draw, 4))
        return {"q": values.codes(draw.data_generator(), UINT8, self.shape), "pairs": pairs}


def _cases(shape: Shape, pattern: str, tensor: StoredTensor | None = None) -> list[Case]:
    """One case for each of min_max, range_quantize and range_dequantize, in this order."""
    shape = (1,) * (BLOCK_RANK - len(shape)) + shape
    return [
        RangeCase("min_max", shape, FLOAT32, pattern, tensor=tensor),
        RangeCase("range_quantize", shape, FLOAT32, pattern, tensor=tensor),
        RangeDequantizeCase("range_dequantize", shape, UINT8, pattern, tensor=tensor),
    ]


def _on_each_pattern(*of_shapes: Shape) -> Iterator[Case]:
    for shape in of_shapes:
        for pattern in (*ANY_SHAPE_PATTERNS, *_RANGE_PATTERNS):
            yield from _cases(shape, pattern)


def _smoke() -> Iterator[Case]:
    for shape in ((40, 1, 1, 3), (16, 2, 8, 16), (5, 3, 7, 13)):
        yield from _cases(shape, "nan")
    yield from _cases((2, 1, 1, 32801), "planted")


def _quick() -> Iterator[Case]:
    for case in _on_each_pattern(*_SHAPES):
        # Ranges whose reciprocal overflows are left to the full tier.
        if case.layer != "range_quantize" or case.pattern not in ("magnitudes", "subnormal"):
            yield case
    for pattern in ("signs", "nan", "constant", "bin_edges"):
        yield from _cases((7, 3, 5, 17489), pattern)
    yield from _cases((shapes.SEAMS[0], 1, 1, shapes.SEAMS[1]), "seams")[:2]  # not dequantize
    for shape in (*shapes.ACL_SMALL, (6, 6, 6, 6), (2, 3, 2, 3, 4, 5), (0, 2, 3, 4)):
        yield from _cases(shape, "planted")
    for rows, length in row_sizes(shapes.around(shapes.QUICK_TILES), 1 << 20):
        yield from _cases((rows, 1, 1, length), "planted")
    odd = [(107, 3, 5, 7), (1_000_003, 1, 1, 3), (1, 1, shapes.LARGE_COUNT), (70, 5, 7, 4099)]
    for shape in (*odd, *(shape for shape, _ in shapes.varying_each_axis(rank=4))):
        yield from _cases(shape, "planted")


def _full() -> Iterator[Case]:
    yield from _on_each_pattern(*_SHAPES, *shapes.ACL_SMALL, (16, 3, 5, 17489), (1000, 1, 1, 1))
    for shape in (*shapes.ACL_LARGE, (2053, 1, 1, 4099), (9, 1, 1, 1 << 21)):
        yield from _cases(shape, "planted")
    for rows, length in row_sizes(shapes.around(shapes.ALL_TILES), 1 << 23):
        yield from _cases((rows, 1, 1, length), "planted")


def _exhaustive() -> list[Case]:
    return _cases((1, 1, shapes.BEYOND_INT32), "planted")[1:]  # all but min_max


def _of_tensor(tensor: StoredTensor) -> list[Case]:
    return _cases(tensor.shape, CALIBRATED, tensor) if tensor.dtype in FLOATS else []


def _sweep(elements: int) -> list[Case]:
    """Blocks of 4x32x32 elements, small enough for every device to keep one on chip."""
    return _cases((max(elements // 4096, 1), min(elements // 1024, 4), 32, 32), "random")


def _timed_quick(elements: int) -> Iterator[Case]:
    yield from grouped(models.MOBILENET, _cases(models.MOBILENET_MAP, values.REPEATED))
    min_max, _, _ = _cases(models.RESNET_FIRST_MAP, values.REPEATED)
    yield from grouped(models.RESNET, [min_max])


def _timed_full(elements: int) -> Iterator[Case]:
    one_block = _cases((1, elements // 4096, 4096), "random")[:2]  # all but range_dequantize
    small_blocks = _cases((elements // 27, 3, 3, 3), values.REPEATED)[:1]  # min_max alone
    yield from grouped(AWKWARD_GROUP, one_block + small_blocks)
    for rows, length in shapes.awkward_rows(elements):
        yield from grouped(AWKWARD_GROUP, _cases((rows, 1, 1, length), values.REPEATED))


def _bin_edges(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Values on and beside every edge between two bins. In even rows the edges are exact."""
    exact = np.arange(rows)[:, None] % 2 == 0
    low = np.where(exact, rng.integers(-3, 2, (rows, 1)), rng.uniform(-3, 1, (rows, 1)))
    width = np.where(exact, 2.0 ** rng.integers(0, 4, (rows, 1)), rng.uniform(1, 9, (rows, 1)))
    edges = values.scattered(rng, np.arange(1, 256), (rows, length)) / 256
    x = values.nudged(rng, (low + edges * width).astype(np.float32))
    x[:, :1], x[:, -1:] = low, low + width
    return x


def _spread(rng: Generator, rows: int, length: int, dtype: DType) -> Array:
    """Ranges from 2^-95 to 2^120, within float32. Every third block has a subnormal minimum."""
    x = rng.uniform(1, 2, (rows, length)) * 2 ** np.linspace(-95, 120, rows)[:, None]
    x[:, 0] *= -1
    x[::3, 0] = -1e-39
    return np.asarray(x, np.float32)


_RANGE_PATTERNS: dict[str, Pattern] = {"bin_edges": _bin_edges, "spread": _spread}


def _refusals() -> Iterator[Refusal]:
    blocks, matrix = TensorInfo((2, 3, 4, 5), FLOAT32), TensorInfo((2, 3), FLOAT32)
    for layer, operator in (("min_max", "MinMax"), ("range_quantize", "RangeQuantize")):
        refusal = refusal_maker(layer, operator)
        yield refusal("rank_2", "rank", matrix)
        yield refusal("float16", "float16", TensorInfo(blocks.shape, "float16"))
        yield refusal("empty_block", "no elements", TensorInfo((2, 3, 0, 5), FLOAT32))
    # A Refusal's last argument is a word that the reason for refusing must hold.
    codes, pairs = TensorInfo(blocks.shape, UINT8), TensorInfo((2, 2), FLOAT32)
    yield Refusal("min_max", "other_pairs", "MinMax", (blocks, matrix), "pairs")
    yield Refusal("range_quantize", "float_codes", "RangeQuantize", (blocks, blocks), "uint8")
    yield Refusal("range_dequantize", "other_pairs", "RangeDequantize", (codes, matrix), "pairs")
    yield Refusal("range_dequantize", "float_codes", "RangeDequantize", (blocks, pairs), "uint8")


FAMILY = Family(
    {"min_max": RangeCase, "range_quantize": RangeCase, "range_dequantize": RangeDequantizeCase},
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: _exhaustive},
    sweep=_sweep,
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    of_shape=lambda shape: [*_cases(shape, "random"), *_on_each_pattern(shape)],
    of_tensor=_of_tensor,
    refusals=list(_refusals()),
)
