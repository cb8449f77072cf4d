"""Where a tensor's elements lie in its buffer. An `image` here is a host copy of its bytes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from suite.tensor.info import TensorInfo
from suite.tensor.packing import is_packed, packed, stored_as, unpacked
from suite.tensor.types import Array, Shape

GUARD_BYTES = 1 << 16
# Repeated, this byte is a huge finite float of any type, so a sum that reads a guard is wrong.
GUARD_BYTE = 0x7B


@dataclass(frozen=True)
class Layout:
    info: TensorInfo
    offset: int  # in bytes
    strides: tuple[int, ...]  # in bytes
    nbytes: int  # includes the offset
    padded_shape: Shape | None = None  # where a kernel may write beyond the tensor's own shape
    guard_byte: int = GUARD_BYTE

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie in C order, with nothing between them."""
        dense = layout_of(self.info)
        return (self.strides, self.nbytes - self.offset) == (dense.strides, dense.nbytes)

    def view(self, image: Array) -> Array:
        """The tensor within a buffer's bytes. It is a view, but a copy for types under 8 bits."""
        if is_packed(self.info):
            return unpacked(image[self.offset :], self.info)
        return np.ndarray(self.info.shape, self.info.dtype, image, self.offset, self.strides)

    def image(self, tensor: Array) -> Array:
        """A buffer's bytes: the tensor, and guard bytes wherever it is not."""
        if self.is_dense and not self.offset:
            return packed(tensor)
        image = np.full(self.nbytes, self.guard_byte, np.uint8)
        if self.is_dense:
            image[self.offset :] = packed(tensor)
        else:
            self.view(image)[...] = tensor
        return image

    def writable(self) -> Array:
        """Which of the buffer's bytes a kernel may write, if the tensor is its output."""
        mask, shape = np.zeros(self.nbytes, bool), self.padded_shape or self.info.shape
        if self.is_dense:
            mask[self.offset :] = True
        elif self.info.size:
            # This views the mask as the tensor, with a last axis for the bytes of each element.
            shape, strides = (*shape, self.info.dtype.itemsize), (*self.strides, 1)
            np.ndarray(shape, bool, buffer=mask, offset=self.offset, strides=strides).fill(True)
        return mask


def layout_of(
    info: TensorInfo,
    offset: int = 0,
    padded_axes: Collection[int] = (),
    unit: int = 1,
    order: Sequence[int] = (),
    padded_shape: Shape | None = None,
) -> Layout:
    """Along `padded_axes`, a stride is rounded down to a multiple of `unit` bytes, plus 3 units.

    For example, dense rows of 10 bytes with a `unit` of 4 get a stride of (2 + 3) * 4 = 20.
    `padded_shape` is a larger shape to make room for. `order` lists the axes, outermost first.
    """
    if is_packed(info) or not info.size:  # packed and empty tensors are never padded or reordered
        padded_axes, order, padded_shape = (), (), None
    unit = max(unit, info.dtype.itemsize)
    shape, strides = padded_shape or info.shape, [0] * len(info.shape)
    span = info.dtype.itemsize  # the bytes of the inner axes so far, and in the end of all axes
    for axis in reversed(order or range(len(shape))):
        if axis in padded_axes:
            whole_units = span // unit
            span = (whole_units + 3) * unit  # this gap fails a kernel that assumes dense rows
        strides[axis] = span
        span *= shape[axis]
    if is_packed(info):  # several elements share a byte, so the loop has counted elements
        span = stored_as(info).nbytes
    return Layout(info, offset, tuple(strides), offset + span, padded_shape)


def scratch_layouts(sizes: Mapping[str, int]) -> dict[str, Layout]:
    """Guard bytes cycle through 8 values, so a guard copied from another buffer is noticed."""
    return {
        name: replace(layout_of(TensorInfo((size,), "uint8")), guard_byte=GUARD_BYTE - 1 - at % 8)
        for at, (name, size) in enumerate(sizes.items())
    }
