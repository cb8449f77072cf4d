"""From a format's bytes to floats. Arrays hold one block in each row.

A format's function gives `Fields(scales, codes, levels, offsets)` as [block, sub-block, element].
A level is the integer that a stored code stands for. A variant replaces one step of the `Reader`.
`reader.half(blocks, n)` reads the float16 at byte n. `factors` and `high_bits` change nothing,
unless a variant replaces them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suite.reference.arithmetic import unchanged
from suite.reference.gguf.operands import format_of
from suite.tensor.types import Array

# The magnitudes of mxfp4 and nvfp4, doubled; their scales are halved to match.
DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12], np.float32)
_SIGNED_FLOAT4 = np.concatenate([DOUBLED_FLOAT4, 0 - DOUBLED_FLOAT4])  # 0 - x avoids -0
_NONLINEAR_LEVELS = np.array(  # what the codes of iq4_nl and iq4_xs stand for
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8
)
_HALVED_POWERS = np.ldexp(1.0, np.arange(256) - 128).astype(np.float32)


def half_at(blocks: Array, offset: int = 0) -> Array:
    return np.ascontiguousarray(blocks[:, offset : offset + 2]).view("<f2")


def halved_power(exponent: Array) -> Array:
    return _HALVED_POWERS.take(exponent)


def halved_float8(scale: Array) -> Array:
    """nvfp4's scale, a float8_e4m3fn without a sign. As in ggml, the byte of NaN stands for 0."""
    exponent, fraction = (scale >> 3 & 15).astype(np.int32), (scale & 7).astype(np.float32)
    eighths = np.where(exponent > 0, fraction + 8, fraction * 2)
    return np.where(scale == 0x7F, np.float32(0), np.ldexp(eighths, exponent - 11))


def nibbles(data: Array) -> Array:
    """The low nibbles of all the bytes along the last axis, and then their high nibbles."""
    return np.concatenate([data & 15, data >> 4], axis=-1)


def six_bit_pairs(table: Array) -> tuple[Array, Array]:
    """Unpacks eight 6-bit factors and eight 6-bit minima from 12 bytes."""
    # Sub-blocks 0-3 have the low six bits of bytes 0-7. Sub-blocks 4-7 have a nibble of bytes 8-11,
    # and above it the top two bits of bytes 0-7.
    factors, minima, shared = table[:, :4], table[:, 4:8], table[:, 8:]
    return (
        np.hstack([factors & 63, (shared & 15) | (factors >> 6) << 4]),
        np.hstack([minima & 63, (shared >> 4) | (minima >> 6) << 4]),
    )


def bit_fields(data: Array, width: int) -> Array:
    """Each byte's fields of so many bits, lowest first, along a new last axis."""
    return np.asarray((data[..., None] >> np.arange(0, 8, width, dtype=np.uint8)) & (2**width - 1))


@dataclass(frozen=True)
class Fields:
    scales: Array  # one for each sub-block, with its factor already multiplied in
    codes: Array  # as they are stored
    levels: Array  # the whole numbers that the codes stand for
    offsets: Array | None = None
    zero: int = 0  # what is subtracted from an unsigned number to give the level, such as q4_0's 8

    def values(self) -> Array:
        scaled = self.scales * self.levels
        return np.asarray(scaled if self.offsets is None else scaled + self.offsets)

    def factors_by_row(self, rows: int) -> Array:
        """A matrix with all the scales and offsets of each of `rows` rows of weights."""
        parts = [self.scales] if self.offsets is None else [self.scales, self.offsets]
        return np.hstack([part.reshape(rows, -1) for part in parts])

    def magnitudes(self) -> Array:
        """Adds up |scale * code|, |scale * zero| and |offset|, which kernels may sum apart."""
        sizes = self.levels + 2 * self.zero  # the unsigned number is level + zero
        scaled = np.abs(self.scales * sizes)
        return np.asarray(scaled if self.offsets is None else scaled + np.abs(self.offsets))


@dataclass(frozen=True)
class Reader:
    layout: Callable[["Reader", Array], Fields]  # the format's decoder, which calls the steps below
    load: Callable[[Array], Array] = lambda scale: scale.astype(np.float32)  # widens float16
    nibbles: Callable[[Array], Array] = nibbles
    signed: Callable[[Array], Array] = lambda data: data.view(np.int8)
    power: Callable[[Array], Array] = halved_power  # from mxfp4's exponent byte to its scale
    float8: Callable[[Array], Array] = halved_float8  # from nvfp4's byte to its scale
    narrow_codes: Callable[[Array, int], Array] = bit_fields  # splits bytes into 1 or 2 bits
    pairs: Callable[[Array], tuple[Array, Array]] = six_bit_pairs  # to factors and minima
    high_bits: Callable[[Array], Array] = unchanged  # applied to a code's bits above its low ones
    factors: Callable[[Array], Array] = unchanged  # applied to the sub-blocks' factors
    nonlinear: Callable[[Array], Array] = _NONLINEAR_LEVELS.take

    def fields(self, blocks: Array) -> Fields:
        return self.layout(self, blocks)

    def half(self, blocks: Array, offset: int = 0) -> Array:
        return self.load(half_at(blocks, offset))[..., None]


def _q8_0(reader: Reader, blocks: Array) -> Fields:
    codes = reader.signed(blocks[:, None, 2:])
    return Fields(reader.half(blocks), codes, levels=codes)


def _centred(scales: Array, codes: Array, zero: int) -> Fields:
    return Fields(scales, codes, codes.view(np.int8) - zero, zero=zero)


def _q4_0(reader: Reader, blocks: Array) -> Fields:
    return _centred(reader.half(blocks), reader.nibbles(blocks[:, None, 2:]), zero=8)


def _q4_1(reader: Reader, blocks: Array) -> Fields:
    codes = reader.nibbles(blocks[:, None, 4:])
    return Fields(reader.half(blocks), codes, levels=codes, offsets=reader.half(blocks, 2))


def _five_bits(reader: Reader, data: Array) -> Array:
    """Decodes four bytes that hold each element's fifth bit, and then 16 bytes of nibbles."""
    high = np.unpackbits(data[:, None, :4], axis=-1, bitorder="little")
    return np.asarray(reader.nibbles(data[:, None, 4:]) + reader.high_bits(high) * 16)


def _q5_0(reader: Reader, blocks: Array) -> Fields:
    return _centred(reader.half(blocks), _five_bits(reader, blocks[:, 2:]), zero=16)


def _q5_1(reader: Reader, blocks: Array) -> Fields:
    codes = _five_bits(reader, blocks[:, 4:])
    return Fields(reader.half(blocks), codes, levels=codes, offsets=reader.half(blocks, 2))


def _mxfp4(reader: Reader, blocks: Array) -> Fields:
    codes = reader.nibbles(blocks[:, None, 1:])
    return Fields(reader.power(blocks[:, None, :1]), codes, levels=_SIGNED_FLOAT4.take(codes))


def _q4_k(reader: Reader, blocks: Array, fifth_bits: Array | int = 0) -> Fields:
    """Bytes 0-3 hold two float16 scales, 4-15 the factors and minima, and the last 128 nibbles."""
    factors, minima = (table[..., None] for table in reader.pairs(blocks[:, 4:16]))
    runs = blocks[:, -128:].reshape(-1, 4, 32)  # a run's low and high nibbles are two sub-blocks
    codes = reader.nibbles(runs).reshape(-1, 8, 32) + fifth_bits * 16
    scales = reader.half(blocks) * reader.factors(factors)
    return Fields(scales, codes, levels=codes, offsets=-(reader.half(blocks, 2) * minima))


def _q5_k(reader: Reader, blocks: Array) -> Fields:
    """As q4_k, plus bytes 16-47: bit n of the ith is the fifth bit of sub-block n's element i."""
    high = np.unpackbits(blocks[:, None, 16:48], axis=1, bitorder="little")  # [block, 8, 32]
    return _q4_k(reader, blocks, reader.high_bits(high))


def _q6_k(reader: Reader, blocks: Array) -> Fields:
    """The codes' low four bits, their top two bits, 16 int8 factors, and a float16 scale."""
    low = reader.nibbles(blocks[:, :128].reshape(-1, 2, 64))  # [block, half, 128 elements]
    tops = blocks[:, 128:192].reshape(-1, 2, 32)  # byte i serves elements i, i+32, i+64, i+96
    high = np.concatenate([tops >> shift & 3 for shift in (0, 2, 4, 6)], axis=-1)
    codes = (low + reader.high_bits(high) * 16).reshape(-1, 16, 16)
    factors = reader.factors(reader.signed(blocks[:, 192:208, None]))
    return _centred(reader.half(blocks, offset=208) * factors, codes, zero=32)


def _iq4_nl(reader: Reader, blocks: Array) -> Fields:
    codes = reader.nibbles(blocks[:, None, 2:])
    return Fields(reader.half(blocks), codes, levels=reader.nonlinear(codes))


def _iq4_xs(reader: Reader, blocks: Array) -> Fields:
    """Bytes 0-1 hold the scale, 2-3 the factors' top bits, 4-7 their low bits, the rest codes."""
    high = bit_fields(blocks[:, 2:4], 2).reshape(-1, 8, 1)
    low = bit_fields(blocks[:, 4:8], 4).reshape(-1, 8, 1)
    factors = reader.factors((low + high * 16).view(np.int8) - 32)  # stored with 32 added
    codes = reader.nibbles(blocks[:, 8:].reshape(-1, 8, 16))
    return Fields(reader.half(blocks) * factors, codes, levels=reader.nonlinear(codes))


def _two_bits(reader: Reader, data: Array) -> Array:
    """In each half of these 64 bytes, byte i has the codes of elements i, i+32, i+64 and i+96."""
    fields = reader.narrow_codes(data.reshape(-1, 2, 32), 2)  # [block, half, byte, field]
    return fields.swapaxes(2, 3).reshape(-1, 16, 16)


def _q2_k(reader: Reader, blocks: Array) -> Fields:
    """16 bytes with a factor and a minimum in their nibbles, the codes, and two float16 scales."""
    factors, minima = np.split(reader.nibbles(blocks[:, :16])[..., None], 2, axis=1)
    codes = _two_bits(reader, blocks[:, 16:80])
    scales = reader.half(blocks, 80) * reader.factors(factors)
    return Fields(scales, codes, levels=codes, offsets=-(reader.half(blocks, 82) * minima))


def _q3_k(reader: Reader, blocks: Array) -> Fields:
    """The codes' third bits as in q5_k, their low two bits, 16 6-bit factors, and the scale."""
    high = np.unpackbits(blocks[:, None, :32], axis=1, bitorder="little").reshape(-1, 16, 16)
    codes = _two_bits(reader, blocks[:, 32:96]) + reader.high_bits(high) * 4
    # Byte 104 + i has the top two bits of factors i, i+4, i+8 and i+12.
    tops = bit_fields(blocks[:, 104:108], 2).swapaxes(1, 2).reshape(-1, 16)
    stored = nibbles(blocks[:, 96:104]) + tops * 16  # with 32 added
    factors = reader.factors(stored.view(np.int8)[..., None] - 32)
    return _centred(reader.half(blocks, 108) * factors, codes, zero=4)


def _q1_0(reader: Reader, blocks: Array) -> Fields:
    """A float16 scale, and a bit for each element: 1 stands for +1, and 0 for -1."""
    codes = reader.narrow_codes(blocks[:, 2:], 1).reshape(-1, 4, 32)
    scales = reader.half(blocks).repeat(4, axis=1)
    return Fields(scales, codes, levels=codes.view(np.int8) * 2 - 1, zero=1)


def _nvfp4(reader: Reader, blocks: Array) -> Fields:
    """Four float8 scales, and then eight bytes of nibbles for each of them."""
    codes = reader.nibbles(blocks[:, 4:].reshape(-1, 4, 8))
    scales = reader.float8(blocks[:, :4, None])
    return Fields(scales, codes, levels=_SIGNED_FLOAT4.take(codes))


READERS = {
    "q8_0": Reader(_q8_0),
    "q4_0": Reader(_q4_0),
    "mxfp4": Reader(_mxfp4),
    "q4_k": Reader(_q4_k),
    "q6_k": Reader(_q6_k),
    "q4_1": Reader(_q4_1),
    "q5_0": Reader(_q5_0),
    "q5_1": Reader(_q5_1),
    "q5_k": Reader(_q5_k),
    "iq4_nl": Reader(_iq4_nl),
    "iq4_xs": Reader(_iq4_xs),
    "q2_k": Reader(_q2_k),
    "q3_k": Reader(_q3_k),
    "q1_0": Reader(_q1_0),
    "nvfp4": Reader(_nvfp4),
}


def fields_of(data: Array, format: str, **steps: Any) -> Fields:
    """Decodes whole blocks in an array of any shape. A variant passes its wrong `steps`."""
    blocks = data.reshape(-1, format_of(format).nbytes)
    return replace(READERS[format_of(format).name], **steps).fields(blocks)


def decoded(data: Array, format: str, **steps: Any) -> Array:
    """As `fields_of`, but gives the floats, with a row for each block."""
    return fields_of(data, format, **steps).values().reshape(-1, format_of(format).elements)
