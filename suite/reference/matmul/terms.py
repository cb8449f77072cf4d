"""The sizes of the terms in a product's sums, and whether their order can matter."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from suite.reference.gguf.operands import format_of
from suite.reference.gguf.reading import READERS
from suite.reference.tolerance import Mode
from suite.tensor.types import Array

LARGEST_HALF = 65504
LARGEST_CODE = 127
# Kernels quantize x in blocks of either length.
SHORT_BLOCK, LONG_BLOCK = 32, 256
# A unit is a power of two that divides every term of a sum. Each arithmetic holds any sum of up to
# so many units exactly.
EXACT_COUNTS = {"float32": 2**24, "float16": 2**11, "int8": 2**24}
# With units in this range, no partial sum overflows or is subnormal, whether scaled or not.
_UNITS = {"float32": (2.0**-40, 2.0**40), "float16": (2.0**-14, 16), "int8": (2.0**-40, 2.0**40)}


@dataclass(frozen=True)
class Weights:
    magnitudes: Array  # [N, K]: see Fields.magnitudes
    units: Array  # [N]: each scale and offset of a row is a multiple of this power of two

    @classmethod
    def of(cls, data: Array, format: str, mode: Mode | None = None) -> Self:
        """`data` must not be empty."""
        chosen = format_of(format)
        reader = replace(READERS[chosen.name], load=mode.load) if mode else READERS[chosen.name]
        fields = reader.fields(data.reshape(-1, chosen.nbytes))
        factors = [part for part in (fields.scales, fields.offsets) if part is not None]
        return cls(
            fields.magnitudes().reshape(len(data), -1).astype(np.float64),
            _units(np.hstack([part.reshape(len(data), -1) for part in factors])),
        )


@np.errstate(all="ignore")
def is_order_free(x: Array, weights: Weights, totals: Array, arithmetic: str) -> Array:
    """Which outputs are exact in every order of summation. `totals` is abs(x) @ magnitudes.T."""
    least, most = _UNITS[arithmetic]
    x_units = _units(x)[:, None]
    units = x_units * weights.units
    if arithmetic == "int8":
        totals = totals + lost_in_long_blocks(x) @ weights.magnitudes.T  # x may be rounded up
    free = totals <= EXACT_COUNTS[arithmetic] * units
    for unit in (x_units, weights.units, units):
        free &= (unit >= least) & (unit <= most)
    if arithmetic == "int8":
        free &= _is_kept_by_int8(x)[:, None]
    return np.asarray(free)


def block_peaks(x: Array, length: int) -> Array:
    """For each element, the largest magnitude in its block. A row's last block may be short."""
    peaks = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[1], length), axis=1)
    return np.asarray(peaks.repeat(length, axis=1)[:, : x.shape[1]])


def lost_in_long_blocks(x: Array) -> Array:
    """Each element's error when x is quantized to int8 in long blocks: the worst legal way."""
    scales = block_peaks(x, LONG_BLOCK) / LARGEST_CODE
    return np.asarray(np.abs(x - np.nan_to_num(np.rint(x / scales)) * scales))


def _is_kept_by_int8(x: Array) -> Array:
    """Which rows int8 holds exactly in short blocks, with scales and sums exact in float16."""
    blocks = x.reshape(len(x), -1, SHORT_BLOCK)
    scales, sums = np.abs(blocks).max(axis=2) / LARGEST_CODE, blocks.sum(axis=2)
    codes = blocks / scales[..., None]
    kept = (codes == np.rint(codes)).all(axis=2) & (sums.astype(np.float16) == sums)
    kept &= (np.frexp(scales)[0] == 0.5) & (scales >= 2.0**-14) & (scales <= LARGEST_HALF)
    return np.asarray((kept | (scales == 0)).all(axis=1))


def _units(values: Array) -> Array:
    """For each row of float32 values, the lowest bit that is set in any. 1 for a row of zeros."""
    fractions, exponents = np.frexp(np.nan_to_num(values.astype(np.float32)))
    whole = (fractions * 2**24).astype(np.int32)
    lowest_set_bit = whole & -whole
    bits = np.ldexp(lowest_set_bit.astype(np.float64), exponents - 24)
    lowest = bits.min(axis=1, where=bits > 0, initial=np.inf)
    return np.where(np.isinf(lowest), 1.0, lowest)
