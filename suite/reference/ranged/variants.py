"""Known wrong or different ways to find a range and to quantize over it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from suite.reference.layer import Variant
from suite.reference.mistakes import HALF_DIVISION, RECIPROCAL, in_half
from suite.reference.ranged.functions import blocks_of, bounds_of, min_max
from suite.reference.tolerance import FLUSHED, FUSED, SMALLEST_NORMAL, flushed, fused
from suite.tensor.types import Array

Formula = Callable[[Array, Array, Array], Array]  # takes x or q, and its block's min and max


def _without_tail(lanes: int, x: Array) -> Array:
    blocks = blocks_of(x)
    tail = blocks.shape[1] % lanes if blocks.shape[1] > lanes else 0  # a short block stays whole
    body = blocks[:, None, None, : blocks.shape[1] - tail]  # min_max takes a block as three axes
    return min_max(body).reshape(*x.shape[:-3], 2)


def _seeded(low: float, high: float, x: Array) -> Array:
    """min_max, where the reductions start from `low` and `high` instead of from infinities."""
    floors = np.array([-np.inf, high], np.float32)  # so the maximum is at least `high`
    ceilings = np.array([low, np.inf], np.float32)  # so the minimum is at most `low`
    return np.asarray(np.clip(min_max(x), floors, ceilings))


def _unit_range_if_constant(x: Array) -> Array:
    pairs = min_max(x)
    return np.where(pairs[..., :1] == pairs[..., 1:], np.array([0, 1], np.float32), pairs)


def _infinite_if_all_nan(x: Array) -> Array:
    all_nan = np.expand_dims(np.isnan(x).all(axis=(-3, -2, -1)), -1)
    return np.where(all_nan, np.array([np.inf, -np.inf], np.float32), min_max(x))


def _bins(x: Array, low: Array, high: Array) -> Array:
    return np.asarray((x - low) / (high - low) * 256)


def _quantize(find: Callable[[Array], Array], formula: Formula, x: Array) -> tuple[Array, Array]:
    pairs = find(x)
    return np.clip(np.nan_to_num(formula(x, *bounds_of(pairs))), 0, 255).astype(np.uint8), pairs


def _dequantize(formula: Formula, q: Array, pairs: Array) -> Array:
    return formula(q, *bounds_of(pairs))


_QUANTIZE_FORMULAS: list[tuple[str, Formula]] = [
    (RECIPROCAL, lambda x, low, high: (x - low) * (1 / (high - low)) * 256),
    ("255 bins, not 256", lambda x, low, high: (x - low) / (high - low) * 255),
    ("255 bins, rounded", lambda x, low, high: np.rint((x - low) / (high - low) * 255)),
    ("rounded, not truncated", lambda *block: np.rint(_bins(*block))),
    ("wrap-around", lambda *block: _bins(*block) % 256),
    (HALF_DIVISION, lambda x, low, high: in_half(in_half(x - low) / in_half(high - low)) * 256),
]
_DEQUANTIZE_FORMULAS: list[tuple[str, Formula]] = [
    (FUSED, lambda q, low, high: fused(q, (high - low) / 255, low)),
    (RECIPROCAL, lambda q, low, high: q * ((high - low) * np.float32(1 / 255)) + low),
    ("256 steps, not 255", lambda q, low, high: q * ((high - low) / 256) + low),
    ("codes read as signed", lambda q, low, high: q.view(np.int8) * ((high - low) / 255) + low),
    (HALF_DIVISION, lambda q, low, high: q * in_half((high - low) / 255) + low),
]

MIN_MAX: list[Variant] = [
    (FLUSHED, lambda x: min_max(flushed(x))),
    ("the maximum starts from zero", partial(_seeded, np.inf, 0)),
    ("the maximum starts from FLT_MIN", partial(_seeded, np.inf, float(SMALLEST_NORMAL))),
    ("the range always holds zero", partial(_seeded, 0, 0)),
    ("the range starts from ±FLT_MAX", partial(_seeded, 3.4028235e38, -3.4028235e38)),
    ("(0, 1) for a constant block", _unit_range_if_constant),
    ("an infinite range for NaNs alone", _infinite_if_all_nan),
    ("the range in half precision", lambda x: in_half(min_max(x))),
    ("only every eighth element is read", lambda x: min_max(x[..., ::8])),
    *(("the tail is not read", partial(_without_tail, lanes)) for lanes in (4, 8, 16)),
]
RANGE_QUANTIZE: list[Variant] = [
    *((name, partial(_quantize, min_max, formula)) for name, formula in _QUANTIZE_FORMULAS),
    *((name, partial(_quantize, find, _bins)) for name, find in MIN_MAX),
]
RANGE_DEQUANTIZE: list[Variant] = [
    (name, partial(_dequantize, formula)) for name, formula in _DEQUANTIZE_FORMULAS
]
