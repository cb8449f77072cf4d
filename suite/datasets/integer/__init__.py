"""Cases of quantized_fully_connected, quantized_conv2d and rescale."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suite.datasets.case import CALIBRATED, STORED, Case
from suite.datasets.covering import cases_at
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family
from suite.datasets.files import StoredTensor
from suite.datasets.integer import benchmark, tiers
from suite.datasets.integer.axes import SPACES
from suite.datasets.integer.case_types import (
    CONVOLUTION,
    FULLY_CONNECTED,
    RESCALE,
    ConvolutionCase,
    FullyConnectedCase,
    RescaleCase,
    WeightedCase,
)
from suite.datasets.integer.cases import convolution, depthwise, fully_connected, rescale, typed
from suite.datasets.integer.refusals import refusals
from suite.datasets.products import USERS_ROWS
from suite.reference.integer.operands import (
    BYTES,
    DOUBLE_ROUNDING,
    FLOAT,
    MAX_TERMS,
    OUTPUT_STAGES,
    SINGLE_ROUNDING,
)
from suite.tensor.types import FLOATS, INT8, UINT8, Shape

_MOST_OUTPUTS = 64
# The type of x, the weights' type, whether they have a zero point, and the output stage.
_USUAL_KINDS = (
    (INT8, INT8, False, DOUBLE_ROUNDING),
    (UINT8, INT8, False, FLOAT),
    (UINT8, UINT8, True, SINGLE_ROUNDING),
    (INT8, INT8, False, None),
)


def _of_shape(shape: Shape) -> Iterator[Case]:
    """The shape is that of x. With four axes it also serves as NHWC images for convolutions."""
    depth, forms = shape[-1], list[WeightedCase]()
    if depth <= MAX_TERMS:
        forms.append(fully_connected(shape, min(depth, 16 * _MOST_OUTPUTS)))
    if len(shape) == 4 and 9 * depth <= MAX_TERMS:  # a 3x3 kernel has 9 taps
        forms.append(convolution(shape, min(depth, _MOST_OUTPUTS)))
    if len(shape) == 4:
        forms.append(depthwise(shape))
    for form in forms:
        for kind in _USUAL_KINDS:
            yield typed(form, *kind)
    for stage, dtype in zip(OUTPUT_STAGES, (INT8, UINT8, INT8), strict=True):
        yield rescale(shape, dtype, stage)
    for case in (*forms, rescale(shape)):
        yield from cases_at(SPACES[case.layer], [case])


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """A matrix serves as the weights. Floats are quantized with a scale for each row."""
    shape, dtype = tensor.shape, tensor.dtype
    is_matrix = len(shape) == 2 and not tensor.format
    if is_matrix and dtype in FLOATS + BYTES and 0 < shape[1] <= MAX_TERMS:
        case = fully_connected((USERS_ROWS, shape[1]), shape[0])
        if dtype == UINT8:
            case = typed(case, UINT8, UINT8, True, DOUBLE_ROUNDING)
        yield replace(case, pattern=STORED if dtype in BYTES else CALIBRATED, tensor=tensor)


FAMILY = Family(
    {FULLY_CONNECTED: FullyConnectedCase, CONVOLUTION: ConvolutionCase, RESCALE: RescaleCase},
    validation={
        SMOKE: tiers.smoke,
        QUICK: tiers.quick,
        FULL: tiers.full,
        EXHAUSTIVE: tiers.exhaustive,
    },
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
