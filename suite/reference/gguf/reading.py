"""From a format's bytes to floats. Arrays hold one block in each row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from suite.tensor.types import Array

# mxfp4's magnitudes, doubled; its scale is halved to match.
DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12], np.float32)
_SIGNED_FLOAT4 = np.concatenate([DOUBLED_FLOAT4, 0 - DOUBLED_FLOAT4])
_HALVED_POWERS = np.ldexp(1.0, np.arange(256) - 128).astype(np.float32)


def half_at(blocks: Array, offset: int = 0) -> Array:
    return np.ascontiguousarray(blocks[:, offset : offset + 2]).view("<f2")


def halved_power(exponent: Array) -> Array:
    return _HALVED_POWERS.take(exponent)


def nibbles(data: Array) -> Array:
    """A run of bytes holds a run of low nibbles, then one of high nibbles."""
    return np.concatenate([data & 15, data >> 4], axis=-1)


def _widened(scale: Array) -> Array:
    return scale.astype(np.float32)


def six_bit_pairs(table: Array) -> tuple[Array, Array]:
    """q4_k's eight factors and eight minima. The last four borrow the first four's top bits."""
    factors, minima, shared = table[:, :4], table[:, 4:8], table[:, 8:]
    return (
        np.hstack([factors & 63, shared & 15 | factors >> 6 << 4]),
        np.hstack([minima & 63, shared >> 4 | minima >> 6 << 4]),
    )


def _signed(data: Array) -> Array:
    return data.view(np.int8)


@dataclass(frozen=True)
class Fields:
    """What blocks hold, as [block, group, element]. A group's elements share a scale."""

    scales: Array
    codes: Array  # as they are stored
    levels: Array  # the whole numbers that the codes stand for
    offsets: Array | None = None

    def values(self) -> Array:
        scaled = self.scales * self.levels
        return np.asarray(scaled if self.offsets is None else scaled + self.offsets)


@dataclass(frozen=True)
class Reader:
    """A format's layout, and the steps of reading it, for a variant to replace one."""

    layout: Callable[["Reader", Array], Fields]
    load: Callable[[Array], Array] = _widened  # a float16 scale
    nibbles: Callable[[Array], Array] = nibbles
    signed: Callable[[Array], Array] = _signed
    power: Callable[[Array], Array] = halved_power
    pairs: Callable[[Array], tuple[Array, Array]] = six_bit_pairs
    values: Callable[[Fields], Array] = Fields.values

    def fields(self, blocks: Array) -> Fields:
        return self.layout(self, blocks)

    def read(self, blocks: Array) -> Array:
        values = self.values(self.fields(blocks))
        return values.reshape(len(blocks), values.shape[1] * values.shape[2])

    def half(self, blocks: Array, offset: int = 0) -> Array:
        return self.load(half_at(blocks, offset))[..., None]


def _q8_0(steps: Reader, blocks: Array) -> Fields:
    codes = steps.signed(blocks[:, None, 2:])
    return Fields(steps.half(blocks), codes, codes)


def _q4_0(steps: Reader, blocks: Array) -> Fields:
    codes = steps.nibbles(blocks[:, None, 2:])
    return Fields(steps.half(blocks), codes, codes.view(np.int8) - 8)


def _mxfp4(steps: Reader, blocks: Array) -> Fields:
    codes = steps.nibbles(blocks[:, None, 1:])
    return Fields(steps.power(blocks[:, None, :1]), codes, _SIGNED_FLOAT4.take(codes))


def _q4_k(steps: Reader, blocks: Array) -> Fields:
    """Two float16 scales, a table for eight groups of 32, and four runs of 32 bytes."""
    factors, minima = (each[..., None] for each in steps.pairs(blocks[:, 4:16]))
    codes = steps.nibbles(blocks[:, 16:].reshape(-1, 4, 32)).reshape(-1, 8, 32)
    return Fields(steps.half(blocks) * factors, codes, codes, -(steps.half(blocks, 2) * minima))


def _q6_k(steps: Reader, blocks: Array) -> Fields:
    """Two halves' low four bits, their top two, 16 int8 factors, and a float16 scale."""
    low = steps.nibbles(blocks[:, :128].reshape(-1, 2, 64))
    tops = blocks[:, 128:192].reshape(-1, 2, 32)
    high = np.concatenate([tops >> shift & 3 for shift in (0, 2, 4, 6)], axis=-1)
    codes = (low + high * 16).reshape(-1, 16, 16)
    scales = steps.half(blocks, 208) * steps.signed(blocks[:, 192:208, None])
    return Fields(scales, codes, codes.view(np.int8) - 32)


READERS = {
    "q8_0": Reader(_q8_0),
    "q4_0": Reader(_q4_0),
    "mxfp4": Reader(_mxfp4),
    "q4_k": Reader(_q4_k),
    "q6_k": Reader(_q6_k),
}
