"""The hand-picked cases of the integer layers. The others are generated from their axes."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from suite.datasets import shapes
from suite.datasets.case import Case
from suite.datasets.integer.case_types import DYADIC
from suite.datasets.integer.cases import convolution, depthwise, fully_connected, rescale, typed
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


def smoke() -> Iterator[Case]:
    matrix, image = fully_connected((33, 67), 37), convolution((2, 7, 9, 5), 37)
    strided = depthwise((1, 12, 11, 35), stride=(2, 2), padding=(0, 1, 1, 1))
    unusual = depthwise((1, 8, 7, 19), (5, 2), 2, stride=(1, 2), dilation=(1, 3))
    yield typed(matrix, INT8, INT8, False, DOUBLE_ROUNDING)
    yield typed(fully_connected((1, 259), 131), INT8, INT8, False, None)
    yield typed(fully_connected((3, 131), 67), INT8, INT8, False, FLOAT)
    yield typed(depthwise((2, 7, 9, 37)), INT8, INT8, True, SINGLE_ROUNDING)
    yield typed(image, INT8, INT8, True, DOUBLE_ROUNDING)
    yield typed(strided, INT8, INT8, True, None)
    yield typed(unusual, INT8, INT8, False, FLOAT)
    yield typed(matrix, INT8, UINT8, True, None)
    yield typed(image, UINT8, INT8, True, FLOAT)
    for stage, dtype in zip(OUTPUT_STAGES, itertools.cycle(BYTES)):
        yield replace(rescale((9, 37), dtype, stage), pattern=TIES, multiplier=0.25, scales=DYADIC)


def quick() -> Iterator[Case]:
    for shape in ((37,), (0, 37), (17, 17)):
        yield fully_connected(shape, 17)
    yield from (fully_connected((3, 5), 0), convolution((0, 5, 5, 3), 4), rescale((0, 5)))
    yield from (convolution((37, 1, 1, 9), 5), rescale((17, 17)), convolution((8, 8, 8, 8), 8))
    yield from (convolution((1, 1, 70001, 1), 2, (1, 3)), depthwise((1, 57, 55, 48)))
    yield from (convolution((1, 9, 8, 64), 129), depthwise((1, 5, 6, 515)))
    # Sums beyond 2^24, where float32 rounds, and the longest sums that int32 holds.
    for rows in (1, 3, 33):
        yield fully_connected((rows, 8209), 5, CANCELLING)
    yield replace(convolution((1, 6, 6, 8209), 3, (1, 2)), pattern=CANCELLING)
    yield replace(convolution((1, 12, 6, MAX_TERMS // 16), 3, (4, 4)), pattern=EXTREMES)
    # A few drawn weights may lack the lowest code, or round it away.
    for rows in (1, 3, 17, 65):
        yield typed(fully_connected((rows, 259), 3), INT8, INT8, False, None)
    yield replace(rescale((1031, 1)), multiplier=3e-7)  # its one bias lies beyond 2^24
    for types in itertools.product(BYTES, BYTES):
        yield typed(fully_connected((3, MAX_TERMS), 5, EXTREMES), *types, types[0] == UINT8, None)


def full() -> Iterator[Case]:
    for rows, outputs in itertools.product((1, 2, 17, 130), (1, 33, 259)):
        yield fully_connected((rows, MAX_TERMS - 1), outputs)
    yield from (fully_connected((2099, 1031), 523), rescale((shapes.LARGE_COUNT // 67 + 1, 67)))


def exhaustive() -> Iterator[Case]:
    """Tensors of more than 2^31 elements."""
    yield fully_connected((1, MAX_TERMS), shapes.BEYOND_INT32 // MAX_TERMS)
    yield depthwise((shapes.BEYOND_INT32 >> 20, 128, 128, 64), stride=(2, 2))
