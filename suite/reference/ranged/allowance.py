"""What the range layers may return. A `mode`'s functions each flush or keep subnormals."""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.layer import Band, Outcome
from suite.reference.ranged.functions import bin_for, blocks_of, range_dequantize
from suite.reference.tolerance import Mode, band_through, fused, hull, modes, quotient_interval
from suite.tensor.types import Array


def pairs(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands for each block's (min, max). A block that holds a NaN may give NaN."""
    blocks, block_of = blocks_of(outcome.call.inputs["x"]), index // 2  # two outputs per block
    yield tolerance.point(tolerance.NAN, np.nan, np.isnan(blocks.max(axis=1))[block_of])
    if outcome.rules.flushes_float32:
        # Subnormals then compare as 0, so a min or max near 0 may be any subnormal of its block.
        is_near_zero = tolerance.flushed(outcome.expected["pairs"].ravel()[index]) == 0
        is_subnormal = np.abs(blocks) < tolerance.SMALLEST_NORMAL
        subnormals = np.where(is_subnormal, blocks, 0).astype(np.float32)
        least, greatest = subnormals.min(axis=1, initial=0), subnormals.max(axis=1, initial=0)
        yield Band(tolerance.FLUSHED, least[block_of], greatest[block_of], where=is_near_zero)


def range_quantize_pairs(outcome: Outcome, index: Array) -> Iterator[Band]:
    """As for min_max, but a constant block may get any finite pair that restores its value."""
    is_restored = _constant_is_restored(outcome)[index // 2]
    yield from pairs(outcome, index)
    yield Band(tolerance.CONSTANT, -tolerance.LARGEST, tolerance.LARGEST, is_restored)


def codes(outcome: Outcome, index: Array) -> Iterator[Band]:
    """A code may be the bin of any legal (x - low) / (high - low), with the returned pair."""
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
    """The bands of q * ((high - low) / 255) + low, in every order, fused or not."""
    block = index // blocks_of(outcome.call.inputs["q"]).shape[1]
    lows, highs = outcome.call.inputs["pairs"].reshape(-1, 2).T
    q = outcome.call.inputs["q"].ravel()[index].astype(np.float32)
    distinct, place = np.unique(block, return_inverse=True)  # so each width is computed once
    # `fractions`, `steps` and `products` are intervals: the least and greatest legal quotient.
    fractions = quotient_interval(q, 255, outcome.rules)
    for mode in modes(outcome.rules):
        widths = mode.intermediate(mode.operand(highs[distinct]) - mode.operand(lows[distinct]))
        width, low = widths[place], mode.operand(lows[block])
        steps = [end[place] for end in quotient_interval(widths, 255, outcome.rules)]
        products = quotient_interval(mode.intermediate(q * width), 255, outcome.rules)
        for rule, formula, interval, factor in (
            (tolerance.DIVISION, _unfused, steps, q),  # (width / 255) * q + low
            (tolerance.FUSED, _fused, steps, q),
            (tolerance.ASSOCIATION, _unfused, fractions, width),  # (q / 255) * width + low
            (tolerance.ASSOCIATION, _fused, fractions, width),
            (tolerance.ASSOCIATION, _unfused, products, np.ones_like(q)),  # q * width / 255 + low
        ):
            ends = hull(formula(mode, mode.intermediate(end), factor, low) for end in interval)
            yield Band(mode.rule_for(rule), *ends)


def _unfused(mode: Mode, a: Array, b: Array, c: Array) -> Array:  # a * b + c, rounded twice
    return mode.result(mode.intermediate(a * b) + c).astype(np.float64)


def _fused(mode: Mode, a: Array, b: Array, c: Array) -> Array:
    return mode.result(fused(a, b, c)).astype(np.float64)


def _constant_is_restored(outcome: Outcome) -> Array:
    """For each block, whether it is constant and the returned outputs restore that constant."""
    low, high = outcome.expected["pairs"].reshape(-1, 2).T
    constant = np.flatnonzero(low == high)  # blocks' indices; an all-NaN block's pair is (0, 0)
    x, q = blocks_of(outcome.call.inputs["x"])[constant], blocks_of(outcome.returned["q"])[constant]
    pairs = outcome.returned["pairs"].reshape(-1, 2)[constant]
    restored = range_dequantize(q[:, None, None], pairs)[:, 0, 0]  # it takes [block, 1, 1, element]
    matches = ((restored == x) | np.isnan(x)).all(axis=1)
    # Any pair matches an all-NaN block, but a pair with min > max is refused.
    has_inverted_pair = np.isnan(x).all(axis=1) & (pairs[:, 0] > pairs[:, 1])
    is_restored = np.zeros(low.size, bool)
    is_restored[constant] = matches & ~has_inverted_pair
    return is_restored
