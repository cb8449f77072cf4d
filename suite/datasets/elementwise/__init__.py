"""The listed cases of quantized_add and quantized_mul. axes.py generates more."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suite.datasets import models, shapes
from suite.datasets.case import Case, grouped
from suite.datasets.covering import cases_at
from suite.datasets.elementwise.axes import space_of
from suite.datasets.elementwise.case_type import (
    EVERY_PAIR,
    PAIRS_SHAPE,
    ElementwiseCase,
    usual_case,
)
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal, refusal_maker
from suite.datasets.values import REPEATED
from suite.reference.elementwise.operands import ADD, MUL, TYPES
from suite.reference.integer.operands import BYTES, DOUBLE_ROUNDING, FLOAT, OUTPUT_STAGES
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, INT8, INT16, UINT8, DType, Shape

_LAYERS = ADD, MUL
_SPACES = {layer: space_of(layer) for layer in _LAYERS}
_GPU_BATCH = 32
# The side and the channels of the residual sums of two models.
_MOBILENET_SUMS = (56, 24), (28, 32), (14, 64), (14, 96), (7, 160)
_RESNET_SUMS = (56, 256), (28, 512), (14, 1024), (7, 2048)
_SQUEEZED = (28, 120), (14, 672), (7, 960)  # MobileNetV3 scales each channel of these maps


def _case(
    layer: str,
    shape: Shape,
    b_shape: Shape | None = None,
    dtype: DType = INT8,
    stage: str = DOUBLE_ROUNDING,
) -> ElementwiseCase:
    return replace(usual_case(layer, shape, b_shape, dtype), output_stage=stage)


def _smoke() -> Iterator[Case]:
    yield from (_case(ADD, (9, 263)), _case(ADD, (5, 1, 37), (7, 1), INT16))
    yield from (_case(MUL, (2, 1, 32), (2, 67, 32), UINT8), _case(MUL, (67, 5), (5,), INT16, FLOAT))


def _quick() -> Iterator[Case]:
    for layer in _LAYERS:
        for dtype, stage in itertools.product(BYTES, OUTPUT_STAGES):
            case = replace(_case(layer, PAIRS_SHAPE, None, dtype, stage), pattern=EVERY_PAIR)
            # With such round scales many results lie just beside a tie, where the stages differ.
            yield from (case, replace(case, multiplier=0.7, ratio=0.3, dyadic=True))
        yield from (
            _case(layer, shape) for shape in ((), (0, 5), (15,), (17,), shapes.BEYOND_TILES)
        )
        yield from (_case(layer, (1, 5), (0, 1)), _case(layer, (70001, 3), (70001, 1)))
        yield _case(layer, (3, 70001), (70001,))


def _full() -> Iterator[Case]:
    for layer, dtype in itertools.product(_LAYERS, TYPES):
        yield from (_case(layer, (size,), None, dtype) for size in shapes.around(shapes.ALL_TILES))
        yield _case(layer, (shapes.LARGE_COUNT,), None, dtype)
        yield _case(layer, (2, 1) * 5, (1, 3) * 5, dtype)  # ten axes that cannot be merged
    multipliers = (1e-9, 0.003, 0.11, 0.49999997, 0.9, 1.7, 31, 255)
    for layer, dtype, stage, m in itertools.product(_LAYERS, BYTES, OUTPUT_STAGES, multipliers):
        case = _case(layer, PAIRS_SHAPE, None, dtype, stage)
        yield replace(case, pattern=EVERY_PAIR, multiplier=m)


def _exhaustive() -> Iterator[Case]:
    yield _case(ADD, (shapes.BEYOND_INT32,))
    yield _case(MUL, (shapes.BEYOND_INT32 // 4099, 1), (4099,))


def _of_shape(shape: Shape) -> Iterator[Case]:
    for layer in _LAYERS:
        yield from (_case(layer, shape), _case(layer, shape, shape[-1:], UINT8, FLOAT))
        yield from cases_at(_SPACES[layer], [_case(layer, shape)])


def _timed(group: str, *cases: ElementwiseCase) -> list[Case]:
    return grouped(group, (replace(case, pattern=REPEATED) for case in cases))


def _sweep(elements: int) -> list[Case]:
    return [replace(_case(layer, (elements,)), pattern=REPEATED) for layer in _LAYERS]


def _of_models(elements: int, batch: int = 1, count: int | None = None) -> Iterator[Case]:
    """The first `count` layers of each model, or all."""
    for model, maps in ((models.MOBILENET, _MOBILENET_SUMS), (models.RESNET, _RESNET_SUMS)):
        for side, channels in maps[:count]:
            yield from _timed(model, _case(ADD, (batch, side, side, channels)))
    for side, channels in _SQUEEZED[:count]:
        case = _case(MUL, (batch, side, side, channels), (batch, 1, 1, channels))
        yield from _timed(models.MOBILENET, case)


def _timed_full(elements: int, batch: int = 1) -> Iterator[Case]:
    yield from _of_models(elements, batch)
    for layer in _LAYERS:
        others = _case(layer, (elements,), stage=FLOAT), _case(layer, (elements,), dtype=INT16)
        yield from _timed(REGULAR_GROUP, *others, _case(layer, (elements // 256, 256), (256,)))
        yield from _timed(AWKWARD_GROUP, _case(layer, (elements // 67, 67), (67,)))


def _refusals() -> Iterator[Refusal]:
    codes, wide = TensorInfo((2, 3), INT8, 0.5), TensorInfo((2, 3), INT16, 0.5)
    for layer, operator in ((ADD, "QuantizedAdd"), (MUL, "QuantizedMul")):
        refusal = refusal_maker(layer, operator)
        yield refusal("floats", "float32", TensorInfo((2, 3), FLOAT32), codes, codes)
        yield refusal("mixed_types", "uint8", codes, TensorInfo((2, 3), UINT8, 1), codes)
        yield refusal("other_shapes", "broadcast", codes, TensorInfo((2,), INT8, 1), codes)
        yield refusal("other_output", "(2, 3)", codes, codes, TensorInfo((3,), INT8, 1))
        yield refusal("no_scale", "b_scale", codes, TensorInfo((2, 3), INT8), codes)
        yield refusal("tiny_scale", "2^±48", TensorInfo((2, 3), INT8, 1e-20), codes, codes)
        by_channel = TensorInfo((2, 3), INT8, [1, 2, 3], axis=1)
        yield refusal("scales_for_channels", "a_scale", by_channel, codes, codes)
        yield refusal("int16_zero_point", "int16", wide, wide, TensorInfo((2, 3), INT16, 1, 5))
        yield refusal("multiplier_past_the_limit", "256", codes, codes, replace(codes, scale=1e-4))
        yield refusal("reversed_clamp", "clamp", codes, codes, codes, clamp=(5, -5))
        yield refusal("no_stage", "output_stage", codes, codes, codes, output_stage=None)


FAMILY = Family(
    dict.fromkeys(_LAYERS, ElementwiseCase),
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: _exhaustive},
    sweep=_sweep,
    benchmark={QUICK: partial(_of_models, count=1), FULL: _timed_full},
    large_gpu_benchmark={
        QUICK: partial(_of_models, batch=_GPU_BATCH, count=1),
        FULL: partial(_timed_full, batch=_GPU_BATCH),
    },
    of_shape=_of_shape,
    refusals=list(_refusals()),
    spaces=_SPACES,
)
