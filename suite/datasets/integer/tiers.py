"""The validation cases of the integer layers.

Implementations build a kernel for each mix of types, stage and form, so `quick` meets those in
pairs, and tries its many shapes and multipliers on a few mixes.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from suite.datasets import shapes
from suite.datasets.case import Case
from suite.datasets.integer.case_types import DYADIC, WeightedCase
from suite.datasets.integer.cases import (
    aimed,
    convolution,
    depthwise,
    fully_connected,
    rescale,
    telling,
    typed,
)
from suite.datasets.integer.patterns import CANCELLING, EXTREMES, TIES
from suite.reference.integer.operands import (
    BYTES,
    DOUBLE_ROUNDING,
    FLOAT,
    MAX_TERMS,
    OUTPUT_STAGES,
    SINGLE_ROUNDING,
)
from suite.tensor.types import INT8, UINT8

_STAGES = (*OUTPUT_STAGES, None)
_TYPES = ((INT8, INT8), (UINT8, UINT8), (UINT8, INT8), (INT8, UINT8))

_MATRIX = fully_connected((33, 67), 37)
_IMAGE = convolution((2, 7, 9, 5), 37)
_DEPTHWISE = depthwise((2, 7, 9, 37))
# Those for which kernels usually differ.
_FORMS: tuple[WeightedCase, ...] = (
    _MATRIX,
    fully_connected((1, 259), 131),
    fully_connected((3, 131), 67),
    _DEPTHWISE,
    _IMAGE,
    depthwise((1, 12, 11, 35), stride=(2, 2), padding=(0, 1, 1, 1)),
    depthwise((1, 8, 7, 19), (5, 2), 2, stride=(1, 2), dilation=(1, 3)),
)


def _in_pairs(place: int, turn: int) -> WeightedCase:
    """In four turns a form meets every stage and every pair of types; so do those each other."""
    types = (place + turn) % len(_TYPES)
    has_zero_point = (types + place // 3) % 2 == 1
    return typed(_FORMS[place], *_TYPES[types], has_zero_point, _STAGES[turn])


def smoke() -> Iterator[Case]:
    for place in range(len(_FORMS)):
        yield _in_pairs(place, place * 3 % len(_STAGES))
    yield from (_in_pairs(0, 3), _in_pairs(4, 2))
    for stage, dtype in zip(OUTPUT_STAGES, itertools.cycle(BYTES)):
        yield replace(rescale((9, 37), dtype, stage), pattern=TIES, multiplier=0.25, scales=DYADIC)


def quick() -> Iterator[Case]:
    for place, turn in itertools.product(range(len(_FORMS)), range(len(_STAGES))):
        yield from telling(_in_pairs(place, turn))
    for form in (_MATRIX, _IMAGE, _DEPTHWISE):
        yield from aimed(form)
        yield from telling(replace(form, axis=None))
        yield from (replace(form, src_zero_point=each) for each in (-128, 0, 127))
    for form in (_MATRIX, _IMAGE):  # as ONNX Runtime's quantizer and older converters write them
        yield from telling(typed(form, UINT8, INT8, False, FLOAT))
        older = typed(form, UINT8, UINT8, True, SINGLE_ROUNDING if form is _MATRIX else FLOAT)
        yield from (replace(older, src_zero_point=255, weight_zero_point=each) for each in (1, 255))
    yield from _product_shapes()
    yield from _convolution_shapes()
    yield from _depthwise_shapes()
    yield from _rescales()


def _product_shapes() -> Iterator[Case]:
    for rows in (2, 3, 5, 9, 17, 65, 130):
        yield fully_connected((rows, 37), 21)
    for size, rows in zip(shapes.around((4, 16, 32, 64, 128)), itertools.cycle((1, 5, 33))):
        yield from (fully_connected((rows, size), 13), fully_connected((rows, 21), size))
    for shape in ((37,), (2, 3, 37), (0, 37), (17, 17)):
        yield fully_connected(shape, 17)
    yield from (fully_connected((3, 5), 0), fully_connected((64, 256), 128))
    yield from (fully_connected((65, 1031), 259), fully_connected((1, 4096), 256))
    yield from (fully_connected((70001, 3), 2), fully_connected((1, 3), 70001))
    for rows, pattern in itertools.product((1, 33), (EXTREMES, CANCELLING)):
        yield fully_connected((rows, 8209), 5, pattern)
    yield fully_connected((3, MAX_TERMS), 5)
    for turn in range(len(_STAGES)):
        yield replace(_in_pairs(2, turn), shape=(3, MAX_TERMS), n=5, pattern=EXTREMES)


def _convolution_shapes() -> Iterator[Case]:
    for channels, outputs in ((1, 1), (3, 32), (4, 17), (15, 65), (16, 16), (33, 3), (64, 129)):
        yield convolution((1, 9, 8, channels), outputs)
    for channels, stride in ((3, (1, 1)), (64, (1, 1)), (67, (2, 2)), (128, (1, 2))):
        yield convolution((2, 9, 11, channels), 33, (1, 1), stride=stride)
    image = (3, 11, 13, 6)
    yield from (convolution(image, 7, kernel) for kernel in ((1, 3), (3, 1), (2, 2), (5, 4)))
    for padding in ((0, 0, 0, 0), (2, 0, 0, 1), (0, 1, 3, 0), (4, 4, 4, 4)):
        yield convolution(image, 7, padding=padding)
    yield convolution(image, 7, (1, 1), padding=(1, 0, 0, 2))
    for step in ((2, 1), (1, 3), (2, 2)):
        yield from (convolution(image, 7, stride=step), convolution(image, 7, dilation=step))
    yield convolution(image, 7, (3, 2), stride=(3, 2), dilation=(2, 3), padding=(1, 2, 0, 3))
    for channels, outputs, groups in ((6, 4, 2), (15, 21, 3), (64, 64, 2), (32, 8, 8)):
        yield convolution((2, 6, 7, channels), outputs, groups=groups)
    yield convolution((1, 33, 31, 3), 64, (7, 7), stride=(2, 2))
    yield convolution((1, 3, 4, 5), 19, (3, 4), padding=(0, 0, 0, 0))  # one window
    yield from (convolution((37, 1, 1, 9), 5), convolution((0, 5, 5, 3), 4))
    yield from (convolution((1, 1, 70001, 1), 2, (1, 3)), convolution((1, 28, 28, 32), 32))
    yield replace(convolution((1, 6, 6, 8209), 3, (1, 2)), pattern=CANCELLING)
    yield replace(convolution((1, 12, 6, MAX_TERMS // 16), 3, (4, 4)), pattern=EXTREMES)


def _depthwise_shapes() -> Iterator[Case]:
    sizes = itertools.cycle(((7, 7), (5, 16), (14, 3), (1, 9), (6, 1)))
    for channels, size in zip((2, 3, 4, 15, 16, 17, 32, 33, 64, 129), sizes, strict=False):
        yield from (depthwise((1, *size, channels), stride=(step, step)) for step in (1, 2))
    image = (3, 11, 13, 20)
    for padding, step in (
        ((0, 0, 0, 0), 1),
        ((2, 0, 0, 1), 1),
        ((1, 1, 1, 1), 2),
        ((0, 1, 0, 1), 2),
        ((3,) * 4, 2),
    ):
        yield depthwise(image, stride=(step, step), padding=padding)
    yield from (depthwise(image, kernel) for kernel in ((1, 1), (5, 5), (1, 7), (3, 2)))
    yield from (depthwise(image, stride=(2, 1)), depthwise(image, dilation=(2, 3)))
    yield from (depthwise((2, 6, 5, 7), depth_multiplier=each) for each in (2, 3, 16))
    yield depthwise((1, 57, 55, 48))


def _rescales() -> Iterator[Case]:
    for stage, dtype in itertools.product(OUTPUT_STAGES, BYTES):
        case = rescale((5, 11, 37), dtype, stage)
        is_usual = (dtype == INT8) == (stage != SINGLE_ROUNDING)
        yield from aimed(case) if is_usual else telling(case)
        yield from telling(replace(case, axis=None)) if stage == DOUBLE_ROUNDING else ()
    for channels in (1, 3, 4, 16, 17, 64, 129, 4099):
        yield rescale((7, channels))
    for shape in ((37,), (0, 5), (70001, 3), (2, 70001), (17, 17), (2, 3, 16, 64)):
        yield rescale(shape)


def full() -> Iterator[Case]:
    for (place, form), (turn, stage) in itertools.product(enumerate(_FORMS), enumerate(_STAGES)):
        yield from aimed(_in_pairs(place, turn)) if stage else ()
        for number, types in enumerate(_TYPES):
            yield from telling(typed(form, *types, (number + turn) % 2 == 1, stage))
    for rows, depth, outputs in itertools.product(
        (1, 2, 9, 17, 130), (1, 31, 128, 513, MAX_TERMS - 1), (1, 33, 128, 259)
    ):
        yield fully_connected((rows, depth), outputs)
    for kernel, stride, dilation in itertools.product(
        ((1, 1), (3, 3), (2, 5)), ((1, 1), (2, 2), (3, 1)), ((1, 1), (2, 3))
    ):
        for channels in (3, 32, 65):
            shape, window = (2, 17, 19, channels), {"stride": stride, "dilation": dilation}
            yield convolution(shape, 48, kernel, **window)
            yield depthwise(shape, kernel, 1, **window)
    for stage, dtype in itertools.product(OUTPUT_STAGES, BYTES):
        yield from aimed(rescale((257, 131), dtype, stage))
    yield from (fully_connected((2099, 1031), 523), rescale((shapes.LARGE_COUNT // 67 + 1, 67)))


def exhaustive() -> Iterator[Case]:
    """Tensors of more elements than an int counts."""
    yield fully_connected((1, MAX_TERMS), shapes.BEYOND_INT32 // MAX_TERMS)
    yield depthwise((shapes.BEYOND_INT32 >> 20, 128, 128, 64), stride=(2, 2))
