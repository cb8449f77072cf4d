"""Known wrong or different ways to compute the integer layers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suite.reference.arithmetic import rounded
from suite.reference.integer import stages, wrong_sums
from suite.reference.integer.allowance import LEGAL_STAGES, TIES_UPWARD
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, Parameters
from suite.reference.integer.stages import STAGES, Multipliers, OutputStage, Rounding, outputs_for
from suite.reference.layer import Variant
from suite.reference.mistakes import INT32_OVERFLOW, TRUNCATION, require_applicable
from suite.reference.tolerance import STAGE
from suite.tensor.types import INT32, Array, code_range

# Multiply-adds, above which a diagnosis would take long.
_MOST_WORK = 1 << 27
_LANES = 8


def _with(
    sums: wrong_sums.Sums = lambda operands: operands.sums,
    changes: Callable[[Parameters], dict[str, Any]] = lambda given: {},
    stage: Callable[[OutputStage], OutputStage] | None = None,
) -> Callable[..., Array]:
    """A layer with other sums, with changed parameters, or with a changed output stage."""

    def layer(**arguments: Any) -> Array:
        operands = operands_in(arguments, {})
        terms = 1 if operands.weights is None else math.prod(operands.weights.shape[1:])
        require_applicable(0 < math.prod(operands.shape) * terms <= _MOST_WORK)
        given, changed_stage = operands.parameters, None
        if stage:
            require_applicable(given.output_stage)
            changed_stage = stage(STAGES[str(given.output_stage)])
        return outputs_for(sums(operands), replace(given, **changes(given)), changed_stage)

    return layer


def _rounding_by(rounding: Rounding, precision: type[Any] = np.float64) -> Callable[..., Array]:
    """A layer that rounds in this way, whichever output stage the call names."""
    return _with(stage=lambda correct: OutputStage(rounding, precision))


def _upward_in_vectors(**arguments: Any) -> Array:
    """As LiteRT's depthwise kernel on x86: ties go up in vectors, but not in the scalar tail."""
    body = _rounding_by(stages.double_rounding_up)(**arguments)
    tail = _rounding_by(stages.double_rounding)(**arguments)
    channels = body.shape[-1]
    return np.where(np.arange(channels) < channels // _LANES * _LANES, body, tail)


def _away_in_float32(sums: Array, by: Multipliers) -> Array:
    return rounded(sums.astype(np.float32) * by.real.astype(np.float32), "half_away")


def _around(mistake: Callable[..., Array]) -> Callable[..., Array]:
    """A layer that rounds by `mistake`, whose first argument is the output stage's own rounding."""
    return _with(stage=lambda correct: replace(correct, round=partial(mistake, correct.round)))


def _no_left_shift(correct: Rounding, sums: Array, by: Multipliers) -> Array:
    return correct(sums, replace(by, shift=np.minimum(by.shift, 0)))


def _shift_in_int32(correct: Rounding, sums: Array, by: Multipliers) -> Array:
    left = np.maximum(by.shift, 0)
    shifted = (sums << left).astype(np.int32).astype(np.int64)
    return correct(shifted, replace(by, real=np.ldexp(by.real, -left), shift=by.shift - left))


def _converting_as_x86(correct: Rounding, sums: Array, by: Multipliers) -> Array:
    """x86 converts whatever is out of range to the lowest int32."""
    whole = correct(sums, by)
    return np.where(whole < 2**31, whole, -(2**31))


def _first_scale_for_all(given: Parameters) -> dict[str, Any]:
    return {"weight_scales": np.full_like(given.weight_scales, given.weight_scales[0])}


RESCALE: list[Variant] = [
    *((name, _rounding_by(legal.round, legal.precision)) for name, legal in LEGAL_STAGES.items()),
    ("ties away from zero", _rounding_by(_away_in_float32, np.float32)),
    ("ties away from zero", _rounding_by(_away_in_float32)),
    (TRUNCATION, _rounding_by(lambda sums, by: np.trunc(sums * by.real))),
    ("rounding down", _rounding_by(lambda sums, by: (sums * by.multiplier) >> (31 - by.shift))),
    ("no left shift for a multiplier of 1 or more", _around(_no_left_shift)),
    ("the left shift overflows int32", _around(_shift_in_int32)),
    (INT32_OVERFLOW, _around(_converting_as_x86)),
    ("wrap-around", _with(changes=lambda given: {"clamp": code_range(INT32)})),
    ("wrap-around", _with(changes=lambda given: {"clamp": (-(2**62), 2**62)})),
    ("clamp ignored", _with(changes=lambda given: {"clamp": code_range(given.dtype)})),
    ("bias ignored", _with(changes=lambda given: {"bias": 0 * given.bias})),
    ("the output's zero point ignored", _with(changes=lambda given: {"zero_point": 0})),
    ("one channel's parameters for all", _with(changes=_first_scale_for_all)),
]


def _of_product(of_sums: list[tuple[str, wrong_sums.Sums]]) -> list[Variant]:
    # ONNX Runtime saturates pairs, and has the float output stage whichever one a case names.
    in_float = _with(wrong_sums.saturating_pairs, stage=lambda correct: STAGES[FLOAT])
    wrongly_summed = [(name, _with(sums)) for name, sums in of_sums]
    return [*RESCALE, *wrongly_summed, (wrong_sums.SATURATING_PAIRS, in_float)]


FULLY_CONNECTED = _of_product(wrong_sums.FULLY_CONNECTED)
CONVOLUTION = [
    *_of_product(wrong_sums.CONVOLUTION),
    (f"{STAGE}: {TIES_UPWARD}, but {DOUBLE_ROUNDING} in the last channels", _upward_in_vectors),
]
