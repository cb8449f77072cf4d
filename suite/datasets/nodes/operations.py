"""From a node's tensors to a call of a layer. The readers of all kinds of model share these."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from suite.datasets.files.header import MAX_TENSOR_BYTES
from suite.datasets.shapes import checked_shape
from suite.errors import InputError
from suite.reference.affine.operands import codes_of, per_tensor_codes_of
from suite.reference.dynamic.operands import dynamic_codes_of
from suite.reference.hybrid.operands import product_of, scales_and_bias
from suite.reference.integer import operands as integer
from suite.reference.integer.operands import Window
from suite.reference.matmul import operands as matmul
from suite.tensor.info import TensorInfo
from suite.tensor.types import (
    CODES,
    FLOAT32,
    FLOATS,
    READABLE_CODES,
    Array,
    DType,
    Shape,
    code_range,
    require_type,
)

MAX_NODES = 100_000
# Reasons to leave a node out.
NO_LAYER = "no layer covers this operator"
ON_FLOATS = "it computes on floats"
NO_MATRIX = "it is no matrix, but a norm's weights or a bias"
ONLY_WEIGHTS = "its weights are quantized and its input is not, which no layer covers"
UNKNOWN_SHAPE = "the shape of its input is only known while the model runs"
IN_SUBGRAPH = "it lies in a branch, a loop or a further signature"


class NotCoveredError(Exception):
    """No layer takes this node. The message says why. A damaged node raises ValueError."""


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: DType
    read: Callable[[], Array] | None = None  # None for an activation

    def __post_init__(self) -> None:
        checked_shape(self.shape)
        if min(self.shape, default=0) < 0:
            raise ValueError(f"a tensor declares shape {self.shape}")

    def require_loadable(self) -> None:
        if self.read and math.prod(self.shape) * self.dtype.itemsize > MAX_TENSOR_BYTES:
            raise NotCoveredError(f"its weights pass the limit of {MAX_TENSOR_BYTES >> 30} GiB")

    def values(self, what: str) -> Array:
        if self.read is None:
            raise NotCoveredError(f"its {what} is only known while the model runs")
        self.require_loadable()
        return self.read()

    def reshaped(self, shape: Shape) -> "Tensor":
        read = self.read
        return Tensor(shape, self.dtype, read and (lambda: read().reshape(shape)))

    def transposed(self, *axes: int) -> "Tensor":
        if len(axes) != len(self.shape):
            raise ValueError(f"a tensor of shape {self.shape} must have {len(axes)} axes")
        read, shape = self.read, tuple(self.shape[axis] for axis in axes)
        return Tensor(shape, self.dtype, read and (lambda: read().transpose(axes).copy()))


@dataclass(frozen=True)
class Codes:
    """A quantized tensor."""

    tensor: Tensor
    scale: Tensor
    zero_point: Tensor | None = None
    axis: int | None = None
    block_size: int | None = None

    def parameters(self, prefix: str = "") -> dict[str, Any]:
        """As the layers' functions name them. Values that are all equal become one."""
        scale = self.scale.values("scale").astype(FLOAT32)
        zeros = self.zero_point.values("zero point") if self.zero_point else np.zeros(1, int)
        if not (scale.size and zeros.size):
            raise ValueError("a scale or a zero point has no elements")
        is_one = np.unique(zeros.astype(np.float64)).size == 1
        return {
            f"{prefix}scale": scale.item() if scale.size == 1 else scale,
            f"{prefix}zero_point": int(zeros.flat[0]) if is_one else zeros,
        }

    def info(self) -> TensorInfo:
        return TensorInfo(self.tensor.shape, self.tensor.dtype, **self.parameters(), axis=self.axis)

    def transposed(self, *axes: int) -> "Codes":
        tensor = self.tensor.transposed(*axes)
        axis = None if self.axis is None else axes.index(self.axis % len(axes))
        return replace(self, tensor=tensor, axis=axis)


@dataclass(frozen=True, eq=False)
class Operation:
    """A layer's call, without its data."""

    layer: str
    inputs: tuple[Tensor, ...]
    parameters: Callable[[], dict[str, Any]] = dict  # read when needed: blocks have many scales


class Node(NamedTuple):
    name: str
    operator: str
    operation: Operation | None = None
    why_left_out: str = ""
    multiplications: int | None = 0  # multiply-adds in one run; None where they are not known


@dataclass(frozen=True)
class Graph:
    """What a reader finds in a model."""

    nodes: list[Node]
    sizes: dict[str, Shape] = field(default_factory=dict)  # of each input with dynamic dimensions
    other_files: Sequence[Path] = ()  # that hold its weights
    has_codes: bool = False  # whether any tensor is quantized, even if no layer covers its node
    note: str = ""  # on where its shapes come from


@dataclass(frozen=True)
class Stage:
    """What follows a product's sums."""

    name: str
    y: Codes
    bounds: tuple[float, float] = (-math.inf, math.inf)  # of a fused activation, as floats


def node_of(
    name: str, operator: str, make: Callable[[], Operation], multiplications: int | None
) -> Node:
    try:
        operation = make()
        for tensor in operation.inputs:
            tensor.require_loadable()
            if not math.prod(tensor.shape):
                raise NotCoveredError("its input has no elements")
    except NotCoveredError as reason:
        return Node(name, operator, None, str(reason), multiplications)
    except ValueError as error:
        raise ValueError(f"node {name!r} ({operator}): {error}") from None
    return Node(name, operator, operation, "", multiplications)


def constant(value: Array) -> Tensor:
    return Tensor(value.shape, value.dtype, lambda: value)


def quantize(x: Tensor, q: Codes) -> Operation:
    q = replace(q, tensor=Tensor(x.shape, q.tensor.dtype))
    return Operation("quantize", (x,), _affine_parameters(q, x.dtype, CODES, q.tensor.dtype))


def dequantize(q: Codes, dtype: DType) -> Operation:
    return Operation("dequantize", (q.tensor,), _affine_parameters(q, dtype, READABLE_CODES, dtype))


def requantize(source: Codes, target: Codes) -> Operation:
    with _within_the_layer():
        per_tensor_codes_of("its input", source.info(), "src_")
        per_tensor_codes_of("its output", target.info())
    parameters = source.parameters("src_") | target.parameters()
    parameters["dtype"] = target.tensor.dtype.name
    return Operation("requantize", (source.tensor,), parameters.copy)


def dynamic_quantize(x: Tensor) -> Operation:
    with _within_the_layer():
        dynamic_codes_of(x)
    return Operation("dynamic_quantize", (x,))


def matmul_gguf(shape: Shape, data: Tensor, format: str, arithmetic: str) -> Operation:
    x = Tensor(shape, FLOAT32)
    matmul.product_of(x, data, format, arithmetic)
    options = {} if arithmetic == "float32" else {"arithmetic": arithmetic}
    return Operation("matmul_gguf", (x, data), {"format": format, **options}.copy)


def with_arithmetic(operation: Operation, arithmetic: str) -> Operation:
    if operation.layer != "matmul_gguf" or not arithmetic:
        return operation
    x, data = operation.inputs
    return matmul_gguf(x.shape, data, operation.parameters()["format"], arithmetic)


def hybrid_fully_connected(x: Tensor, weights: Codes, bias: Tensor | None) -> Operation:
    _require_depth(x, weights.tensor)
    parameters = weights.parameters("weight_")
    if np.any(parameters.pop("weight_zero_point")):
        raise NotCoveredError("its input is of floats, and its weights have a zero point")
    if math.prod(weights.scale.shape) > 1 and weights.axis not in (0, -2):
        raise NotCoveredError("its weights' scales do not lie along the output channels")
    if bias:
        parameters["bias"] = bias.values("bias")
    with _within_the_layer():
        product_of(x, weights.tensor)
        scales_and_bias(weights.tensor, parameters["weight_scale"], parameters.get("bias"))
    return Operation("hybrid_fully_connected", (x, weights.tensor), parameters.copy)


def fully_connected(
    x: Codes, weights: Codes, bias: Tensor | None, stage: Stage | None
) -> Operation:
    """The weights are [N, K]."""
    _require_depth(x.tensor, weights.tensor)
    with _within_the_layer():
        y = integer.fully_connected_of(x.tensor, weights.tensor, stage.name if stage else None)
    parameters = _product_parameters(x, weights, bias, stage, y)
    return Operation("quantized_fully_connected", (x.tensor, weights.tensor), parameters.copy)


def convolution(
    x: Codes, weights: Codes, bias: Tensor | None, stage: Stage | None, window: Window
) -> Operation:
    """x is NHWC, and the weights are [O, KH, KW, C / groups]."""
    with _within_the_layer():
        for name, each in (("its input", x), ("the weights", weights)):
            require_type(name, each.tensor.dtype, integer.BYTES)
    if (terms := math.prod(weights.tensor.shape[1:])) > integer.MAX_TERMS:
        raise NotCoveredError(f"its sums have {terms:,} terms: the limit is {integer.MAX_TERMS:,}")
    # What is refused here, no runtime could run either.
    window = integer.window_of(**vars(window))
    y = integer.convolution_of(x.tensor, weights.tensor, window, stage.name if stage else None)
    parameters = _product_parameters(x, weights, bias, stage, y)
    parameters |= {n: value for n, value in vars(window).items() if value != getattr(Window, n)}
    return Operation("quantized_conv2d", (x.tensor, weights.tensor), parameters.copy)


def same_padding(x: Shape, weights: Shape, window: Window, odd_first: bool = False) -> Window:
    """With the padding that gives an output for each stride of the input."""
    window, padding = integer.window_of(**vars(window)), list[int]()
    axes = zip(x[1:3], weights[1:3], window.stride, window.dilation, strict=True)
    for size, taps, stride, dilation in axes:
        total = max((size - 1) // stride * stride + (taps - 1) * dilation + 1 - size, 0)
        before = (total + odd_first) // 2
        padding += before, total - before
    return integer.window_of(window.stride, padding, window.dilation, window.groups)


def _affine_parameters(
    q: Codes, floats: DType, types: Sequence[DType], output: DType
) -> Callable[[], dict[str, Any]]:
    shape, axis = q.tensor.shape, q.axis if math.prod(q.scale.shape) > 1 else None

    def parameters() -> dict[str, Any]:
        found = q.parameters()
        if axis is not None:
            zeros = np.full(q.scale.shape, found["zero_point"], q.tensor.dtype)
            found |= {"zero_point": zeros, "axis": axis}
            found |= {"block_size": q.block_size} if q.block_size else {}
        return found

    with _within_the_layer():
        require_type("the floats", floats, FLOATS)
        require_type("the codes", q.tensor.dtype, types)
        codes_of("the codes", TensorInfo(shape, q.tensor.dtype, **parameters()), types=types)
    return lambda: parameters() | {"dtype": output.name}


def _product_parameters(
    x: Codes, weights: Codes, bias: Tensor | None, stage: Stage | None, y: TensorInfo
) -> dict[str, Any]:
    if x.block_size or weights.block_size:
        raise NotCoveredError("it has a scale for each block")
    if stage and stage.y.tensor.dtype != y.dtype:
        raise NotCoveredError("its output has another type than its input")
    if math.prod(weights.scale.shape) == 1:
        weights = replace(weights, axis=0)
    found = x.parameters("src_") | weights.parameters("weight_")
    found |= stage.y.parameters() if stage else {"scale": 1.0, "zero_point": 0}
    if np.ndim(found["weight_zero_point"]):
        raise NotCoveredError("its weights have a zero point for each channel")
    if not stage:
        found |= {"src_scale": 1.0, "weight_scale": 1.0}
    options: dict[str, Any] = {"output_stage": stage.name if stage else None}
    if bias:
        if math.prod(bias.shape[:-1]) > 1:
            raise NotCoveredError("its bias is not one for each output channel")
        options["bias"] = bias.values("bias").ravel()
    with _within_the_layer():
        y = TensorInfo(y.shape, y.dtype, found["scale"], found["zero_point"])
        checked = integer.product_parameters(x.info(), weights.info(), y, **options)
    if stage and (clamp := _clamp(stage.bounds, checked)) != checked.clamp:
        options["clamp"] = clamp
    # A call leaves out what is at its default.
    defaults = {"output_stage": integer.DOUBLE_ROUNDING, "weight_zero_point": 0}
    return {n: v for n, v in (found | options).items() if n not in defaults or v != defaults[n]}


def _clamp(bounds: tuple[float, float], given: integer.Parameters) -> tuple[int, int]:
    with np.errstate(all="ignore"):
        steps = (np.array(bounds, FLOAT32) / given.scale).astype(np.float64)
    is_even = given.output_stage == integer.FLOAT
    whole = np.rint(steps) if is_even else np.trunc(steps + np.copysign(0.5, steps))
    low, high = np.clip(whole + given.zero_point, *code_range(given.dtype))
    if not low <= high:
        raise NotCoveredError(f"its activation has the bounds {bounds}")
    return int(low), int(high)


def _require_depth(x: Tensor, weights: Tensor) -> None:
    if len(weights.shape) != 2 or x.shape[-1:] != weights.shape[1:]:
        raise ValueError(f"its input of shape {x.shape} does not fit weights of {weights.shape}")


@contextlib.contextmanager
def _within_the_layer() -> Iterator[None]:
    """A runtime may well take what a layer refuses."""
    try:
        yield
    except InputError as error:
        raise NotCoveredError(str(error)) from None
