"""What hybrid_fully_connected would give if a block of K were lost."""

import numpy as np

from suite.reference.hybrid.functions import rescaled
from suite.reference.hybrid.operands import scales_and_bias
from suite.reference.layer import Call, Outcome, block_sums
from suite.reference.symm8.functions import quantize_symm8, rows_of
from suite.tensor.types import Array


def lost(outcome: Outcome, index: Array) -> Array:
    """See `Blocks.lost`. Only half of a block is removed: legal rounding may hide the rest."""
    given, weights = outcome.call.parameters, outcome.call.inputs["weights"]
    rows, row_of = np.unique(index // len(weights), return_inverse=True)
    column = index % len(weights)
    q, scales = quantize_symm8(rows_of(outcome.call.inputs["x"])[rows])
    parts = block_sums(q[row_of].astype(np.int32) * weights[column]).T
    weight_scales, bias = scales_and_bias(weights, given["weight_scale"], given.get("bias"))
    sums = parts.sum(axis=0) - parts / 2
    return rescaled(sums, scales[row_of], weight_scales[column], bias[column])


def idle(call: Call) -> Array:
    return np.asarray(block_sums(call.inputs["weights"].any(axis=0).astype(int)) == 0)
