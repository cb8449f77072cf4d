"""The cases that are timed besides the sweep over sizes, whose largest size is `elements`."""

import itertools
from collections.abc import Iterator
from typing import Any

from suite.datasets import models, shapes, values
from suite.datasets.affine.cases import ORDINARY_SCALES, dequantize, quantize, requantize
from suite.datasets.case import Case, grouped
from suite.datasets.values import ORDINARY_SCALE
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor import types
from suite.tensor.types import FLOAT16, FLOAT32, INT4, INT8, UINT4, UINT8, DType, Shape


def _quantizing(codes: DType, shape: Shape, floats: DType = FLOAT32, **layout: Any) -> Case:
    # "random" fits each value to its channel's scale, which is slow. REPEATED tiles one pool.
    pattern = values.REPEATED if "axis" in layout else "random"
    return quantize(shape, pattern, ORDINARY_SCALE, floats, codes, **layout)


def _dequantizing(codes: DType, shape: Shape, floats: DType = FLOAT32, **layout: Any) -> Case:
    return dequantize(shape, ORDINARY_SCALE, codes, floats, **layout)


def _channels(elements: int) -> list[tuple[Shape, int]]:
    """(shape, axis) with 3 and with 1,000 channels, on the first, a middle and the last axis."""
    return [
        layout
        for channels in (3, 1000)
        for layout in (
            ((channels, elements // channels), 0),
            ((max(elements // channels // 196, 1), channels, 196), 1),  # maps of 14x14
            ((elements // channels, channels), 1),
        )
    ]


def _blocks(elements: int) -> list[tuple[Shape, dict[str, Any]]]:
    matrix = (elements // 4096, 4096)
    return [
        (matrix, {"axis": 1, "block_size": 32, "zero_point": 0}),
        (matrix, {"axis": 0, "block_size": 128}),
    ]


def quick(elements: int) -> Iterator[Case]:
    mobilenet = [
        _quantizing(UINT8, models.MOBILENET_IMAGE),
        _quantizing(INT8, models.MOBILENET_DEPTHWISE, axis=3, zero_point=0),
        requantize(models.MOBILENET_MAP, ORDINARY_SCALES),
        _dequantizing(UINT8, models.MOBILENET_MAP),
    ]
    resnet = [
        _quantizing(UINT8, models.RESNET_FIRST_MAP),
        _quantizing(INT8, models.RESNET_FILTERS, axis=0, zero_point=0),
        _dequantizing(INT8, models.RESNET_LAST_MAP, axis=1),
    ]
    language = [
        _dequantizing(UINT4, models.ATTENTION_7B, FLOAT16, axis=1, block_size=128),
        _quantizing(types.FLOAT8_E4M3FN, models.PROMPT_7B, types.BFLOAT16),
    ]
    yield from grouped(models.MOBILENET, mobilenet)
    yield from grouped(models.RESNET, resnet)
    yield from grouped(
        models.BERT, [_dequantizing(INT8, models.BERT_WEIGHTS, axis=0, zero_point=0)]
    )
    yield from grouped(models.LANGUAGE_7B, language)


def full(elements: int) -> Iterator[Case]:
    flat, smaller = (elements,), (elements // 64,)
    matrix = (elements // 4096, 4096)
    by_row = quantize(matrix, "random", ORDINARY_SCALE, axis=0)
    narrowing = requantize(flat, (ORDINARY_SCALE, 4.3), types.INT16, INT8)  # a coarser scale
    yield from grouped(REGULAR_GROUP, [by_row, narrowing, _dequantizing(types.INT32, flat)])
    for make in (_quantizing, _dequantizing):
        regular = [make(codes, flat) for codes in types.CODES]
        regular += [make(codes, smaller) for codes in (UINT8, types.INT16, types.UINT16)]
        awkward = [make(INT8, flat, floats) for floats in values.FLOATS_OF_16_BITS]
        awkward += [make(INT8, shape, axis=axis) for shape, axis in _channels(elements)]
        for codes in (INT8, INT4, UINT4, types.INT2, types.FLOAT8_E4M3FN, types.FLOAT4_E2M1FN):
            regular += [make(codes, shape, **layout) for shape, layout in _blocks(elements)]
        for floats, codes in itertools.product(
            values.FLOATS_OF_16_BITS, (INT4, types.FLOAT8_E4M3FN)
        ):
            awkward += [make(codes, shape, floats, **layout) for shape, layout in _blocks(elements)]
        for shape in shapes.awkward_rows(elements)[:3]:  # rows of 16, 33 and 4099
            awkward += [make(INT8, shape, axis=0), make(INT4, shape, axis=1, block_size=32)]
        yield from grouped(REGULAR_GROUP, regular)
        yield from grouped(AWKWARD_GROUP, awkward)
