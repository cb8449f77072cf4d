"""Known wrong or different ways to write and read GGUF blocks. Most replace one of the `steps`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suite.reference.gguf.operands import format_of
from suite.reference.gguf.reading import (
    DOUBLED_FLOAT4,
    bit_fields,
    decoded,
    fields_of,
    halved_float8,
    halved_power,
)
from suite.reference.gguf.writing import WRITERS, first_peak, half_bytes, mxfp4_scale, pack_4bit
from suite.reference.layer import Variant
from suite.reference.mistakes import TRUNCATION, in_half, narrowed_toward_zero, require_applicable
from suite.reference.tolerance import DIVISION, FLUSHED, LOGARITHM, flushed
from suite.tensor.types import FLOAT4_E2M1FN, Array, bits_of

_Q8_Q4 = [name for name in WRITERS if format_of(name).halves]  # those with a float16 scale
_FOUR_BIT = [name for name in WRITERS if format_of(name).code_bits == 4]
_NEIGHBOURS = "neighbours share a byte"
_SWAPPED = "the nibbles are swapped"
_FLUSHED_HALF = "flushed float16 subnormals"


def _writing(*formats: str, **steps: Any) -> Callable[..., Array]:
    def variant(x: Array, format: str) -> Array:
        layout = format_of(format)
        require_applicable(layout.name in formats)
        return replace(WRITERS[layout.name], **steps).write(x.reshape(-1, layout.elements))

    return variant


def _reading(**steps: Any) -> Callable[..., Array]:
    return partial(decoded, **steps)


def _peak_preferring(sign: int, x: Array) -> Array:
    peak = first_peak(x)
    has_both_signs = (x == -peak).any(axis=1, keepdims=True) & (peak != 0)  # `sign` then wins
    return np.where(has_both_signs, np.abs(peak) * sign, peak)


def _truncated_half(scale: Array) -> Array:
    return half_bytes(narrowed_toward_zero(scale, "float16"))


def _flushed_half(scale: Array) -> Array:
    return half_bytes(scale * (abs(scale) >= 2.0**-14))  # 2^-14 is the least normal float16


def _as_bytes(whole: Array) -> Array:
    return whole.astype(np.int8).view(np.uint8)


def _float4_ties_even(quotient: Array) -> Array:
    codes = bits_of((quotient / 2).astype(FLOAT4_E2M1FN))  # our levels are float4's, doubled
    return np.where(codes == 8, np.uint8(0), codes)  # code 8 is -0, which ggml writes as 0


def _float4_ties_away(quotient: Array) -> Array:
    middles = (DOUBLED_FLOAT4[1:] + DOUBLED_FLOAT4[:-1]) / 2
    nearest = np.searchsorted(middles, np.abs(quotient), side="right")
    return np.asarray(nearest + 8 * ((quotient < 0) & (nearest > 0)), np.uint8)  # 8 is the sign bit


def _mxfp4_scale_by(rounding: Callable[[Array], Array], peak: Array) -> Array:
    return mxfp4_scale(rounding(np.log2(np.abs(peak), dtype=np.float64)), peak)


def _interleaved_nibbles(data: Array) -> Array:
    return np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1)


def _without_top_bits(table: Array) -> tuple[Array, Array]:
    """As `six_bit_pairs`, but sub-blocks 4-7 keep only four bits of their factors and minima."""
    shared = table[:, 8:]  # bytes 8-11: a factor in the low nibble, and a minimum in the high one
    return np.hstack([table[:, :4] & 63, shared & 15]), np.hstack([table[:, 4:8] & 63, shared >> 4])


def _highest_field_first(data: Array, width: int) -> Array:
    return bit_fields(data, width)[..., ::-1]


def _first_float8_for_all(scales: Array) -> Array:
    return halved_float8(scales[:, :1].repeat(scales.shape[1], axis=1))


def _flushed_float8(scales: Array) -> Array:
    return np.asarray(halved_float8(scales) * (scales & 0x78 > 0))  # 0x78 is the exponent


def _signed_float8(scales: Array) -> Array:
    return np.where(scales > 127, -halved_float8(scales), halved_float8(scales))


def _scale_over_16_in_float16(data: Array, format: str) -> Array:
    """Models a kernel that masks the high nibble in place, and divides its float16 scale by 16."""
    require_applicable(format_of(format).name == "q4_0")
    fields = fields_of(data, format)
    # Elements 16 to 31 are the high nibbles. Only they use scale / 16, which may underflow.
    scales = np.where(np.arange(32) < 16, fields.scales, in_half(fields.scales / 16) * 16)
    return np.asarray(scales * fields.codes - 8 * fields.scales)


def _with_offsets_times(factor: int, data: Array, format: str) -> Array:  # 0 drops them
    fields = fields_of(data, format)
    offsets = factor * fields.offsets if factor and fields.offsets is not None else None
    return replace(fields, offsets=offsets).values()


def _uncentred(data: Array, format: str) -> Array:  # forgets to subtract the code of level 0
    fields = fields_of(data, format)
    return replace(fields, levels=fields.codes if fields.zero else fields.levels).values()


# `_writing` takes the formats that it applies to, and the step that it replaces. The steps are:
# find the `peak`, derive the `scale`, `divide`, round to a `code`, `pack`, and `store` the scale.
# s is the scale and q is x / s. The right code for q4_0 is min(trunc(q + 8.5), 15).
QUANTIZE: list[Variant] = [
    (f"{DIVISION}: x / scale, not x * (1 / scale)", _writing(*_Q8_Q4, divide=np.divide)),
    (TRUNCATION, _writing("q8_0", code=_as_bytes)),
    (TRUNCATION, _writing("q4_0", code=lambda q: _as_bytes(np.clip(q + 8, 0, 15)))),
    ("ties to even", _writing("q4_0", code=lambda q: _as_bytes(np.clip(np.rint(q) + 8, 0, 15)))),
    ("ties to even", _writing("mxfp4", code=_float4_ties_even)),
    ("ties away from zero", _writing("mxfp4", code=_float4_ties_away)),
    ("wrap-around", _writing("q4_0", code=lambda q: _as_bytes(q + 8.5) & 15)),
    ("divided by 128, not 127", _writing("q8_0", scale=lambda peak: np.abs(peak) / 128)),
    ("the scale keeps the peak's sign", _writing("q8_0", scale=lambda peak: peak / 127)),
    ("the scale ignores the peak's sign", _writing("q4_0", scale=lambda peak: np.abs(peak) / -8)),
    ("the scale ignores the peak's sign", _writing("q4_0", scale=lambda peak: np.abs(peak) / 8)),
    ("of equal peaks, the last", _writing("q4_0", peak=lambda x: first_peak(x[:, ::-1]))),
    ("of equal peaks, the positive", _writing("q4_0", peak=partial(_peak_preferring, 1))),
    ("of equal peaks, the negative", _writing("q4_0", peak=partial(_peak_preferring, -1))),
    (
        "the maximum, not the largest magnitude",
        _writing(*WRITERS, peak=lambda x: x.max(axis=1, keepdims=True)),
    ),
    ("codes from the float16 scale", _writing(*_Q8_Q4, divide=lambda x, s: x * (1 / in_half(s)))),
    ("the scale is narrowed by truncation", _writing(*_Q8_Q4, store=_truncated_half)),
    (_FLUSHED_HALF, _writing(*_Q8_Q4, store=_flushed_half)),
    ("the scale saturates", _writing(*_Q8_Q4, store=lambda s: half_bytes(s.clip(-65504, 65504)))),
    (
        f"{LOGARITHM}: the exponent's bits, not a rounded log2",
        _writing("mxfp4", scale=partial(_mxfp4_scale_by, np.floor)),
    ),
    ("log2 is rounded to nearest", _writing("mxfp4", scale=partial(_mxfp4_scale_by, np.rint))),
    ("log2 is rounded up", _writing("mxfp4", scale=partial(_mxfp4_scale_by, np.ceil))),
    (_NEIGHBOURS, _writing(*_FOUR_BIT, pack=lambda codes: codes[:, ::2] | codes[:, 1::2] << 4)),
    (_SWAPPED, _writing(*_FOUR_BIT, pack=lambda codes: pack_4bit(np.roll(codes, 16, axis=1)))),
]
MISREADINGS: list[Variant] = [  # matmul_gguf can make these mistakes too
    ("the high nibbles' scale, d / 16, underflows in float16", _scale_over_16_in_float16),
    (_FLUSHED_HALF, _reading(load=lambda scale: flushed(scale).astype(np.float32))),
    ("the scale's sign is ignored", _reading(load=lambda scale: np.abs(scale.astype(np.float32)))),
    (_NEIGHBOURS, _reading(nibbles=_interleaved_nibbles)),
    (_SWAPPED, _reading(nibbles=lambda data: np.concatenate([data >> 4, data & 15], axis=-1))),
    ("signed bytes read as unsigned", _reading(signed=lambda data: data)),
    ("the scale is not halved", _reading(power=lambda exponent: halved_power(exponent) * 2)),
    ("the last four groups' factors lose their top bits", _reading(pairs=_without_top_bits)),
    ("the codes' high bits are ignored", _reading(high_bits=np.zeros_like)),
    ("the groups' factors are ignored", _reading(factors=np.ones_like)),
    ("the first group's factor for all", _reading(factors=lambda f: f[:, :1] + 0 * f)),
    ("the minima are ignored", partial(_with_offsets_times, 0)),
    ("the minima have the wrong sign", partial(_with_offsets_times, -1)),
    ("the codes are not centred on zero", _uncentred),
    ("the table of levels is not used", _reading(nonlinear=lambda codes: codes.view("i1") - 8)),
    ("a byte's codes are read from its top down", _reading(narrow_codes=_highest_field_first)),
    ("the codes' high bit is inverted", _reading(high_bits=lambda bits: bits ^ 1)),
    ("the scale is not halved", _reading(float8=lambda scales: halved_float8(scales) * 2)),
    ("the first group's scale for all", _reading(float8=_first_float8_for_all)),
    ("flushed float8 subnormals", _reading(float8=_flushed_float8)),
]
DEQUANTIZE: list[Variant] = [  # e is mxfp4's exponent byte
    (FLUSHED, lambda data, format: flushed(decoded(data, format))),
    ("exponents 0 and 1 read as a zero scale", _reading(power=lambda e: flushed(halved_power(e)))),
    ("exponent 0 read as a zero scale", _reading(power=lambda e: halved_power(e) * (e > 0))),
    (
        "exponent 255 read as NaN",
        _reading(power=lambda e: np.where(e == 255, np.float32(np.nan), halved_power(e))),
    ),
    (
        "the scale 0x7F read as NaN",
        _reading(float8=lambda s: np.where(s == 0x7F, np.float32(np.nan), halved_float8(s))),
    ),
    ("a scale's unused top bit read as a sign", _reading(float8=_signed_float8)),
    *MISREADINGS,
]
