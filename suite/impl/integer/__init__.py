"""quantized_fully_connected, quantized_conv2d and rescale, as functions and as operators.

The `*_design` functions take an operator's tensors, which carry their scales and zero points.
The `*_from_arguments` functions take the reference functions' arguments.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from suite.impl.integer.depthwise import Depthwise
from suite.impl.integer.plans import Product, plan_rescale
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or, on_host
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import Operator, OperatorWithWeights, methods_for
from suite.impl.skeletons.product.tiling import Sizes, Windows
from suite.reference.integer import operands
from suite.reference.integer.operands import BYTES, DOUBLE_ROUNDING, Window, window_of
from suite.tensor.arrays import code_array
from suite.tensor.info import Shaped, TensorInfo, info_of, require_like
from suite.tensor.types import INT32


def quantized_fully_connected(
    x: Input,
    weights: Input,
    src_scale: Input | None,
    src_zero_point: Input,
    weight_scale: Input | None,
    scale: Input | None,
    zero_point: Input = 0,
    bias: Input | None = None,
    *,
    weight_zero_point: Input = 0,
    clamp: Sequence[int] | None = None,
    output_stage: str | None = DOUBLE_ROUNDING,
    device: Device = None,
) -> Output:
    """x [..., K] times weights [N, K], summed exactly, plus the bias, through the output stage."""
    return _call_product(product_from_arguments, **locals())


def quantized_conv2d(
    x: Input,
    weights: Input,
    src_scale: Input | None,
    src_zero_point: Input,
    weight_scale: Input | None,
    scale: Input | None,
    zero_point: Input = 0,
    bias: Input | None = None,
    *,
    weight_zero_point: Input = 0,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    clamp: Sequence[int] | None = None,
    output_stage: str | None = DOUBLE_ROUNDING,
    device: Device = None,
) -> Output:
    """quantized_fully_connected on each window of NHWC x. Weights are [O, KH, KW, C / groups]."""
    return _call_product(convolution_from_arguments, **locals())


def rescale(
    sums: Input,
    src_scale: Input,
    weight_scale: Input,
    scale: Input,
    zero_point: Input = 0,
    dtype: DTypeLike = "int8",
    bias: Input | None = None,
    *,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
    device: Device = None,
) -> Output:
    """The bias and the output stage alone, on int32 sums with the channels last."""
    source = on_device_or(code_array, "sums", sums, types=[INT32])
    scales = {"src_scale": src_scale, "weight_scale": weight_scale, "scale": scale}
    others = {"bias": bias, "zero_point": zero_point, "clamp": clamp, "output_stage": output_stage}
    options = {name: on_host(value) for name, value in (scales | others).items()}
    design = rescale_from_arguments(source, dtype, **options)
    return call(design, device, source)[0]


def _call_product(
    design: Callable[..., Design], x: Input, weights: Input, device: Device, **options: Any
) -> Output:
    """Takes all the arguments of one of the two product functions above, and runs the layer."""
    options = {name: on_host(value) for name, value in options.items()}
    x_zero, weight_zero = options["src_zero_point"], options["weight_zero_point"]
    source = on_device_or(code_array, "x", x, zero_point=x_zero, types=BYTES)
    matrix = on_device_or(code_array, "weights", weights, zero_point=weight_zero, types=BYTES)
    return call(design(source, matrix, **options), device, source, matrix)[0]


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
    output = inferred("y", y, output_of(x, weights, output_stage, window))
    # `output` has only a shape and a type. The scale, if there is one, is in the caller's y.
    params = operands.product_parameters(x, weights, y or output, bias, clamp, output_stage)
    layer = "quantized_conv2d" if window else "quantized_fully_connected"
    kernel_name = convolution_kernel(x, weights) if window else ""
    planner_class = Depthwise if kernel_name == "depthwise" else Product
    product = planner_class(_sizes_of(x, weights, output, window), x.dtype, weights.dtype, params)
    inputs, to_pack = {"x": info_of(x)}, {"weights": info_of(weights)}
    return Design(layer, inputs, {"y": output}, product.plan, to_pack, product.prepare, kernel_name)


def _sizes_of(x: Shaped, weights: Shaped, y: Shaped, window: Window | None) -> Sizes:
    # A tap is one position in the window. It has `depth` channels, which take one byte each.
    rows, outputs, depth = math.prod(y.shape[:-1]), weights.shape[0], weights.shape[-1]
    taps = math.prod(weights.shape[1:-1])
    is_plain_1x1 = taps == 1 and window == Window()
    if window is None or is_plain_1x1:  # both are a matrix product
        return Sizes(rows, outputs, depth, tap_bytes=depth)
    top, _, left, _ = window.padding
    dimensions = *x.shape[1:3], *y.shape[1:3], weights.shape[2]  # H, W of x and y; the window's W
    windows = Windows._make([*dimensions, *window.stride, *window.dilation, top, left])
    columns = outputs // window.groups
    return Sizes(rows, columns, depth, depth, taps=taps, groups=window.groups, windows=windows)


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


def output_of(x: TensorInfo, w: TensorInfo, stage: str | None, window: Window | None) -> TensorInfo:
    if window:
        return operands.convolution_of(x, w, window, stage)
    return operands.fully_connected_of(x, w, stage)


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


class QuantizedFullyConnected(OperatorWithWeights):
    """`prepare` takes the weights, once; then it runs on (x, y).

    The options are `bias`, `clamp` and `output_stage`. If the last is None, `y` may be left out.
    """

    validate, configure = methods_for(fully_connected_design)


class QuantizedConv2d(OperatorWithWeights):
    """As QuantizedFullyConnected, with `stride`, `padding`, `dilation` and `groups` too."""

    validate, configure = methods_for(convolution_design)


class Rescale(Operator):
    """Runs on (sums, y). The sums' info holds the scale of the product's x."""

    validate, configure = methods_for(rescale_design)
