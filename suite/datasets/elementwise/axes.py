"""The axes of add and multiply. A runtime picks its kernel by how the operands broadcast."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

from suite.datasets.covering import DATA, EVERY_AXIS, Levels, Space
from suite.datasets.elementwise.case_type import (
    RANDOM,
    SMALL_STEPS,
    ElementwiseCase,
    codes_per_byte_code,
    usual_case,
)
from suite.datasets.integer.options import CLAMPS, HIGHEST, LOWEST, USUAL, ZERO, clamp_at
from suite.reference.elementwise.operands import TYPES
from suite.reference.integer.operands import OUTPUT_STAGES
from suite.tensor.types import INT8, INT16, DType, Shape, code_range


class DataLevel(NamedTuple):
    pattern: str
    multiplier: float | None = None
    ratio: float | None = None
    dyadic: bool = False


_ORDINARY, _TIES = DataLevel(RANDOM), DataLevel(SMALL_STEPS, 0.25, 1, dyadic=True)
_COMMON_DATA = _ORDINARY, _TIES, DataLevel(SMALL_STEPS, 5.3)
_RARE_DATA = (
    DataLevel(SMALL_STEPS, 200),
    DataLevel(SMALL_STEPS, 1, 1, dyadic=True),  # equal scales, for which a runtime may not rescale
    *(DataLevel(RANDOM, ratio=ratio) for ratio in (0.003, 300, 1e-10)),  # the last rounds to 0
)
# The shapes of a and b. The last axis is a multiple of 16 in some, and ragged in the others.
_BROADCASTS: dict[str, tuple[Shape, Shape | None]] = {
    "equal shapes": ((2, 7, 13, 27), None),
    "equal, aligned shapes": ((2, 8, 8, 32), None),
    "one b": ((3, 37, 41), ()),
    "one a": ((1,), (3, 37, 41)),
    "b for each channel": ((2, 7, 9, 37), (37,)),
    "a for each image and channel": ((3, 1, 1, 48), (3, 5, 7, 48)),
    "b for each row": ((2, 31, 67), (2, 31, 1)),
    "a for each plane": ((19, 1, 1), (2, 19, 8, 12)),
    "a column and a row": ((67, 1), (1, 53)),
    "alternating axes": ((5, 1, 7, 1, 3), (6, 1, 9, 3)),
}
_AXES: dict[str, tuple[Any, ...]] = {
    "broadcast": tuple(_BROADCASTS),
    DATA: (*_COMMON_DATA, *_RARE_DATA),
    "type": TYPES,
    "stage": OUTPUT_STAGES,
    "zero points": (USUAL, ZERO, LOWEST, HIGHEST),
    "clamp": CLAMPS,
}


def _sizes(layer: str, levels: Levels, rng: Random) -> ElementwiseCase:
    return usual_case(layer, *_BROADCASTS[levels["broadcast"]], INT8)


def _options(base_case: ElementwiseCase, levels: Levels) -> ElementwiseCase | None:
    dtype = levels["type"]
    if dtype == INT16 and levels["zero points"] in (LOWEST, HIGHEST):
        return None
    if levels[DATA] == _TIES and levels["zero points"] == HIGHEST:
        return None  # with an odd zero point, the rules accept both codes beside every tie
    case = usual_case(base_case.layer, base_case.shape, base_case.b_shape, dtype)
    case = replace(case, output_stage=levels["stage"], **levels[DATA]._asdict())
    case = replace(case, **_zero_points(levels["zero points"], dtype))
    if not levels["clamp"]:
        return case
    if dtype != INT16:
        return replace(case, clamp=clamp_at(levels["clamp"], case.zero_point, dtype))
    low, high = (end * codes_per_byte_code(dtype) for end in clamp_at(levels["clamp"], 0, INT8))
    return replace(case, clamp=(low, high + 255))  # so that int8's highest code becomes int16's


def _zero_points(level: str, dtype: DType) -> dict[str, Any]:
    """With those of a and the output at one end, as after a ReLU, outputs still spread."""
    low, high = code_range(dtype)
    if level == USUAL:
        return {}
    code = {ZERO: 0, LOWEST: low, HIGHEST: high}[level]
    of_a_and_y = {"a_zero_point": code, "zero_point": code}
    return of_a_and_y if level == HIGHEST else of_a_and_y | {"b_zero_point": code}


def _hidden(case: ElementwiseCase) -> Collection[str]:
    return EVERY_AXIS if case.multiplier or case.ratio else ()  # they reach too few of the codes


def space_of(layer: str) -> Space:
    return Space(
        _AXES,
        path=("broadcast",),
        size_axes=("broadcast",),
        sizes=partial(_sizes, layer),
        options=_options,
        fixed_by=lambda case: {
            DATA: (_ORDINARY, _TIES),
            "type": (case.dtype,),
            "stage": (case.output_stage,),
        },
        hidden=_hidden,
        usual={"clamp": (None,)},  # for runtimes that fuse none
        rare_data=_RARE_DATA,
    )
