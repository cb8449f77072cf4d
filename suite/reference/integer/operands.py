"""The tensors and parameters that the integer layers accept, and the outputs that follow."""

import math
import operator
import reprlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.tensor.arrays import code_array
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import quantization_of, require_choice
from suite.tensor.types import INT8, INT32, UINT8, Array, DType, Shape, code_range, require_type

OUTPUT_STAGES = ("double_rounding", "single_rounding", "float")
DOUBLE_ROUNDING, SINGLE_ROUNDING, FLOAT = OUTPUT_STAGES
BYTES = (INT8, UINT8)
MAX_TERMS = 32_768  # the most products of 255 by 255 whose sum fits in int32, as a power of two
MULTIPLIER_LIMIT = 256
MAX_STEP = 65_535  # the largest stride, dilation or padding


@dataclass(frozen=True)
class Window:  # how a convolution's kernel moves over its input
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    @property
    def arguments(self) -> dict[str, Any]:
        """As a `Call` holds them, which leaves out those at their default."""
        return {name: value for name, value in vars(self).items() if value != getattr(Window, name)}


@dataclass(frozen=True, eq=False)
class Parameters:
    """Checked parameters. Without an output stage, the scales are 1 and `dtype` is int32."""

    src_scale: np.float32
    src_zero_point: int
    weight_scales: Array  # float32, one for each output channel
    weight_zero_point: int
    scale: np.float32
    zero_point: int
    bias: Array  # int32, one for each output channel
    clamp: tuple[int, int]  # the whole range of `dtype`, where none was given
    output_stage: str | None
    dtype: DType  # of the output


def window_of(
    stride: Any = (1, 1), padding: Any = (0, 0, 0, 0), dilation: Any = (1, 1), groups: Any = 1
) -> Window:
    """Validates a window's parameters. A single number applies to every axis or side."""
    down, across = _whole_numbers("stride", stride, count=2, low=1, high=MAX_STEP)
    top, bottom, left, right = _whole_numbers("padding", padding, count=4, low=0, high=MAX_STEP)
    rows, columns = _whole_numbers("dilation", dilation, count=2, low=1, high=MAX_STEP)
    (count,) = _whole_numbers("groups", groups, count=1, low=1, high=code_range(INT32)[1])
    return Window((down, across), (top, bottom, left, right), (rows, columns), count)


def same_padding(x: Shape, kernel: Shape, window: Window) -> tuple[int, ...]:
    """LiteRT's SAME: an output for each stride of NHWC `x`, with any odd padding at the end."""
    sides = list[int]()
    axes = zip(x[1:3], kernel, window.stride, window.dilation, strict=True)
    for size, taps, stride, dilation in axes:
        last_start = (size - 1) // stride * stride  # where the last output's window starts
        total = max(last_start + (taps - 1) * dilation + 1 - size, 0)
        sides += [total // 2, total - total // 2]
    return tuple(sides)


def fully_connected_of(x: Shaped, weights: Shaped, output_stage: str | None) -> TensorInfo:
    dtype = _output_type(x, weights, output_stage)
    if not x.shape:
        raise InputError("x is a scalar: it needs a last axis")
    require_matrix(x, weights)
    _require_terms(weights.shape)
    return TensorInfo((*x.shape[:-1], weights.shape[0]), dtype)


def require_matrix(x: Shaped, weights: Shaped, name: str = "weights") -> None:
    if len(weights.shape) != 2 or weights.shape[1] != x.shape[-1]:
        raise InputError(
            f"{name} has shape {weights.shape}: it must be [N, K], "
            f"with the K of {x.shape[-1]} that x of shape {x.shape} has"
        )


def convolution_of(
    x: Shaped, weights: Shaped, window: Window, output_stage: str | None
) -> TensorInfo:
    dtype = _output_type(x, weights, output_stage)
    if len(x.shape) != 4:
        raise InputError(f"x has shape {x.shape}: it must have four axes, NHWC")
    if len(weights.shape) != 4:
        raise InputError(f"weights has shape {weights.shape}: it must be [O, KH, KW, C / groups]")
    (batch, *image, channels), (outputs, *kernel, depth) = x.shape, weights.shape
    if channels % window.groups or outputs % window.groups:
        raise InputError(
            f"groups is {window.groups}: it must divide the {channels} input channels "
            f"and the {outputs} output channels"
        )
    if depth * window.groups != channels:
        raise InputError(
            f"weights has shape {weights.shape}: it must be [O, KH, KW, C / groups], "
            f"where C is {channels} and groups is {window.groups}"
        )
    _require_terms(weights.shape)
    padded = [size + sum(window.padding[2 * at : 2 * at + 2]) for at, size in enumerate(image)]
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, window.dilation, strict=True)]
    if spans[0] > padded[0] or spans[1] > padded[1]:
        raise InputError(
            f"the window spans {spans[0]}x{spans[1]}: it must not be larger than "
            f"its input, which is {padded[0]}x{padded[1]} with the padding"
        )
    height, width = ((padded[at] - spans[at]) // window.stride[at] + 1 for at in range(2))
    return TensorInfo((batch, height, width, outputs), dtype)


def rescaled_of(sums: Shaped, dtype: DType) -> TensorInfo:
    require_type("sums", sums.dtype, [INT32])
    require_type("the output", dtype, BYTES)
    if not sums.shape:
        raise InputError("sums is a scalar: it needs a last axis, for the channels")
    return TensorInfo(sums.shape, dtype)


def product_parameters(
    x: TensorInfo,
    weights: TensorInfo,
    y: TensorInfo,
    bias: ArrayLike | None = None,
    clamp: Any = None,
    output_stage: str | None = DOUBLE_ROUNDING,
) -> Parameters:
    """Validates the scales, zero points, bias and clamp. The shapes are already checked."""
    channels = weights.shape[0]
    if output_stage is None:  # the output is then the int32 sums, so the scales are ignored
        if clamp is not None:
            raise InputError(f"clamp is {clamp!r}: it must be None without an output stage")
        x, weights, y = (replace(t, scale=1, axis=None, block_size=None) for t in (x, weights, y))
    if weights.axis not in (None, 0, -len(weights.shape)):
        raise InputError(f"axis is {weights.axis!r}: the weights' scales must lie along axis 0")
    src_scale, src_zero_point = per_tensor(x, "src_")
    scale, zero_point = per_tensor(y, "")
    per_channel = TensorInfo((channels,), weights.dtype, weights.scale, weights.zero_point, axis=0)
    weight_parameters = quantization_of(per_channel, "weight_")
    if np.unique(weight_parameters.zero_points).size > 1:
        raise InputError("weight_zero_point differs between channels: it must be one value")
    parameters = Parameters(
        src_scale=src_scale,
        src_zero_point=src_zero_point,
        weight_scales=np.broadcast_to(weight_parameters.scales, (channels,)).copy(),
        weight_zero_point=int(weight_parameters.zero_points[0]) if channels else 0,
        scale=scale,
        zero_point=zero_point,
        bias=_bias_of(bias, channels),
        clamp=clamp_of(clamp, y.dtype),
        output_stage=output_stage,
        dtype=y.dtype,
    )
    _require_small_multipliers(parameters)
    return parameters


def rescale_parameters(
    sums: TensorInfo,
    y: TensorInfo,
    weight_scale: ArrayLike | None,
    bias: ArrayLike | None = None,
    clamp: Any = None,
    output_stage: str | None = DOUBLE_ROUNDING,
) -> Parameters:
    """Validates rescale's parameters as a product's, with `sums` in the place of x."""
    rescaled_of(sums, y.dtype)  # validates the types and the shape
    require_choice("output_stage", output_stage, OUTPUT_STAGES)
    weights = TensorInfo(sums.shape[-1:], INT8, weight_scale)  # only to carry the scales
    return product_parameters(sums, weights, y, bias, clamp, output_stage)


def _output_type(x: Shaped, weights: Shaped, output_stage: str | None) -> DType:
    require_type("x", x.dtype, BYTES)
    require_type("weights", weights.dtype, BYTES)
    require_choice("output_stage", output_stage, (*OUTPUT_STAGES, None))
    return INT32 if output_stage is None else x.dtype


def _require_terms(weights: Shape) -> None:
    if not 0 < (terms := math.prod(weights[1:])) <= MAX_TERMS:
        raise InputError(
            f"each sum has {terms:,} terms: it must have 1 to {MAX_TERMS:,}, to fit in int32"
        )


def per_tensor(info: TensorInfo, prefix: str) -> tuple[np.float32, int]:
    given = quantization_of(info, prefix)
    if given.axis is not None:
        raise InputError(f"{prefix}scale has {given.scales.size} values: it must have one")
    return given.scales[0], int(given.zero_points[0])


def _bias_of(bias: ArrayLike | None, channels: int) -> Array:
    if bias is None:
        return np.zeros(channels, INT32)
    values = code_array("bias", bias, types=[INT32])
    require_type("bias", values.dtype, [INT32])
    if values.shape != (channels,):
        raise InputError(
            f"bias has shape {values.shape}: it must be {(channels,)}, one for each output channel"
        )
    return values.copy()


def clamp_of(clamp: Any, dtype: DType) -> tuple[int, int]:
    if clamp is None:
        return code_range(dtype)
    low, high = _whole_numbers("clamp", clamp, 2, *code_range(dtype))
    if low > high or not np.ndim(clamp):
        raise InputError(f"clamp is {clamp!r}: it must be the lowest code, and then the highest")
    return low, high


def _require_small_multipliers(given: Parameters) -> None:
    # The float output stage computes this in float32, where the product may overflow.
    precision = np.float32 if given.output_stage == FLOAT else np.float64
    with np.errstate(all="ignore"):
        largest = precision(given.weight_scales.max(initial=0)) * given.src_scale / given.scale
    if largest >= MULTIPLIER_LIMIT:
        raise InputError(
            f"the multiplier, src_scale * weight_scale / scale, is {largest:.9g}: "
            f"it must be below {MULTIPLIER_LIMIT}"
        )


def _whole_numbers(name: str, value: Any, count: int, low: int, high: int) -> list[int]:
    try:
        numbers = [operator.index(item) for item in (value if np.ndim(value) else [value] * count)]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != count or not all(low <= number <= high for number in numbers):
        wanted = "a whole number" if count == 1 else f"{count} whole numbers"
        raise InputError(
            f"{name} is {reprlib.repr(value)}: it must be {wanted} from {low:,} to {high:,}"
        )
    return numbers
