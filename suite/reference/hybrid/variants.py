"""Known wrong or different ways to compute the hybrid product, and to lose a part of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from suite.reference import mistakes
from suite.reference.hybrid.functions import exact_sums, rescaled
from suite.reference.hybrid.operands import scales_and_bias
from suite.reference.layer import Call, Outcome, Variant, block_sums
from suite.reference.mistakes import RECIPROCAL, TAIL_LEFT_OUT, TRUNCATION, in_half
from suite.reference.symm8 import variants as symm8
from suite.reference.symm8.functions import quantize_symm8, rows_of
from suite.reference.tolerance import ASSOCIATION, FUSED, fused
from suite.tensor.types import Array


def _with(
    quantize: Callable[[Array], tuple[Array, Array]] = quantize_symm8,
    sum: Callable[[Array, Array], Array] = exact_sums,
    rescale: Callable[[Array, Array, Array, Array], Array] = rescaled,
) -> Callable[..., Array]:
    """The layer with some of its three steps replaced."""

    def product(x: Array, weights: Array, weight_scale: Any, bias: Any = None) -> Array:
        mistakes.require_applicable(0 < x.size * len(weights) <= mistakes.MOST_PRODUCTS)
        q, scales = quantize(rows_of(x))
        sums = sum(q, weights).astype(np.float32)
        return rescale(sums, scales[:, None], *scales_and_bias(weights, weight_scale, bias))

    return product


def _one_scale(x: Array) -> tuple[Array, Array]:
    q, scale = quantize_symm8(x.ravel())
    return q.reshape(x.shape), np.full(len(x), scale)


def _summed_in_float32(q: Array, weights: Array) -> Array:
    return np.cumsum(q[:, None].astype(np.float32) * weights, axis=-1)[..., -1]


def _saturating_pairs(q: Array, weights: Array) -> Array:
    """x86's multiply-add of unsigned by signed bytes, with the codes moved up by 128."""
    products = (q[:, None].astype(np.int32) + 128) * weights
    pairs = np.add.reduceat(products, np.arange(0, q.shape[1], 2), axis=-1)
    return np.asarray(pairs.clip(-(2**15), 2**15 - 1).sum(-1) - 128 * weights.sum(-1, np.int64))


def _without_tail(lanes: int, q: Array, weights: Array) -> Array:
    depth = q.shape[1] // lanes * lanes
    return exact_sums(q[:, :depth], weights[:, :depth])


def with_lost_blocks(outcome: Outcome, index: Array) -> Array:
    """The outputs at `index` as [block, output], each without half of that block of K's sum."""
    given, weights = outcome.call.parameters, outcome.call.inputs["weights"]
    distinct_rows, place = np.unique(index // len(weights), return_inverse=True)
    column = index % len(weights)
    q, scales = quantize_symm8(rows_of(outcome.call.inputs["x"])[distinct_rows])
    by_block = block_sums(q[place].astype(np.int32) * weights[column]).T
    weight_scales, bias = scales_and_bias(weights, given["weight_scale"], given.get("bias"))
    # The harness checks that these fail. Half is a margin: legal error may hide part of a loss.
    sums = by_block.sum(axis=0) - by_block / 2
    return rescaled(sums, scales[place], weight_scales[column], bias[column])


def idle_blocks(call: Call) -> Array:
    """For each block of K, whether all its weights are zero, so that losing it changes nothing."""
    return np.asarray(block_sums(call.inputs["weights"].any(axis=0).astype(int)) == 0)


# In `rescale`, n is the sum, s the row's scale, w the weights' scale and b the bias.
FULLY_CONNECTED: list[Variant] = [
    (FUSED, _with(rescale=lambda n, s, w, b: fused(n, s * w, b))),
    (ASSOCIATION, _with(rescale=lambda n, s, w, b: n * s * w + b)),
    (ASSOCIATION, _with(rescale=lambda n, s, w, b: n * w * s + b)),
    *((name, _with(quantize=variant)) for name, variant in symm8.QUANTIZE if name == RECIPROCAL),
    (TRUNCATION, _with(quantize=dict(symm8.QUANTIZE)[TRUNCATION])),  # only one has this name
    ("one scale for all rows", _with(quantize=_one_scale)),
    ("sums wrap at 16 bits", _with(sum=lambda q, w: exact_sums(q, w).astype(np.int16))),
    ("pairs of products saturate at 16 bits", _with(sum=_saturating_pairs)),
    ("summed in float32", _with(sum=_summed_in_float32)),
    ("a weight of -128 taken for -127", _with(sum=lambda q, w: exact_sums(q, w.clip(min=-127)))),
    ("weights read as [K, N]", _with(sum=lambda q, w: exact_sums(q, w.reshape(-1, len(w)).T))),
    *((TAIL_LEFT_OUT, _with(sum=partial(_without_tail, lanes))) for lanes in (4, 8, 16, 32, 64)),
    ("bias ignored", _with(rescale=lambda n, s, w, b: n * (s * w))),
    ("bias added before rescaling", _with(rescale=lambda n, s, w, b: (n + b) * (s * w))),
    ("one channel's parameters for all", _with(rescale=lambda n, s, w, b: n * (s * w[0]) + b)),
    ("half-precision product", _with(rescale=lambda n, s, w, b: n * in_half(s * w) + b)),
]
