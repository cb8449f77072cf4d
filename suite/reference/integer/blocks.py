"""What an integer product would give if a block of K were lost.

A convolution has blocks of channels for each tap of its kernel.
"""

import numpy as np

from suite.reference.integer.functions import Operands, operands_in
from suite.reference.integer.stages import multipliers_of, outputs_for
from suite.reference.integer.sums import taps
from suite.reference.layer import Call, Outcome, block_sums
from suite.tensor.types import Array


def lost(outcome: Outcome, index: Array) -> Array:
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    parts = block_sums(_terms_at(operands, index)).reshape(index.size, -1).T
    # With a float arithmetic only half is removed, since legal rounding may hide the rest.
    taken_off = parts // 2 if outcome.rules.arithmetics else parts
    sums = (parts.sum(axis=0) - taken_off).astype(np.int32)
    return outputs_for(sums, operands.parameters, channel=index % operands.shape[-1])


def idle(call: Call) -> Array:
    """Which blocks have no effect: their weights are 0 or meet only padding, or are scaled to 0."""
    operands = operands_in(call.inputs, call.parameters)
    given, weights = operands.parameters, operands.weights
    assert weights is not None
    is_live = multipliers_of(given).real > 2.0**-32  # a smaller one is 0 in fixed point
    is_used = (weights[is_live] != given.weight_zero_point).any(axis=0)
    if operands.window:
        meets_image = np.zeros(is_used.shape, bool)
        for tap, _, _ in taps(operands.x.shape, weights.shape, operands.window, operands.shape):
            meets_image[tap] = True
        is_used &= meets_image
    return np.asarray(block_sums(is_used.astype(int)).ravel() == 0)


def _terms_at(operands: Operands, index: Array) -> Array:
    """The products that make up the sums at these flat indices, shaped like a channel's weights."""
    x, weights, window, given = operands.x, operands.weights, operands.window, operands.parameters
    assert weights is not None
    pixel, channel = np.divmod(index, len(weights))
    steps = weights[channel].astype(np.int32) - given.weight_zero_point
    if window is None:
        rows = x.reshape(-1, x.shape[-1])[pixel]
        return np.asarray((rows.astype(np.int32) - given.src_zero_point) * steps)
    image, *corner = np.unravel_index(pixel, operands.shape[:-1])
    down, across = (
        corner[axis][:, None] * window.stride[axis]
        - window.padding[2 * axis]
        + np.arange(weights.shape[1 + axis]) * window.dilation[axis]
        for axis in range(2)
    )
    down, across = down[:, :, None], across[:, None, :]
    is_inside = (down >= 0) & (down < x.shape[1]) & (across >= 0) & (across < x.shape[2])
    group = channel // (len(weights) // window.groups)
    by_group = x.reshape(*x.shape[:-1], window.groups, -1)
    read = by_group[
        image[:, None, None], down * is_inside, across * is_inside, group[:, None, None]
    ]
    return np.asarray((read.astype(np.int32) - given.src_zero_point) * is_inside[..., None] * steps)
