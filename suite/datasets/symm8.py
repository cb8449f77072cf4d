"""Cases of scale_factor_symm8 and quantize_symm8.

Sizes are arbitrary, and mostly odd. The pattern "planted" puts a row's extremes at the edges of
tiles, and "seams" where its halves, thirds and quarters meet.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from suite.datasets import models, shapes, values
from suite.datasets.case import CALIBRATED, Case, Draw, grouped
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal
from suite.datasets.files import StoredTensor
from suite.datasets.rows import ANY_SHAPE_PATTERNS, patterns_for, row_sizes, rows_for
from suite.reference.layer import Tensors
from suite.reference.symm8.operands import scales_of
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT16, FLOAT32, FLOATS, INT8, DType, Shape

_OPERATORS = {"scale_factor_symm8": "ScaleFactorSymm8", "quantize_symm8": "QuantizeSymm8"}


class Symm8Case(Case):
    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        scales = {"scales": scales_of(self.inputs["x"])}
        if self.layer == "scale_factor_symm8":
            return scales
        return {"q": TensorInfo(self.shape, INT8), **scales}

    def patterns(self) -> Collection[str]:
        return patterns_for(self.dtype)

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        if self.tensor:
            x = self.stored_values(draw)
        else:
            x = rows_for(self.pattern, draw, math.prod(self.shape[:-1]), self.shape[-1], self.dtype)
        return {"x": x.reshape(self.shape)}


def _cases(
    shape: Shape, pattern: str, dtype: DType = FLOAT32, tensor: StoredTensor | None = None
) -> list[Case]:
    """One case for each of scale_factor_symm8 and quantize_symm8, in this order."""
    return [Symm8Case(layer, shape, dtype, pattern, tensor=tensor) for layer in _OPERATORS]


def _on_each_pattern(dtype: DType, *of_shapes: Shape) -> Iterator[Case]:
    for shape in of_shapes:
        for pattern in (*ANY_SHAPE_PATTERNS, "ties"):
            yield from _cases(shape, pattern, dtype)


def _smoke() -> Iterator[Case]:
    yield from _cases((40, 3), "nan")
    yield from _cases((16, 256), "ties", FLOAT16)
    yield from _cases((2, 32800), "planted")


def _quick() -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _on_each_pattern(dtype, (41, 273), (40, 3), (16, 256))
    for dtype in values.FLOATS_OF_16_BITS:
        yield from _cases((2048, 32), "every_value", dtype)
        yield from _cases((65536, 1), "every_value", dtype)
        yield from _cases((4, 262147), "planted", dtype)
    for pattern in ("signs", "nan", "constant", "ties"):
        yield from _cases((7, 262335), pattern)
    yield from _cases(shapes.SEAMS, "seams")
    odd: list[Shape] = [(5,), (33, 33), (0, 7), (107, 105), (1_000_003, 3), (2053, 4099)]
    sizes = row_sizes(shapes.around(shapes.QUICK_TILES), 1 << 20)
    varied = [shape for rank in (2, 3) for shape, _ in shapes.varying_each_axis(rank)]
    for shape in (*shapes.ACL_SMALL, *odd, *sizes, *varied, (shapes.LARGE_COUNT,)):
        yield from _cases(shape, "planted")


def _full() -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _on_each_pattern(dtype, *shapes.ACL_SMALL, (16, 262335), (1000, 1))
        for shape in (*shapes.ACL_LARGE, *row_sizes(shapes.around(shapes.ALL_TILES), 1 << 21)):
            yield from _cases(shape, "planted", dtype)


def _exhaustive() -> list[Case]:
    return _cases((shapes.BEYOND_INT32 // 4096, 4096), "planted")[1:]  # quantize_symm8 alone


def _of_tensor(tensor: StoredTensor) -> list[Case]:
    if tensor.dtype not in FLOATS:
        return []
    return _cases(tensor.shape or (1,), CALIBRATED, tensor.dtype, tensor)


def _sweep(elements: int, dtype: DType = FLOAT32) -> list[Case]:
    length = min(elements, 4096)
    return _cases((elements // length, length), "random", dtype)


def _timed_quick(elements: int) -> Iterator[Case]:
    yield from grouped(models.BERT, _cases(models.BERT_TOKENS, values.REPEATED))
    _, quantize_case = _cases(models.PROMPT_7B, values.REPEATED, FLOAT16)
    yield from grouped(models.LANGUAGE_7B, [quantize_case])


def _timed_full(elements: int) -> Iterator[Case]:
    yield from grouped(AWKWARD_GROUP, _sweep(elements, FLOAT16)[1:])  # quantize_symm8 alone
    for shape, dtype in itertools.product(shapes.awkward_rows(elements), FLOATS):
        yield from grouped(AWKWARD_GROUP, _cases(shape, values.REPEATED, dtype))


def _refusals() -> Iterator[Refusal]:
    """Each has a name, the operands to refuse, and a word that the reason must hold."""
    for layer, operator in _OPERATORS.items():
        yield Refusal(layer, "scalar", operator, (TensorInfo((), FLOAT32),), "last axis")
        yield Refusal(layer, "empty_row", operator, (TensorInfo((2, 0), FLOAT32),), "last axis")
        yield Refusal(layer, "integers", operator, (TensorInfo((2, 3), INT8, 0.5),), word="int8")
    x = TensorInfo((2, 3), FLOAT32)
    yield Refusal("scale_factor_symm8", "other_scales", "ScaleFactorSymm8", (x, x), word="scales")
    yield Refusal("quantize_symm8", "float_codes", "QuantizeSymm8", (x, x), word="int8")


FAMILY = Family(
    dict.fromkeys(_OPERATORS, Symm8Case),
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: _exhaustive},
    sweep=_sweep,
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    of_shape=lambda shape: [case for dtype in FLOATS for case in _on_each_pattern(dtype, shape)],
    of_tensor=_of_tensor,
    refusals=list(_refusals()),
)
