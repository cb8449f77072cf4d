"""quantized_fully_connected, quantized_conv2d and rescale, as functions and as operators."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from suite.impl.integer import designs
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or, on_host
from suite.impl.runtime.design import Design
from suite.impl.runtime.operator import Operator, OperatorWithWeights, methods_for
from suite.reference.integer.operands import BYTES, DOUBLE_ROUNDING
from suite.tensor.arrays import code_array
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
    return _call_product(designs.product_from_arguments, **locals())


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
    return _call_product(designs.convolution_from_arguments, **locals())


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
    design = designs.rescale_from_arguments(source, dtype, **options)
    return call(design, device, source)[0]


def _call_product(
    design: Callable[..., Design], x: Input, weights: Input, device: Device, **options: Any
) -> Output:
    """Takes all the arguments of one of the two product functions above, and runs it."""
    options = {name: on_host(value) for name, value in options.items()}
    x_zero, weight_zero = options["src_zero_point"], options["weight_zero_point"]
    source = on_device_or(code_array, "x", x, zero_point=x_zero, types=BYTES)
    matrix = on_device_or(code_array, "weights", weights, zero_point=weight_zero, types=BYTES)
    return call(design(source, matrix, **options), device, source, matrix)[0]


class QuantizedFullyConnected(OperatorWithWeights):
    """`prepare` takes the weights, once; then it runs on (x, y).

    The options are `bias`, `clamp` and `output_stage`. If the last is None, `y` may be left out.
    """

    validate, configure = methods_for(designs.fully_connected_design)


class QuantizedConv2d(OperatorWithWeights):
    """As QuantizedFullyConnected, with `stride`, `padding`, `dilation` and `groups` too."""

    validate, configure = methods_for(designs.convolution_design)


class Rescale(Operator):
    """Runs on (sums, y). The sums' info holds the scale of the product's x."""

    validate, configure = methods_for(designs.rescale_design)
