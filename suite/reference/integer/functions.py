"""quantized_fully_connected, quantized_conv2d and rescale, as defined."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from suite.reference.arithmetic import row_chunks
from suite.reference.integer import operands
from suite.reference.integer.operands import BYTES, DOUBLE_ROUNDING, Parameters, Window, window_of
from suite.reference.integer.stages import outputs_for
from suite.tensor.arrays import code_array
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.types import INT32, Array, Shape

_TILE = 1 << 20  # elements that are widened at once


def quantized_fully_connected(
    x: ArrayLike,
    weights: ArrayLike,
    src_scale: ArrayLike | None,
    src_zero_point: ArrayLike,
    weight_scale: ArrayLike | None,
    scale: ArrayLike | None,
    zero_point: ArrayLike = 0,
    bias: ArrayLike | None = None,
    *,
    weight_zero_point: ArrayLike = 0,
    clamp: Sequence[int] | None = None,
    output_stage: str | None = DOUBLE_ROUNDING,
) -> Array:
    """x [..., K] times weights [N, K], summed exactly, plus the bias, through the output stage."""
    return operands_of(locals()).outputs()


def quantized_conv2d(
    x: ArrayLike,
    weights: ArrayLike,
    src_scale: ArrayLike | None,
    src_zero_point: ArrayLike,
    weight_scale: ArrayLike | None,
    scale: ArrayLike | None,
    zero_point: ArrayLike = 0,
    bias: ArrayLike | None = None,
    *,
    weight_zero_point: ArrayLike = 0,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    clamp: Sequence[int] | None = None,
    output_stage: str | None = DOUBLE_ROUNDING,
) -> Array:
    """As quantized_fully_connected, over windows of NHWC x. Weights are [O, KH, KW, C / groups]."""
    return operands_of(locals()).outputs()


def rescale(
    sums: ArrayLike,
    src_scale: ArrayLike,
    weight_scale: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    bias: ArrayLike | None = None,
    *,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
) -> Array:
    """The bias and the output stage alone, on int32 sums with the channels last."""
    return operands_of(locals()).outputs()


@dataclass(frozen=True)
class Operands:
    """The validated arguments of a call of any of the three layers."""

    x: Array  # or rescale's sums
    weights: Array | None
    window: Window | None
    parameters: Parameters
    shape: Shape  # of the output

    @cached_property
    def sums(self) -> Array:
        """Σ (x - its zero point)(w - its zero point), exactly, as int32. It lacks the bias."""
        if self.weights is None:
            return self.x
        x, weights, shape, parameters = self.x, self.weights, self.shape, self.parameters
        if self.window is None:  # a fully connected layer is a convolution with a single tap
            x, weights = x.reshape(-1, 1, 1, x.shape[-1]), weights[:, None, None]
            shape = (len(x), 1, 1, shape[-1])
        sums, window = np.zeros(shape, np.int32), self.window or Window()
        image_size = max(math.prod(x.shape[1:]), math.prod(shape[1:]))
        for chunk in row_chunks(len(x) if sums.size else 0, image_size, _TILE):  # skips an empty y
            images = x[chunk].astype(np.int16) - parameters.src_zero_point
            # The slices cover the pixels at which this tap reads the image, and not the padding.
            for (row, column), x_slices, y_slices in taps(x.shape, weights.shape, window, shape):
                pixels, tap, view = images[x_slices], weights[:, row, column], sums[chunk][y_slices]
                # `view` is a view of `sums`, so this adds into `sums`.
                view += _products(pixels, tap, parameters.weight_zero_point, window.groups)
        return sums.reshape(self.shape)

    def sums_at(self, index: Array) -> Array:
        """The sums at these flat indices. Only the rows or images that hold them are computed."""
        if self.weights is None:
            return np.asarray(self.x.ravel()[index])
        axes = 3 if self.window else 1  # of one image (HWC), or of one row
        image, offset = np.divmod(index, math.prod(self.shape[-axes:]))
        needed, place_in_needed = np.unique(image, return_inverse=True)
        x = self.x.reshape(-1, *self.x.shape[-axes:])[needed]
        sums = replace(self, x=x, shape=(len(x), *self.shape[-axes:])).sums
        return np.asarray(sums.reshape(len(x), -1)[place_in_needed, offset])

    def outputs(self) -> Array:
        return outputs_for(self.sums, self.parameters)


def operands_of(arguments: Mapping[str, Any]) -> Operands:
    """Validates a layer's arguments, given by name. Only a convolution's include `groups`."""
    if "sums" in arguments:  # rescale: the sums take the place of x, with no weights and no window
        sums = code_array("sums", arguments["sums"], types=[INT32])
        return Operands(sums, None, None, parameters_of(arguments, sums), sums.shape)
    x = code_array("x", arguments["x"], arguments["src_zero_point"], BYTES)
    weight_zero_point = arguments.get("weight_zero_point", 0)
    weights = code_array("weights", arguments["weights"], weight_zero_point, BYTES)
    stage, window = arguments.get("output_stage", DOUBLE_ROUNDING), None
    if "groups" in arguments:
        window = window_in(arguments)
        y = operands.convolution_of(x, weights, window, stage)
    else:
        y = operands.fully_connected_of(x, weights, stage)
    return Operands(x, weights, window, parameters_of(arguments, x, weights), y.shape)


def window_in(arguments: Mapping[str, Any]) -> Window:
    return window_of(**{name: arguments[name] for name in vars(Window()) if name in arguments})


def parameters_of(
    arguments: Mapping[str, Any], x: Shaped, weights: Shaped | None = None
) -> Parameters:
    """Validates a call's parameters, of which those at their default may be left out."""
    stage = arguments.get("output_stage", DOUBLE_ROUNDING)
    bias_clamp_stage = arguments.get("bias"), arguments.get("clamp"), stage
    src = TensorInfo(x.shape, x.dtype, arguments["src_scale"], arguments.get("src_zero_point", 0))
    y_quantization = arguments["scale"], arguments.get("zero_point", 0)
    if weights is None:  # rescale, whose `x` is the sums
        y = TensorInfo(x.shape, arguments.get("dtype", "int8"), *y_quantization)
        return operands.rescale_parameters(src, y, arguments["weight_scale"], *bias_clamp_stage)
    weight_quantization = arguments["weight_scale"], arguments.get("weight_zero_point", 0)
    weights_info = TensorInfo(weights.shape, weights.dtype, *weight_quantization)
    y = TensorInfo((), INT32 if stage is None else x.dtype, *y_quantization)  # no shape needed
    return operands.product_parameters(src, weights_info, y, *bias_clamp_stage)


def operands_in(inputs: Mapping[str, Any], parameters: Mapping[str, Any]) -> Operands:
    """`operands_of` for a `Call`. A `Call` omits `groups=1`, but `groups` marks a convolution."""
    arguments = {**inputs, **parameters}
    if "weights" in inputs and inputs["weights"].ndim == 4:
        arguments.setdefault("groups", 1)
    return operands_of(arguments)


def taps(
    x_shape: Shape, weights_shape: Shape, window: Window, y_shape: Shape
) -> Iterator[tuple[tuple[int, int], tuple[slice, ...], tuple[slice, ...]]]:
    """Yields ((row, column), x slices, y slices) for each kernel position that meets the image."""

    def along(axis: int) -> Iterator[tuple[int, slice, slice]]:  # 0 is rows, 1 is columns
        x_size, y_size = x_shape[1 + axis], y_shape[1 + axis]
        stride, padding_before = window.stride[axis], window.padding[2 * axis]
        for tap in range(weights_shape[1 + axis]):
            # Output i reads x[i * stride + offset]. Find the first and last i that read inside x.
            offset = tap * window.dilation[axis] - padding_before
            first = max(math.ceil(-offset / stride), 0)
            last = min((x_size - 1 - offset) // stride, y_size - 1)
            if first <= last:
                x_slice = slice(first * stride + offset, last * stride + offset + 1, stride)
                yield tap, x_slice, slice(first, last + 1)

    for (row, x_rows, y_rows), (column, x_columns, y_columns) in product(along(0), along(1)):
        yield (row, column), np.s_[:, x_rows, x_columns], np.s_[:, y_rows, y_columns]


def _products(pixels: Array, weights: Array, zero_point: int, groups: int) -> Array:
    """pixels [..., C] times weights [O, C / groups], in float64, which is exact and has BLAS."""
    outputs, depth = weights.shape
    if depth == 1:  # depthwise, so there is nothing to sum
        repeated = pixels if outputs == groups else pixels.repeat(outputs // groups, axis=-1)
        return np.asarray(repeated * (weights[:, 0].astype(np.int32) - zero_point))
    x = pixels.astype(np.float64).reshape(-1, groups, depth)  # [pixel, group, depth]
    by_group = weights.reshape(groups, -1, depth)  # [group, output, depth]
    sums = np.empty((len(x), groups, outputs // groups), np.int32)  # [pixel, group, output]
    for chunk in row_chunks(outputs // groups, groups * depth, _TILE):
        tile = np.subtract(by_group[:, chunk], zero_point, dtype=np.float64)
        tile_sums = x.swapaxes(0, 1) @ tile.swapaxes(1, 2)  # [group, pixel, output]
        sums[:, :, chunk] = tile_sums.swapaxes(0, 1)
    return sums.reshape(*pixels.shape[:-1], outputs)
