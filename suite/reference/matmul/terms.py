"""The sizes of the terms in a product's sums, and whether their order can matter.

A unit is a power of two that divides every term of a sum. If the terms' magnitudes total few enough
units, every partial sum is exact. `totals` holds those totals: abs(x) @ weights.magnitudes.T.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from suite.reference.gguf.reading import fields_of
from suite.reference.tolerance import LARGEST, is_power_of_two
from suite.tensor.types import Array, bits_of

LARGEST_HALF = 65504
LARGEST_CODE = 127
SHORT_BLOCK, LONG_BLOCK = 32, 256  # kernels quantize x in blocks of either length
# Each arithmetic holds any sum of up to so many units exactly. int8 adds its blocks in float32.
EXACT_COUNTS = {"float32": 2**24, "float16": 2**11, "int8": 2**24}
# The least and greatest unit that keep sums normal and finite. 2^±40 is a safe margin for float32.
# float16's greatest unit is 16, since 2^11 such units stay below 65504.
_UNITS = {"float32": (2.0**-40, 2.0**40), "float16": (2.0**-14, 16), "int8": (2.0**-40, 2.0**40)}


@dataclass(frozen=True)
class Weights:
    magnitudes: Array  # [N, K]: |scale * level| + |offset|, or more: see `Fields.magnitudes`
    units: Array  # [N]: each scale and offset of a row is a multiple of this power of two

    @classmethod
    def of(cls, data: Array, format: str, **steps: Any) -> Self:
        """`data` must not be empty. `steps` replace steps of the decoder, as in `fields_of`."""
        fields = fields_of(data, format, **steps)
        magnitudes = fields.magnitudes().reshape(len(data), -1).astype(np.float64)
        return cls(magnitudes, units_of(fields.factors_by_row(len(data))))


@dataclass(frozen=True)
class ActivationRows:
    """The matrix x. What follows from it alone is computed once, for all chunks of the weights."""

    x: Array

    @cached_property
    def units(self) -> Array:
        return units_of(self.x)[:, None]

    @cached_property
    def lost_in_long_blocks(self) -> Array:
        """Each element's error when x is quantized to int8 in the longest legal blocks."""
        scales = int8_scales(self.x, LONG_BLOCK)
        return np.asarray(np.abs(self.x - np.nan_to_num(np.rint(self.x / scales)) * scales))

    @cached_property
    def is_kept_by_int8(self) -> Array:
        """Which rows are exact as int8 in short blocks, each with a float16 scale and sum of x."""
        blocks = self.x.reshape(len(self.x), -1, SHORT_BLOCK)  # [row, block, element]
        scales, sums = np.abs(blocks).max(axis=2) / LARGEST_CODE, blocks.sum(axis=2)
        codes = blocks / scales[..., None]
        has_whole_codes = (codes == np.rint(codes)).all(axis=2)
        has_exact_scale = is_power_of_two(scales) & (scales >= 2.0**-14) & (scales <= LARGEST_HALF)
        is_exact = has_whole_codes & has_exact_scale & (sums.astype(np.float16) == sums)
        return np.asarray((is_exact | (scales == 0)).all(axis=1, keepdims=True))

    @np.errstate(all="ignore")
    def is_order_free(self, weights: Weights, totals: Array, arithmetic: str) -> Array:
        """Which outputs are exact in every order of summation, as [row, column]."""
        is_exact = np.ones(totals.shape, bool)
        if arithmetic == "int8":
            is_exact &= self.is_kept_by_int8
            if not is_exact.any():
                return is_exact
            # A kernel may choose long blocks, whose rounding can enlarge x and so the totals.
            totals = totals + self.lost_in_long_blocks @ weights.magnitudes.T
        least_unit, greatest_unit = _UNITS[arithmetic]  # these avoid underflow and overflow
        term_units = self.units * weights.units
        for units in (self.units, weights.units, term_units):
            is_exact &= (units >= least_unit) & (units <= greatest_unit)
        return np.asarray(is_exact & (totals <= EXACT_COUNTS[arithmetic] * term_units))


def is_order_free(x: Array, weights: Weights, totals: Array, arithmetic: str) -> Array:
    return ActivationRows(x).is_order_free(weights, totals, arithmetic)


def int8_scales(x: Array, length: int) -> Array:
    """Each element's scale when x is quantized in blocks. A row's last block may be short."""
    peaks = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[1], length), axis=1)
    return np.asarray((peaks / LARGEST_CODE).repeat(length, axis=1)[:, : x.shape[1]])


@np.errstate(invalid="ignore")
def units_of(values: Array) -> Array:
    """For each row of float32, the largest power of two that divides all. 1 for a row of zeros."""
    sizes = np.minimum(np.abs(values, dtype=np.float32), LARGEST)
    bits = bits_of(sizes)
    # `bits & (bits - 1)` clears the lowest set bit, which lowers the float by that bit's value.
    # A power of two, whose 23 fraction bits are all zero, is its own lowest bit.
    lowest_bits = np.where(bits & 0x7FFFFF, sizes - (bits & (bits - 1)).view(np.float32), sizes)
    lowest = np.where(lowest_bits > 0, lowest_bits, np.inf).min(axis=1, initial=np.inf)
    return np.where(np.isinf(lowest), 1.0, lowest.astype(np.float64))
