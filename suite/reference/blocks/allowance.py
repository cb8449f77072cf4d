"""What the rules accept from matmul_blocks: an error bound, which is zero for exact sums.

The bias counts as one more term, whose x is 1.
"""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.blocks import int8
from suite.reference.blocks.functions import BlockWeights, weights_in
from suite.reference.blocks.operands import INT8_ARITHMETICS, Parameters
from suite.reference.layer import Band, Outcome, Rules
from suite.reference.matmul.routes import rows_of
from suite.reference.matmul.terms import LARGEST_HALF, Weights, is_order_free, units_of
from suite.tensor.types import BFLOAT16, FLOAT16, Array

_RULES = {
    "float32": tolerance.ORDER,
    "float16": tolerance.IN_FLOAT16,
    "bfloat16": tolerance.IN_BFLOAT16,
    **dict.fromkeys(INT8_ARITHMETICS, tolerance.IN_INT8),
}
_FURTHER_ROUNDINGS = 8  # of operands, scales and offsets, on top of one rounding for each term
_BFLOAT16_ERROR = 4 * 2.0**-8  # x, the scale, a weight and its offset are each rounded
# With a zero point, an x of 0 has a code too, whose products cancel only in the end.
_ZERO_POINT_ERROR = 32 * 2.0**-24
_LEAST_NORMAL_HALF = 2.0**-14


def products(outcome: Outcome, index: Array) -> Iterator[Band]:
    weights = weights_in({**outcome.call.inputs, **outcome.call.parameters})
    dtype, rules = outcome.call.inputs["x"].dtype, outcome.rules
    # Each distinct row and column of y is bounded once.
    rows, row_of = np.unique(index // len(weights.codes), return_inverse=True)
    columns, column_of = np.unique(index % len(weights.codes), return_inverse=True)
    x, weights = rows_of(outcome.call.inputs["x"])[rows], weights.of_rows(columns)
    if not x.size:
        return  # a sum of no terms must be exactly the bias
    exact = weights.times(x)[row_of, column_of]
    for arithmetic in rules.arithmetics or [weights.parameters.arithmetic]:
        bound = _Bound(x, weights.parameters.block_size, arithmetic, rules)
        by_chunk = [bound.of(weights.of_rows(chunk)) for chunk in weights.chunks()]
        bounds = np.hstack(by_chunk)[row_of, column_of]
        if dtype == FLOAT16 and rules.flushes_float16:
            bounds += _LEAST_NORMAL_HALF * (np.abs(exact) - bounds < _LEAST_NORMAL_HALF)
        overflows = ~np.isfinite(bounds)
        yield from tolerance.anything_or_nan(tolerance.OVERFLOW, overflows)
        low, high = ((exact + sign * bounds).astype(dtype).astype(np.float64) for sign in (-1, 1))
        yield Band(_RULES[arithmetic], low, high, ~overflows)


def has_exact_sums(x: Array, weights: BlockWeights) -> Array:
    """Which outputs have the same sum in every order, as [row, column]."""
    x, magnitudes = _with_bias(x, weights)
    return _is_order_free(x, magnitudes, weights.parameters, weights.parameters.arithmetic)


def _is_order_free(x: Array, magnitudes: Array, params: Parameters, arithmetic: str) -> Array:
    scales, totals = params.scales.astype(np.float32), np.abs(x) @ magnitudes.T
    factors = scales, scales * (params.zero_points % 1), params.offsets, params.bias[:, None]
    if arithmetic in INT8_ARITHMETICS:
        totals *= 2  # rounding to a longer group's step can double an element
    sums_in = "float16" if arithmetic == "float16" else "float32"
    return is_order_free(x, Weights(magnitudes, units_of(np.hstack(factors))), totals, sums_in)


class _Bound:
    """How far outputs may be off. What follows from x alone serves all chunks of the weights."""

    def __init__(self, x: Array, block_size: int, arithmetic: str, rules: Rules) -> None:
        self._x, self._arithmetic, self._rules = x, arithmetic, rules
        # An underflow errs by the least normal if flushed, or else by half the least subnormal.
        self._half_underflow = _LEAST_NORMAL_HALF if rules.flushes_float16 else 2.0**-25
        self._x_errors, self._is_x_exact = np.zeros(x.shape), np.ones((len(x), 1), bool)
        if arithmetic in INT8_ARITHMETICS:
            self._x_errors, self._is_x_exact = int8.errors(
                x, block_size, arithmetic, self._half_underflow
            )
        if rules.flushes_float16:
            self._x_errors += np.abs(x) * (np.abs(x) < _LEAST_NORMAL_HALF)

    def of(self, weights: BlockWeights) -> Array:
        """The bounds as [row, column]. Infinite where an output is not judged."""
        x, magnitudes = _with_bias(self._x, weights)
        totals, of_codes = np.abs(x) @ magnitudes.T, magnitudes[:, :-1]
        is_exact = self._is_x_exact & _is_order_free(
            x, magnitudes, weights.parameters, self._arithmetic
        )
        if self._arithmetic == "bfloat16":
            is_exact &= _fit_bfloat16(x)[:, None] & _weights_fit_bfloat16(weights)
        elif self._arithmetic == "int8_rows":  # a step with a zero point is seldom exact
            is_exact &= ~self._x.any(axis=1, keepdims=True)
        bounds = np.where(is_exact, 0, self._rounding(x, magnitudes, totals))
        bounds += self._x_errors @ of_codes.T
        if self._rules.flushes_float16 or self._arithmetic == "float16":
            bounds += np.abs(self._x) @ (of_codes * self._underflow_share(weights)).T
        largest = LARGEST_HALF if self._arithmetic == "float16" else tolerance.LARGEST
        is_judged = totals <= largest
        if self._rules.arithmetics:  # the type was declared, so even an operand may not fit
            is_judged &= (np.abs(x).max(axis=1)[:, None] <= largest) & (
                magnitudes.max(1) <= largest
            )
        return np.where(is_judged, bounds, np.inf)

    def _underflow_share(self, weights: BlockWeights) -> Array:
        """The share of each weight that is lost if its scale is a subnormal float16."""
        scales = np.abs(weights.parameters.scales.astype(np.float64))
        shares = np.where(scales < _LEAST_NORMAL_HALF, self._half_underflow / scales, 0)
        return weights.for_each_code(np.minimum(shares, 1))

    def _rounding(self, x: Array, magnitudes: Array, totals: Array) -> Array:
        abs_x, is_term = np.abs(x), x != 0
        roundings = is_term.sum(axis=1, keepdims=True) + _FURTHER_ROUNDINGS
        # An underflow in x is multiplied by |w|, one in w by |x|, and one in a partial sum by 1.
        gain = is_term @ magnitudes.T + abs_x.sum(axis=1, keepdims=True) + roundings
        if self._arithmetic == "float16":
            return np.asarray(roundings * 2.0**-11 * totals + self._half_underflow * gain)
        bounds = roundings * 2.0**-24 * totals
        if self._arithmetic == "bfloat16":
            bounds += _BFLOAT16_ERROR * totals
        elif self._arithmetic == "int8_rows":
            peaks = abs_x[:, :-1].max(axis=1, keepdims=True)
            bounds += _ZERO_POINT_ERROR * peaks * magnitudes[:, :-1].sum(axis=1)
        # A product of two scales may underflow before it is multiplied by two codes of 8 bits.
        return np.asarray(
            bounds + (2.0**-126 if self._rules.flushes_float32 else 2.0**-150) * 2**16 * gain
        )


def _with_bias(x: Array, weights: BlockWeights) -> tuple[Array, Array]:
    """x and the weights' magnitudes, each with a last column for the bias."""
    bias = np.abs(weights.parameters.bias)[:, None]
    return np.hstack([x, np.full((len(x), 1), float(bias.any()))]), np.hstack(
        [weights.magnitudes(), bias]
    )


def _weights_fit_bfloat16(weights: BlockWeights) -> Array:
    """For each row, whether its weights and all that they are made of are exact as bfloat16."""
    params = weights.parameters
    unshifted = weights.values() - weights.for_each_code(params.offsets)
    parts = weights.values(), unshifted, params.scales, params.zero_points, params.offsets
    return _fit_bfloat16(np.hstack([*parts, params.bias[:, None]]))


def _fit_bfloat16(rows: Array) -> Array:
    return np.asarray((rows.astype(BFLOAT16) == rows).all(axis=1))
