"""Calls on a user's tensor, with parameters calibrated from its range."""

from typing import Any

import numpy as np

from suite import reference
from suite.datasets.case import Case, Draw
from suite.reference.layer import Call
from suite.tensor.types import FLOAT_CODES, FLOATS, Array, DType, code_range

# An integer tensor comes without its scale. Any will do that uses all of a float's digits.
_STORED_CODES_SCALE = float(np.float32(0.012345678))
_LEAST_SCALE = 2.0**-126


def stored_values(case: Case, draw: Draw) -> Array:
    """The user's values; for a second run, the same in another order."""
    assert case.tensor is not None
    data = case.tensor.load()
    return (
        np.roll(data.ravel()[::-1], 1).reshape(case.shape)
        if draw.number
        else data.reshape(case.shape)
    )


def calibrated_call(case: Case, draw: Draw) -> Call:
    assert case.tensor is not None
    assert case.out_dtype is not None
    original, data = case.tensor.load(), stored_values(case, draw)
    dtype = {"dtype": case.out_dtype.name}
    if case.layer == "quantize":
        if case.block_size:
            return Call({"x": data}, _by_block(original, case.out_dtype, case.block_size) | dtype)
        return Call({"x": data}, calibrated(original, case.out_dtype, case.axis) | dtype)
    if original.dtype in FLOATS:
        source = calibrated(original, case.dtype)
        data = reference.quantize(data, **source, dtype=case.dtype)
    else:
        source = {
            "scale": _STORED_CODES_SCALE,
            "zero_point": (sum(code_range(case.dtype)) + 1) // 2,
        }
        original = reference.dequantize(original, **source)
    if case.layer == "dequantize":
        return Call({"q": data}, source | dtype)
    source = {f"src_{name}": value for name, value in source.items()}
    return Call({"q": data}, source | calibrated(original, case.out_dtype) | dtype)


def calibrated(x: Array, dtype: DType, axis: int | None = None) -> dict[str, Any]:
    """Per tensor, the finite range and zero span the codes. Else it is symmetric."""
    lowest, highest = code_range(dtype)
    others = tuple(each for each in range(x.ndim) if each != axis)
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


def _by_block(x: Array, dtype: DType, size: int) -> dict[str, Any]:
    """Symmetric, along the last axis."""
    with np.errstate(invalid="ignore"):
        magnitudes = np.nan_to_num(np.abs(x, dtype=np.float32), copy=False, posinf=0)
    peaks = np.maximum.reduceat(magnitudes, np.arange(0, x.shape[-1], size), axis=-1)
    scale = _usable(peaks / code_range(dtype)[1])
    return {
        "scale": scale,
        "zero_point": np.zeros(scale.shape, dtype),
        "axis": -1,
        "block_size": size,
    }


def _usable(step: Array) -> Array:
    return np.where(step == 0, 1, np.maximum(step, _LEAST_SCALE)).astype(np.float32)
