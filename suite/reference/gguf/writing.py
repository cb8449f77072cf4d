"""From floats to a format's bytes. Arrays hold one block in each row.

GGUF leaves two kinds of block undefined, and both get the codes of a block of zeros here. A tiny
one gets a scale of zero, or mxfp4's least. One with an infinity or a NaN gets a NaN scale.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from suite.reference.arithmetic import rounded
from suite.reference.gguf.reading import DOUBLED_FLOAT4, halved_power
from suite.tensor.types import Array, bits_of

LEAST_PEAK = 2.0**-120
_NAN_HALF = np.array([0x00, 0x7E], np.uint8)
_NAN_EXPONENT = np.array([255], np.uint8)
# Indexed by ceil(2 * magnitude): the code of the nearest level, and at a tie of the smaller one.
_NEAREST = np.searchsorted(DOUBLED_FLOAT4[1:] + DOUBLED_FLOAT4[:-1], np.arange(22)).astype(np.uint8)
_FLOAT4_CODES = np.concatenate([_NEAREST, np.where(_NEAREST, _NEAREST + 8, _NEAREST)])


def first_peak(x: Array) -> Array:
    """The first element of the largest magnitude, with its sign. Any NaN is the largest."""
    return np.take_along_axis(x, bits_of(np.abs(x)).argmax(axis=1, keepdims=True), axis=1)


def is_defined(peak: Array) -> Array:
    return np.asarray(np.isfinite(peak) & ((np.abs(peak) >= LEAST_PEAK) | (peak == 0)))


def half_bytes(scale: Array) -> Array:
    return scale.astype("<f2").view(np.uint8)


def exponent_byte(scale: Array) -> Array:
    return np.asarray(np.frexp(scale)[1] + 127).astype(np.uint8)


def two_runs(codes: Array) -> Array:
    """Packs a block's first 16 codes into the low nibbles, and the other 16 into the high ones."""
    return np.asarray(codes[:, :16] | codes[:, 16:] * np.uint8(16))


def _by_reciprocal(x: Array, scale: Array) -> Array:
    return np.asarray(x * np.where(scale == 0, np.float32(0), 1 / scale))


def power_for(exponent: Array, peak: Array) -> Array:
    """mxfp4's halved scale, for a peak of about 2^exponent."""
    usable = np.isfinite(peak) & (np.abs(peak) >= LEAST_PEAK)
    # The stored byte is the exponent, plus a bias of 127, less 2 since float4 reaches 2^2.
    return halved_power(np.where(usable, exponent + 125, 0).astype(np.intp))


def _mxfp4_scale(peak: Array) -> Array:
    return power_for(np.floor(np.log2(np.abs(peak), dtype=np.float64).astype(np.float32)), peak)


def _mxfp4_quotient(x: Array, scale: Array) -> Array:
    """With the largest scale, levels 8 and 12 overflow float32, so they are never chosen."""
    quotient, top = x / scale, scale[:, 0] >= 2.0**125
    quotient[top] = quotient[top].clip(-6, 6)
    return np.asarray(quotient)


def _mxfp4_code(quotient: Array) -> Array:
    # 21 is the last index of _NEAREST. The 22 negative codes follow it in _FLOAT4_CODES.
    half_steps = np.fmin(np.ceil(np.abs(quotient) * 2), 21).astype(np.uint8)
    return np.asarray(_FLOAT4_CODES.take(half_steps + (quotient < 0) * np.uint8(22)))


def _q8_0_code(quotient: Array) -> Array:
    return rounded(quotient, "half_away").astype(np.int8).view(np.uint8)


def q4_0_code(quotient: Array) -> Array:
    return np.asarray(np.clip(quotient + np.float32(8.5), 0, 15).astype(np.uint8))


@dataclass(frozen=True)
class Writer:
    """The steps of writing a format. A variant replaces one step."""

    scale: Callable[[Array], Array]  # from the peak
    code: Callable[[Array], Array]  # from a quotient
    pack: Callable[[Array], Array] = two_runs
    peak: Callable[[Array], Array] = first_peak
    divide: Callable[[Array, Array], Array] = _by_reciprocal
    store: Callable[[Array], Array] = half_bytes

    def write(self, blocks: Array) -> Array:
        x = blocks.astype(np.float32, copy=False)
        peak = self.peak(x)
        scale = self.scale(peak)
        quotient, head = self.divide(x, scale), self.store(scale)
        quotient[~is_defined(peak[:, 0])] = 0
        head[~np.isfinite(peak[:, 0])] = _NAN_HALF if head.shape[1] == 2 else _NAN_EXPONENT
        return np.hstack([head, self.pack(self.code(quotient))])


WRITERS = {
    "q8_0": Writer(lambda peak: np.abs(peak) / 127, _q8_0_code, pack=lambda codes: codes),
    "q4_0": Writer(lambda peak: peak / -8, q4_0_code),
    "mxfp4": Writer(_mxfp4_scale, _mxfp4_code, divide=_mxfp4_quotient, store=exponent_byte),
}
