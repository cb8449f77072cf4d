"""The tensors and parameters that add and multiply accept, and the output that follows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.errors import InputError
from suite.reference.integer.operands import (
    DOUBLE_ROUNDING,
    MULTIPLIER_LIMIT,
    OUTPUT_STAGES,
    clamp_of,
    per_tensor,
)
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import require_choice
from suite.tensor.types import INT8, INT16, UINT8, DType, Shape, require_type

ADD, MUL = "quantized_add", "quantized_mul"
TYPES = (INT8, UINT8, INT16)
_SCALE_OCTAVES = 48  # within 2^±48, no step of the float stage overflows or underflows


@dataclass(frozen=True)
class Parameters:
    layer: str
    dtype: DType
    a_scale: np.float32
    a_zero_point: int
    b_scale: np.float32
    b_zero_point: int
    scale: np.float32
    zero_point: int
    clamp: tuple[int, int]  # the whole range of `dtype`, where none was given
    output_stage: str

    @property
    def left_shift(self) -> int:
        """The fraction bits that a fixed-point sum gives its terms."""
        return 15 if self.dtype == INT16 else 20


def output_of(a: Shaped, b: Shaped) -> TensorInfo:
    require_type("a", a.dtype, TYPES)
    if b.dtype != a.dtype:
        raise InputError(f"b has type {b.dtype.name}: it must be {a.dtype.name}, as a is")
    try:
        return TensorInfo(np.broadcast_shapes(a.shape, b.shape), a.dtype)
    except ValueError:
        raise InputError(
            f"a has shape {a.shape} and b {b.shape}: they must broadcast to one shape"
        ) from None


def types_for_b(a: Shaped) -> tuple[DType, ...]:
    """Where b is given as Python's integers, it takes the type of a."""
    return (a.dtype,) if a.dtype in TYPES else TYPES


def parameters_of(layer: str, dtype: DType, arguments: Mapping[str, Any]) -> Parameters:
    """Validates a call's parameters, of which those at their default may be left out."""
    stage = arguments.get("output_stage", DOUBLE_ROUNDING)
    require_choice("output_stage", stage, OUTPUT_STAGES)
    a, b, y = (_quantization(dtype, arguments, prefix) for prefix in ("a_", "b_", ""))
    a_scale, b_scale, scale = float(a[0]), float(b[0]), float(y[0])
    if layer == ADD:
        formula, multiplier = "max(a_scale, b_scale) / scale", max(a_scale, b_scale) / scale
    else:
        formula, multiplier = "a_scale * b_scale / scale", a_scale * b_scale / scale
    if multiplier >= MULTIPLIER_LIMIT:
        raise InputError(
            f"the multiplier, {formula}, is {multiplier:.9g}: it must be below {MULTIPLIER_LIMIT}"
        )
    return Parameters(layer, dtype, *a, *b, *y, clamp_of(arguments.get("clamp"), dtype), stage)


def broadcast_strides(shape: Shape, output_shape: Shape) -> list[int]:
    """An operand's step in elements along each axis of the output: 0 where it is repeated."""
    strides, stride = [0] * len(output_shape), 1
    for axis in range(-1, -len(shape) - 1, -1):
        strides[axis] = stride if shape[axis] > 1 else 0
        stride *= shape[axis]
    return strides


def _quantization(
    dtype: DType, arguments: Mapping[str, Any], prefix: str
) -> tuple[np.float32, int]:
    given = arguments[f"{prefix}scale"], arguments.get(f"{prefix}zero_point", 0)
    scale, zero_point = per_tensor(TensorInfo((), dtype, *given), prefix)
    if not 2.0**-_SCALE_OCTAVES <= scale <= 2.0**_SCALE_OCTAVES:
        raise InputError(f"{prefix}scale is {scale:.9g}: it must lie within 2^±{_SCALE_OCTAVES}")
    if dtype == INT16 and zero_point:
        raise InputError(f"{prefix}zero_point is {zero_point}: it must be 0 for int16")
    return scale, zero_point
