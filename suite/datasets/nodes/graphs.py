"""A model's nodes and tensors, in the one form that the readers of all file types produce."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from suite.datasets.files.header import MAX_TENSOR_BYTES
from suite.datasets.shapes import checked_shape
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, Array, DType, Shape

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
class ModelTensor:
    """A tensor of a model. A constant can be read; an activation has only a shape and a type."""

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
        """Reads a constant. `what` names it in the reason to leave the node out."""
        if self.read is None:
            raise NotCoveredError(f"its {what} is only known while the model runs")
        self.require_loadable()
        return self.read()

    def reshaped(self, shape: Shape) -> "ModelTensor":
        read = self.read
        return ModelTensor(shape, self.dtype, read and (lambda: read().reshape(shape)))


@dataclass(frozen=True)
class Codes:  # a quantized tensor
    tensor: ModelTensor
    scale: ModelTensor
    zero_point: ModelTensor | None = None
    axis: int | None = None
    block_size: int | None = None

    def parameters(self, prefix: str = "") -> dict[str, Any]:
        """Scale and zero point, under the layers' argument names. Equal zero points become one."""
        scale = self.scale.values("scale").astype(FLOAT32)
        zeros = self.zero_point.values("zero point") if self.zero_point else np.zeros(1, int)
        if not (scale.size and zeros.size):
            raise ValueError("a scale or a zero point has no elements")
        all_equal = np.unique(zeros.astype(np.float64)).size == 1
        return {
            f"{prefix}scale": scale.item() if scale.size == 1 else scale,
            f"{prefix}zero_point": int(zeros.flat[0]) if all_equal else zeros,
        }

    def info(self) -> TensorInfo:
        return TensorInfo(self.tensor.shape, self.tensor.dtype, **self.parameters(), axis=self.axis)

    def require_rank(self, rank: int) -> None:
        if len(self.tensor.shape) != rank:
            raise ValueError(f"a tensor of shape {self.tensor.shape} must have {rank} axes")

    def transposed(self, *axes: int) -> "Codes":
        self.require_rank(len(axes))
        shape, read = self.tensor.shape, self.tensor.read
        read_transposed = read and (lambda: read().transpose(axes).copy())
        tensor = ModelTensor(tuple(shape[at] for at in axes), self.tensor.dtype, read_transposed)
        axis = None if self.axis is None else axes.index(self.axis % len(axes))
        return replace(self, tensor=tensor, axis=axis)


@dataclass(frozen=True, eq=False)
class Operation:  # the call of a layer that does a node's work, without the data
    layer: str
    inputs: Mapping[str, ModelTensor]  # by the layer's names for them
    parameters: Callable[[], dict[str, Any]] = dict  # read when needed: blocks have many scales


class ModelNode(NamedTuple):
    name: str
    operator: str
    multiplications: int | None  # multiply-adds in one run; None where they are not known
    why_left_out: str = ""
    operation: Operation | None = None  # None if the node is left out


@dataclass(frozen=True)
class ModelGraph:
    nodes: list[ModelNode]
    other_files: Sequence[Path] = ()  # that hold its weights
    has_codes: bool = False  # whether any tensor is quantized, even if no layer covers its node
    note: str = ""  # for the user, on how the shapes were found


class QuantizedProduct(NamedTuple):  # a matrix product or a convolution
    x: Codes
    weights: Codes
    bias: ModelTensor | None = None
    output_stage: str | None = None  # without one, the output is the int32 sums
    y: Codes | None = None  # what the output stage writes
    bounds: tuple[float, float] = (-math.inf, math.inf)  # of a fused activation, as floats


def with_operation(node: ModelNode, make: Callable[[], Operation]) -> ModelNode:
    """The node with the operation that `make` returns, or with the reason why it is left out."""
    try:
        operation = make()
        for tensor in operation.inputs.values():
            tensor.require_loadable()
            if not math.prod(tensor.shape):
                raise NotCoveredError("its input has no elements")
    except NotCoveredError as reason:
        return node._replace(why_left_out=str(reason))
    except ValueError as error:
        raise ValueError(f"node {node.name!r} ({node.operator}): {error}") from None
    return node._replace(operation=operation)


def constant(value: Array) -> ModelTensor:
    return ModelTensor(value.shape, value.dtype, lambda: value)
