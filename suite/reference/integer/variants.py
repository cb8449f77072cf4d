"""Known wrong or different ways to compute the integer layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from suite.reference.arithmetic import rounded
from suite.reference.integer import wrong_sums
from suite.reference.integer.allowance import LEGAL_STAGES, TIES_UPWARD
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, Parameters
from suite.reference.integer.stages import (
    STAGES,
    Stage,
    double_rounding,
    double_rounding_up,
    outputs_for,
)
from suite.reference.layer import Variant
from suite.reference.mistakes import TRUNCATION, require_applicable
from suite.reference.tolerance import STAGE
from suite.tensor.types import INT32, Array, code_range

# Multiply-adds, above which a diagnosis would take long.
_MOST_WORK = 1 << 27
_LANES = 8


@dataclass(frozen=True)
class _Steps:
    """The right steps, for a variant to replace one."""

    sums: wrong_sums.Sums = lambda operands: operands.sums
    parameters: Callable[[Parameters], dict[str, Any]] = lambda given: {}
    stage: Callable[[Stage], Stage] | None = None


def _computed(steps: _Steps, **arguments: Any) -> Array:
    operands = operands_in(arguments, {})
    terms = 1 if operands.weights is None else math.prod(operands.weights.shape[1:])
    require_applicable(0 < math.prod(operands.shape) * terms <= _MOST_WORK)
    given, stage = operands.parameters, None
    if steps.stage:
        require_applicable(given.output_stage)
        stage = steps.stage(STAGES[str(given.output_stage)])
    return outputs_for(steps.sums(operands), replace(given, **steps.parameters(given)), stage)


def _upward_in_vectors(**arguments: Any) -> Array:
    """LiteRT's built-in depthwise kernel on x86, whose scalar tail has the reference's stage."""
    body, tail = (
        _computed(_Steps(stage=_instead(Stage(rounding))), **arguments)
        for rounding in (double_rounding_up, double_rounding)
    )
    channels = body.shape[-1]
    return np.where(np.arange(channels) < channels // _LANES * _LANES, body, tail)


def _instead(stage: Stage) -> Callable[[Stage], Stage]:
    return lambda right: stage


def _away_in_float32(a: Array, real: Array, m: Array, e: Array) -> Array:
    return rounded(a.astype(np.float32) * real.astype(np.float32), "half_away")


def _without_left_shift(right: Stage) -> Stage:
    return replace(right, round=lambda a, real, m, e: right.round(a, real, m, np.minimum(e, 0)))


def _shifting_in_int32(right: Stage) -> Stage:
    def rounding(a: Array, real: Array, m: Array, e: Array) -> Array:
        left = np.maximum(e, 0)
        shifted = (a << left).astype(np.int32).astype(np.int64)
        return right.round(shifted, np.ldexp(real, -left), m, e - left)

    return replace(right, round=rounding)


def _converting_as_x86(right: Stage) -> Stage:
    """x86 converts whatever is out of range to the lowest int32."""

    def rounding(a: Array, real: Array, m: Array, e: Array) -> Array:
        whole = right.round(a, real, m, e)
        return np.where(whole < 2**31, whole, -(2**31))

    return replace(right, round=rounding)


_OF_THE_STAGE: list[tuple[str, _Steps]] = [
    *((name, _Steps(stage=_instead(stage))) for name, stage in LEGAL_STAGES.items()),
    *(
        ("ties away from zero", _Steps(stage=_instead(Stage(_away_in_float32, precision))))
        for precision in (np.float32, np.float64)
    ),
    (TRUNCATION, _Steps(stage=_instead(Stage(lambda a, real, m, e: np.trunc(a * real))))),
    ("rounding down", _Steps(stage=_instead(Stage(lambda a, real, m, e: a * m >> 31 - e)))),
    ("no left shift for a multiplier of 1 or more", _Steps(stage=_without_left_shift)),
    ("the left shift overflows int32", _Steps(stage=_shifting_in_int32)),
    (
        "no saturation beyond int32: huge values land on the wrong end",
        _Steps(stage=_converting_as_x86),
    ),
    ("wrap-around", _Steps(parameters=lambda given: {"clamp": code_range(INT32)})),
    ("wrap-around", _Steps(parameters=lambda given: {"clamp": (-(2**62), 2**62)})),
    ("clamp ignored", _Steps(parameters=lambda given: {"clamp": code_range(given.dtype)})),
    ("bias ignored", _Steps(parameters=lambda given: {"bias": 0 * given.bias})),
    ("the output's zero point ignored", _Steps(parameters=lambda given: {"zero_point": 0})),
    (
        "one channel's parameters for all",
        _Steps(
            parameters=lambda given: {
                "weight_scales": np.full_like(given.weight_scales, given.weight_scales[0])
            }
        ),
    ),
]
# As in ONNX Runtime, whose stage is float whichever a case names.
_SATURATING_IN_FLOAT = (
    wrong_sums.SATURATING_PAIRS,
    _Steps(wrong_sums.saturating_pairs, stage=_instead(STAGES[FLOAT])),
)


def _variants(of_sums: list[tuple[str, wrong_sums.Sums]]) -> list[Variant]:
    steps = [*_OF_THE_STAGE, *((name, _Steps(sums)) for name, sums in of_sums)]
    if of_sums:
        steps.append(_SATURATING_IN_FLOAT)
    return [(name, partial(_computed, each)) for name, each in steps]


FULLY_CONNECTED = _variants(wrong_sums.FULLY_CONNECTED)
CONVOLUTION = [
    *_variants(wrong_sums.CONVOLUTION),
    (f"{STAGE}: {TIES_UPWARD}, but {DOUBLE_ROUNDING} in the last channels", _upward_in_vectors),
]
RESCALE = _variants([])
