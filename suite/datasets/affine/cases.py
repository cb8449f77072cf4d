"""Short ways to write a case. `pair` is the input's and the output's type, if not the usual."""

import math
from collections.abc import Iterator
from typing import Any

from suite.datasets.affine.case_types import DequantizeCase, QuantizeCase, RequantizeCase
from suite.datasets.case import Case
from suite.datasets.values import ORDINARY_SCALE
from suite.tensor import types
from suite.tensor.types import DType, Shape

# The usual zero points are odd, so that adding them before rounding changes every tie.
_ZERO_POINTS = {"int8": 3, "uint8": 101, "int16": -1001, "uint16": 40001}
_ZERO_POINTS |= {"int4": -3, "uint4": 7, "int2": -1, "uint2": 1}  # other types have 0
ORDINARY_SCALES = (ORDINARY_SCALE, 0.017)  # arbitrary scales of requantize's input and output
RARE_ROUNDINGS = ("half_away", "toward_zero")


def quantize(shape: Shape, pattern: str, scale: float, *pair: DType, **more: Any) -> Case:
    src, dst = pair or (types.FLOAT32, types.INT8)
    more.setdefault("zero_point", _ZERO_POINTS.get(dst.name, 0))
    return QuantizeCase("quantize", shape, src, pattern, dst, scale, **more)


def dequantize(shape: Shape, scale: float, *pair: DType, **more: Any) -> Case:
    src, dst = pair or (types.INT8, types.FLOAT32)
    more.setdefault("zero_point", _ZERO_POINTS.get(src.name, 0))
    return DequantizeCase("dequantize", shape, src, _code_pattern(shape, src), dst, scale, **more)


def requantize(shape: Shape, scales: tuple[float, float], *pair: DType, **more: Any) -> Case:
    src, dst = pair or (types.UINT8, types.INT8)
    more.setdefault("zero_point", _ZERO_POINTS[dst.name])
    more.setdefault("src_zero_point", _ZERO_POINTS[src.name])
    pattern = _code_pattern(shape, src)
    return RequantizeCase(
        "requantize", shape, src, pattern, dst, scales[1], src_scale=scales[0], **more
    )


def _code_pattern(shape: Shape, dtype: DType) -> str:
    return "every_value" if math.prod(shape) >= 256**dtype.itemsize else "random"


def ordinary_cases(shape: Shape) -> list[Case]:
    return [
        quantize(shape, "random", ORDINARY_SCALE),
        dequantize(shape, ORDINARY_SCALE),
        requantize(shape, ORDINARY_SCALES),
    ]


def corner_cases(shape: Shape, *pair: DType, **more: Any) -> Iterator[Case]:
    """Cases of quantize on rounding ties, on the ends of the code range, and on huge values."""
    yield quantize(shape, "ties", 0.25, *pair, **more)  # a power of two, so ties are exact
    yield quantize(shape, "ties", 0.7, *pair, **more)  # quotients fall just beside the ties
    yield quantize(shape, "edges", 0.5, *pair, **more)
    yield quantize(shape, "huge", 0.5, *pair, **more)


def per_axis(
    src: DType, dst: DType, layouts: list[tuple[Shape, tuple[int, ...]]]
) -> Iterator[Case]:
    for shape, axes in layouts:
        for axis in axes:
            yield quantize(shape, "ties", 0.25, src, dst, axis=axis)
            yield dequantize(shape, ORDINARY_SCALE, dst, src, axis=axis)
    shape, axes = layouts[0]  # one shape is enough for zero points of 0 and for huge values
    for axis in axes:
        yield quantize(shape, "random", ORDINARY_SCALE, src, dst, axis=axis, zero_point=0)
        yield quantize(shape, "huge", 0.5, src, dst, axis=axis)
        yield dequantize(shape, ORDINARY_SCALE, dst, src, axis=axis, zero_point=0)
