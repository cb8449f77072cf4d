"""What the rules accept from hybrid_fully_connected.

The layer does not return its row scales and codes. So the bands cover the results of all scales and
codes that the rules would permit. A `mode`'s functions each flush or keep subnormals:
`load` in an input, `operand` in a parameter, and `intermediate` in a result that is used again.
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
    row, column = np.divmod(index, len(weights))  # of each judged output
    # Each distinct row and column is computed once. `row_of` and `column_of` map outputs to them.
    distinct_rows, row_of = np.unique(row, return_inverse=True)
    distinct_columns, column_of = np.unique(column, return_inverse=True)
    weight_scales, biases = scales_and_bias(weights, given["weight_scale"], given.get("bias"))
    x = rows_of(outcome.call.inputs["x"])[distinct_rows]
    if distinct_columns.size < len(weights):  # if all are needed, this saves a copy
        weights = weights[distinct_columns]
    row_peaks = largest_magnitudes(x).astype(x.dtype)

    yield from tolerance.anything_or_nan(tolerance.NAN, np.isnan(x).any(axis=1)[row_of])
    yield from tolerance.anything_or_nan(tolerance.UNJUDGED, np.isinf(row_peaks)[row_of])
    # Most flushing modes give the same codes, so their sums are computed once.
    sums_by_codes: dict[bytes, Interval] = {}
    for mode in modes(rules):
        # Each pair of ends is the least and the greatest legal value.
        scale_ends = np.maximum(quotient_interval(mode.load(row_peaks), 127, rules), 0)
        divisors = scale_ends[0][:, None], scale_ends[1][:, None]
        quotient_ends = tolerance.quotient_hull(mode.load(x), divisors, rules)
        code_ends = np.stack([code_for(end) for end in quotient_ends]).astype(np.int8)
        if (key := code_ends.tobytes()) not in sums_by_codes:
            sums_by_codes[key] = _sum_interval(code_ends[0], code_ends[1], weights)
        sums = [end[row_of, column_of].astype(np.float32) for end in sums_by_codes[key]]
        scales = [mode.intermediate(end[row_of]) for end in scale_ends]
        weight_scale, bias = mode.operand(weight_scales[column]), mode.operand(biases[column])
        yield from _rescaled(mode, list(itertools.product(sums, scales)), weight_scale, bias)


def _sum_interval(least_codes: Array, greatest_codes: Array, weights: Array) -> Interval:
    """The least and greatest sums. Raising a code lowers a sum only under a negative weight."""
    base = exact_sums(least_codes, weights)
    varying = np.flatnonzero((least_codes != greatest_codes).any(axis=0))  # positions along K
    rises = greatest_codes[:, varying].astype(np.int16) - least_codes[:, varying]
    their_weights = weights.take(varying, axis=1)
    negative, positive = their_weights.clip(max=0), their_weights.clip(min=0)
    return base + exact_sums(rises, negative), base + exact_sums(rises, positive)


def _rescaled(mode: Mode, ends: list[Interval], weight_scale: Array, bias: Array) -> Iterator[Band]:
    """The bands of sum * (scale * weight_scale) + bias. `ends` has each extreme (sum, scale)."""
    # In each triple, the first factor is multiplied last.
    defined_order = [(total, scale, weight_scale) for total, scale in ends]
    scale_last = [(scale, total, weight_scale) for total, scale in ends]
    weight_scale_last = [(weight_scale, total, scale) for total, scale in ends]
    for factors, unfused_rule, fused_rule in (
        (defined_order, tolerance.DIVISION, tolerance.FUSED),  # divisions gave the scale and codes
        (scale_last, tolerance.ASSOCIATION, tolerance.ASSOCIATION),
        (weight_scale_last, tolerance.ASSOCIATION, tolerance.ASSOCIATION),
    ):
        pairs = [(a, mode.intermediate(b * c)) for a, b, c in factors]  # for a * (b * c) + bias
        unfused_ends = hull(mode.result(mode.intermediate(a * bc) + bias) for a, bc in pairs)
        yield Band(mode.rule_for(unfused_rule), *unfused_ends)
        fused_ends = hull(mode.result(fused(a, bc, bias)) for a, bc in pairs)
        yield Band(mode.rule_for(fused_rule), *fused_ends)
