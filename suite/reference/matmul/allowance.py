"""What the rules accept from matmul_gguf: an error bound, which is zero for exact sums."""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.layer import Band, Outcome, Rules
from suite.reference.matmul.functions import chunks, rows_of, without_idle_runs
from suite.reference.matmul.terms import (
    LARGEST_CODE,
    LARGEST_HALF,
    LONG_BLOCK,
    Weights,
    block_peaks,
    is_order_free,
    lost_in_long_blocks,
)
from suite.tensor.types import Array

_RULES = {"float32": tolerance.ORDER, "float16": tolerance.IN_FLOAT16, "int8": tolerance.IN_INT8}
# Operands, scales and offsets are rounded too, besides the additions of the sum.
_FURTHER_ROUNDINGS = 8
# A float32 scale that underflows may still be multiplied by a code of x and one of a weight.
_LARGEST_CODE_PRODUCT = 2**14


def products(outcome: Outcome, index: Array) -> Iterator[Band]:
    given, data = outcome.call.parameters, outcome.call.inputs["data"]
    rows, row_of = np.unique(index // len(data), return_inverse=True)
    columns, column_of = np.unique(index % len(data), return_inverse=True)
    x, format = rows_of(outcome.call.inputs["x"])[rows], given["format"]
    if not x.size:
        return  # a sum of no terms must be exactly 0
    data = data[columns]
    if x.any():  # an x of zeros could lose every column, and `_bounds` needs some
        x, data = without_idle_runs(x, data, format)
    expected = outcome.expected["y"].ravel()[index].astype(np.float64)
    for arithmetic in outcome.rules.arithmetics or [given.get("arithmetic", "float32")]:
        parts = (data[chunk] for chunk in chunks(columns.size, x.shape[1]))
        by_part = [_bounds(x, part, format, arithmetic, outcome.rules) for part in parts]
        bounds = np.hstack(by_part)[row_of, column_of]
        unjudged = ~np.isfinite(bounds)
        yield tolerance.anything(tolerance.OVERFLOW, unjudged)
        yield tolerance.point(tolerance.OVERFLOW, np.nan, unjudged)
        yield Band(_RULES[arithmetic], expected - bounds, expected + bounds, ~unjudged)


def _bounds(x: Array, data: Array, format: str, arithmetic: str, rules: Rules) -> Array:
    """How far each output may be off. Infinite where it is not judged."""
    weights, sizes, is_term = Weights.of(data, format), np.abs(x), x != 0
    magnitudes = weights.magnitudes.T
    totals = sizes @ magnitudes
    roundings = is_term.sum(axis=1, keepdims=True) + _FURTHER_ROUNDINGS
    # The output's error if every operand and every partial sum were off by 1. Underflow scales it.
    exposure = is_term @ magnitudes + sizes.sum(axis=1, keepdims=True) + roundings
    # An underflow errs by the least normal if it is flushed, or else by half the least subnormal.
    float_underflow = 2.0**-126 if rules.flushes_float32 else 2.0**-150
    half_underflow = 2.0**-14 if rules.flushes_float16 else 2.0**-25

    # A rounding's relative error is at most 2^-24 in float32, and 2^-11 in float16.
    bounds = roundings * 2.0**-24 * totals
    if arithmetic == "float16":
        bounds = roundings * 2.0**-11 * totals + half_underflow * exposure
    elif arithmetic == "int8":
        # Quantizing x errs by half its scale, except at zeros, which are exact.
        errors = block_peaks(x, LONG_BLOCK) / LARGEST_CODE / 2 * is_term
        # That scale is kept in float16, where it may be subnormal.
        errors += np.minimum(LARGEST_CODE * half_underflow, 2 * sizes)
        bounds = np.maximum(bounds, errors @ magnitudes + 2.0**-10 * totals)
    bounds += float_underflow * _LARGEST_CODE_PRODUCT * exposure
    if rules.flushes_float16:
        # A weight whose float16 scale is subnormal may be lost altogether.
        kept = Weights.of(data, format, tolerance.Mode(half=tolerance.flushed))
        bounds += sizes @ (magnitudes - kept.magnitudes.T)

    if (is_exact := is_order_free(x, weights, totals, arithmetic)).any():
        # Every sum is exact. All that may differ is x, if it is quantized in longer blocks.
        x_error = lost_in_long_blocks(x) @ magnitudes if arithmetic == "int8" else 0
        bounds = np.where(is_exact, x_error, bounds)
    largest = LARGEST_HALF if arithmetic == "float16" else tolerance.LARGEST
    is_judged = totals <= largest
    if rules.arithmetics:
        # A case that asks for int8 may hold operands beyond a declared float16.
        is_judged &= (sizes.max(axis=1, keepdims=True) <= largest) & (
            magnitudes.max(axis=0) <= largest
        )
    return np.where(is_judged, bounds, np.inf)
