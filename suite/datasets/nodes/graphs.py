"""A model's nodes and tensors, in the one form that the readers of all file types produce."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
        if self.read is None:
            raise NotCoveredError(f"its {what} is only known while the model runs")
        self.require_loadable()
        return self.read()

    def reshaped(self, shape: Shape) -> "ModelTensor":
        read = self.read
        return ModelTensor(shape, self.dtype, read and (lambda: read().reshape(shape)))

    def transposed(self, *axes: int) -> "ModelTensor":
        if len(axes) != len(self.shape):
            raise ValueError(f"a tensor of shape {self.shape} must have {len(axes)} axes")
        read, shape = self.read, tuple(self.shape[axis] for axis in axes)
        return ModelTensor(shape, self.dtype, read and (lambda: read().transpose(axes).copy()))


@dataclass(frozen=True)
class Codes:
    """A quantized tensor."""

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
    """The call of a layer that does a node's work, without the data."""

    layer: str
    inputs: Mapping[str, ModelTensor]  # by the layer's names for them
    parameters: Callable[[], dict[str, Any]] = dict  # read when needed: blocks have many scales


class ModelNode(NamedTuple):
    name: str
    operator: str
    operation: Operation | None = None
    why_left_out: str = ""
    multiplications: int | None = 0  # multiply-adds in one run; None where they are not known


@dataclass(frozen=True)
class ModelGraph:
    """What a reader finds in a model."""

    nodes: list[ModelNode]
    sizes: dict[str, Shape] = field(default_factory=dict)  # of each input with dynamic dimensions
    other_files: Sequence[Path] = ()  # that hold its weights
    has_codes: bool = False  # whether any tensor is quantized, even if no layer covers its node
    note: str = ""  # for the user, on how the shapes were found


@dataclass(frozen=True)
class Epilogue:
    """The output stage that follows a product's sums, and the tensor that it writes."""

    output_stage: str
    y: Codes
    bounds: tuple[float, float] = (-math.inf, math.inf)  # of a fused activation, as floats


class QuantizedProduct(NamedTuple):
    """The tensors of a quantized matrix product or convolution."""

    x: Codes
    weights: Codes
    bias: ModelTensor | None = None
    epilogue: Epilogue | None = None  # without one, the output is the int32 sums

    @property
    def output_stage(self) -> str | None:
        return self.epilogue.output_stage if self.epilogue else None


def node_of(
    name: str, operator: str, make: Callable[[], Operation], multiplications: int | None
) -> ModelNode:
    """The node with the operation that `make` returns, or with the reason why it is left out."""
    try:
        operation = make()
        for tensor in operation.inputs.values():
            tensor.require_loadable()
            if not math.prod(tensor.shape):
                raise NotCoveredError("its input has no elements")
    except NotCoveredError as reason:
        return ModelNode(name, operator, None, str(reason), multiplications)
    except ValueError as error:
        raise ValueError(f"node {name!r} ({operator}): {error}") from None
    return ModelNode(name, operator, operation, "", multiplications)


def constant(value: Array) -> ModelTensor:
    return ModelTensor(value.shape, value.dtype, lambda: value)
