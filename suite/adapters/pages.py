"""Host memory for large tensors: page-aligned, in huge pages where NumPy gets them, and reused.

Touching a large tensor's pages for the first time costs several times what a layer does.
"""

import math
import mmap
import weakref

import numpy as np

from suite.tensor.passes import bytes_of, fill_bytes
from suite.tensor.types import Array, DType, Shape

LARGE_BYTES = 1 << 22  # from here on NumPy asks for huge pages
BLANK_BYTE = 0x01  # as bytes, a valid element of every type
_MOST_SPARE_BYTES = 1 << 30

_spare: list[Array] = []


def empty_bytes(count: int) -> Array:
    """Their memory is handed out again once they and every view of them are gone."""
    if count < LARGE_BYTES:
        return np.empty(count, np.uint8)
    fitting = [(each.size, at) for at, each in enumerate(_spare) if count <= each.size <= 8 * count]
    block = _spare.pop(min(fitting)[1]) if fitting else _new_block(count)
    # Through a memoryview, so that views refer to this array and not to the block.
    lent = np.frombuffer(block.data, np.uint8, count)
    weakref.finalize(lent, _take_back, block)
    return lent


def empty(shape: Shape, dtype: DType) -> Array:
    return empty_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def blank(shape: Shape, dtype: DType) -> Array:
    array = empty(shape, dtype)
    fill_bytes(bytes_of(array), BLANK_BYTE)
    return array


def _new_block(count: int) -> Array:
    # With room for a slightly larger tensor. Pages that stay untouched cost nothing.
    raw = np.empty(count + count // 16, np.uint8)
    return raw[-raw.ctypes.data % mmap.PAGESIZE :]


def _take_back(block: Array) -> None:
    _spare.append(block)
    while sum(each.size for each in _spare) > _MOST_SPARE_BYTES:
        del _spare[0]
