"""What an operator must know of a tensor before there are any data."""

import contextlib
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from numpy.typing import ArrayLike, DTypeLike

from suite.errors import InputError
from suite.tensor.types import DType, Shape, dtype_of


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


@dataclass(frozen=True, init=False, eq=False)
class TensorInfo:
    """A shape, a type and any quantization parameters, which an operator's `validate` checks."""

    shape: Shape
    dtype: DType
    scale: ArrayLike | None
    zero_point: ArrayLike
    axis: int | None
    block_size: int | None

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike,
        scale: ArrayLike | None = None,
        zero_point: ArrayLike = 0,
        axis: int | None = None,
        block_size: int | None = None,
    ) -> None:
        fields = vars(self)  # a frozen dataclass refuses plain assignment
        fields.update(shape=_checked_shape(shape), dtype=dtype_of(dtype))
        fields.update(scale=scale, zero_point=zero_point, axis=axis, block_size=block_size)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Status:
    """True when a configuration is valid; otherwise `reason` says why it is not."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason


def info_of(tensor: Shaped) -> TensorInfo:
    return TensorInfo(tensor.shape, tensor.dtype)


def require_like(name: str, given: Shaped, wanted: Shaped) -> None:
    if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
        raise InputError(
            f"{name} is {given.dtype.name} of shape {given.shape}: "
            f"it must be {wanted.dtype.name} of shape {wanted.shape}"
        )


def _checked_shape(shape: Iterable[int]) -> Shape:
    with contextlib.suppress(TypeError):
        sizes = tuple(operator.index(size) for size in shape)
        if all(size >= 0 for size in sizes):
            return sizes
    raise InputError(f"shape is {shape!r}: it must be a sequence of whole numbers, 0 or more")
