"""Known wrong ways to multiply by GGUF weights, and to lose a part of the product.

`_Steps()` is the right product. An `in_blocks` step takes the right y, and changes only the outputs
for which a value within a block overflows or underflows. It models no other rounding.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from suite.reference.arithmetic import row_chunks, unchanged
from suite.reference.gguf import variants as gguf
from suite.reference.gguf.functions import dequantize_gguf
from suite.reference.gguf.reading import Fields, fields_of
from suite.reference.layer import BLOCK_TERMS, Call, Outcome, Variant
from suite.reference.matmul.functions import CHUNK
from suite.reference.matmul.operands import ARITHMETICS
from suite.reference.matmul.routes import Routes, by_matrix, parts_at, stacked
from suite.reference.matmul.terms import LARGEST_CODE, SHORT_BLOCK, int8_scales
from suite.reference.mistakes import TAIL_LEFT_OUT, in_half, require_applicable
from suite.tensor.types import BFLOAT16, Array

_MOST_WEIGHTS = 1 << 21  # limits memory: a variant holds all the weights at once
_MOST_TERMS, _MOST_SUMMED = 1 << 26, 1 << 24  # arbitrary limits on multiply-adds, for speed
_ROW_SCALE = "x is quantized with one scale for a whole row"
_EARLIER_SCALE = "a block of x takes the scale of a block before it"
_BLOCK_SUM = "the sum of a block of x overflows float16"
_UNDERFLOW = "a product of two scales underflows float16"
_AS_BFLOAT16 = "undeclared precision: operands are rounded to bfloat16"
_AS_HALF = "undeclared precision: operands are rounded to float16"


@dataclass(frozen=True)
class _Steps:
    x: Callable[[Array], Array] = unchanged
    read: Callable[[Array, str], Array] = dequantize_gguf
    weights: Callable[[Array], Array] = unchanged
    y: Callable[[Array], Array] = unchanged
    in_blocks: Callable[[Array, Array, Fields], Array] | None = None  # takes y, x and the weights
    arithmetics: tuple[str, ...] = ARITHMETICS  # under which this is a mistake

    def __call__(self, format: str, arithmetic: str = "float32", **inputs: Array) -> Array:
        x, data = inputs["x"], inputs["data"]
        require_applicable(arithmetic in self.arithmetics)
        require_applicable(x.size and 0 < x.shape[-1] * data.shape[-2] <= _MOST_WEIGHTS)
        return by_matrix(partial(self._product, format=format), **inputs)

    def _product(self, x: Array, data: Array, format: str) -> Array:
        weights = self.weights(self.read(data, format).reshape(len(data), -1))
        y = self.y(self.x(x).astype(np.float64) @ weights.astype(np.float64).T)
        return self.in_blocks(y, x, fields_of(data, format)) if self.in_blocks else y


# Steps that are a mistake only where the caller asked for this arithmetic.
_for_float32 = partial(_Steps, arithmetics=("float32",))
_for_int8 = partial(_Steps, arithmetics=("int8",))


def _terms_where(is_kept: Callable[[Array, int], Array]) -> _Steps:
    """Sums only the terms that `is_kept` picks, from their positions in a row and from K."""
    return _Steps(x=lambda x: x * is_kept(np.arange(x.shape[1]), x.shape[1]))


def _whole_tiles_only(tile: int) -> _Steps:
    return _terms_where(lambda i, k: i < k // tile * tile)


def _quantized(
    x: Array, length: int = SHORT_BLOCK, rounding: Callable[..., Array] = np.rint, sharing: int = 1
) -> Array:
    """Quantizes and restores x in blocks. Runs of `sharing` blocks share the first scale."""
    scales, run = int8_scales(x, length), sharing * length
    run_start = np.arange(x.shape[1]) // run * run
    return np.asarray(np.nan_to_num(rounding(x / scales)) * scales[:, run_start])


def _overflowing_float16(values: Array) -> Array:
    return np.where(np.isinf(in_half(values)), in_half(values), values)


def _first_batch_for_all(x: Array, **arguments: Any) -> Array:
    require_applicable(x.ndim > 2 and x.size)
    first_batch = x[(0,) * (x.ndim - 2)]
    return _Steps()(x=np.broadcast_to(first_batch, x.shape), **arguments)


def _with_batches_sent_to(choose: Callable[[Array, int], Array]) -> Callable[..., Array]:
    """`choose` takes the batches' numbers and the count of matrices, and picks for each batch."""

    def variant(x: Array, data: Array, **arguments: Any) -> Array:
        require_applicable(data.ndim == 3)
        batches = np.arange(math.prod(x.shape[:-2]))
        return _Steps()(x=x, data=data[choose(batches, len(data))], **arguments)

    return variant


def _float16_scale_products(y: Array, x: Array, fields: Fields) -> Array:
    """A block's scale times x's scale, and its offset times the sum of x, are kept in float16."""
    n = y.shape[1]  # rows of weights; the last axis of `fields.codes` is one sub-block
    require_applicable(fields.codes.shape[-1] == SHORT_BLOCK and x.size * n <= _MOST_TERMS)
    blocks = x.reshape(len(x), 1, -1, SHORT_BLOCK)
    x_scales, x_sums = np.abs(blocks).max(axis=3) / LARGEST_CODE, in_half(blocks.sum(axis=3))
    fits = np.isfinite(in_half(x_scales * fields.scales.reshape(n, -1)))  # [row, column, block]
    if fields.offsets is not None:
        fits &= np.isfinite(in_half(x_sums * fields.offsets.reshape(n, -1)))
    return np.where(fits.all(axis=2), y, np.nan)


def _float16_scales(y: Array, x: Array, fields: Fields) -> Array:
    """A block's scale times a sub-block's factor is kept in float16."""
    overflows = np.isinf(in_half(fields.factors_by_row(y.shape[1])))
    return np.where(overflows.any(axis=1), np.nan, y)  # a row of weights gives a column of y


def _in_bfloat16(values: Array) -> Array:
    return values.astype(np.float32).astype(BFLOAT16)


def _float16_block_sums(y: Array, x: Array, fields: Fields) -> Array:
    """Offsets are multiplied by the sum of each 32 elements of x, which is kept in float16."""
    require_applicable(fields.codes.shape[-1] == SHORT_BLOCK)
    require_applicable(fields.zero or fields.offsets is not None)  # a zero point acts as an offset
    offsets = -fields.zero * fields.scales if fields.offsets is None else fields.offsets
    sums = in_half(x.reshape(len(x), -1, SHORT_BLOCK).sum(axis=2))
    infinite_sums = np.where(np.isinf(sums), sums, 0)  # only these change y, to infinity or NaN
    return np.asarray(y + infinite_sums @ offsets.reshape(y.shape[1], -1).T)


def _float16_sums_of_16(y: Array, x: Array, fields: Fields) -> Array:
    """Likewise for offsets of 16 elements, but only in the first 96 of each 128, as CUDA has it."""
    require_applicable(fields.codes.shape[-1] == 16 and fields.offsets is not None)
    assert fields.offsets is not None
    sums = in_half(x.reshape(len(x), -1, 16).sum(axis=2))
    is_in_float16 = np.arange(sums.shape[1]) % 8 < 6
    infinite_sums = np.where(np.isinf(sums) & is_in_float16, sums, 0)
    return np.asarray(y + infinite_sums @ fields.offsets.reshape(y.shape[1], -1).T)


def _block_sums_of_codes(x: Array, fields: Fields, n: int) -> tuple[Array, Array]:
    """The integer sums of an int8 kernel and the scales of x, both as [row, column, block]."""
    require_applicable(fields.codes.shape[-1] == SHORT_BLOCK and x.size * n <= _MOST_SUMMED)
    x_scales = int8_scales(x, SHORT_BLOCK)  # repeats each block's scale for every element
    codes = np.nan_to_num(np.rint(x / x_scales)).reshape(len(x), -1, SHORT_BLOCK)
    sums = np.einsum("mbi,nbi->mnb", codes, fields.levels.reshape(n, -1, SHORT_BLOCK))
    return sums, x_scales[:, None, ::SHORT_BLOCK]


def _int16_block_sums(y: Array, x: Array, fields: Fields, saturates: bool = False) -> Array:
    """The products of codes are summed over each 32 elements, and kept in 16 bits."""
    sums, x_scales = _block_sums_of_codes(x, fields, y.shape[1])
    wide = sums.astype(np.int64)
    narrow = wide.clip(-(2**15), 2**15 - 1) if saturates else wide.astype(np.int16)
    errors = (narrow - sums) * fields.scales.reshape(y.shape[1], -1)
    return np.asarray(y + (errors * x_scales).sum(axis=2))


def _underflowing_scale_products(y: Array, x: Array, fields: Fields) -> Array:
    """As `_float16_scale_products`, where those products are too small for a normal float16."""
    n = y.shape[1]
    sums, x_scales = _block_sums_of_codes(x, fields, n)

    def error_in_half(products: Array) -> Array:
        return np.where(np.abs(products) < 2.0**-14, in_half(products) - products, 0)

    errors = error_in_half(in_half(x_scales) * fields.scales.reshape(n, -1)) * sums
    if fields.offsets is not None:
        x_sums = in_half(x.reshape(len(x), 1, -1, SHORT_BLOCK).sum(axis=3))
        errors += error_in_half(x_sums * fields.offsets.reshape(n, -1))
    return np.asarray(y + errors.sum(axis=2))


def with_lost_blocks(outcome: Outcome, index: Array) -> Array:
    """The outputs at `index` as [block, output], each without half of that block of K's sum."""
    inputs, format = outcome.call.inputs, outcome.call.parameters["format"]
    sums = np.empty((inputs["x"].shape[-1] // BLOCK_TERMS, index.size))
    for part in parts_at(inputs, index):
        x_blocks = part.x.reshape(len(part.x), -1, BLOCK_TERMS)
        weight_blocks = dequantize_gguf(part.data, format).reshape(len(part.data), -1, BLOCK_TERMS)
        by_block = x_blocks.transpose(1, 0, 2) @ weight_blocks.transpose(1, 2, 0)
        sums[:, part.places] = by_block[:, part.row_of, part.column_of]
    # The harness checks that these fail. Half is a margin: legal error may hide part of a loss.
    return np.asarray(outcome.expected["y"].ravel()[index] - sums / 2)


def idle_blocks(call: Call) -> Array:
    """For each block of K, whether all its weights are zero in the matrices that are used."""
    stack, k = stacked(call.inputs["data"]), call.inputs["x"].shape[-1]
    is_idle = np.ones(k // BLOCK_TERMS, bool)
    for matrix in np.unique(Routes.of(**call.inputs).matrices):
        for chunk in row_chunks(stack.shape[1], k, CHUNK):
            weights = dequantize_gguf(stack[matrix, chunk], call.parameters["format"])
            is_idle &= ~weights.reshape(len(weights), -1, BLOCK_TERMS).any(axis=(0, 2))
            if not is_idle.any():
                return is_idle
    return is_idle


# These go wrong within a sum. i is a term's position in it, and k is the count of terms.
OF_SUMS: list[Variant] = [
    *((name, _Steps(read=read)) for name, read in gguf.MISREADINGS),
    ("the last term of each sum is left out", _terms_where(lambda i, k: i < k - 1)),
    ("the first term of each sum is left out", _terms_where(lambda i, k: i > 0)),
    ("the last term of every 32 is left out", _terms_where(lambda i, k: i % 32 < 31)),
    ("the last 32 terms of each sum are left out", _terms_where(lambda i, k: i < k - 32)),
    *((TAIL_LEFT_OUT, _whole_tiles_only(tile)) for tile in (64, 128, 256, 512, 1024, 2048)),
    (_AS_HALF, _for_float32(x=in_half)),
    (_AS_HALF, _for_float32(weights=in_half)),
    (_AS_HALF, _for_float32(x=in_half, weights=in_half)),
    ("undeclared precision: y is rounded to float16", _Steps(y=in_half)),
    (_AS_BFLOAT16, _Steps(x=_in_bfloat16, weights=_in_bfloat16)),
    ("x is quantized by truncation", _for_int8(x=partial(_quantized, rounding=np.trunc))),
    (_ROW_SCALE, _for_int8(x=lambda x: _quantized(x, length=x.shape[1]))),
    ("the scale of x's first block for all", _for_int8(x=lambda x: _quantized(x, sharing=x.size))),
    *((_EARLIER_SCALE, _for_int8(x=partial(_quantized, sharing=sharing))) for sharing in (2, 4, 8)),
    ("x overflows float16", _for_int8(x=_overflowing_float16)),
    ("the weights overflow float16", _for_int8(weights=_overflowing_float16)),
    (_BLOCK_SUM, _Steps(in_blocks=_float16_block_sums)),
    (_BLOCK_SUM, _Steps(in_blocks=_float16_sums_of_16)),
    ("a product of two scales overflows float16", _for_int8(in_blocks=_float16_scale_products)),
    (_UNDERFLOW, _for_int8(in_blocks=_underflowing_scale_products)),
    ("a block's scale times a group's factor overflows float16", _Steps(in_blocks=_float16_scales)),
    ("sums wrap at 16 bits", _for_int8(in_blocks=_int16_block_sums)),
    ("sums saturate at 16 bits", _for_int8(in_blocks=partial(_int16_block_sums, saturates=True))),
]
MATMUL: list[Variant] = [
    *OF_SUMS,
    ("the first row of x for all", _Steps(x=lambda x: x[:1].repeat(len(x), axis=0))),
    ("y is written as [N, rows]", _Steps(y=lambda y: y.T.reshape(y.shape))),
    ("the first batch of x for all", _first_batch_for_all),
    ("the first matrix for all batches", _with_batches_sent_to(lambda batch, count: batch * 0)),
    ("the batches take the matrices in turn", _with_batches_sent_to(np.remainder)),
]
