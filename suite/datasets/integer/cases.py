"""Short ways to write a case of an integer layer. Zero points are arbitrary, near the middle."""

from dataclasses import replace
from typing import Any, TypeVar

from suite.datasets.integer.case_types import (
    ConvolutionCase,
    FullyConnectedCase,
    RescaleCase,
    WeightedCase,
)
from suite.datasets.integer.patterns import RANDOM
from suite.datasets.integer.staged import CONVOLUTION, FULLY_CONNECTED, RESCALE
from suite.reference.integer.operands import DOUBLE_ROUNDING, same_padding, window_of
from suite.tensor.types import INT8, INT32, UINT8, DType, Shape

Weighted = TypeVar("Weighted", bound=WeightedCase)

# The options that LiteRT's converter gives a layer.
_USUAL_OUTPUT = {"axis": 0, "zero_point": 3, "bias": True}
_USUAL: dict[str, Any] = {"weight_dtype": INT8, "src_zero_point": -11, **_USUAL_OUTPUT}


def fully_connected(shape: Shape, n: int, pattern: str = RANDOM) -> FullyConnectedCase:
    return FullyConnectedCase(FULLY_CONNECTED, shape, INT8, pattern, n, **_USUAL)


def convolution(shape: Shape, n: int, kernel: Shape = (3, 3), **window: Any) -> ConvolutionCase:
    """Unless told otherwise, padded as LiteRT's SAME."""
    window.setdefault("padding", same_padding(shape, kernel, window_of(**window)))
    return ConvolutionCase(CONVOLUTION, shape, INT8, RANDOM, n, kernel=kernel, **window, **_USUAL)


def depthwise(
    shape: Shape, kernel: Shape = (3, 3), depth_multiplier: int = 1, **window: Any
) -> ConvolutionCase:
    return convolution(shape, shape[-1] * depth_multiplier, kernel, groups=shape[-1], **window)


def rescale(shape: Shape, dtype: DType = INT8, stage: str = DOUBLE_ROUNDING) -> RescaleCase:
    usual: dict[str, Any] = {"axis": 0, "zero_point": middle_code(dtype) + 3, "bias": True}
    return RescaleCase(RESCALE, shape, INT32, RANDOM, out_dtype=dtype, output_stage=stage, **usual)


def typed(
    case: Weighted,
    stage: str | None,
    dtype: DType = INT8,
    weight_dtype: DType = INT8,
    *,
    has_zero_point: bool = False,
) -> Weighted:
    """The case with this stage and these types. `has_zero_point` gives the weights one."""
    is_per_channel = stage is not None and not has_zero_point  # as runtimes require
    return replace(
        case,
        dtype=dtype,
        weight_dtype=weight_dtype,
        src_zero_point=-11 if dtype == INT8 else 141,
        weight_zero_point=middle_code(weight_dtype) - 7 if has_zero_point else 0,
        zero_point=middle_code(dtype) + 3 if stage else 0,
        axis=0 if is_per_channel else None,
        output_stage=stage,
    )


def middle_code(dtype: DType) -> int:
    return 128 if dtype == UINT8 else 0
