"""From floats to a format's bytes. Arrays hold one block in each row.

A block's peak is its element of the largest magnitude. A level is the integer that a code stands
for. mxfp4's levels are float4's values doubled (0 1 2 3 4 6 8 12), so its scale is halved.
GGUF does not define blocks with a tiny, infinite or NaN peak, which get the codes of zeros here.
A tiny peak gives a scale of zero, or mxfp4's least. An infinite or NaN peak gives a NaN scale.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from suite.reference.arithmetic import rounded
from suite.reference.gguf.reading import halved_power
from suite.tensor.types import Array, bits_of

LEAST_PEAK = 2.0**-120  # a smaller peak is tiny: peak / 127 would be about subnormal
_NAN_SCALE_BYTES = {2: [0x00, 0x7E], 1: [255]}  # by the scale's length: float16's, and mxfp4's
# Entry i is mxfp4's code for a quotient of i / 2. A tie between two levels takes the smaller level.
_POSITIVE_CODES = [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 7]
_NEGATIVE_CODES = [code + 8 if code > 0 else 0 for code in _POSITIVE_CODES]  # 8 is the sign bit
_FLOAT4_CODES = np.array([_POSITIVE_CODES, _NEGATIVE_CODES], np.uint8)


def first_peak(x: Array) -> Array:
    """The first element of the largest magnitude, with its sign. Any NaN is the largest."""
    return np.take_along_axis(x, bits_of(np.abs(x)).argmax(axis=1, keepdims=True), axis=1)


def is_defined(peak: Array) -> Array:
    return np.asarray(np.isfinite(peak) & ((np.abs(peak) >= LEAST_PEAK) | (peak == 0)))


def half_bytes(scale: Array) -> Array:
    return scale.astype("<f2").view(np.uint8)


def exponent_byte(scale: Array) -> Array:
    scale_exponent = np.frexp(scale)[1] - 1  # frexp(2^k) gives k + 1
    # mxfp4's byte means 2^(byte - 127). `scale` is half of that, which is 2^(byte - 128).
    return np.asarray(scale_exponent + 128).astype(np.uint8)


def pack_4bit(codes: Array) -> Array:
    """Packs a block's first 16 codes into the low nibbles, and the other 16 into the high ones."""
    return np.asarray(codes[:, :16] | codes[:, 16:] * np.uint8(16))


def _by_reciprocal(x: Array, scale: Array) -> Array:
    return np.asarray(x * np.where(scale == 0, np.float32(0), 1 / scale))


def mxfp4_scale(exponent: Array, peak: Array) -> Array:
    """mxfp4's halved scale, for a peak of about 2^exponent."""
    usable = np.isfinite(peak) & (np.abs(peak) >= LEAST_PEAK)
    byte = exponent - 2 + 127  # float4's own exponent reaches 2, and the byte has a bias of 127
    return halved_power(np.where(usable, byte, 0).astype(np.intp))


def _mxfp4_scale_of(peak: Array) -> Array:
    log2 = np.log2(np.abs(peak), dtype=np.float64).astype(np.float32)  # a correctly rounded log2f
    return mxfp4_scale(np.floor(log2), peak)


def _mxfp4_quotient(x: Array, scale: Array) -> Array:
    """With the largest scale, 2^125, levels 8 and 12 overflow float32, so they are never chosen."""
    quotient, is_largest = x / scale, scale[:, 0] >= 2.0**125
    quotient[is_largest] = quotient[is_largest].clip(-6, 6)  # 6 is the level below 8
    return np.asarray(quotient)


def _mxfp4_code(quotient: Array) -> Array:
    """The boundaries between levels are multiples of 0.5, so ceil(2 * |quotient|) sets the code."""
    half_steps = np.ceil(np.abs(quotient) * 2)
    column = np.fmin(half_steps, len(_POSITIVE_CODES) - 1).astype(np.uint8)  # fmin also caps NaN
    sign_start = (quotient < 0) * np.uint8(len(_POSITIVE_CODES))  # the table is [sign, half steps]
    return np.asarray(_FLOAT4_CODES.take(sign_start + column))


def _q8_0_code(quotient: Array) -> Array:
    return rounded(quotient, "half_away").astype(np.int8).view(np.uint8)


def q4_0_code(quotient: Array) -> Array:
    return np.asarray((quotient + np.float32(8.5)).clip(0, 15).astype(np.uint8))  # rounds, adds 8


@dataclass(frozen=True)
class Writer:  # the steps of writing a format, of which a variant replaces one
    scale: Callable[[Array], Array]  # from the peak
    code: Callable[[Array], Array]  # from a quotient
    pack: Callable[[Array], Array] = pack_4bit
    peak: Callable[[Array], Array] = first_peak
    divide: Callable[[Array, Array], Array] = _by_reciprocal
    store: Callable[[Array], Array] = half_bytes

    def write(self, blocks: Array) -> Array:
        x = blocks.astype(np.float32, copy=False)
        peak = self.peak(x)
        scale = self.scale(peak)
        quotient, scale_bytes = self.divide(x, scale), self.store(scale)
        quotient[~is_defined(peak[:, 0])] = 0
        scale_bytes[~np.isfinite(peak[:, 0])] = _NAN_SCALE_BYTES[scale_bytes.shape[1]]
        return np.hstack([scale_bytes, self.pack(self.code(quotient))])


WRITERS = {
    "q8_0": Writer(lambda peak: np.abs(peak) / 127, _q8_0_code, pack=lambda codes: codes),
    "q4_0": Writer(lambda peak: peak / -8, q4_0_code),  # the peak gets the lowest level, -8
    "mxfp4": Writer(_mxfp4_scale_of, _mxfp4_code, divide=_mxfp4_quotient, store=exponent_byte),
}
