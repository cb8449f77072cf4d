"""Passes over an array's bits, at the pace of the host's memory."""

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from suite.tensor.threads import in_shares
from suite.tensor.types import Array, bits_of

SHARE_BYTES = 1 << 23
_STRETCH = 1 << 18  # so that a comparison's result stays in the cache


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def copy_bytes(target: Array, source: Array) -> None:
    in_shares(lambda share: np.copyto(target[share], source[share]), source.size, SHARE_BYTES)


def fill_bytes(target: Array, byte: int) -> None:
    in_shares(lambda share: target[share].fill(byte), target.size, SHARE_BYTES)


def xored(array: Array, byte: int) -> Array:
    source = bytes_of(array)
    target = np.empty_like(source)
    in_shares(lambda s: np.bitwise_xor(source[s], byte, target[s]), source.size, SHARE_BYTES)
    return target.view(array.dtype).reshape(array.shape)


def checksum(array: Array, start: int = 0) -> int:
    """The CRC-32 of its bytes, continued from `start`."""
    data = bytes_of(array)
    parts = in_shares(lambda s: (crc32(data[s].data), data[s].size), data.size, SHARE_BYTES)
    for part, size in parts:
        start = crc32_combine(start, part, size)
    return start


def unequal_stretches(a: Array, b: Array) -> list[slice]:
    """Of two flat arrays of one type and size: short slices that hold every difference in bits."""
    a, b = bits_of(a), bits_of(b)

    def within(share: slice) -> list[slice]:
        stretches = (slice(at, at + _STRETCH) for at in range(share.start, share.stop, _STRETCH))
        return [each for each in stretches if (a[each] != b[each]).any()]

    return [each for found in in_shares(within, a.size, 16 * _STRETCH) for each in found]


def count_unequal(a: Array, b: Array) -> int:
    a, b = bits_of(a).reshape(-1), bits_of(b).reshape(-1)
    return sum(int(np.count_nonzero(a[each] != b[each])) for each in unequal_stretches(a, b))
