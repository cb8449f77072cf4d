"""From a node's tensors to a call of a layer. The readers of all kinds of model share these.

The reference's `*_of` functions check a layer's arguments, so some are called only for that.
`Operation` takes a function that returns the parameters, so it gets `some_dict.copy` uncalled.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suite.datasets.nodes import graphs
from suite.datasets.nodes.graphs import Codes, ModelTensor, NotCoveredError, Operation
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.affine.operands import codes_of, per_tensor_codes_of
from suite.reference.blocks import operands as blocks
from suite.reference.dynamic.operands import dynamic_codes_of
from suite.reference.elementwise import operands as elementwise
from suite.reference.hybrid.operands import product_of, scales_and_bias
from suite.reference.integer import operands as integer
from suite.reference.integer.operands import Window
from suite.reference.matmul import operands as matmul
from suite.tensor import types
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, FLOATS, Array, DType, Shape, code_range, require_type

_OTHER_OUTPUT_TYPE = "its output has another type than its input"


def quantize(x: ModelTensor, q: Codes) -> Operation:
    q = replace(q, tensor=ModelTensor(x.shape, q.tensor.dtype))  # the codes take x's shape
    _require_affine(q, x.dtype, types.CODES)
    return Operation("quantize", {"x": x}, partial(_affine_parameters, q, q.tensor.dtype))


def dequantize(q: Codes, dtype: DType) -> Operation:
    _require_affine(q, dtype, types.READABLE_CODES)
    return Operation("dequantize", {"q": q.tensor}, partial(_affine_parameters, q, dtype))


def requantize(source: Codes, target: Codes) -> Operation:
    with _left_out_if_refused():
        per_tensor_codes_of("its input", source.info(), "src_")
        per_tensor_codes_of("its output", target.info())
    parameters = source.parameters("src_") | target.parameters()
    parameters["dtype"] = target.tensor.dtype.name
    return Operation("requantize", {"q": source.tensor}, parameters.copy)


def dynamic_quantize(x: ModelTensor) -> Operation:
    with _left_out_if_refused():
        dynamic_codes_of(x)  # only a check
    return Operation("dynamic_quantize", {"x": x})


def matmul_gguf(shape: Shape, data: ModelTensor, format: str, arithmetic: str) -> Operation:
    x = ModelTensor(shape, FLOAT32)
    matmul.product_of(x, data, format, arithmetic)  # only a check; callers pass supported formats
    options = {} if arithmetic == "float32" else {"arithmetic": arithmetic}  # omits the default
    return Operation("matmul_gguf", {"x": x, "data": data}, {"format": format, **options}.copy)


def matmul_blocks(
    x: ModelTensor, weights: Codes, bias: ModelTensor | None, arithmetic: str
) -> Operation:
    """The weights are [N, K]. Their parameters are for blocks along K, for each row, or for all."""
    _require_equal_depth(x, weights.tensor)
    if not weights.tensor.read:
        raise NotCoveredError("its weights are only known while the model runs")
    n, k = weights.tensor.shape
    if math.prod(weights.scale.shape) > 1 and weights.axis != (1 if weights.block_size else 0):
        raise NotCoveredError("its weights' scales are neither for each output nor for blocks of K")
    block_size = weights.block_size or max(k, 1)

    def table(tensor: ModelTensor, what: str) -> Array:
        values = tensor.values(what)
        by_block = values if weights.block_size and values.ndim == 2 else values.reshape(-1, 1)
        return np.ascontiguousarray(np.broadcast_to(by_block, (n, math.ceil(k / block_size))))

    def parameters() -> dict[str, Any]:
        arguments = {"scale": table(weights.scale, "scale"), "block_size": block_size}
        if weights.zero_point:
            zero_points = table(weights.zero_point, "zero point")
            if (
                zero_points.astype(FLOAT32) != blocks.default_zero_point(weights.tensor.dtype)
            ).any():
                arguments["zero_point"] = zero_points
        return arguments | ({"bias": bias.values("bias")} if bias else {})

    with _left_out_if_refused():  # both calls are only checks
        blocks.product_of(x, weights.tensor)
        blocks.parameters_of(weights.tensor, parameters())
    operation = Operation("matmul_blocks", {"x": x, "codes": weights.tensor}, parameters)
    return with_arithmetic(operation, arithmetic)


def with_arithmetic(operation: Operation, arithmetic: str) -> Operation:
    """The operation in that arithmetic, if its layer offers it."""
    if arithmetic not in LAYERS[operation.layer].choices.get("arithmetic", ()):
        return operation

    def parameters() -> dict[str, Any]:
        arguments = operation.parameters() | {"arithmetic": arithmetic}
        if arithmetic == "float32":  # a call leaves out what is at its default
            del arguments["arithmetic"]
        return arguments

    return replace(operation, parameters=parameters)


def hybrid_fully_connected(x: ModelTensor, weights: Codes, bias: ModelTensor | None) -> Operation:
    _require_equal_depth(x, weights.tensor)
    parameters = weights.parameters("weight_")
    if np.any(parameters.pop("weight_zero_point")):
        raise NotCoveredError("its input is of floats, and its weights have a zero point")
    if math.prod(weights.scale.shape) > 1 and weights.axis not in (0, -2):  # both name N of [N, K]
        raise NotCoveredError("its weights' scales do not lie along the output channels")
    if bias:
        parameters["bias"] = bias.values("bias")
    with _left_out_if_refused():  # both calls are only checks
        product_of(x, weights.tensor)
        scales_and_bias(weights.tensor, parameters["weight_scale"], parameters.get("bias"))
    return Operation("hybrid_fully_connected", {"x": x, "weights": weights.tensor}, parameters.copy)


def fully_connected(product: graphs.QuantizedProduct) -> Operation:  # its weights are [N, K]
    x, weights = product.x.tensor, product.weights.tensor
    _require_equal_depth(x, weights)
    with _left_out_if_refused():
        y = integer.fully_connected_of(x, weights, product.output_stage)
    parameters = _product_parameters(product, y)
    return Operation("quantized_fully_connected", {"x": x, "weights": weights}, parameters.copy)


def convolution(product: graphs.QuantizedProduct, window: Window) -> Operation:
    """x is NHWC, and the weights are [O, KH, KW, C / groups]."""
    x, weights = product.x.tensor, product.weights.tensor
    with _left_out_if_refused():
        require_type("its input", x.dtype, integer.BYTES)
        require_type("the weights", weights.dtype, integer.BYTES)
    if (terms := math.prod(weights.shape[1:])) > integer.MAX_TERMS:
        raise NotCoveredError(f"its sums have {terms:,} terms: the limit is {integer.MAX_TERMS:,}")
    # No runtime could run a window or shapes that the next two lines refuse: the model is damaged.
    window = integer.window_of(**vars(window))  # checks its fields
    y = integer.convolution_of(x, weights, window, product.output_stage)
    parameters = _product_parameters(product, y) | window.arguments
    return Operation("quantized_conv2d", {"x": x, "weights": weights}, parameters.copy)


def sum_or_product(
    layer: str, a: Codes, b: Codes, y: Codes, output_stage: str, bounds: tuple[float, float]
) -> Operation:
    """`bounds` are those of a fused activation, as floats."""
    arguments = a.parameters("a_") | b.parameters("b_") | y.parameters()
    if output_stage != integer.DOUBLE_ROUNDING:  # a call leaves out what is at its default
        arguments["output_stage"] = output_stage
    with _left_out_if_refused():
        dtype = elementwise.output_of(a.tensor, b.tensor).dtype
        if y.tensor.dtype != dtype:
            raise NotCoveredError(_OTHER_OUTPUT_TYPE)
        checked = elementwise.parameters_of(layer, dtype, arguments)
    if (clamp := _clamp(bounds, checked)) != checked.clamp:
        arguments["clamp"] = clamp
    return Operation(layer, {"a": a.tensor, "b": b.tensor}, arguments.copy)


def same_padding(x: Shape, weights: Shape, window: Window, extra_at_start: bool = False) -> Window:
    """The window with SAME padding. An odd total puts its extra at the end, or at the start."""
    window = integer.window_of(**vars(window))  # checks its fields
    top, bottom, left, right = integer.same_padding(x, weights[1:3], window)
    padding = (bottom, top, right, left) if extra_at_start else (top, bottom, left, right)
    return integer.window_of(window.stride, padding, window.dilation, window.groups)


def _require_affine(q: Codes, floats: DType, allowed: Sequence[DType]) -> None:
    with _left_out_if_refused():
        require_type("the floats", floats, FLOATS)
        require_type("the codes", q.tensor.dtype, allowed)
        info = TensorInfo(q.tensor.shape, **_affine_parameters(q, q.tensor.dtype))
        codes_of("the codes", info, types=allowed)


def _affine_parameters(q: Codes, output: DType) -> dict[str, Any]:
    """The arguments of quantize or dequantize. A single scale needs no axis."""
    arguments = q.parameters()
    if q.axis is not None and math.prod(q.scale.shape) > 1:
        zero_points = np.full(q.scale.shape, arguments["zero_point"], q.tensor.dtype)
        arguments |= {"zero_point": zero_points, "axis": q.axis}
        arguments |= {"block_size": q.block_size} if q.block_size else {}
    return arguments | {"dtype": output.name}


def _product_parameters(product: graphs.QuantizedProduct, y_layout: TensorInfo) -> dict[str, Any]:
    """The arguments of an integer layer. `y_layout` has the shape and type of its output, y."""
    x, weights, bias = product.x, product.weights, product.bias
    y_codes = product.y  # the model's output codes, or None if it outputs the int32 sums
    if x.block_size or weights.block_size:
        raise NotCoveredError("it has a scale for each block")
    if y_codes and y_codes.tensor.dtype != y_layout.dtype:  # the layer writes x's type
        raise NotCoveredError(_OTHER_OUTPUT_TYPE)
    if math.prod(weights.scale.shape) == 1:
        weights = replace(weights, axis=0)  # with one scale, the model's axis means nothing
    arguments = x.parameters("src_") | weights.parameters("weight_")
    if y_codes:
        arguments |= y_codes.parameters()
    else:  # the sums depend on no scale
        arguments |= {"src_scale": 1.0, "weight_scale": 1.0, "scale": 1.0, "zero_point": 0}
    if np.ndim(arguments["weight_zero_point"]):  # it is an array only if the zero points differ
        raise NotCoveredError("its weights have a zero point for each channel")
    arguments["output_stage"] = stage = product.output_stage
    if bias:
        if math.prod(bias.shape[:-1]) > 1:
            raise NotCoveredError("its bias is not one for each output channel")
        arguments["bias"] = bias.values("bias").ravel()
    with _left_out_if_refused():
        y = TensorInfo(y_layout.shape, y_layout.dtype, arguments["scale"], arguments["zero_point"])
        infos = x.info(), weights.info(), y
        checked = integer.product_parameters(*infos, bias=arguments.get("bias"), output_stage=stage)
    if y_codes and (clamp := _clamp(product.bounds, checked)) != checked.clamp:
        arguments["clamp"] = clamp  # it is narrower than checked.clamp, the type's whole range
    for name, default in (("output_stage", integer.DOUBLE_ROUNDING), ("weight_zero_point", 0)):
        if arguments[name] == default:  # a call leaves out what is at its default
            del arguments[name]
    return arguments


def _clamp(
    bounds: tuple[float, float], resolved: integer.Parameters | elementwise.Parameters
) -> tuple[int, int]:
    """A fused activation's bounds as codes, rounded as the model's runtime rounds them."""
    with np.errstate(all="ignore"):
        steps = (np.array(bounds, FLOAT32) / resolved.scale).astype(np.float64)
    ties_to_even = resolved.output_stage == integer.FLOAT
    # ONNX Runtime, whose output stage is the float one, rounds ties to even; LiteRT away from 0.
    whole = np.rint(steps) if ties_to_even else np.trunc(steps + np.copysign(0.5, steps))
    low, high = np.clip(whole + resolved.zero_point, *code_range(resolved.dtype))
    if not low <= high:
        raise NotCoveredError(f"its activation has the bounds {bounds}")
    return int(low), int(high)


def _require_equal_depth(x: ModelTensor, weights: ModelTensor) -> None:
    if len(weights.shape) != 2 or x.shape[-1:] != weights.shape[1:]:
        raise ValueError(f"its input of shape {x.shape} does not fit weights of {weights.shape}")


@contextlib.contextmanager
def _left_out_if_refused() -> Iterator[None]:
    """Turns a layer's refusal into a reason to leave the node out: the model may be fine."""
    try:
        yield
    except InputError as error:
        raise NotCoveredError(str(error)) from None
