"""What the rules accept from a GGUF product: an error bound, which is zero for exact sums."""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.arithmetic import row_chunks
from suite.reference.layer import Band, Outcome, Rules
from suite.reference.matmul import terms
from suite.reference.matmul.functions import CHUNK, without_zero_columns
from suite.reference.matmul.routes import Part, parts_at
from suite.reference.matmul.terms import LARGEST_CODE, ActivationRows, Weights
from suite.tensor.types import Array

_RULES = {"float32": tolerance.ORDER, "float16": tolerance.IN_FLOAT16, "int8": tolerance.IN_INT8}
_FURTHER_ROUNDINGS = 8  # of operands, scales and offsets, on top of one rounding for each term
_FLOAT32_ROUNDOFF, _FLOAT16_ROUNDOFF = 2.0**-24, 2.0**-11  # the relative error of one rounding


def products(outcome: Outcome, index: Array) -> Iterator[Band]:
    parameters, inputs = outcome.call.parameters, outcome.call.inputs
    if not inputs["x"].size:
        return  # a sum of no terms must be exactly 0
    expected = outcome.expected["y"].ravel()[index].astype(np.float64)
    for arithmetic in outcome.rules.arithmetics or [parameters.get("arithmetic", "float32")]:
        bounds = np.empty(index.size)
        for part in parts_at(inputs, index):
            bounds[part.places] = _of_part(part, parameters["format"], arithmetic, outcome.rules)
        overflows = ~np.isfinite(bounds)
        yield from tolerance.anything_or_nan(tolerance.OVERFLOW, overflows)
        yield Band(_RULES[arithmetic], expected - bounds, expected + bounds, ~overflows)


def _of_part(part: Part, format: str, arithmetic: str, rules: Rules) -> Array:
    x, data = part.x, part.data
    if x.any():  # to save time, drop the parts of K where x is 0, unless nothing would be left
        x, data = without_zero_columns(x, data, format)
    rows, chunks = ActivationRows(x), row_chunks(len(data), x.shape[1], CHUNK)
    bounds = [_bounds(rows, data[chunk], format, arithmetic, rules) for chunk in chunks]
    return np.asarray(np.hstack(bounds)[part.row_of, part.column_of])


def _bounds(rows: ActivationRows, data: Array, format: str, arithmetic: str, rules: Rules) -> Array:
    """How far each output may be off. Infinite where it is not judged."""
    weights, abs_x, is_nonzero = Weights.of(data, format), np.abs(rows.x), rows.x != 0
    abs_w = weights.magnitudes.T
    totals = abs_x @ abs_w  # Σ |x| * |w| for each output
    roundings = is_nonzero.sum(axis=1, keepdims=True) + _FURTHER_ROUNDINGS
    # An underflow errs by the least normal if it is flushed, or else by half the least subnormal.
    float_underflow = 2.0**-126 if rules.flushes_float32 else 2.0**-150
    half_underflow = 2.0**-14 if rules.flushes_float16 else 2.0**-25
    # An underflow in x is multiplied by |w|, one in w by |x|, and one in a partial sum by 1.
    underflow_gain = is_nonzero @ abs_w + abs_x.sum(axis=1, keepdims=True) + roundings

    if arithmetic == "float16":
        bounds = roundings * _FLOAT16_ROUNDOFF * totals + half_underflow * underflow_gain
    else:
        bounds = roundings * _FLOAT32_ROUNDOFF * totals
    if arithmetic == "int8":  # the kernel quantizes x, and is allowed two roundings to float16
        x_errors = _int8_errors(rows.x, half_underflow)
        bounds = np.maximum(bounds, x_errors @ abs_w + 2 * _FLOAT16_ROUNDOFF * totals)
    # A product of two scales may underflow before it is multiplied by two codes, each up to 2^7.
    bounds += float_underflow * 2**14 * underflow_gain
    if rules.flushes_float16:  # a weight whose float16 scale is subnormal may be lost altogether
        kept = Weights.of(data, format, load=tolerance.Mode(half=tolerance.flushed).load)
        bounds += abs_x @ (abs_w - kept.magnitudes.T)

    if (is_exact := rows.is_order_free(weights, totals, arithmetic)).any():
        # These sums are exact in any order. An int8 kernel may still round x, in blocks of 256.
        long_block_error = rows.lost_in_long_blocks @ abs_w if arithmetic == "int8" else 0
        bounds = np.where(is_exact, long_block_error, bounds)
    largest = terms.LARGEST_HALF if arithmetic == "float16" else tolerance.LARGEST
    is_judged = totals <= largest
    if rules.arithmetics:  # the implementation declared the type, so even an operand may not fit
        is_judged &= (abs_x.max(axis=1)[:, None] <= largest) & (abs_w.max(axis=0) <= largest)
    return np.where(is_judged, bounds, np.inf)


def _int8_errors(x: Array, half_underflow: float) -> Array:
    """How far quantizing to int8, with a float16 scale, may move each element of x."""
    rounding_errors = terms.int8_scales(x, terms.LONG_BLOCK) / 2 * (x != 0)  # zeros stay exact
    # A code multiplies the scale's underflow. At worst code * scale, at most 2 * |x|, is lost.
    return np.asarray(rounding_errors + np.minimum(LARGEST_CODE * half_underflow, 2 * np.abs(x)))
