"""The lists of cases of quantized_fully_connected, quantized_conv2d and rescale.

`quick` and `full` also get the cases that are generated from the axes. `fully_connected` and
`convolution` take x's shape and the count of output channels; `convolution` then takes the kernel's
size. `typed` takes a case, its output stage (None for raw sums), and the types of x and weights.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suite.datasets import shapes
from suite.datasets.case import CALIBRATED, STORED, Case
from suite.datasets.covering import cases_at
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family
from suite.datasets.files import StoredTensor
from suite.datasets.integer import benchmark
from suite.datasets.integer.axes import SPACES
from suite.datasets.integer.case_types import ConvolutionCase, FullyConnectedCase, RescaleCase
from suite.datasets.integer.cases import convolution, depthwise, fully_connected, rescale, typed
from suite.datasets.integer.patterns import CANCELLING, EXTREMES, TIES
from suite.datasets.integer.refusals import refusals
from suite.datasets.integer.staged import CONVOLUTION, DYADIC, FULLY_CONNECTED, RESCALE
from suite.datasets.products import USERS_ROWS
from suite.reference.integer import operands
from suite.reference.integer.operands import BYTES, DOUBLE_ROUNDING, FLOAT, MAX_TERMS
from suite.tensor.types import FLOATS, INT8, UINT8, Shape

_MOST_OUTPUTS = 64


def _smoke() -> Iterator[Case]:
    matrix, image = fully_connected((33, 67), 37), convolution((2, 7, 9, 5), 37)
    strided = depthwise((1, 12, 11, 35), stride=(2, 2), padding=(0, 1, 1, 1))
    unusual = depthwise((1, 8, 7, 19), (5, 2), 2, stride=(1, 2), dilation=(1, 3))
    yield typed(matrix, DOUBLE_ROUNDING)
    yield typed(fully_connected((1, 259), 131), stage=None)
    yield typed(fully_connected((3, 131), 67), FLOAT)
    yield typed(depthwise((2, 7, 9, 37)), operands.SINGLE_ROUNDING, has_zero_point=True)
    yield typed(image, DOUBLE_ROUNDING, has_zero_point=True)
    yield typed(strided, stage=None, has_zero_point=True)
    yield typed(unusual, FLOAT)
    yield typed(matrix, stage=None, weight_dtype=UINT8, has_zero_point=True)
    yield typed(image, FLOAT, UINT8, has_zero_point=True)
    for stage, dtype in zip(operands.OUTPUT_STAGES, itertools.cycle(BYTES)):
        yield replace(rescale((9, 37), dtype, stage), pattern=TIES, multiplier=0.25, scales=DYADIC)


def _quick() -> Iterator[Case]:
    for shape in ((37,), (0, 37), (17, 17)):  # a vector, no rows, and equal sizes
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
    # These 777 weights very likely include -128. Without a stage, no rounding hides a misread one.
    for rows in (1, 3, 17, 65):
        yield typed(fully_connected((rows, 259), 3), stage=None)
    yield replace(rescale((1031, 1)), multiplier=3e-7)  # so small a multiplier gives a huge bias
    longest = fully_connected((3, MAX_TERMS), 5, EXTREMES)
    for dtype, weight_dtype in itertools.product(BYTES, BYTES):
        yield typed(longest, None, dtype, weight_dtype, has_zero_point=dtype == UINT8)


def _full() -> Iterator[Case]:
    for rows, outputs in itertools.product((1, 2, 17, 130), (1, 33, 259)):
        yield fully_connected((rows, MAX_TERMS - 1), outputs)
    yield from (fully_connected((2099, 1031), 523), rescale((shapes.LARGE_COUNT // 67 + 1, 67)))


def _exhaustive() -> Iterator[Case]:
    yield fully_connected((1, MAX_TERMS), shapes.BEYOND_INT32 // MAX_TERMS)
    yield depthwise((shapes.BEYOND_INT32 >> 20, 128, 128, 64), stride=(2, 2))


def _of_shape(shape: Shape) -> Iterator[Case]:
    """The shape is that of x. With four axes it also serves as NHWC images for convolutions."""
    depth, base_cases = shape[-1], list[FullyConnectedCase | ConvolutionCase]()
    if depth <= MAX_TERMS:
        base_cases.append(fully_connected(shape, min(depth, 16 * _MOST_OUTPUTS)))
    if len(shape) == 4 and 9 * depth <= MAX_TERMS:  # a 3x3 kernel has 9 taps
        base_cases.append(convolution(shape, min(depth, _MOST_OUTPUTS)))
    if len(shape) == 4:
        base_cases.append(depthwise(shape))
    for base_case in base_cases:
        yield from (typed(base_case, DOUBLE_ROUNDING), typed(base_case, FLOAT, UINT8))
        yield typed(base_case, operands.SINGLE_ROUNDING, UINT8, UINT8, has_zero_point=True)
        yield typed(base_case, stage=None)
    for stage, dtype in zip(operands.OUTPUT_STAGES, (INT8, UINT8, INT8), strict=True):
        yield rescale(shape, dtype, stage)
    for case in (*base_cases, rescale(shape)):
        yield from cases_at(SPACES[case.layer], [case])


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """A matrix serves as the weights. Floats are quantized with a scale for each row."""
    shape, dtype = tensor.shape, tensor.dtype
    is_matrix = len(shape) == 2 and not tensor.format
    if is_matrix and dtype in FLOATS + BYTES and 0 < shape[1] <= MAX_TERMS:
        case = fully_connected((USERS_ROWS, shape[1]), shape[0])
        if dtype == UINT8:
            case = typed(case, DOUBLE_ROUNDING, UINT8, UINT8, has_zero_point=True)
        yield replace(case, pattern=STORED if dtype in BYTES else CALIBRATED, tensor=tensor)


FAMILY = Family(
    {FULLY_CONNECTED: FullyConnectedCase, CONVOLUTION: ConvolutionCase, RESCALE: RescaleCase},
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: _exhaustive},
    sweep=benchmark.sweep,
    benchmark={QUICK: benchmark.quick, FULL: benchmark.full},
    large_gpu_benchmark={
        QUICK: partial(benchmark.quick, on_large_gpu=True),
        FULL: partial(benchmark.full, on_large_gpu=True),
    },
    of_shape=_of_shape,
    of_tensor=_of_tensor,
    refusals=list(refusals()),
    spaces=SPACES,
)
