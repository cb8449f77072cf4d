"""Short ways to write a case."""

import math
from collections.abc import Iterator
from typing import Any

from suite.datasets.affine.case_types import (
    ORDINARY_SCALE,
    DequantizeCase,
    QuantizeCase,
    RequantizeCase,
)
from suite.datasets.case import Case
from suite.tensor.types import (
    FLOAT32,
    FLOAT_CODES,
    INT2,
    INT4,
    INT8,
    INT16,
    INT32,
    UINT2,
    UINT4,
    UINT8,
    UINT16,
    DType,
    Shape,
)

# The usual zero points are odd, so that adding them before rounding changes every tie.
ZERO_POINTS = {INT8: 3, UINT8: 101, INT16: -1001, UINT16: 40001}
ZERO_POINTS |= {INT4: -3, UINT4: 7, INT2: -1, UINT2: 1, INT32: 0} | dict.fromkeys(FLOAT_CODES, 0)
EVERY_VALUE: Shape = (4, 128, 128)


def quantize(shape: Shape, pattern: str, scale: float, *types: DType, **more: Any) -> Case:
    src, dst = types or (FLOAT32, INT8)
    more.setdefault("zero_point", ZERO_POINTS[dst])
    return QuantizeCase("quantize", shape, src, pattern, dst, scale, **more)


def dequantize(shape: Shape, scale: float, *types: DType, **more: Any) -> Case:
    src, dst = types or (INT8, FLOAT32)
    more.setdefault("zero_point", ZERO_POINTS[src])
    return DequantizeCase("dequantize", shape, src, _code_pattern(shape, src), dst, scale, **more)


def requantize(shape: Shape, scales: tuple[float, float], *types: DType, **more: Any) -> Case:
    src, dst = types or (UINT8, INT8)
    more = {"zero_point": ZERO_POINTS[dst], "src_zero_point": ZERO_POINTS[src], **more}
    pattern = _code_pattern(shape, src)
    return RequantizeCase(
        "requantize", shape, src, pattern, dst, scales[1], src_scale=scales[0], **more
    )


def _code_pattern(shape: Shape, dtype: DType) -> str:
    return "every_value" if math.prod(shape) >= 256**dtype.itemsize else "random"


def plain(shape: Shape) -> list[Case]:
    """An ordinary case of each of the three layers."""
    return [
        quantize(shape, "random", ORDINARY_SCALE),
        dequantize(shape, ORDINARY_SCALE),
        requantize(shape, (ORDINARY_SCALE, 0.017)),
    ]


def aimed_floats(shape: Shape, *types: DType, **more: Any) -> Iterator[Case]:
    """Cases of quantize on rounding ties, on the ends of the code range, and on huge values."""
    yield quantize(shape, "ties", 0.25, *types, **more)
    yield quantize(shape, "ties", 0.7, *types, **more)
    yield quantize(shape, "edges", 0.5, *types, **more)
    yield quantize(shape, "huge", 0.5, *types, **more)


def per_axis(
    src: DType, dst: DType, layouts: list[tuple[Shape, tuple[int, ...]]]
) -> Iterator[Case]:
    for shape, axes in layouts:
        for axis in axes:
            yield quantize(shape, "ties", 0.25, src, dst, axis=axis)
            yield dequantize(shape, ORDINARY_SCALE, dst, src, axis=axis)
    shape, axes = layouts[0]
    for axis in axes:
        yield quantize(shape, "random", ORDINARY_SCALE, src, dst, axis=axis, zero_point=0)
        yield quantize(shape, "huge", 0.5, src, dst, axis=axis)
        yield dequantize(shape, ORDINARY_SCALE, dst, src, axis=axis, zero_point=0)
