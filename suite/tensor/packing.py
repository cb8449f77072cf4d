"""Types narrower than a byte, as a device holds them: packed flat, low bits first."""

import numpy as np

from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.types import UINT8, Array, bit_width, bytes_of


def is_packed(tensor: Shaped) -> bool:
    return bit_width(tensor.dtype) < 8


def stored_as(tensor: Shaped) -> TensorInfo:
    """The shape and type of the tensor on a device."""
    info = info_of(tensor)
    if not is_packed(info):
        return info
    return TensorInfo([-(-info.size * bit_width(info.dtype) // 8)], UINT8)


def packed(array: Array) -> Array:
    """A tensor's bytes on a device. The last byte's spare bits are zero."""
    flat, bits = bytes_of(array), bit_width(array.dtype)
    if bits >= 8:
        return flat
    result = np.zeros(stored_as(array).shape, np.uint8)
    per_byte, mask = 8 // bits, (1 << bits) - 1
    for place in range(per_byte):
        elements = flat[place::per_byte]
        result[: elements.size] |= (elements & mask) * np.uint8(1 << (place * bits))
    return result


def unpacked(data: Array, tensor: Shaped) -> Array:
    info, bits = info_of(tensor), bit_width(tensor.dtype)
    if bits >= 8:
        return data.view(info.dtype).reshape(info.shape)
    result = np.empty((data.size, 8 // bits), np.uint8)
    for place in range(8 // bits):
        result[:, place] = (data >> (place * bits)) & ((1 << bits) - 1)
    return result.reshape(-1)[: info.size].view(info.dtype).reshape(info.shape)
