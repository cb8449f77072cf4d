"""requantize by a fixed-point multiplier, in the three ways of LiteRT's kernels."""

import math
from functools import partial
from typing import Any

import numpy as np

from suite.reference.integer import stages
from suite.reference.layer import Variant
from suite.reference.mistakes import require_applicable
from suite.tensor.types import Array, code_range, dtype_of


def _requantize(
    rescale: stages.Rounding, q: Array, src_scale: float, scale: float, **rest: Any
) -> Array:
    ratio = src_scale / scale
    fraction, shift = math.frexp(ratio)
    # Kernels shift an int32: right by 31 bits at most, and left by 14, which keeps the difference
    # of two 16-bit codes below 2^30.
    require_applicable(-31 <= shift <= 14)
    multiplier = round(fraction * 2**31)
    factors = map(np.asarray, (ratio, multiplier, shift))
    steps = rescale(q.astype(np.int64) - rest["src_zero_point"], *factors)
    return np.asarray(np.clip(steps + rest["zero_point"], *code_range(dtype_of(rest["dtype"]))))


REQUANTIZE: list[Variant] = [
    (f"a fixed-point multiplier, {name}", partial(_requantize, rescale))
    for name, rescale in (
        ("with ties up", stages.single_rounding),
        ("rounded twice", stages.double_rounding),
        ("rounded twice with ties up", stages.double_rounding_up),
    )
]
