"""What the rules accept from hybrid_fully_connected.

The layer does not return its row scales and codes. So the bands cover the results of all scales and
codes that the rules would permit. A `mode` is a legal way to flush or keep subnormals.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.hybrid.functions import exact_sums
from suite.reference.hybrid.operands import scales_and_bias
from suite.reference.layer import Band, Outcome
from suite.reference.symm8.functions import code_for, largest_magnitudes, rows_of
from suite.reference.tolerance import Interval, Mode, fused, hull, modes, quotient_interval
from suite.tensor.types import Array


def products(outcome: Outcome, index: Array) -> Iterator[Band]:
    given, weights, rules = outcome.call.parameters, outcome.call.inputs["weights"], outcome.rules
    rows, row_of = np.unique(index // len(weights), return_inverse=True)
    columns, column_of = np.unique(index % len(weights), return_inverse=True)
    weight_scales, biases = scales_and_bias(weights, given["weight_scale"], given.get("bias"))
    weight_scale, bias = weight_scales[index % len(weights)], biases[index % len(weights)]
    x = rows_of(outcome.call.inputs["x"])[rows]
    weights = weights[columns] if columns.size < len(weights) else weights
    row_peaks = largest_magnitudes(x).astype(x.dtype)

    yield from tolerance.anything_or_nan(tolerance.NAN, np.isnan(x).any(axis=1)[row_of])
    yield from tolerance.anything_or_nan(tolerance.UNJUDGED, np.isinf(row_peaks)[row_of])
    # Most flushing modes give the same codes, so their sums are computed once.
    sums_by_codes: dict[bytes, Interval] = {}
    for mode in modes(rules):
        # The least and greatest legal scale of each row, and the codes that those may give.
        low, high = np.maximum(quotient_interval(mode.load(row_peaks), 127, rules), 0)
        quotients = tolerance.quotient_hull(mode.load(x), (low[:, None], high[:, None]), rules)
        codes = np.stack([code_for(end) for end in quotients]).astype(np.int8)
        if (key := codes.tobytes()) not in sums_by_codes:
            sums_by_codes[key] = _sum_interval(codes[0], codes[1], weights)
        sums = [end[row_of, column_of].astype(np.float32) for end in sums_by_codes[key]]
        scales = [mode.intermediate(end[row_of]) for end in (low, high)]
        yield from _rescaled(mode, sums, scales, mode.operand(weight_scale), mode.operand(bias))


def _sum_interval(low: Array, high: Array, weights: Array) -> Interval:
    """The least and greatest sums, where each code may be anything from `low` to `high`."""
    base = exact_sums(low, weights)
    doubtful = np.flatnonzero((low != high).any(axis=0))
    spread = high[:, doubtful].astype(np.int16) - low[:, doubtful]
    part = weights.take(doubtful, axis=1)
    return base + exact_sums(spread, part.clip(max=0)), base + exact_sums(spread, part.clip(min=0))


def _rescaled(
    mode: Mode, sums: list[Array], scales: list[Array], weight_scale: Array, bias: Array
) -> Iterator[Band]:
    """The bands of sum * scale * weight_scale + bias, in every order, fused or not."""

    def result(last_at: int, fuse: bool, factors: list[Array]) -> Array:
        last = factors.pop(last_at)  # 0 is the sum, which the definition multiplies in last
        inner = mode.intermediate(factors[0] * factors[1])
        if fuse:
            return mode.result(fused(last, inner, bias))
        return mode.result(mode.intermediate(last * inner) + bias)

    for last_at, fuse in itertools.product(range(3), (False, True)):
        # Unfused and in the defined order, only the division that gave the scale can differ.
        defined_order_rule = tolerance.FUSED if fuse else tolerance.DIVISION
        rule = tolerance.ASSOCIATION if last_at else defined_order_rule
        corners = itertools.product(sums, scales)  # the least and greatest of each
        ends = hull(result(last_at, fuse, [*corner, weight_scale]) for corner in corners)
        yield Band(mode.rule_for(rule), *ends)
