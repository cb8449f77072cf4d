"""The axes that the integer layers share: types, zero points, the output stage and the data.

covering.py combines their levels. The DATA axis holds a pattern of values and a multiplier. With
TIES, the bias puts each sum on a rounding tie, and small products move it to either side.
The axis "scales" chooses one scale or one per channel. The field `scales` of a case or a DataLevel
is something else: it asks for special values of the scales, such as powers of two.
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
    pattern: str
    multiplier: float | None = None  # of the output stage; None fits it to the sums
    scales: str = ""  # DYADIC, JUST_BELOW, FAR_APART, or empty for random scales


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
_FEW_CHANNELS = 4  # with fewer, all sums of the pattern EXTREMES may have one sign
_PER_CHANNEL = 0  # the level of "scales" that gives each output channel its own
USUAL, ZERO, LOWEST, HIGHEST = "usual", "zero", "lowest", "highest"
_RELU, _BOTH_ENDS, _UPPER_END = "ReLU", "both ends", "the upper end"
CLAMPS = None, _RELU, _BOTH_ENDS, _UPPER_END
_STAGE_AXES: dict[str, tuple[Any, ...]] = {
    "stage": OUTPUT_STAGES,
    "scales": (_PER_CHANNEL, None),
    "bias": (True, False),
    "clamp": CLAMPS,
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
USUAL_SCHEME: dict[str, tuple[Any, ...]] = {  # as LiteRT's converter writes a layer
    "types": ((INT8, INT8),),
    "weight zero point": (ZERO,),
    "stage": (DOUBLE_ROUNDING,),
}


def product_options(base_case: WeightedCase, levels: Levels) -> StagedCase | None:
    """The base case with the options of these levels, or None if it would test nothing."""
    dtype, weight_dtype = levels["types"]
    x_zero = _zero_point(levels["x zero point"], dtype, offset_from_middle=-11)
    weight_zero = _zero_point(levels["weight zero point"], weight_dtype, offset_from_middle=-7)
    x_ends, weight_ends = code_range(dtype), code_range(weight_dtype)
    # If a zero point is the lowest or highest code, every `code - zero_point` has the same sign.
    terms_have_one_sign = x_zero in x_ends and weight_zero in weight_ends
    multiplier = levels[DATA].multiplier
    if terms_have_one_sign and multiplier and multiplier < 2.0**-20:
        return None  # only TIES has such multipliers, and it needs sums on both sides of a tie
    zero_points = {"src_zero_point": x_zero, "weight_zero_point": weight_zero}
    fields = {"dtype": dtype, "weight_dtype": weight_dtype, **zero_points}
    return _with_stage(base_case, levels, output=dtype, **fields)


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
    return _with_stage(base_case, levels, output=levels["type"], out_dtype=levels["type"])


def hidden(case: StagedCase) -> Collection[str]:
    """The axes whose levels this case does not test, since its outputs would not show them."""
    if case.pattern != RANDOM or case.scales:
        return EVERY_AXIS  # data made for one trap, such as ties, reach too few other outputs
    if not case.output_stage:
        return "scales", "clamp", "zero point"
    if _has_few_output_codes(case):
        return EVERY_AXIS
    return ("scales",) if case.channels == 1 else ()


def _has_few_output_codes(case: StagedCase) -> bool:
    if case.multiplier:
        return case.multiplier < 2.0**-24  # all 2^32 sums then give fewer than 256 codes
    # Otherwise the multiplier is fitted to the sums. If their mean dominates, outputs are alike.
    if case.bias and case.pattern != EXTREMES:
        return False  # the bias cancels the mean, for every pattern but EXTREMES
    if case.pattern == EXTREMES:  # its statistics give a mean of 0, so RANDOM's mean is used
        case = replace(case, pattern=RANDOM)
    mean, spread = case.sum_statistics()
    return abs(mean) > spread


def _are_compatible(case: StagedCase, levels: Levels) -> bool:
    """Whether the levels provide the output stage and the bias that their data and clamp need."""
    data, has_stage, has_bias = levels[DATA], bool(levels["stage"]), bool(levels["bias"])
    if data.scales == FAR_APART:  # a channel with a tiny scale shows only with a large bias
        return has_stage and has_bias and levels["scales"] == _PER_CHANNEL
    if isinstance(case, WeightedCase) and data.pattern in (TIES, HUGE) and not has_bias:
        return False  # it is the bias that moves a product's sums onto ties, or makes them huge
    needs_stage = data.multiplier or levels["clamp"]
    return has_stage or not needs_stage


def _with_stage(case: StagedCase, levels: Levels, output: DType, **more: Any) -> StagedCase | None:
    """The case with these levels' output stage and `more` fields; None if it would test nothing."""
    if not _are_compatible(case, levels):
        return None
    fields = {**more, **levels[DATA]._asdict(), "bias": levels["bias"]}
    fields["output_stage"] = levels["stage"]
    if levels["stage"] is None:
        return replace(case, **fields, axis=None, zero_point=0, clamp=None)
    zero_point = _zero_point(levels["zero point"], output, offset_from_middle=3)
    clamp = clamp_at(levels["clamp"], zero_point, output) if levels["clamp"] else None
    case = replace(case, **fields, axis=levels["scales"], zero_point=zero_point, clamp=clamp)
    has_tiny_multiplier = case.multiplier and case.multiplier < 2.0**-30
    if has_tiny_multiplier and case.axis == _PER_CHANNEL and case.channels == 1:
        return None  # the only channel's multiplier, up to 4 times smaller, could round to 0
    may_saturate = clamp is not None or levels["zero point"] != USUAL
    has_one_sign = case.pattern == EXTREMES and case.channels < _FEW_CHANNELS
    if may_saturate and (has_one_sign or _has_few_output_codes(case)):
        return None  # all outputs could be clamped to one code
    return case


def _zero_point(level: str, dtype: DType, offset_from_middle: int) -> int:
    low, high = code_range(dtype)
    middle = middle_code(dtype)
    if level == LOWEST:
        return middle if low == 0 else low  # for uint8, `low` would only repeat the level ZERO
    return {USUAL: middle + offset_from_middle, ZERO: 0, HIGHEST: high}[level]


def clamp_at(level: str, zero_point: int, dtype: DType) -> tuple[int, int]:
    low, high = code_range(dtype)
    # These counts of codes are arbitrary. They make each clamp cut some outputs and keep others.
    cut_below, cut_above, kept_by_relu, width = 9, 10, 40, 50
    if level == _RELU:  # it starts at the zero point, if that cuts and keeps enough codes
        start = max(zero_point, low + cut_below)
        return min(start, high - kept_by_relu), high
    # A window of 50 codes is centred on the zero point, and slid inward until it cuts off
    # enough codes at each end. The level _UPPER_END uses only the window's upper end.
    start = max(zero_point - width // 2, low + cut_below)
    end = min(start + width, high - cut_above)
    return (end - width, end) if level == _BOTH_ENDS else (low, end)
