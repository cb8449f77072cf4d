"""Cases of quantize, dequantize and requantize."""

from collections.abc import Iterator
from typing import Any

from suite.datasets.affine import benchmark, calls, formats, tiers
from suite.datasets.affine.cases import (
    ORDINARY_SCALE,
    aimed_floats,
    dequantize,
    per_axis,
    plain,
)
from suite.datasets.case import Case, Family, register
from suite.datasets.tensor_files import StoredTensor
from suite.tensor.types import (
    FLOAT8_E4M3FN,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT4,
    INT8,
    UINT8,
    DType,
    Shape,
)

_USUAL_BLOCK = 32


def _of_shape(shape: Shape) -> Iterator[Case]:
    yield from plain(shape)
    for types in ((FLOAT32, INT8), (FLOAT32, UINT8), (FLOAT16, INT8)):
        yield from aimed_floats(shape, *types)
        yield dequantize(shape, ORDINARY_SCALE, *types[::-1])
    yield from per_axis(FLOAT32, INT8, [(shape, tuple(range(len(shape))))])
    for codes in (INT4, FLOAT8_E4M3FN):
        yield from aimed_floats(shape, FLOAT32, codes)
        yield dequantize(shape, ORDINARY_SCALE, codes, FLOAT32)
    yield from formats.blocked(FLOAT32, INT4, [(shape, axis, (_USUAL_BLOCK,)) for axis in (0, -1)])


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    def case(layer: str, src: DType, dst: DType, **layout: Any) -> Case:
        return Case(layer, tensor.shape, src, "calibrated", dst, tensor=tensor, **layout)

    if tensor.format:
        return
    codes = tensor.dtype
    if tensor.dtype in FLOATS:
        codes = INT8
        yield case("quantize", tensor.dtype, codes)
        if len(tensor.shape) > 1:
            yield case("quantize", tensor.dtype, codes, axis=0)
            yield case("quantize", tensor.dtype, INT4, axis=-1, block_size=_USUAL_BLOCK)
        yield case("quantize", tensor.dtype, FLOAT8_E4M3FN)
    yield case("dequantize", codes, tensor.dtype if tensor.dtype in FLOATS else FLOAT32)
    yield case("requantize", codes, UINT8 if codes == INT8 else INT8)


register(
    Family(
        layers=("quantize", "dequantize", "requantize"),
        call=calls.call,
        tiers={
            "quick": lambda: [*tiers.quick(), *formats.quick()],
            "full": lambda: [*tiers.full(), *formats.full()],
            "exhaustive": lambda: [*tiers.exhaustive(), *formats.exhaustive()],
        },
        of_shape=_of_shape,
        of_tensor=_of_tensor,
        sweep=lambda count: plain((count,)),
        large=benchmark.large,
        wider=benchmark.wider,
    )
)
