"""The integer layers' designs, from tensors that carry their scales and zero points."""

import functools
import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from suite.impl.integer.plans import Depthwise, Product, plan_rescale
from suite.impl.runtime.operator import Design, inferred
from suite.impl.skeletons.product import Windows
from suite.impl.skeletons.product.tiling import Sizes
from suite.impl.tuning.entries import PRODUCTS, Variants
from suite.reference.integer import operands
from suite.reference.integer.operands import Window
from suite.tensor.info import Shaped, TensorInfo, info_of, require_like


def product_design(
    x: TensorInfo,
    weights: TensorInfo,
    y: TensorInfo | None,
    bias: ArrayLike | None,
    clamp: Sequence[int] | None,
    output_stage: str | None,
    window: Window | None = None,
) -> Design:
    """A fully connected layer or, with a window, a convolution."""
    output = inferred("y", y, output_of(x, weights, output_stage, window))
    given = operands.product_parameters(x, weights, y or output, bias, clamp, output_stage)
    tensors = {"x": info_of(x)}, {"y": output}
    once = {"weights": info_of(weights)}
    layer = "quantized_conv2d" if window else "quantized_fully_connected"
    if not output.size:
        return Design(*tensors, lambda target: [], once, layer=layer)
    groups, taps = window.groups if window else 1, math.prod(weights.shape[1:-1])
    rows, columns = math.prod(output.shape[:-1]), weights.shape[0] // groups
    sizes = Sizes(rows, columns, weights.shape[-1], taps, groups)
    windows = None
    # A plain 1x1 convolution is a fully connected layer.
    if window and (taps > 1 or window != Window()):
        (_, height, width, _), (_, out_height, out_width, _) = x.shape, output.shape
        extents = height, width, out_height, out_width, weights.shape[2]
        windows = Windows(*extents, window.stride, window.dilation, *window.padding[::2])
    kind = Depthwise if _kernel_for(x, weights) == "depthwise" else Product
    product = kind(sizes, windows, x.dtype, weights.dtype, given)
    return Design(*tensors, product.plan, once, product.prepare, layer=layer)


def output_of(
    x: TensorInfo, weights: TensorInfo, output_stage: str | None, window: Window | None
) -> TensorInfo:
    if window:
        return operands.convolution_of(x, weights, window, output_stage)
    return operands.fully_connected_of(x, weights, output_stage)


def rescale_design(
    sums: TensorInfo,
    y: TensorInfo,
    weight_scale: ArrayLike,
    bias: ArrayLike | None,
    clamp: Sequence[int] | None,
    output_stage: str,
) -> Design:
    require_like("y", y, operands.rescaled_of(sums, y.dtype))
    given = operands.rescale_parameters(sums, y, weight_scale, bias, clamp, output_stage)
    plan = functools.partial(plan_rescale, sums.size, given)
    return Design({"sums": info_of(sums)}, {"y": info_of(y)}, plan, layer="rescale")


def _kernel_for(x: Shaped, weights: Shaped, arithmetic: str = "") -> str:
    return "depthwise" if weights.shape[-1] == 1 < x.shape[-1] else "dense"


PRODUCTS["quantized_fully_connected"] = Variants()
PRODUCTS["quantized_conv2d"] = Variants(("dense", "depthwise"), _kernel_for)
