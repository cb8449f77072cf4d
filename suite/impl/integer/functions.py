"""The integer layers as one-call functions. The reference's have the same arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from suite.impl.integer.designs import (
    convolution_kernel,
    output_of,
    product_design,
    rescale_design,
    take_window,
)
from suite.impl.runtime.calls import Device, Input, Output, call, host_or_device, on_host
from suite.impl.runtime.design import Design, TunedLayer
from suite.reference.integer.operands import BYTES, DOUBLE_ROUNDING, Window
from suite.tensor.arrays import code_array
from suite.tensor.info import Shaped, TensorInfo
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
    return _call_product(_product, **locals())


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
    """The same over windows of NHWC x, with weights [O, KH, KW, C / groups]."""
    return _call_product(_convolution, **locals())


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
    source = host_or_device(code_array, "sums", sums, 0, [INT32])
    scales = on_host(src_scale), on_host(weight_scale), on_host(scale)
    offsets = None if bias is None else on_host(bias)
    options: dict[str, Any] = {"bias": offsets, "clamp": clamp, "output_stage": output_stage}
    design = _rescale(source, *scales, on_host(zero_point), dtype, **options)
    return call(design, device, source)[0]


def _call_product(
    design: Callable[..., Design], x: Input, weights: Input, device: Device, **others: Any
) -> Output:
    others = {name: on_host(value) for name, value in others.items()}
    source = host_or_device(code_array, "x", x, others["src_zero_point"], BYTES)
    matrix = host_or_device(code_array, "weights", weights, others["weight_zero_point"], BYTES)
    return call(design(source, matrix, **others), device, source, matrix)[0]


def _product(
    x: Shaped,
    weights: Shaped,
    src_scale: ArrayLike | None,
    src_zero_point: ArrayLike,
    weight_scale: ArrayLike | None,
    scale: ArrayLike | None,
    zero_point: ArrayLike = 0,
    weight_zero_point: ArrayLike = 0,
    window: Window | None = None,
    **options: Any,
) -> Design:
    x = TensorInfo(x.shape, x.dtype, src_scale, src_zero_point)
    weights = TensorInfo(weights.shape, weights.dtype, weight_scale, weight_zero_point)
    output = output_of(x, weights, options.get("output_stage", DOUBLE_ROUNDING), window)
    y = TensorInfo(output.shape, output.dtype, scale, zero_point)
    return product_design(x, weights, y, window, **options)


def _convolution(x: Shaped, weights: Shaped, **options: Any) -> Design:
    window = take_window(options)
    return _product(x, weights, window=window, **options)


def _rescale(
    sums: Shaped,
    src_scale: ArrayLike,
    weight_scale: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    **options: Any,
) -> Design:
    y = TensorInfo(sums.shape, dtype, scale, zero_point)
    sums = TensorInfo(sums.shape, sums.dtype, src_scale)
    return rescale_design(sums, y, weight_scale=weight_scale, **options)


_FOLDERS = "integer", "skeletons/product"
LAYERS = (
    TunedLayer("quantized_fully_connected", _product, _FOLDERS, has_weights=True),
    TunedLayer(
        "quantized_conv2d",
        _convolution,
        _FOLDERS,
        has_weights=True,
        kernels=("dense", "depthwise"),
        kernel_for=convolution_kernel,
    ),
    TunedLayer("rescale", _rescale, ("integer", "skeletons/map")),
)
