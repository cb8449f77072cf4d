"""The axes that the integer layers share: types, zero points, the output stage and the data.

covering.py combines their levels. The DATA axis holds a pattern of values and a multiplier. With
TIES, the bias puts each sum on a rounding tie, and small products move it to either side.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from suite.datasets.covering import DATA, EVERY_AXIS, Demand, Levels
from suite.datasets.integer.case_types import RescaleCase, WeightedCase
from suite.datasets.integer.cases import middle_code
from suite.datasets.integer.patterns import EXTREMES, HUGE, RANDOM, TIES
from suite.datasets.integer.staged import DYADIC, FAR_APART, JUST_BELOW, StagedCase
from suite.reference.integer.operands import BYTES, DOUBLE_ROUNDING, OUTPUT_STAGES
from suite.tensor.types import INT8, UINT8, DType, code_range


class DataLevel(NamedTuple):
    """A pattern of values, the output stage's multiplier, and how the scales give it."""

    pattern: str
    multiplier: float | None = None
    scales: str = ""


ORDINARY = DataLevel(RANDOM)
_BASIC_DATA = (ORDINARY, DataLevel(RANDOM, scales=FAR_APART), DataLevel(TIES, 0.25, DYADIC))
COMMON_DATA = (
    *_BASIC_DATA,
    DataLevel(TIES, 0.25, JUST_BELOW),
    DataLevel(TIES, 3e-7),  # sums beyond 2^24
    DataLevel(TIES, 2.0**-31, DYADIC),  # the longest shift
    DataLevel(TIES, 5.3),  # an arbitrary multiplier above 1
    DataLevel(HUGE, 200),  # products far beyond int32
)
# 0.49999997 is the float32 below a half. Below 2^-32 the fixed-point multiplier is 0.
RARE_DATA = (
    *(DataLevel(TIES, m, DYADIC) for m in (2.0**-33, 2.0**-22, 0.49999997, 0.5, 1, 1.5, 3, 255)),
    *(DataLevel(TIES, multiplier, JUST_BELOW) for multiplier in (2.0**-24, 2)),
    DataLevel(TIES, 0.003),  # an arbitrary multiplier, as in a model
)
# Beyond these limits, some combinations of levels would test nothing and are left out.
_FEW_CHANNELS, _TINY_MULTIPLIER, _LARGE_MULTIPLIER = 4, 2.0**-20, 16
USUAL, ZERO, LOWEST, HIGHEST = "usual", "zero", "lowest", "highest"
_RELU, _BOTH_ENDS, _UPPER_END = "ReLU", "both ends", "the upper end"
_STAGE_AXES: dict[str, tuple[Any, ...]] = {
    "stage": OUTPUT_STAGES,
    "scales": (0, None),  # the axis along which they lie
    "bias": (True, False),
    "clamp": (None, _RELU, _BOTH_ENDS, _UPPER_END),
    "zero point": (USUAL, ZERO, LOWEST),
}
PRODUCT_AXES: dict[str, tuple[Any, ...]] = {
    DATA: (*COMMON_DATA, DataLevel(EXTREMES), *RARE_DATA),
    "types": ((INT8, INT8), (UINT8, UINT8), (UINT8, INT8), (INT8, UINT8)),
    "x zero point": (USUAL, ZERO, LOWEST, HIGHEST),
    "weight zero point": (ZERO, USUAL, LOWEST, HIGHEST),
    **_STAGE_AXES,
    "stage": (*OUTPUT_STAGES, None),  # a product may also have no output stage
}
RESCALE_AXES: dict[str, tuple[Any, ...]] = {
    DATA: (*COMMON_DATA, DataLevel(HUGE), *RARE_DATA),
    "type": BYTES,
    **_STAGE_AXES,
    "zero point": (USUAL, ZERO, LOWEST, HIGHEST),
}
# As LiteRT's converter writes a layer.
USUAL_SCHEME: dict[str, tuple[Any, ...]] = {
    "types": ((INT8, INT8),),
    "weight zero point": (ZERO,),
    "stage": (DOUBLE_ROUNDING,),
}


def product_options(base_case: WeightedCase, levels: Levels) -> StagedCase | None:
    dtype, weight_dtype = levels["types"]
    src_zero_point = _zero_point(levels["x zero point"], dtype, usual_offset=-11)
    weight_zero_point = _zero_point(levels["weight zero point"], weight_dtype, usual_offset=-7)
    x_ends, weight_ends = code_range(dtype), code_range(weight_dtype)
    has_one_sign = src_zero_point in x_ends and weight_zero_point in weight_ends
    multiplier = levels[DATA].multiplier or 1
    if has_one_sign and multiplier < _TINY_MULTIPLIER:
        return None  # terms of one sign could move a sum to only one side of its tie
    if src_zero_point in x_ends and levels["clamp"] and multiplier > _LARGE_MULTIPLIER:
        return None  # every output might lie beyond one end of the clamp
    return _with_stage(
        base_case,
        levels,
        output=dtype,
        dtype=dtype,
        weight_dtype=weight_dtype,
        src_zero_point=src_zero_point,
        weight_zero_point=weight_zero_point,
    )


def fixed_by(case: WeightedCase) -> Demand:
    """The levels that suit a user's weights. Zero points and clamps vary within one model."""
    return {
        DATA: _BASIC_DATA,
        "types": ((case.dtype, case.weight_dtype),),
        "weight zero point": (USUAL if case.weight_zero_point else ZERO,),
        "stage": (case.output_stage,),
        "scales": (case.axis,),
        "bias": (case.bias,),
    }


def rescale_options(base_case: RescaleCase, levels: Levels) -> StagedCase | None:
    return _with_stage(base_case, levels, levels["type"], out_dtype=levels["type"])


def hidden(case: StagedCase) -> Collection[str]:
    """The axes that have no visible effect on this case. Most need ordinary data to have one."""
    if case.pattern != RANDOM or case.scales:
        return EVERY_AXIS
    if not case.output_stage:
        return "scales", "clamp", "zero point"
    if _has_few_output_codes(case):
        return EVERY_AXIS
    return ("scales",) if case.channels == 1 else ()


def _has_few_output_codes(case: StagedCase) -> bool:
    """Whether the outputs take only a few codes, as they do with a tiny multiplier."""
    if case.pattern == EXTREMES:
        case = replace(case, pattern=RANDOM, bias=False)
    if case.multiplier or case.bias:  # the sums' mean then cannot set the multiplier
        return (case.multiplier or 1) < 2.0**-24
    mean, spread = case.sum_statistics()
    return abs(mean) > spread  # the multiplier is then fitted to the mean, not the spread


def _with_stage(case: StagedCase, levels: Levels, output: DType, **more: Any) -> StagedCase | None:
    """The case with the output stage of these levels, or None where they exclude each other."""
    data, stage, clamp = levels[DATA], levels["stage"], levels["clamp"]
    # In a layer with weights, it is the bias that moves the sums onto ties, or makes them huge.
    needs_bias = isinstance(case, WeightedCase) and data.pattern in (TIES, HUGE)
    if (needs_bias and not levels["bias"]) or (not stage and (data.multiplier or clamp)):
        return None
    if data.scales == FAR_APART and not (stage and levels["bias"] and levels["scales"] == 0):
        return None  # that takes a scale for each channel (axis 0), and a bias to show tiny ones
    zero_point = _zero_point(levels["zero point"], output, usual_offset=3) if stage else 0
    case = replace(
        case,
        **data._asdict(),
        output_stage=stage,
        axis=levels["scales"] if stage else None,
        bias=levels["bias"],
        zero_point=zero_point,
        clamp=clamp and _clamp(clamp, zero_point, output),
        **more,
    )
    if case.channels == 1 and case.axis == 0 and (case.multiplier or 1) < 2.0**-30:
        return None  # its one scale might be lowered so far that the multiplier is 0
    # Outputs that lie close together could all be clamped to one code, which tests nothing.
    may_be_cut = stage and (clamp or levels["zero point"] != USUAL)
    has_one_sign = case.pattern == EXTREMES and case.channels < _FEW_CHANNELS
    return None if may_be_cut and (has_one_sign or _has_few_output_codes(case)) else case


def _zero_point(level: str, dtype: DType, usual_offset: int) -> int:
    """The zero point for a level. For uint8, LOWEST would repeat ZERO, and is the middle."""
    low, high = code_range(dtype)
    usual = middle_code(dtype) + usual_offset
    return {USUAL: usual, ZERO: 0, LOWEST: low or middle_code(dtype), HIGHEST: high}[level]


def _clamp(level: str, zero_point: int, dtype: DType) -> tuple[int, int]:
    """A clamp that cuts off at least 9 codes and keeps 40, wherever the zero point lies."""
    low, high = code_range(dtype)
    if level == _RELU:
        return min(max(zero_point, low + 9), high - 40), high
    lowest = min(max(zero_point - 25, low + 9), high - 60)  # centres 50 codes, if there is room
    return (low if level == _UPPER_END else lowest), lowest + 50
