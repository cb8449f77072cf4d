"""What the range layers may return. A `mode` is a legal way to flush or keep subnormals."""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.layer import Band, Outcome
from suite.reference.ranged.functions import bin_for, blocks_of, range_dequantize
from suite.reference.tolerance import Interval, Mode, band_through, fused, modes, quotient_interval
from suite.tensor.types import Array


def pairs(outcome: Outcome, index: Array) -> Iterator[Band]:
    blocks, block_of = blocks_of(outcome.call.inputs["x"]), index // 2  # a block has two outputs
    yield tolerance.point(tolerance.NAN, np.nan, np.isnan(blocks.max(axis=1))[block_of])
    if outcome.rules.flushes_float32:
        # Such a device compares all subnormals as zero, and may still pass one on unchanged.
        tiny = np.where(np.abs(blocks) < tolerance.SMALLEST_NORMAL, blocks, 0).astype(np.float32)
        low, high = tiny.min(axis=1, initial=0)[block_of], tiny.max(axis=1, initial=0)[block_of]
        is_tiny = tolerance.flushed(outcome.expected["pairs"].ravel()[index]) == 0
        yield Band(tolerance.FLUSHED, low, high, is_tiny)


def range_quantize_pairs(outcome: Outcome, index: Array) -> Iterator[Band]:
    """As for min_max, but a constant block may get any finite pair that restores its value."""
    is_restored = _constant_is_restored(outcome)[index // 2]
    yield from pairs(outcome, index)
    yield Band(tolerance.CONSTANT, -tolerance.LARGEST, tolerance.LARGEST, is_restored)


def codes(outcome: Outcome, index: Array) -> Iterator[Band]:
    x = outcome.call.inputs["x"]
    block = index // blocks_of(x).shape[1]
    low, high = outcome.returned["pairs"].reshape(-1, 2)[block].T
    x = x.ravel()[index]
    yield tolerance.anything(tolerance.NAN, np.isnan(x))
    yield tolerance.anything(tolerance.CONSTANT, _constant_is_restored(outcome)[block])
    for mode in modes(outcome.rules):
        width = mode.intermediate(mode.operand(high) - mode.operand(low))
        distance = mode.intermediate(mode.operand(x) - mode.operand(low))
        interval = quotient_interval(distance, width, outcome.rules)
        is_unusable = ~np.isfinite(width) | (width == 0)
        yield band_through(mode.rule_for(tolerance.DIVISION), bin_for, interval)
        yield tolerance.anything(mode.rule_for(tolerance.UNJUDGED), is_unusable)


def values(outcome: Outcome, index: Array) -> Iterator[Band]:
    q = outcome.call.inputs["q"]
    low, high = outcome.call.inputs["pairs"].reshape(-1, 2)[index // blocks_of(q).shape[1]].T
    q = q.ravel()[index].astype(np.float32)
    for mode in modes(outcome.rules):
        yield from _values(outcome, mode, q, low, high)


def _values(outcome: Outcome, mode: Mode, q: Array, low: Array, high: Array) -> Iterator[Band]:
    """The bands of q * ((high - low) / 255) + low, in every order, fused or not."""
    low = mode.operand(low)
    width = mode.intermediate(mode.operand(high) - low)

    def over_255(dividend: Array) -> Interval:
        return quotient_interval(dividend, 255, outcome.rules)

    def band(rule: str, quotients: Interval, factor: Array, fuse: bool) -> Band:
        def value_from(quotient: Array) -> Array:
            step = mode.intermediate(quotient)
            if fuse:
                return mode.result(fused(factor, step, low))
            return mode.result(mode.intermediate(factor * step) + low)

        return band_through(mode.rule_for(rule), value_from, quotients)

    # Neighbours share a block, so each run of equal widths is divided once.
    starts = np.flatnonzero(np.r_[True, width[1:] != width[:-1]])
    run_lengths = np.diff(starts, append=q.size)
    least, most = (end.repeat(run_lengths) for end in over_255(width[starts]))
    yield band(tolerance.DIVISION, (least, most), q, fuse=False)
    yield band(tolerance.FUSED, (least, most), q, fuse=True)
    fractions = over_255(q)
    yield band(tolerance.ASSOCIATION, fractions, width, fuse=False)
    yield band(tolerance.ASSOCIATION, fractions, width, fuse=True)
    products = over_255(mode.intermediate(q * width))
    yield band(tolerance.ASSOCIATION, products, np.ones_like(q), fuse=False)


def _constant_is_restored(outcome: Outcome) -> Array:
    """For each block, whether it is constant and the returned outputs dequantize to that."""
    low, high = outcome.expected["pairs"].reshape(-1, 2).T
    constant = low == high
    x, q = blocks_of(outcome.call.inputs["x"])[constant], blocks_of(outcome.returned["q"])[constant]
    returned = outcome.returned["pairs"].reshape(-1, 2)[constant]
    restored = range_dequantize(q[:, None, None], returned)[:, 0, 0]  # a block needs three axes
    # The reference gives an all-NaN block (0, 0). Any pair passes there, unless min > max.
    is_reversed = np.isnan(x).all(axis=1) & (returned[:, 0] > returned[:, 1])
    is_restored = np.zeros_like(constant)
    is_restored[constant] = ((restored == x) | np.isnan(x)).all(axis=1) & ~is_reversed
    return np.asarray(is_restored)
