"""The rules for scales, zero points, axes and rounding modes."""

import contextlib
import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT_CODES, INT32, Array, DType, Shape, code_range

ROUNDINGS = ("half_even", "half_away", "toward_zero")


@dataclass(frozen=True)
class Quantization:
    """Checked parameters: a float32 scale and an int32 zero point for each channel, both flat.

    With a `block_size`, a channel is a block, and they lie in the order of `blocks_shape`.
    """

    scales: Array
    zero_points: Array
    axis: int | None
    block_size: int | None = None

    def run_length(self, shape: Shape) -> int:
        """The elements in one step along the axis."""
        return math.prod(shape if self.axis is None else shape[self.axis + 1 :])

    def broadcastable(self, shape: Shape) -> tuple[Array, Array]:
        """Scales and zero points that broadcast to `shape`. Blocked ones are expanded in full."""
        if self.axis is None or self.block_size is None:
            spread = [self.scales.size if axis == self.axis else 1 for axis in range(len(shape))]
            return self.scales.reshape(spread), self.zero_points.reshape(spread)
        blocks = blocks_shape(shape, self.axis, self.block_size)
        block = np.arange(shape[self.axis]) // self.block_size
        scales, zero_points = self.scales.reshape(blocks), self.zero_points.reshape(blocks)
        return scales.take(block, self.axis), zero_points.take(block, self.axis)


def blocks_shape(shape: Shape, axis: int, block_size: int) -> Shape:
    """The shape of blocked parameters. The last block along the axis may be short."""
    axis %= len(shape)
    return (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])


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
    rule = f"a whole number within {info.dtype.name}, {low} to {high}"
    if info.dtype in (INT32, *FLOAT_CODES):
        low, high, rule = 0, 0, f"0 for {info.dtype.name}"
    good = (zero_points == np.floor(zero_points)) & (zero_points >= low) & (zero_points <= high)
    _require_all(zero_name, zero_points, good, rule)

    block_size = info.block_size
    is_whole = isinstance(block_size, int | np.integer) and not isinstance(block_size, bool)
    if block_size is not None and not (is_whole and block_size >= 1):
        raise InputError(f"block_size is {block_size!r}: it must be a whole number, 1 or more")

    axis = None
    for name, values in ((scale_name, scales), (zero_name, zero_points)):
        if values.size != 1:
            axis = _matching_axis(name, values, info)
    scales, zero_points = np.broadcast_arrays(scales.ravel(), zero_points.ravel())
    if axis is None:
        block_size = None
    elif block_size is not None:  # a block that is longer than its axis is the whole axis
        block_size = min(int(block_size), max(info.shape[axis], 1))
    return Quantization(scales.copy(), zero_points.astype(np.int32), axis, block_size)


def require_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} is {value!r}: it must be one of {', '.join(map(str, choices))}")


def require_rounding(rounding: str, dtype: DType | None = None) -> None:
    require_choice("rounding", rounding, ROUNDINGS)
    if dtype is not None and dtype in FLOAT_CODES and rounding != ROUNDINGS[0]:
        raise InputError(f"rounding is {rounding!r}: it must be {ROUNDINGS[0]} for {dtype.name}")


def _numbers(name: str, value: ArrayLike) -> Array:
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        array = np.asarray(value)
        if array.dtype != bool and np.can_cast(array.dtype, np.float64, "same_kind"):
            return array.astype(np.float64)
    raise InputError(f"{name} is {reprlib.repr(value)}: it must be a number or a list of them")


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
    if info.block_size is not None:
        if values.shape != (wanted := blocks_shape(info.shape, axis, int(info.block_size))):
            raise InputError(
                f"{name} has shape {values.shape}: it must be one value, or of shape {wanted} "
                f"for blocks of {info.block_size} along axis {axis} of shape {info.shape}"
            )
    elif values.shape != (info.shape[axis],):
        raise InputError(
            f"{name} has shape {values.shape}: it must be one value, or "
            f"{info.shape[axis]} in a row to match axis {axis} of shape {info.shape}"
        )
    return int(axis) % rank
