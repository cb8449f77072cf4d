"""Variants of the integer layers. A `factor` is the multiplier, as a float and in fixed point."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suite.reference.arithmetic import fixed_point_of, rounded
from suite.reference.integer import stages, wrong_sums
from suite.reference.integer.allowance import LEGAL_STAGES, TIES_UPWARD
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, Parameters
from suite.reference.integer.stages import STAGES, Multipliers, OutputStage, Rounding, outputs_for
from suite.reference.layer import Variant
from suite.reference.mistakes import INT32_OVERFLOW, TRUNCATION, require_applicable
from suite.reference.tolerance import STAGE
from suite.tensor.types import INT32, Array, code_range

_MOST_WORK = 1 << 27  # multiply-adds, above which a diagnosis would take long
_LANES = 8  # the channels in one vector of LiteRT's depthwise kernel


def _layer_with(
    sums: wrong_sums.Sums = lambda operands: operands.sums,
    changes: Callable[[Parameters], dict[str, Any]] = lambda _: {},
    stage: Callable[[OutputStage], OutputStage] | None = None,
) -> Callable[..., Array]:
    """A layer whose functions compute the `sums`, give parameter `changes` or alter the `stage`."""

    def layer(**arguments: Any) -> Array:
        operands = operands_in(arguments, parameters={})  # `arguments` holds the parameters too
        terms = 1 if operands.weights is None else math.prod(operands.weights.shape[1:])
        require_applicable(0 < math.prod(operands.shape) * terms <= _MOST_WORK)
        params, changed_stage = operands.parameters, None
        if stage:
            require_applicable(params.output_stage)  # skips a call that names no output stage
            changed_stage = stage(STAGES[str(params.output_stage)])
        return outputs_for(sums(operands), replace(params, **changes(params)), changed_stage)

    return layer


def _rounding_by(rounding: Rounding, precision: type[Any] = np.float64) -> Callable[..., Array]:
    """A layer that rounds in this way, whichever output stage the call names."""
    return _layer_with(stage=lambda _: OutputStage(rounding, precision))


def _upward_in_vectors(**arguments: Any) -> Array:
    """As LiteRT's depthwise kernel on x86: ties go up in vectors, but not in the scalar tail."""
    body = _rounding_by(stages.double_rounding_up)(**arguments)
    tail = _rounding_by(stages.double_rounding)(**arguments)
    channels = body.shape[-1]
    return np.where(np.arange(channels) < channels // _LANES * _LANES, body, tail)


def _away_in_float32(sums: Array, factor: Multipliers) -> Array:
    return rounded(sums.astype(np.float32) * factor.real.astype(np.float32), "half_away")


def _stage_with_fault(mistake: Callable[..., Array]) -> Callable[..., Array]:
    """A layer that rounds by `mistake`, whose first argument is the output stage's own rounding."""
    return _layer_with(stage=lambda stage: replace(stage, round=partial(mistake, stage.round)))


def _no_left_shift(rounding: Rounding, sums: Array, factor: Multipliers) -> Array:
    return rounding(sums, replace(factor, shift=np.minimum(factor.shift, 0)))


def _shift_in_int32(rounding: Rounding, sums: Array, factor: Multipliers) -> Array:
    left = np.maximum(factor.shift, 0)
    shifted = (sums << left).astype(np.int32).astype(np.int64)  # the mistake: this wraps
    unshifted = replace(factor, real=np.ldexp(factor.real, -left), shift=factor.shift - left)
    return rounding(shifted, unshifted)


def _shift_modulo_32(rounding: Rounding, sums: Array, factor: Multipliers) -> Array:
    """A multiplier below 2^-32 must count as 0. Here its right shift loses all but five bits."""
    fraction, exponent = np.frexp(factor.real.astype(np.float64))
    is_tiny = exponent < -31
    real = np.ldexp(fraction, np.where(is_tiny, -(-exponent % 32), 0))
    wrapped = Multipliers(real, *(part.astype(np.int64) for part in fixed_point_of(real)))
    return np.where(is_tiny, stages.double_rounding(sums, wrapped), rounding(sums, factor))


def _converting_as_x86(rounding: Rounding, sums: Array, factor: Multipliers) -> Array:
    whole = rounding(sums, factor)
    return np.where(whole < 2**31, whole, -(2**31))  # out of range gives the lowest int32


def _first_scale_for_all(params: Parameters) -> dict[str, Any]:
    return {"weight_scales": np.full_like(params.weight_scales, params.weight_scales[0])}


FAULTS_OF_A_STAGE = [
    ("no left shift for a multiplier of 1 or more", _no_left_shift),
    ("the left shift overflows int32", _shift_in_int32),
    ("a right shift of 32 or more wraps around", _shift_modulo_32),
    (INT32_OVERFLOW, _converting_as_x86),
]
RESCALE: list[Variant] = [
    *((name, _rounding_by(legal.round, legal.precision)) for name, legal in LEGAL_STAGES.items()),
    # Both multiply the sum in float32. They differ in how the multiplier was computed from scales.
    ("ties away from zero", _rounding_by(_away_in_float32, precision=np.float32)),
    ("ties away from zero", _rounding_by(_away_in_float32, precision=np.float64)),
    (TRUNCATION, _rounding_by(lambda sums, factor: np.trunc(sums * factor.real))),
    ("rounding down", _rounding_by(lambda sums, m: (sums * m.multiplier) >> (31 - m.shift))),
    *((name, _stage_with_fault(mistake)) for name, mistake in FAULTS_OF_A_STAGE),
    # Unclamped codes wrap when narrowed to 8 bits. The first of these two still saturates int32.
    ("wrap-around", _layer_with(changes=lambda _: {"clamp": code_range(INT32)})),
    ("wrap-around", _layer_with(changes=lambda _: {"clamp": (-(2**62), 2**62)})),
    ("clamp ignored", _layer_with(changes=lambda old: {"clamp": code_range(old.dtype)})),
    ("bias ignored", _layer_with(changes=lambda old: {"bias": 0 * old.bias})),
    ("the output's zero point ignored", _layer_with(changes=lambda _: {"zero_point": 0})),
    ("one channel's parameters for all", _layer_with(changes=_first_scale_for_all)),
]


def _product_variants(wrong_summations: list[tuple[str, wrong_sums.Sums]]) -> list[Variant]:
    # ONNX Runtime saturates pairs of products at 16 bits, and always has the float output stage.
    as_onnx_runtime = _layer_with(wrong_sums.saturating_pairs, stage=lambda _: STAGES[FLOAT])
    wrongly_summed = [(name, _layer_with(sums)) for name, sums in wrong_summations]
    return [*RESCALE, *wrongly_summed, (wrong_sums.SATURATING_PAIRS, as_onnx_runtime)]


FULLY_CONNECTED = _product_variants(wrong_sums.FULLY_CONNECTED)
CONVOLUTION = [
    *_product_variants(wrong_sums.CONVOLUTION),
    (f"{STAGE}: {TIES_UPWARD}, but {DOUBLE_ROUNDING} in the last channels", _upward_in_vectors),
]
