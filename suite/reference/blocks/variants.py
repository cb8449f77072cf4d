"""Known wrong ways to multiply by block-scaled weights, and to lose a part of the product."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from suite.reference.arithmetic import unchanged
from suite.reference.blocks import int8
from suite.reference.blocks.functions import BlockWeights, weights_in
from suite.reference.blocks.operands import ARITHMETICS, INT8_ARITHMETICS, default_zero_point
from suite.reference.layer import BLOCK_TERMS, Call, Outcome, Variant, block_sums
from suite.reference.matmul.routes import rows_of
from suite.reference.mistakes import TAIL_LEFT_OUT, in_half, require_applicable
from suite.tensor.types import BFLOAT16, INT8, Array, bit_width, code_range

_MOST_WEIGHTS = 1 << 21  # limits memory and time
_AS_HALF = "undeclared precision: operands are rounded to float16"
_AS_BFLOAT16 = "undeclared precision: operands are rounded to bfloat16"


@dataclass(frozen=True)
class _Steps:
    """The right product, unless a step is replaced."""

    x: Callable[[Array], Array] = unchanged
    weights: Callable[[BlockWeights], BlockWeights] = lambda weights: weights
    y: Callable[[Array], Array] = unchanged
    arithmetics: tuple[str, ...] = ARITHMETICS  # under which this is a mistake

    def __call__(self, x: Array, **arguments: Any) -> Array:
        require_applicable(x.size and 0 < arguments["codes"].size <= _MOST_WEIGHTS)
        weights = weights_in(arguments)
        require_applicable(weights.parameters.arithmetic in self.arithmetics)
        return self.y(self.weights(weights).times(self.x(rows_of(x)).astype(np.float64)))


def _changing(name: str, change: Callable[[Array], Array], **steps: Any) -> _Steps:
    """The product with one of the `Parameters` changed."""

    def changed(weights: BlockWeights) -> BlockWeights:
        value: Any = change(getattr(weights.parameters, name).astype(np.float32))
        return replace(weights, parameters=replace(weights.parameters, **{name: value}))

    return _Steps(weights=changed, **steps)


def _with_zero_point(code_for: Callable[[Any], int]) -> _Steps:
    def changed(weights: BlockWeights) -> BlockWeights:
        zero_points = np.full(weights.parameters.scales.shape, code_for(weights.codes.dtype))
        return replace(weights, parameters=replace(weights.parameters, zero_points=zero_points))

    return _Steps(weights=changed)


def _high_bits_first(weights: BlockWeights) -> BlockWeights:
    per_byte = 8 // bit_width(weights.codes.dtype)
    require_applicable(weights.codes.size % per_byte == 0)
    codes = weights.codes.reshape(-1, per_byte)[:, ::-1].reshape(weights.codes.shape)
    return replace(weights, codes=codes)


def _with_other_sign(weights: BlockWeights) -> BlockWeights:
    low, high = code_range(weights.codes.dtype)
    count = high - low + 1
    other_low = 0 if low else -count // 2
    return replace(weights, codes=(weights.codes.astype(int) - other_low) % count + other_low)


def _in_blocks_of_32(weights: BlockWeights) -> BlockWeights:
    """The parameters are read as if a row had one for each 32 codes."""
    params, (n, k) = weights.parameters, weights.codes.shape
    shape = n, -(-k // BLOCK_TERMS)
    scales, zero_points, offsets = (
        np.resize(array, shape) for array in (params.scales, params.zero_points, params.offsets)
    )
    params = replace(params, scales=scales, zero_points=zero_points, offsets=offsets)
    return replace(weights, parameters=replace(params, block_size=BLOCK_TERMS))


def _without_short_block(weights: BlockWeights) -> BlockWeights:
    params = weights.parameters
    is_whole = np.arange(params.scales.shape[1]) < weights.codes.shape[1] // params.block_size
    kept = replace(params, scales=params.scales * is_whole, offsets=params.offsets * is_whole)
    return replace(weights, parameters=kept)


def _negating_the_lowest_code(x: Array, **arguments: Any) -> Array:
    """x86 moves the sign of x onto the weight, and in a byte -128 is its own negative."""
    lost = _Steps(x=lambda x: x.clip(max=0), weights=_only_the_lowest_code)(x, **arguments)
    return np.asarray(_Steps()(x, **arguments) - 2 * lost)


def _only_the_lowest_code(weights: BlockWeights) -> BlockWeights:
    params = weights.parameters
    require_applicable(
        weights.codes.dtype == INT8 and not (params.zero_points.any() or params.offsets.any())
    )
    return BlockWeights(
        weights.codes * (weights.codes == -128), replace(params, bias=0 * params.bias)
    )


def _first_terms(count_of: Callable[[int], int]) -> _Steps:
    return _Steps(x=lambda x: x * (np.arange(x.shape[1]) < count_of(x.shape[1])))


def _whole_tiles_only(tile: int) -> _Steps:
    return _first_terms(lambda k: k // tile * tile)


def _quantized(x: Array, length: int, rounding: Callable[..., Array] = np.rint) -> Array:
    steps = int8.steps_in(x, np.arange(0, x.shape[1], length))
    return np.asarray(np.nan_to_num(rounding(x / steps)) * steps)


def _with_first_step(x: Array) -> Array:
    steps = int8.steps_in(x, np.arange(0, x.shape[1], BLOCK_TERMS))
    return np.asarray(np.nan_to_num(np.rint(x / steps)) * steps[:, :1])


def _in_bfloat16(values: Array) -> Array:
    return values.astype(np.float32).astype(BFLOAT16).astype(np.float32)


def with_lost_blocks(outcome: Outcome, index: Array) -> Array:
    """The outputs at `index` as [block, output], each without half of that block of K's sum."""
    weights = weights_in({**outcome.call.inputs, **outcome.call.parameters})
    x, (row, column) = outcome.call.inputs["x"], np.divmod(index, len(weights.codes))
    columns, column_of = np.unique(column, return_inverse=True)
    terms = x.reshape(-1, x.shape[-1])[row] * weights.of_rows(columns).values()[column_of]
    # The harness checks that these fail. Half is a margin: legal error may hide part of a loss.
    outputs = outcome.expected["y"].ravel()[index] - block_sums(terms).T / 2
    return np.asarray(outputs.astype(x.dtype).astype(np.float64))


def idle_blocks(call: Call) -> Array:
    """For each block of K, whether all its weights are zero."""
    weights = weights_in({**call.inputs, **call.parameters})
    is_used = np.any([weights.of_rows(rows).values().any(axis=0) for rows in weights.chunks()], 0)
    return np.asarray(block_sums(is_used.astype(int)) == 0)


_FLOAT32_ONLY = ("float32",)
MATMUL: list[Variant] = [
    ("the codes of a byte are read high bits first", _Steps(weights=_high_bits_first)),
    ("signed and unsigned codes are confused", _Steps(weights=_with_other_sign)),
    ("a weight of -128 cannot be negated", _negating_the_lowest_code),
    ("the zero points ignored", _with_zero_point(default_zero_point)),
    ("a zero point of 0 for all", _with_zero_point(lambda dtype: 0)),
    ("float zero points are cut to integers", _changing("zero_points", np.trunc)),
    ("the offsets ignored", _changing("offsets", np.zeros_like)),
    ("the offsets are subtracted", _changing("offsets", np.negative)),
    ("bias ignored", _changing("bias", np.zeros_like)),
    ("a scale's sign is lost", _changing("scales", np.abs)),
    ("subnormal float16 scales are flushed", _changing("scales", lambda s: s * (abs(s) >= 2**-14))),
    ("a row's first scale for all its blocks", _changing("scales", lambda s: 0 * s + s[:, :1])),
    ("scales read as [blocks, N]", _changing("scales", lambda s: s.reshape(s.shape[::-1]).T)),
    ("blocks of 32 are assumed", _Steps(weights=_in_blocks_of_32)),
    ("a short last block is left out", _Steps(weights=_without_short_block)),
    ("the last term of each sum is left out", _first_terms(lambda k: k - 1)),
    *((TAIL_LEFT_OUT, _whole_tiles_only(tile)) for tile in (8, 16, 32, 64, 128, 256)),
    ("the first row of x for all", _Steps(x=lambda x: x[:1].repeat(len(x), axis=0))),
    ("y is written as [N, rows]", _Steps(y=np.transpose)),
    ("undeclared precision: scales are rounded to float16", _changing("scales", in_half)),
    ("undeclared precision: scales are rounded to bfloat16", _changing("scales", _in_bfloat16)),
    ("undeclared precision: y is rounded to float16", _Steps(y=in_half)),
    (_AS_HALF, _Steps(x=in_half, arithmetics=_FLOAT32_ONLY)),
    (_AS_HALF, _changing("scales", in_half, x=in_half, arithmetics=_FLOAT32_ONLY)),
    (_AS_BFLOAT16, _Steps(x=_in_bfloat16, arithmetics=_FLOAT32_ONLY)),
    (
        "x is quantized by truncation",
        _Steps(x=partial(_quantized, length=32, rounding=np.trunc), arithmetics=INT8_ARITHMETICS),
    ),
    (
        "x is quantized with one scale for a whole row",
        _Steps(x=lambda x: _quantized(x, length=x.shape[1]), arithmetics=("int8",)),
    ),
    ("the scale of x's first block for all", _Steps(x=_with_first_step, arithmetics=("int8",))),
]
