"""Known wrong ways to sum a layer's products, and what losing a block of K would give."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from suite.reference.integer.functions import Operands, operands_in, taps
from suite.reference.integer.operands import Window
from suite.reference.integer.stages import multipliers_of, outputs_for
from suite.reference.layer import Call, Outcome, block_sums
from suite.reference.mistakes import MOST_PRODUCTS, TAIL_LEFT_OUT, require_applicable
from suite.tensor.types import INT8, INT16, Array, code_range

Sums: TypeAlias = Callable[[Operands], Array]  # gives the sums without the bias

SATURATING_PAIRS = "pairs of products saturate at 16 bits"


def _weights(operands: Operands) -> Array:
    assert operands.weights is not None
    return operands.weights


def _x_codes(operands: Operands, pixel: Array, group: Array) -> Array:
    """The int32 codes of x that the sums of these output pixels and groups of channels read."""
    # The result is [..., K], or [..., KH, KW, C / groups]. Padding holds the zero point.
    x, window = operands.x, operands.window
    if window is None:
        return x.reshape(-1, x.shape[-1])[pixel].astype(np.int32)
    image, row, column = np.unravel_index(pixel[..., None, None], operands.shape[:-1])
    tap_row, tap_column = np.indices(_weights(operands).shape[1:3])
    # The position in x that each tap reads. `padding` is (top, bottom, left, right).
    x_row = row * window.stride[0] + tap_row * window.dilation[0] - window.padding[0]
    x_column = column * window.stride[1] + tap_column * window.dilation[1] - window.padding[2]
    is_inside = (x_row >= 0) & (x_row < x.shape[1]) & (x_column >= 0) & (x_column < x.shape[2])
    by_group = x.reshape(*x.shape[:-1], window.groups, -1)
    x_row, x_column = np.where(is_inside, (x_row, x_column), 0)  # any index will do for padding
    read = by_group[image, x_row, x_column, group[..., None, None]]
    return np.where(is_inside[..., None], read, operands.parameters.src_zero_point).astype(np.int32)


def _terms(operands: Operands) -> tuple[Array, Array]:
    """Each sum's codes: x as [pixels, groups, 1, terms], weights as [groups, outputs, terms]."""
    weights, pixels = _weights(operands), math.prod(operands.shape[:-1])
    require_applicable(pixels * weights.size <= MOST_PRODUCTS)
    groups, terms = (operands.window or Window()).groups, weights[0].size
    x = _x_codes(operands, np.arange(pixels)[:, None], np.arange(groups))
    return x.reshape(-1, groups, 1, terms), weights.reshape(groups, -1, terms).astype(np.int32)


def _right_sums_plus(operands: Operands, errors: Array) -> Array:
    """The right sums plus `errors`, which are summed along their last axis first."""
    return np.asarray(operands.sums + errors.sum(-1).reshape(operands.shape), np.int32)


def _pairs(products: Array, distance: int) -> Array:
    """Adds the products in pairs, `distance` apart. For 2 those are (0, 2), (1, 3), (4, 6)..."""
    spare = -products.shape[-1] % (2 * distance)  # zeros that fill the last group of pairs
    padded = np.pad(products, [(0, 0)] * 3 + [(0, spare)])
    halves = padded.reshape(*products.shape[:-1], -1, 2, distance)
    return np.asarray((halves[..., 0, :] + halves[..., 1, :]).reshape(*products.shape[:-1], -1))


def saturating_pairs(operands: Operands, is_nchw: bool = False) -> Array:
    """As x86's pmaddubsw, which multiplies uint8 by int8 and saturates each pair's sum."""
    types = {operands.x.dtype, _weights(operands).dtype}
    require_applicable(INT8 in types)
    x, weights = _terms(operands)
    products = (x + 128 if types == {INT8} else x) * weights  # one side must be unsigned
    if is_nchw:  # reorders the terms from [tap, channel] to [channel, tap] before pairing
        by_tap = products.reshape(*products.shape[:-1], -1, _weights(operands).shape[-1])
        products = by_tap.swapaxes(-1, -2).reshape(products.shape)
    pairs = _pairs(products, 1)
    return _right_sums_plus(operands, pairs.clip(*code_range(INT16)) - pairs)  # only the error


def _wrapping_pairs(operands: Operands, distance: int) -> Array:
    """Adds products `distance` apart in int16, which wraps only if all four codes are -128."""
    require_applicable(operands.x.dtype == _weights(operands).dtype == INT8)
    pairs = _pairs(np.multiply(*_terms(operands)), distance)
    return _right_sums_plus(operands, pairs.astype(np.int16) - pairs)


def _lowest_negated(operands: Operands) -> Array:
    """As x86's psignb trick, which moves the sign of x to the weight: -(-128) stays -128."""
    require_applicable(operands.x.dtype == _weights(operands).dtype == INT8)
    x, weights = _terms(operands)
    errors = np.where((x < 0) & (weights == -128), 256 * x, 0)  # it gives 128 * x for -128 * x
    return _right_sums_plus(operands, errors)


def _summed_in_float32(operands: Operands) -> Array:
    (x, weights), params = _terms(operands), operands.parameters
    products = (x - params.src_zero_point) * (weights - params.weight_zero_point)
    sums = np.cumsum(products, axis=-1, dtype=np.float32)[..., -1]  # adds in order, unlike sum
    return np.asarray(sums.astype(np.int32).reshape(operands.shape))


def _without_tail(lanes: int, operands: Operands) -> Array:
    weights = _weights(operands).copy()
    require_applicable(weights.shape[-1] > lanes)
    weights[..., weights.shape[-1] // lanes * lanes :] = operands.parameters.weight_zero_point
    return replace(operands, weights=weights).sums


def _zeroing(operands: Operands, **zeros: Any) -> Array:
    require_applicable(all(getattr(operands.parameters, name) != 0 for name in zeros))
    return replace(operands, parameters=replace(operands.parameters, **zeros)).sums


def _x_wrapping(operands: Operands) -> Array:
    params = operands.parameters
    x = (operands.x.astype(np.int16) - params.src_zero_point).astype(INT8)
    return replace(operands, x=x, parameters=replace(params, src_zero_point=0)).sums


def _weights_wrapping(operands: Operands) -> Array:
    params = operands.parameters
    weights = (_weights(operands).astype(np.int16) - params.weight_zero_point).astype(INT8)
    return replace(operands, weights=weights, parameters=replace(params, weight_zero_point=0)).sums


def _first_batch_for_all(operands: Operands) -> Array:
    batch_axes = operands.x.ndim - (3 if operands.window else 2)  # those before HWC, or [M, K]
    require_applicable(batch_axes > 0)
    return np.broadcast_to(operands.sums[(0,) * batch_axes], operands.shape)


def _with_weights(change: Callable[[Array], Array], operands: Operands) -> Array:
    return replace(operands, weights=change(_weights(operands))).sums


def _padded_with_code_zero(operands: Operands) -> Array:
    window = operands.window or Window()
    require_applicable(any(window.padding))
    require_applicable(max(window.padding) <= max(operands.shape[1:3]))  # or x's copy is huge
    x = np.pad(operands.x, [(0, 0), window.padding[:2], window.padding[2:], (0, 0)])
    return replace(operands, x=x, window=replace(window, padding=(0, 0, 0, 0))).sums


def _with_window(change: Callable[[Window], Window], operands: Operands) -> Array:
    changed = change(operands.window or Window())
    require_applicable(changed != operands.window)
    return replace(operands, window=changed).sums


def _sides_swapped(window: Window) -> Window:
    top, bottom, left, right = window.padding
    return replace(window, padding=(bottom, top, right, left))


def with_lost_blocks(outcome: Outcome, index: Array) -> Array:
    """The outputs at the flat `index` as [block, output], if each block of K in turn were lost."""
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    params, weights = operands.parameters, _weights(operands)
    pixel, channel = np.divmod(index, len(weights))
    channels_per_group = len(weights) // (operands.window or Window()).groups
    x = _x_codes(operands, pixel, channel // channels_per_group) - params.src_zero_point
    products = x * (weights[channel].astype(np.int32) - params.weight_zero_point)
    # `products` is [output, K], or [output, KH, KW, channel], where each tap has its own blocks.
    by_block = block_sums(products).reshape(index.size, -1).T  # [block, output]
    # The harness checks that these outputs would fail. A kernel that declares float arithmetic may
    # hide part of a loss in its legal rounding error, so as a margin only half is taken off.
    lost = by_block // 2 if outcome.rules.arithmetics else by_block
    return outputs_for((by_block.sum(axis=0) - lost).astype(np.int32), params, channel=channel)


def idle_blocks(call: Call) -> Array:
    """Which blocks have no effect: their weights are 0 or meet only padding, or are scaled to 0."""
    operands = operands_in(call.inputs, call.parameters)
    params, weights = operands.parameters, _weights(operands)
    has_multiplier = multipliers_of(params).real > 2.0**-32  # a smaller float is 0 in fixed point
    is_used = (weights[has_multiplier] != params.weight_zero_point).any(axis=0)  # for each term
    if operands.window:
        meets_image = np.zeros(is_used.shape, bool)
        for tap, _, _ in taps(operands.x.shape, weights.shape, operands.window, operands.shape):
            meets_image[tap] = True
        is_used &= meets_image
    return np.asarray(block_sums(is_used.astype(int)).ravel() == 0)


_OF_ANY_PRODUCT: list[tuple[str, Sums]] = [
    ("the zero point of x ignored", partial(_zeroing, src_zero_point=0)),
    ("the weights' zero point ignored", partial(_zeroing, weight_zero_point=0)),
    ("both zero points ignored", partial(_zeroing, src_zero_point=0, weight_zero_point=0)),
    ("x less its zero point wraps in int8", _x_wrapping),
    ("a weight less its zero point wraps in int8", _weights_wrapping),
    ("the first batch of x for all", _first_batch_for_all),
    (SATURATING_PAIRS, saturating_pairs),
    ("pairs of products wrap at 16 bits", partial(_wrapping_pairs, distance=1)),
    ("pairs of products wrap at 16 bits", partial(_wrapping_pairs, distance=8)),
    ("a weight of -128 keeps its sign when negated", _lowest_negated),
    ("sums wrap at 16 bits", lambda operands: operands.sums.astype(np.int16).astype(np.int32)),
    ("summed in float32", _summed_in_float32),
    *((TAIL_LEFT_OUT, partial(_without_tail, lanes)) for lanes in (4, 16, 32)),
]
_transposed: Sums = partial(_with_weights, lambda weights: weights.reshape(weights.shape[::-1]).T)
FULLY_CONNECTED = [*_OF_ANY_PRODUCT, ("weights read as [K, N]", _transposed)]
CONVOLUTION: list[tuple[str, Sums]] = [
    ("padding with code 0, not with the zero point", _padded_with_code_zero),
    *_OF_ANY_PRODUCT,
    (SATURATING_PAIRS, partial(saturating_pairs, is_nchw=True)),
    ("the kernel is flipped", partial(_with_weights, lambda weights: weights[:, ::-1, ::-1])),
    ("dilation ignored", partial(_with_window, lambda window: replace(window, dilation=(1, 1)))),
    ("padding on the wrong sides", partial(_with_window, _sides_swapped)),
]
