"""The integer layers' designs.

The `*_design` functions take an operator's tensors, which carry their scales and zero points.
The `*_from_arguments` functions take the reference functions' arguments.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from suite.impl.integer.plans import Depthwise, Product, plan_rescale
from suite.impl.runtime.design import Design, inferred
from suite.impl.skeletons.product.tiling import Sizes, Windows
from suite.reference.integer import operands
from suite.reference.integer.operands import DOUBLE_ROUNDING, Window, window_of
from suite.tensor.info import Shaped, TensorInfo, info_of, require_like


def product_design(
    x: TensorInfo,
    weights: TensorInfo,
    y: TensorInfo | None,
    window: Window | None,
    *,
    bias: ArrayLike | None = None,
    clamp: Sequence[int] | None = None,
    output_stage: str | None = DOUBLE_ROUNDING,
) -> Design:
    """A fully connected layer or, with a window, a convolution."""
    output = inferred("y", y, output_of(x, weights, output_stage, window))  # lacks y's scale
    params = operands.product_parameters(x, weights, y or output, bias, clamp, output_stage)
    inputs, outputs, packed = {"x": info_of(x)}, {"y": output}, {"weights": info_of(weights)}
    layer = "quantized_conv2d" if window else "quantized_fully_connected"
    kernel = convolution_kernel(x, weights) if window else ""
    groups, taps = window.groups if window else 1, math.prod(weights.shape[1:-1])
    rows, columns = math.prod(output.shape[:-1]), weights.shape[0] // groups
    depth, geometry = weights.shape[-1], None
    # A plain 1x1 convolution is a fully connected layer.
    if window and (taps > 1 or window != Window()):
        (_, height, width, _), (_, out_height, out_width, _) = x.shape, output.shape
        (_, _, kernel_width, _), (top, _, left, _) = weights.shape, window.padding
        extents = height, width, out_height, out_width, kernel_width
        geometry = Windows(*extents, *window.stride, *window.dilation, top, left)
    sizes = Sizes(rows, columns, depth, tap_bytes=depth, taps=taps, groups=groups, windows=geometry)
    kind = Depthwise if kernel == "depthwise" else Product
    product = kind(sizes, x.dtype, weights.dtype, params)
    return Design(layer, inputs, outputs, product.plan, packed, product.prepare, kernel)


def fully_connected_design(
    x: TensorInfo, weights: TensorInfo, y: TensorInfo | None = None, **options: Any
) -> Design:
    return product_design(x, weights, y, None, **options)


def convolution_design(
    x: TensorInfo, weights: TensorInfo, y: TensorInfo | None = None, **options: Any
) -> Design:
    window = take_window(options)
    return product_design(x, weights, y, window, **options)


def take_window(options: dict[str, Any]) -> Window:
    """Removes the stride, padding, dilation and groups from a convolution's options."""
    return window_of(**{name: options.pop(name) for name in vars(Window()) if name in options})


def output_of(
    x: TensorInfo, weights: TensorInfo, output_stage: str | None, window: Window | None
) -> TensorInfo:
    if window:
        return operands.convolution_of(x, weights, window, output_stage)
    return operands.fully_connected_of(x, weights, output_stage)


def rescale_design(
    sums: TensorInfo,
    y: TensorInfo,
    *,
    weight_scale: ArrayLike,
    bias: ArrayLike | None = None,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
) -> Design:
    require_like("y", y, operands.rescaled_of(sums, y.dtype))
    params = operands.rescale_parameters(sums, y, weight_scale, bias, clamp, output_stage)
    plan = functools.partial(plan_rescale, sums.size, params)
    return Design("rescale", {"sums": info_of(sums)}, {"y": info_of(y)}, plan)


def product_from_arguments(
    x: Shaped, weights: Shaped, window: Window | None = None, **options: Any
) -> Design:
    x, weights = _take_info(x, "src_", options), _take_info(weights, "weight_", options)
    output = output_of(x, weights, options.get("output_stage", DOUBLE_ROUNDING), window)
    y = _take_info(output, "", options)
    return product_design(x, weights, y, window, **options)


def convolution_from_arguments(x: Shaped, weights: Shaped, **options: Any) -> Design:
    window = take_window(options)
    return product_from_arguments(x, weights, window, **options)


def rescale_from_arguments(sums: Shaped, dtype: DTypeLike = "int8", **options: Any) -> Design:
    y = _take_info(TensorInfo(sums.shape, dtype), "", options)
    sums = _take_info(sums, "src_", options)
    return rescale_design(sums, y, **options)


def _take_info(tensor: Shaped, prefix: str, options: dict[str, Any]) -> TensorInfo:
    """The tensor's info. Removes its scale and zero point, named with `prefix`, from `options`."""
    scale, zero_point = options.pop(f"{prefix}scale"), options.pop(f"{prefix}zero_point", 0)
    return TensorInfo(tensor.shape, tensor.dtype, scale, zero_point)


def convolution_kernel(x: Shaped, weights: Shaped, **others: object) -> str:
    is_depthwise = weights.shape[-1] == 1 and x.shape[-1] > 1
    return "depthwise" if is_depthwise else "dense"
