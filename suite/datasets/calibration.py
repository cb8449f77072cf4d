"""Scales and zero points for a user's tensor, calibrated from its range."""

from typing import Any

import numpy as np

from suite.tensor.types import FLOAT_CODES, Array, DType, code_range

_LEAST_SCALE = 2.0**-126


def calibrated(x: Array, dtype: DType, axis: int | None = None) -> dict[str, Any]:
    """Scale and zero point for x. Per axis and for float codes they are symmetric."""
    lowest, highest = code_range(dtype)
    others = tuple(other for other in range(x.ndim) if other != axis)
    with np.errstate(invalid="ignore"):
        x = x.astype(np.float32, copy=False)
        finite = np.isfinite(x)
    low = np.min(x, others, initial=0, where=finite).astype(np.float64)
    high = np.max(x, others, initial=0, where=finite).astype(np.float64)
    symmetric = axis is not None or dtype in FLOAT_CODES
    scale = _usable(
        np.maximum(high, -low) / highest if symmetric else (high - low) / (highest - lowest)
    )
    if axis is not None:
        return {"scale": scale, "zero_point": np.zeros(scale.shape, dtype), "axis": axis}
    zero_point = np.clip(np.rint(lowest - low / scale), lowest, highest)
    return {"scale": float(scale), "zero_point": 0 if symmetric else int(zero_point)}


def calibrated_by_block(x: Array, dtype: DType, size: int) -> dict[str, Any]:
    """Symmetric scales for blocks along the last axis."""
    with np.errstate(invalid="ignore"):
        magnitudes = np.nan_to_num(np.abs(x, dtype=np.float32), copy=False, posinf=0)
    peaks = np.maximum.reduceat(magnitudes, np.arange(0, x.shape[-1], size), axis=-1)
    scale = _usable(peaks / code_range(dtype)[1])
    zero_point = np.zeros(scale.shape, dtype)
    return {"scale": scale, "zero_point": zero_point, "axis": -1, "block_size": size}


def _usable(step: Array) -> Array:
    return np.where(step == 0, 1, np.maximum(step, _LEAST_SCALE)).astype(np.float32)
