"""The output stage's parameters, as stage.h takes them."""

import numpy as np

from suite.backend.launch import Value
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, Parameters
from suite.tensor.types import INT32, UINT8, Array, DType

_NAMES = {None: "NO_STAGE", FLOAT: "FLOAT"}


def stage_macros(given: Parameters) -> dict[str, object]:
    return {"STAGE": _NAMES.get(given.output_stage, "FIXED_POINT")}


def stored_type(given: Parameters) -> DType:
    """Clamped codes have the same bits in either type, so one build serves both."""
    return INT32 if given.output_stage is None else UINT8


def limits_of(given: Parameters) -> Value:
    return Value(np.array([given.zero_point, *given.clamp, given.src_zero_point], np.int32))


def planes_of(given: Parameters, added: int = 0) -> Array:
    """The bias, plus `added`, the multipliers and the shifts, as [3][channels] words."""
    planes = np.zeros((3, len(given.bias)), np.uint32)
    planes[0] = given.bias.view(np.uint32) + np.uint32(added % (1 << 32))
    if given.output_stage == FLOAT:
        with np.errstate(under="ignore"):
            planes[1] = (given.src_scale * given.weight_scales / given.scale).view(np.uint32)
    elif given.output_stage:
        planes[1:] = _fixed_point(given)
    return planes


def _fixed_point(given: Parameters) -> tuple[Array, Array]:
    """Each channel's 31-bit multiplier, and its shifts in the word that stage.h describes."""
    real = float(given.src_scale) * given.weight_scales.astype(np.float64) / float(given.scale)
    # Rounding the double's own bits to 31 digits carries into its exponent where it must.
    rounded = (real.view(np.int64) + (1 << 21)) >> 22
    # A double's bias is 1023. One less gives the exponent for a fraction in [1/2, 1).
    exponents = (rounded >> 30) - 1022
    # 2^30 is the leading one. A multiplier below 2^-32 rounds every sum to zero anyway.
    multipliers = np.where(exponents < -31, 0, rounded % (1 << 30) + (1 << 30))
    # stage.h always shifts right by one more, so a multiplier of 1/2 or more shifts left.
    left, right = np.maximum(exponents + 1, 0), np.clip(-exponents - 1, 0, 30)
    twice = (exponents < 0) & (given.output_stage == DOUBLE_ROUNDING)
    return multipliers, left | right << 8 | twice.astype(np.int64) << 31
