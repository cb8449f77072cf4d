"""What the symm8 layers may return. A `mode` is a legal way to flush or keep subnormals."""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.layer import Band, Outcome
from suite.reference.symm8.functions import code_for, largest_magnitudes, rows_of
from suite.reference.tolerance import LARGEST, band_through, modes, quotient_interval
from suite.tensor.types import Array


def scales(outcome: Outcome, index: Array) -> Iterator[Band]:
    rows = rows_of(outcome.call.inputs["x"])[index]
    largest = largest_magnitudes(rows).astype(rows.dtype)
    yield tolerance.point(tolerance.NAN, np.nan, np.asarray(np.isnan(rows).any(axis=1)))
    # Any finite scale restores a row of zeros. An all-NaN row counts as one, but a negative scale
    # there is refused: it is the initial value of a maximum that met no number.
    least_scale = np.where(np.isnan(rows).all(axis=1), 0, -LARGEST)
    for mode in modes(outcome.rules):
        loaded = mode.load(largest)
        interval = quotient_interval(loaded, 127, outcome.rules)
        yield band_through(mode.rule_for(tolerance.DIVISION), mode.result, interval)
        yield Band(mode.rule_for(tolerance.CONSTANT), least_scale, LARGEST, loaded == 0)


def quantize_scales(outcome: Outcome, index: Array) -> Iterator[Band]:
    yield from scales(outcome, index)
    yield Band(tolerance.CONSTANT, -LARGEST, LARGEST, _constant_is_restored(outcome, index))


def codes(outcome: Outcome, index: Array) -> Iterator[Band]:
    x = outcome.call.inputs["x"]
    rows, row_of = np.unique(index // x.shape[-1], return_inverse=True)
    scale = outcome.returned["scales"].ravel()[rows[row_of]]
    x = x.ravel()[index]
    yield tolerance.anything(tolerance.NAN, np.isnan(x))
    yield tolerance.anything(tolerance.UNJUDGED, ~np.isfinite(scale) | (scale == 0))
    yield tolerance.anything(tolerance.CONSTANT, _constant_is_restored(outcome, rows)[row_of])
    # The scale is not flushed here: a device that returned a subnormal one keeps subnormals.
    for mode in modes(outcome.rules):
        interval = quotient_interval(mode.load(x), scale, outcome.rules)
        yield band_through(mode.rule_for(tolerance.DIVISION), code_for, interval)


def _constant_is_restored(outcome: Outcome, rows: Array) -> Array:
    """For each of these rows, whether it is constant and the outputs dequantize to that."""
    x, q = rows_of(outcome.call.inputs["x"]), rows_of(outcome.returned["q"])
    likely = rows[x[rows, 0] == x[rows, -1]]  # rules out most rows without reading them
    x, q, scales = x[likely], q[likely], outcome.returned["scales"].ravel()[likely]
    is_restored = ((q * scales[:, None] == x) & (x == x[:, :1])).all(axis=1)
    return np.isin(rows, likely[is_restored])
