"""Short ways to write the cases that tiers and the benchmark list."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

from suite.datasets.integer.case_types import (
    BELOW,
    CONVOLUTION,
    DYADIC,
    FULLY_CONNECTED,
    RESCALE,
    ConvolutionCase,
    FullyConnectedCase,
    RescaleCase,
    StagedCase,
    WeightedCase,
)
from suite.datasets.integer.patterns import EXTREMES, HUGE, RANDOM, TIES
from suite.reference.integer.operands import DOUBLE_ROUNDING, same_padding, window_of
from suite.tensor.types import INT8, INT32, UINT8, DType, Shape, code_range

Weighted = TypeVar("Weighted", bound=WeightedCase)

# As LiteRT's converter writes a layer.
_USUAL: dict[str, Any] = {
    "weight_dtype": INT8,
    "src_zero_point": -11,
    "axis": 0,
    "zero_point": 3,
    "bias": True,
}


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
    usual: dict[str, Any] = {"axis": 0, "zero_point": _middle(dtype) + 3, "bias": True}
    return RescaleCase(RESCALE, shape, INT32, RANDOM, out_dtype=dtype, output_stage=stage, **usual)


def typed(
    case: Weighted, dtype: DType, weight_dtype: DType, has_zero_point: bool, stage: str | None
) -> Weighted:
    """With these types. Weights that have a zero point have one scale, as in real models."""
    return replace(
        case,
        dtype=dtype,
        weight_dtype=weight_dtype,
        src_zero_point=-11 if dtype == INT8 else 141,
        weight_zero_point=_middle(weight_dtype) - 7 if has_zero_point else 0,
        zero_point=_middle(dtype) + 3 if stage else 0,
        axis=0 if stage and not has_zero_point else None,
        output_stage=stage,
    )


def telling(case: StagedCase) -> Iterator[StagedCase]:
    """The few that tell every stage from the others, from either multiplier, and try the ends."""
    yield case
    yield replace(case, pattern=HUGE if case.layer == RESCALE else EXTREMES)
    if case.output_stage:
        yield replace(case, pattern=TIES, multiplier=0.25, scales=DYADIC)
        yield replace(case, pattern=TIES, multiplier=3e-7)  # sums beyond 2^24
        yield replace(case, pattern=HUGE, multiplier=200)  # products far beyond int32


def aimed(case: StagedCase) -> Iterator[StagedCase]:
    """At the output stage: multipliers of every sort, clamps, and zero points at both ends."""
    yield from telling(case)
    ties = replace(case, pattern=TIES)
    # 0.49999997 is the float32 below a half. Below 2^-32 the fixed-point multiplier is 0.
    for multiplier in (2.0**-33, 2.0**-31, 2.0**-22, 0.49999997, 0.5, 1, 1.5, 3, 255):
        yield replace(ties, multiplier=multiplier, scales=DYADIC)
    for multiplier in (2.0**-24, 0.25, 2):
        yield replace(ties, multiplier=multiplier, scales=BELOW)
    yield from (replace(ties, multiplier=each) for each in (0.003, 5.3))
    low, high = code_range(case.outputs["y"].dtype)
    yield replace(case, zero_point=low, clamp=(low, low + 90))
    yield replace(case, zero_point=high, bias=False)
    yield replace(case, clamp=(case.zero_point, high))


def _middle(dtype: DType) -> int:
    return 128 if dtype == UINT8 else 0
