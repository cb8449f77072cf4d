"""The cases that are timed besides the sweep over sizes."""

import itertools
from collections.abc import Iterator
from typing import Any

from suite.datasets import models, shapes, values
from suite.datasets.affine.cases import dequantize, quantize, requantize
from suite.datasets.case import Case, grouped
from suite.datasets.values import ORDINARY_SCALE
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.types import (
    BFLOAT16,
    CODES,
    FLOAT4_E2M1FN,
    FLOAT8_E4M3FN,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT2,
    INT4,
    INT8,
    INT16,
    INT32,
    INTEGERS,
    UINT4,
    UINT8,
    DType,
    Shape,
)


def _quantizing(codes: DType, shape: Shape, floats: DType = FLOAT32, **layout: Any) -> Case:
    pattern = values.REPEATED if "axis" in layout else "random"
    return quantize(shape, pattern, ORDINARY_SCALE, floats, codes, **layout)


def _dequantizing(codes: DType, shape: Shape, floats: DType = FLOAT32, **layout: Any) -> Case:
    return dequantize(shape, ORDINARY_SCALE, codes, floats, **layout)


def _channels(count: int) -> list[tuple[Shape, int]]:
    """(shape, axis) with 3 and with 1,000 channels, on the first, a middle and the last axis."""
    return [
        layout
        for channels in (3, 1000)
        for layout in (
            ((channels, count // channels), 0),
            ((max(count // channels // 196, 1), channels, 196), 1),  # maps of 14x14
            ((count // channels, channels), 1),
        )
    ]


def _blocks(count: int) -> list[tuple[Shape, dict[str, Any]]]:
    matrix = (count // 4096, 4096)
    return [
        (matrix, {"axis": 1, "block_size": 32, "zero_point": 0}),
        (matrix, {"axis": 0, "block_size": 128}),
    ]


def quick(count: int) -> Iterator[Case]:
    mobilenet = [
        _quantizing(UINT8, models.MOBILENET_IMAGE),
        _quantizing(INT8, models.MOBILENET_DEPTHWISE, axis=3, zero_point=0),
        requantize(models.MOBILENET_MAP, (ORDINARY_SCALE, 0.017)),
        _dequantizing(UINT8, models.MOBILENET_MAP),
    ]
    resnet = [
        _quantizing(UINT8, models.RESNET_FIRST_MAP),
        _quantizing(INT8, models.RESNET_FILTERS, axis=0, zero_point=0),
        _dequantizing(INT8, models.RESNET_LAST_MAP, axis=1),
    ]
    language = [
        _dequantizing(UINT4, models.ATTENTION_7B, FLOAT16, axis=1, block_size=128),
        _quantizing(FLOAT8_E4M3FN, models.PROMPT_7B, BFLOAT16),
    ]
    yield from grouped(models.MOBILENET, mobilenet)
    yield from grouped(models.RESNET, resnet)
    yield from grouped(
        models.BERT, [_dequantizing(INT8, models.BERT_WEIGHTS, axis=0, zero_point=0)]
    )
    yield from grouped(models.LANGUAGE_7B, language)


def full(count: int) -> Iterator[Case]:
    flat = (count,)
    matrix = (count // 4096, 4096)
    by_row = quantize(matrix, "random", ORDINARY_SCALE, axis=0)
    narrowing = requantize(flat, (ORDINARY_SCALE, 4.3), INT16, INT8)
    yield from grouped(REGULAR_GROUP, [by_row, narrowing, _dequantizing(INT32, flat)])
    for make in (_quantizing, _dequantizing):
        regular = [make(codes, flat) for codes in CODES]
        regular += [make(codes, (count // 64,)) for codes in INTEGERS[1:]]
        awkward = [make(INT8, flat, floats) for floats in FLOATS[1:]]
        awkward += [make(INT8, shape, axis=axis) for shape, axis in _channels(count)]
        for codes in (INT8, INT4, UINT4, INT2, FLOAT8_E4M3FN, FLOAT4_E2M1FN):
            regular += [make(codes, shape, **layout) for shape, layout in _blocks(count)]
        for floats, codes in itertools.product(FLOATS[1:], (INT4, FLOAT8_E4M3FN)):
            awkward += [make(codes, shape, floats, **layout) for shape, layout in _blocks(count)]
        for shape in shapes.awkward_rows(count)[:3]:
            awkward += [make(INT8, shape, axis=0), make(INT4, shape, axis=1, block_size=32)]
        yield from grouped(REGULAR_GROUP, regular)
        yield from grouped(AWKWARD_GROUP, awkward)
