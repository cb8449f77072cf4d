"""Types narrower than a byte, as a device holds them: packed flat, low bits first."""

import numpy as np

from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.threads import in_shares
from suite.tensor.types import UINT8, Array, bit_width

_SHARE_BYTES = 1 << 18  # so that temporaries stay in the cache


def is_packed(tensor: Shaped) -> bool:
    return bit_width(tensor.dtype) < 8


def stored_as(tensor: Shaped) -> TensorInfo:
    """The shape and type of the tensor on a device."""
    info = TensorInfo(tensor.shape, tensor.dtype)
    if not is_packed(info):
        return info
    return TensorInfo([-(-info.size * bit_width(info.dtype) // 8)], UINT8)


def packed(array: Array) -> Array:
    """A tensor's bytes on a device. The last byte's spare bits are zero."""
    flat, bits = np.ascontiguousarray(array).reshape(-1).view(np.uint8), bit_width(array.dtype)
    if bits >= 8:
        return flat
    result = np.zeros(stored_as(array).shape, np.uint8)
    per_byte = 8 // bits

    def work(share: slice) -> None:
        for place in range(per_byte):
            elements = flat[place::per_byte][share]
            shifted = (elements & (1 << bits) - 1) * np.uint8(1 << place * bits)
            result[share][: elements.size] |= shifted

    in_shares(work, result.size, _SHARE_BYTES)
    return result


def unpacked(data: Array, tensor: Shaped) -> Array:
    """From a device's bytes back to an array of this shape and type."""
    info, bits = TensorInfo(tensor.shape, tensor.dtype), bit_width(tensor.dtype)
    if bits >= 8:
        return data.view(info.dtype).reshape(info.shape)
    result = np.empty((data.size, 8 // bits), np.uint8)

    def work(share: slice) -> None:
        for place in range(8 // bits):
            result[share, place] = data[share] >> place * bits & (1 << bits) - 1

    in_shares(work, data.size, _SHARE_BYTES)
    return result.reshape(-1)[: info.size].view(info.dtype).reshape(info.shape)
