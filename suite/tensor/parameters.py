"""The rules for scales, zero points, axes and rounding modes."""

import math
import reprlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.tensor.info import TensorInfo
from suite.tensor.types import BFLOAT16, Array, Shape, code_range

ROUNDINGS = ("half_even", "half_away", "toward_zero")


@dataclass(frozen=True)
class Quantization:
    """Checked parameters: a float32 scale and an int32 zero point for each channel."""

    scales: Array
    zero_points: Array
    axis: int | None

    def run_length(self, shape: Shape) -> int:
        """How many consecutive elements share a channel."""
        return math.prod(shape if self.axis is None else shape[self.axis + 1 :])

    def channel_at(self, shape: Shape, flat_index: Array) -> Array:
        return np.asarray(flat_index // self.run_length(shape) % self.scales.size)

    def broadcastable(self, shape: Shape) -> tuple[Array, Array]:
        spread = [self.scales.size if axis == self.axis else 1 for axis in range(len(shape))]
        return self.scales.reshape(spread), self.zero_points.reshape(spread)


def quantization_of(info: TensorInfo, prefix: str = "") -> Quantization:
    """Check a quantized tensor's parameters. Messages put `prefix` before their names."""
    scale_name, zero_name = f"{prefix}scale", f"{prefix}zero_point"
    if info.scale is None:
        raise InputError(f"{scale_name} is None: a quantized tensor needs a scale")

    given_scales = _numbers(scale_name, info.scale)
    with np.errstate(over="ignore"):
        scales = given_scales.astype(np.float32)
    good = np.isfinite(scales) & (scales > 0)
    _require_all(scale_name, given_scales, good, "finite and above zero as a float32")

    zero_points = _numbers(zero_name, info.zero_point)
    low, high = code_range(info.dtype)
    good = (zero_points == np.floor(zero_points)) & (zero_points >= low) & (zero_points <= high)
    rule = f"a whole number within {info.dtype.name}, {low} to {high}"
    _require_all(zero_name, zero_points, good, rule)

    axis = None
    for name, values in ((scale_name, scales), (zero_name, zero_points)):
        if values.size != 1:
            axis = _matching_axis(name, values, info)
    scales, zero_points = np.broadcast_arrays(scales.ravel(), zero_points.ravel())
    return Quantization(scales.copy(), zero_points.astype(np.int32), axis)


def require_rounding(rounding: str) -> None:
    if rounding not in ROUNDINGS:
        raise InputError(f"rounding is {rounding!r}: it must be one of {', '.join(ROUNDINGS)}")


def _numbers(name: str, value: ArrayLike) -> Array:
    problem = InputError(f"{name} is {reprlib.repr(value)}: it must be a number or a list of them")
    try:
        array = np.asarray(value)
    except ValueError:
        raise problem from None
    if array.dtype.kind not in "iuf" and array.dtype != BFLOAT16:
        raise problem
    return array.astype(np.float64)


def _require_all(name: str, values: Array, good: Array, rule: str) -> None:
    if not good.all():
        index = int(np.argmin(good))
        place = f"[{index}]" if values.size > 1 else ""
        raise InputError(f"{name}{place} is {values.flat[index]:.9g}: it must be {rule}")


def _matching_axis(name: str, values: Array, info: TensorInfo) -> int:
    axis, rank = info.axis, len(info.shape)
    if axis is None:
        raise InputError(f"{name} has {values.size} values and axis is None: it must have one")
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise InputError(f"axis is {axis!r}: it must be an axis of shape {info.shape}")
    if values.shape != (info.shape[axis],):
        raise InputError(
            f"{name} has shape {values.shape}: it must be one value, or "
            f"{info.shape[axis]} in a row to match axis {axis} of shape {info.shape}"
        )
    return int(axis) % rank
