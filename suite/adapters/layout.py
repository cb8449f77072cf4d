"""Where a tensor's elements lie in its buffer."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from suite.tensor.info import TensorInfo
from suite.tensor.packing import is_packed, packed, stored_as, unpacked
from suite.tensor.types import Array

GUARD_BYTES = 1 << 16
# As a float of any type this is finite and huge, so a reduction that reads a guard shows it.
GUARD_BYTE = 0x7B


@dataclass(frozen=True)
class Layout:
    info: TensorInfo
    offset: int  # these three in bytes
    strides: tuple[int, ...]
    nbytes: int

    @property
    def is_dense(self) -> bool:
        return self.nbytes - self.offset == stored_as(self.info).nbytes

    def view(self, image: Array) -> Array:
        """The tensor within a buffer's bytes; a copy, where it is packed."""
        if is_packed(self.info):
            return unpacked(image[self.offset :], self.info)
        return np.ndarray(self.info.shape, self.info.dtype, image, self.offset, self.strides)

    def image(self, tensor: Array) -> Array:
        """A buffer's bytes: the tensor, and guard bytes wherever it is not."""
        if self.is_dense and not self.offset:
            return packed(tensor)
        image = np.full(self.nbytes, GUARD_BYTE, np.uint8)
        if self.is_dense:
            image[self.offset :] = packed(tensor)
        else:
            self.view(image)[...] = tensor
        return image


def layout_of(
    info: TensorInfo, offset: int = 0, padded_axes: Collection[int] = (), unit: int = 1
) -> Layout:
    """Padding adds a few `unit`s of bytes, or elements, to the stride of each such axis.

    A packed tensor is flat, so it has no padding; its strides count elements.
    """
    padded_axes = () if is_packed(info) else padded_axes
    unit = max(unit, info.dtype.itemsize)
    strides, extent = [], info.dtype.itemsize
    for axis in reversed(range(len(info.shape))):
        if axis in padded_axes and info.size:
            extent = (extent // unit + 3) * unit
        strides.append(extent)
        extent *= info.shape[axis]
    extent = stored_as(info).nbytes if is_packed(info) else extent
    return Layout(info, offset, tuple(reversed(strides)), offset + extent)
