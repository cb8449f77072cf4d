"""What the rules accept from matmul_gguf: an error bound, which is zero for exact sums."""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.arithmetic import row_chunks
from suite.reference.layer import Band, Outcome, Rules
from suite.reference.matmul import terms
from suite.reference.matmul.functions import CHUNK, rows_of, without_zero_columns
from suite.reference.matmul.terms import LARGEST_CODE, ActivationRows, Weights
from suite.tensor.types import Array

_RULES = {"float32": tolerance.ORDER, "float16": tolerance.IN_FLOAT16, "int8": tolerance.IN_INT8}
# An allowance for rounding operands, scales and offsets, on top of one rounding for each term.
_FURTHER_ROUNDINGS = 8
# The error of an underflowed scale is multiplied by two codes, each of up to 2^7.
_LARGEST_CODE_PRODUCT = 2**14


def products(outcome: Outcome, index: Array) -> Iterator[Band]:
    parameters, data = outcome.call.parameters, outcome.call.inputs["data"]
    rows, row_of = np.unique(index // len(data), return_inverse=True)
    columns, column_of = np.unique(index % len(data), return_inverse=True)
    x, format = rows_of(outcome.call.inputs["x"])[rows], parameters["format"]
    if not x.size:
        return  # a sum of no terms must be exactly 0
    data = data[columns]
    if x.any():  # if x is all zeros, no column of K would be left for `_bounds`
        x, data = without_zero_columns(x, data, format)
    expected = outcome.expected["y"].ravel()[index].astype(np.float64)
    activations = ActivationRows(x)
    for arithmetic in outcome.rules.arithmetics or [parameters.get("arithmetic", "float32")]:
        parts = (data[chunk] for chunk in row_chunks(columns.size, x.shape[1], CHUNK))
        by_part = [_bounds(activations, part, format, arithmetic, outcome.rules) for part in parts]
        bounds = np.hstack(by_part)[row_of, column_of]
        unjudged = ~np.isfinite(bounds)
        yield from tolerance.anything_or_nan(tolerance.OVERFLOW, unjudged)
        yield Band(_RULES[arithmetic], expected - bounds, expected + bounds, ~unjudged)


def _bounds(rows: ActivationRows, data: Array, format: str, arithmetic: str, rules: Rules) -> Array:
    """How far each output may be off. Infinite where it is not judged."""
    weights, abs_x, is_term = Weights.of(data, format), np.abs(rows.x), rows.x != 0
    magnitudes = weights.magnitudes.T
    totals = abs_x @ magnitudes  # Σ |x| * |w| for each output
    roundings = is_term.sum(axis=1, keepdims=True) + _FURTHER_ROUNDINGS
    # The output's error if each operand and partial sum were off by 1: it multiplies an underflow.
    sensitivity = is_term @ magnitudes + abs_x.sum(axis=1, keepdims=True) + roundings
    # An underflow errs by the least normal if it is flushed, or else by half the least subnormal.
    float_underflow = 2.0**-126 if rules.flushes_float32 else 2.0**-150
    half_underflow = 2.0**-14 if rules.flushes_float16 else 2.0**-25

    # A rounding's relative error is at most 2^-24 in float32, and 2^-11 in float16.
    bounds = roundings * 2.0**-24 * totals
    if arithmetic == "float16":
        bounds = roundings * 2.0**-11 * totals + half_underflow * sensitivity
    elif arithmetic == "int8":
        # Quantizing x errs by half its scale, except at zeros, which are exact.
        errors = terms.int8_scales(rows.x, terms.LONG_BLOCK) / 2 * is_term
        # That scale may be a subnormal float16, whose error a code multiplies, up to 2 * |x|.
        errors += np.minimum(LARGEST_CODE * half_underflow, 2 * abs_x)
        # The last term, 2^-10 of the total, allows two roundings to float16.
        bounds = np.maximum(bounds, errors @ magnitudes + 2.0**-10 * totals)
    bounds += float_underflow * _LARGEST_CODE_PRODUCT * sensitivity
    if rules.flushes_float16:
        # A weight whose float16 scale is subnormal may be lost altogether.
        kept = Weights.of(data, format, load=tolerance.Mode(half=tolerance.flushed).load)
        bounds += abs_x @ (magnitudes - kept.magnitudes.T)

    if (is_exact := rows.is_order_free(weights, totals, arithmetic)).any():
        # Every sum is exact. Only x may differ, if it is quantized in blocks of 256 and not of 32.
        x_error = rows.lost_in_long_blocks @ magnitudes if arithmetic == "int8" else 0
        bounds = np.where(is_exact, x_error, bounds)
    largest = terms.LARGEST_HALF if arithmetic == "float16" else tolerance.LARGEST
    is_judged = totals <= largest
    if rules.arithmetics:  # the implementation declares its own arithmetics
        # A case that asks for int8 may hold operands beyond a declared float16.
        is_judged &= np.maximum(abs_x.max(axis=1)[:, None], magnitudes.max(axis=0)) <= largest
    return np.where(is_judged, bounds, np.inf)
