"""Known wrong ways to sum a layer's products. Each gives the sums without the bias."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from suite.reference.integer.functions import Operands
from suite.reference.integer.operands import Window
from suite.reference.integer.sums import taps
from suite.reference.mistakes import require_applicable
from suite.tensor.types import INT8, Array

Sums: TypeAlias = Callable[[Operands], Array]

SATURATING_PAIRS = "pairs of products saturate at 16 bits"
# Some of these hold every product at once.
_MOST_PRODUCTS = 1 << 23
_INT16_RANGE = (-(2**15), 2**15 - 1)


def _weights(operands: Operands) -> Array:
    assert operands.weights is not None
    return operands.weights


def _window(operands: Operands) -> Window:
    assert operands.window is not None
    return operands.window


def _terms(operands: Operands) -> tuple[Array, Array]:
    """Each sum's codes: x as [pixels, groups, 1, terms], weights as [groups, outputs, terms]."""
    x, weights, window = operands.x, _weights(operands), operands.window
    require_applicable(math.prod(operands.shape[:-1]) * weights.size <= _MOST_PRODUCTS)
    groups, terms = window.groups if window else 1, weights[0].size
    if window:
        shape = (*operands.shape[:-1], groups, *weights.shape[1:])
        x = np.full(shape, operands.parameters.src_zero_point, x.dtype)
        by_group = operands.x.reshape(*operands.x.shape[:-1], groups, -1)
        for tap, reading, writing in taps(operands.x.shape, weights.shape, window, operands.shape):
            x[writing][..., tap[0], tap[1], :] = by_group[reading]
    x, weights = x.reshape(-1, groups, 1, terms), weights.reshape(groups, -1, terms)
    return x.astype(np.int32), weights.astype(np.int32)


def _off_by(operands: Operands, errors: Array) -> Array:
    """The right sums plus `errors`, which holds one error for each term."""
    return np.asarray(operands.sums + errors.sum(-1).reshape(operands.shape), np.int32)


def _pairs(products: Array, distance: int) -> Array:
    """Adds the products in pairs, whose two members lie `distance` apart."""
    spare = -products.shape[-1] % (2 * distance)
    padded = np.pad(products, [(0, 0)] * 3 + [(0, spare)])
    halves = padded.reshape(*products.shape[:-1], -1, 2, distance)
    return np.asarray((halves[..., 0, :] + halves[..., 1, :]).reshape(*products.shape[:-1], -1))


def saturating_pairs(operands: Operands, is_nchw: bool = False) -> Array:
    """As x86's pmaddubsw, which saturates pairs of products. A signed x is shifted by 128."""
    types = {operands.x.dtype, _weights(operands).dtype}
    require_applicable(INT8 in types)
    x, weights = _terms(operands)
    products = (x + 128 if types == {INT8} else x) * weights
    if is_nchw:  # neighbours are then taps of one channel
        by_tap = products.reshape(*products.shape[:-1], -1, _weights(operands).shape[-1])
        products = by_tap.swapaxes(-1, -2).reshape(products.shape)
    pairs = _pairs(products, 1)
    return _off_by(operands, pairs.clip(*_INT16_RANGE) - pairs)


def _wrapping_pairs(distance: int, operands: Operands) -> Array:
    """Two signed products fit in 16 bits, unless all four codes are -128."""
    require_applicable(operands.x.dtype == _weights(operands).dtype == INT8)
    pairs = _pairs(np.multiply(*_terms(operands)), distance)
    return _off_by(operands, pairs.astype(np.int16) - pairs)


def _lowest_negated(operands: Operands) -> Array:
    """As x86's psignb trick, which moves the sign of x to the weight: -(-128) stays -128."""
    require_applicable(operands.x.dtype == _weights(operands).dtype == INT8)
    x, weights = _terms(operands)
    return _off_by(operands, 256 * np.minimum(x, 0) * (weights == -128))


def _products(operands: Operands) -> Array:
    (x, weights), given = _terms(operands), operands.parameters
    return np.asarray((x - given.src_zero_point) * (weights - given.weight_zero_point))


def _summed_in_float32(operands: Operands) -> Array:
    sums = np.cumsum(_products(operands), axis=-1, dtype=np.float32)[..., -1]
    return np.asarray(sums.astype(np.int32).reshape(operands.shape))


def _without_tail(lanes: int, operands: Operands) -> Array:
    weights = _weights(operands).copy()
    require_applicable(weights.shape[-1] > lanes)
    weights[..., weights.shape[-1] // lanes * lanes :] = operands.parameters.weight_zero_point
    return replace(operands, weights=weights).sums


def _with_parameters(operands: Operands, **changes: Any) -> Array:
    require_applicable(all(getattr(operands.parameters, name) for name in changes))
    return replace(operands, parameters=replace(operands.parameters, **changes)).sums


def _x_wrapping(operands: Operands) -> Array:
    given = operands.parameters
    x = (operands.x.astype(np.int16) - given.src_zero_point).astype(INT8)
    return replace(operands, x=x, parameters=replace(given, src_zero_point=0)).sums


def _weights_wrapping(operands: Operands) -> Array:
    given = operands.parameters
    weights = (_weights(operands).astype(np.int16) - given.weight_zero_point).astype(INT8)
    return replace(operands, weights=weights, parameters=replace(given, weight_zero_point=0)).sums


def _first_batch_for_all(operands: Operands) -> Array:
    batch_axes = operands.x.ndim - (3 if operands.window else 2)
    require_applicable(batch_axes > 0)
    return np.broadcast_to(operands.sums[(0,) * batch_axes], operands.shape)


def _transposed(operands: Operands) -> Array:
    weights = _weights(operands)
    return replace(operands, weights=weights.reshape(weights.shape[::-1]).T).sums


def _padded_with_code_zero(operands: Operands) -> Array:
    window = _window(operands)
    require_applicable(0 < max(window.padding) <= max(operands.shape[1:3]))
    x = np.pad(operands.x, [(0, 0), window.padding[:2], window.padding[2:], (0, 0)])
    return replace(operands, x=x, window=replace(window, padding=(0, 0, 0, 0))).sums


def _with_window(change: Callable[[Window], dict[str, Any]], operands: Operands) -> Array:
    changed = replace(_window(operands), **change(_window(operands)))
    require_applicable(changed != operands.window)
    return replace(operands, window=changed).sums


def _flipped(operands: Operands) -> Array:
    return replace(operands, weights=_weights(operands)[:, ::-1, ::-1]).sums


_OF_ANY_PRODUCT: list[tuple[str, Sums]] = [
    ("the zero point of x ignored", partial(_with_parameters, src_zero_point=0)),
    ("the weights' zero point ignored", partial(_with_parameters, weight_zero_point=0)),
    ("both zero points ignored", partial(_with_parameters, src_zero_point=0, weight_zero_point=0)),
    ("x less its zero point wraps in int8", _x_wrapping),
    ("a weight less its zero point wraps in int8", _weights_wrapping),
    ("the first batch of x for all", _first_batch_for_all),
    (SATURATING_PAIRS, saturating_pairs),
    *(
        ("pairs of products wrap at 16 bits", partial(_wrapping_pairs, distance))
        for distance in (1, 8)
    ),
    ("a weight of -128 keeps its sign when negated", _lowest_negated),
    ("sums wrap at 16 bits", lambda operands: operands.sums.astype(np.int16).astype(np.int32)),
    ("summed in float32", _summed_in_float32),
    *(("the tail of each sum is left out", partial(_without_tail, lanes)) for lanes in (4, 16, 32)),
]
FULLY_CONNECTED: list[tuple[str, Sums]] = [
    *_OF_ANY_PRODUCT,
    ("weights read as [K, N]", _transposed),
]
CONVOLUTION: list[tuple[str, Sums]] = [
    ("padding with code 0, not with the zero point", _padded_with_code_zero),
    *_OF_ANY_PRODUCT,
    (SATURATING_PAIRS, partial(saturating_pairs, is_nchw=True)),
    ("the kernel is flipped", _flipped),
    ("dilation ignored", partial(_with_window, lambda window: {"dilation": (1, 1)})),
    (
        "padding on the wrong sides",
        # Swaps the top with the bottom, and the left with the right.
        partial(_with_window, lambda w: {"padding": (*w.padding[1::-1], *w.padding[:1:-1])}),
    ),
]
