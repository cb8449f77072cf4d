"""Known wrong ways to multiply by GGUF weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from suite.reference.gguf import variants as gguf
from suite.reference.gguf.functions import dequantize_gguf
from suite.reference.gguf.operands import format_of
from suite.reference.gguf.reading import READERS, Fields
from suite.reference.layer import Variant
from suite.reference.matmul.functions import rows_of
from suite.reference.matmul.operands import ARITHMETICS
from suite.reference.matmul.terms import LARGEST_CODE, SHORT_BLOCK, block_peaks
from suite.reference.mistakes import in_half, require_applicable
from suite.tensor.types import BFLOAT16, Array

# A variant holds all the weights at once.
_MOST_WEIGHTS = 1 << 21
_TAIL = "the tail of each sum is left out"
_AS_HALF = "undeclared precision: operands are rounded to float16"


def _unchanged(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class _Steps:
    """The steps of a correct product. A variant replaces one step."""

    x: Callable[[Array], Array] = _unchanged
    read: Callable[[Array, str], Array] = dequantize_gguf
    weights: Callable[[Array], Array] = _unchanged
    y: Callable[[Array], Array] = _unchanged
    arithmetics: tuple[str, ...] = ARITHMETICS  # under which this is a mistake


def _product(
    steps: _Steps, x: Array, data: Array, format: str, arithmetic: str = "float32"
) -> Array:
    require_applicable(arithmetic in steps.arithmetics)
    require_applicable(x.size and 0 < x.shape[-1] * len(data) <= _MOST_WEIGHTS)
    weights = steps.weights(steps.read(data, format).reshape(len(data), -1))
    return steps.y(steps.x(rows_of(x)).astype(np.float64) @ weights.astype(np.float64).T)


def _fields(data: Array, format: str) -> Fields:
    chosen = format_of(format)
    return READERS[chosen.name].fields(data.reshape(-1, chosen.nbytes))


def _only(is_kept: Callable[[Array, int], Array]) -> _Steps:
    """Sums only the terms that `is_kept` picks, from their positions in a row and from K."""
    return _Steps(x=lambda x: x * is_kept(np.arange(x.shape[1]), x.shape[1]))


def _in_whole_tiles(tile: int, at: Array, k: int) -> Array:
    return at < k // tile * tile


def _quantized(length: int, rounding: Callable[[Array], Array], x: Array) -> Array:
    scales = block_peaks(x, length) / LARGEST_CODE
    return np.asarray(np.nan_to_num(rounding(x / scales)) * scales)


def _infinite_past_half(values: Array) -> Array:
    return np.where(np.isinf(in_half(values)), in_half(values), values)


def _with_earlier_scale(period: int, x: Array) -> Array:
    """Quantizes x, but restores each run of `period` blocks with its first block's scale."""
    scales = block_peaks(x, SHORT_BLOCK) / LARGEST_CODE
    first = np.arange(x.shape[1]) // (period * SHORT_BLOCK) * period * SHORT_BLOCK
    return np.asarray(np.nan_to_num(np.rint(x / scales)) * scales[:, first])


def _first_batch_for_all(x: Array, **others: Any) -> Array:
    require_applicable(x.ndim > 2 and x.size)
    return _product(_Steps(), np.broadcast_to(x[(0,) * (x.ndim - 2)], x.shape), **others)


def _with_half_scale_products(
    x: Array, data: Array, format: str, arithmetic: str = "float32"
) -> Array:
    """A block's scale times x's scale, and its offset times the sum of x, are kept in float16."""
    y = _product(_Steps(), x, data, format)
    require_applicable(arithmetic == "int8" and x.size * len(data) <= _MOST_WEIGHTS * 32)
    fields = _fields(data, format)
    require_applicable(fields.codes.shape[-1] == SHORT_BLOCK)
    blocks = rows_of(x).reshape(len(y), 1, -1, SHORT_BLOCK)
    products = [np.abs(blocks).max(axis=3) / LARGEST_CODE * fields.scales.reshape(len(data), -1)]
    if fields.offsets is not None:
        products.append(in_half(blocks.sum(axis=3)) * fields.offsets.reshape(len(data), -1))
    overflows = np.any([~np.isfinite(in_half(product)) for product in products], axis=(0, 3))
    return np.where(overflows, np.nan, y)


def _with_half_sub_block_scales(x: Array, data: Array, format: str, **others: str) -> Array:
    """A block's scale times a sub-block's factor is kept in float16."""
    y = _product(_Steps(), x, data, format)
    fields = _fields(data, format)
    factors = [part for part in (fields.scales, fields.offsets) if part is not None]
    overflows = np.isinf(in_half(np.hstack([part.reshape(len(data), -1) for part in factors])))
    return np.where(overflows.any(axis=1), np.nan, y)


def _in_bfloat16(values: Array) -> Array:
    return values.astype(np.float32).astype(BFLOAT16)


def _with_half_block_sums(x: Array, data: Array, format: str, arithmetic: str = "float32") -> Array:
    """Offsets are multiplied by the sum of each 32 elements of x, which is kept in float16."""
    y = _product(_Steps(), x, data, format)
    fields = _fields(data, format)
    require_applicable(
        fields.codes.shape[-1] == SHORT_BLOCK and (fields.zero or fields.offsets is not None)
    )
    offsets = -fields.zero * fields.scales if fields.offsets is None else fields.offsets
    sums = in_half(rows_of(x).reshape(len(y), -1, SHORT_BLOCK).sum(axis=2))
    overflows = np.where(np.isinf(sums), sums, 0)
    return np.asarray(y + overflows @ offsets.reshape(len(data), -1).T)


def _with_narrow_block_sums(
    narrow: Callable[[Array], Array],
    x: Array,
    data: Array,
    format: str,
    arithmetic: str = "float32",
) -> Array:
    """The products of codes are summed over each 32 elements, and kept in 16 bits."""
    require_applicable(arithmetic == "int8" and 0 < x.size * len(data) <= _MOST_WEIGHTS * 8)
    y, rows = _product(_Steps(), x, data, format), rows_of(x)
    fields = _fields(data, format)
    require_applicable(fields.codes.shape[-1] == SHORT_BLOCK)
    x_scales = block_peaks(rows, SHORT_BLOCK) / LARGEST_CODE
    codes = np.nan_to_num(np.rint(rows / x_scales)).reshape(len(rows), -1, SHORT_BLOCK)
    sums = np.einsum("mbi,nbi->mnb", codes, fields.levels.reshape(len(data), -1, SHORT_BLOCK))
    errors = (narrow(sums.astype(np.int64)) - sums) * fields.scales.reshape(len(data), -1)
    return np.asarray(y + (errors * x_scales[:, None, ::SHORT_BLOCK]).sum(axis=2))


_FLOAT32, _INT8 = ("float32",), ("int8",)
_STEPS: list[tuple[str, _Steps]] = [
    *((name, _Steps(read=read)) for name, read in gguf.MISREADINGS),
    ("the last term of each sum is left out", _only(lambda at, k: at < k - 1)),
    ("the first term of each sum is left out", _only(lambda at, k: at > 0)),
    ("the last term of every 32 is left out", _only(lambda at, k: at % 32 < 31)),
    ("the last 32 terms of each sum are left out", _only(lambda at, k: at < k - 32)),
    *((_TAIL, _only(partial(_in_whole_tiles, 64 << shift))) for shift in range(6)),
    ("the first row of x for all", _Steps(x=lambda x: x[[0] * len(x)])),
    ("y is written as [N, rows]", _Steps(y=np.transpose)),
    (_AS_HALF, _Steps(x=in_half, arithmetics=_FLOAT32)),
    (_AS_HALF, _Steps(weights=in_half, arithmetics=_FLOAT32)),
    (_AS_HALF, _Steps(x=in_half, weights=in_half, arithmetics=_FLOAT32)),
    ("undeclared precision: y is rounded to float16", _Steps(y=in_half)),
    (
        "undeclared precision: operands are rounded to bfloat16",
        _Steps(x=_in_bfloat16, weights=_in_bfloat16),
    ),
    (
        "x is quantized by truncation",
        _Steps(x=partial(_quantized, SHORT_BLOCK, np.trunc), arithmetics=_INT8),
    ),
    (
        "x is quantized with one scale for a whole row",
        _Steps(x=lambda x: _quantized(x.shape[1], np.rint, x), arithmetics=_INT8),
    ),
    (
        "the scale of x's first block for all",
        _Steps(x=lambda x: _with_earlier_scale(x.shape[1], x), arithmetics=_INT8),
    ),
    *(
        (
            "a block of x takes the scale of a block before it",
            _Steps(x=partial(_with_earlier_scale, period), arithmetics=_INT8),
        )
        for period in (2, 4, 8)
    ),
    ("x overflows float16", _Steps(x=_infinite_past_half, arithmetics=_INT8)),
    ("the weights overflow float16", _Steps(weights=_infinite_past_half, arithmetics=_INT8)),
]
MATMUL: list[Variant] = [
    *((name, partial(_product, steps)) for name, steps in _STEPS),
    ("the sum of a block of x overflows float16", _with_half_block_sums),
    ("a product of two scales overflows float16", _with_half_scale_products),
    ("a block's scale times a group's factor overflows float16", _with_half_sub_block_scales),
    ("the first batch of x for all", _first_batch_for_all),
    ("sums wrap at 16 bits", partial(_with_narrow_block_sums, lambda sums: sums.astype(np.int16))),
    (
        "sums saturate at 16 bits",
        partial(_with_narrow_block_sums, lambda sums: sums.clip(-(2**15), 2**15 - 1)),
    ),
]
