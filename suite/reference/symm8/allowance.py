"""What the symm8 layers may return. A `mode`'s functions each flush or keep subnormals."""

from collections.abc import Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.layer import Band, Outcome
from suite.reference.symm8.functions import code_for, largest_magnitudes, rows_of
from suite.reference.tolerance import LARGEST, band_through, modes, quotient_interval
from suite.tensor.types import Array


def scales(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands for scale_factor_symm8's output: a row's largest magnitude, over 127."""
    x = rows_of(outcome.call.inputs["x"])[index]
    peaks, is_nan = largest_magnitudes(x).astype(x.dtype), np.isnan(x)
    yield tolerance.point(tolerance.NAN, np.nan, where=np.asarray(is_nan.any(axis=1)))
    # A row of zeros may have any finite scale, and a row of NaNs any that is not negative.
    least_scale = np.where(is_nan.all(axis=1), 0, -LARGEST)
    for mode in modes(outcome.rules):
        interval = quotient_interval(mode.load(peaks), 127, outcome.rules)
        yield band_through(mode.rule_for(tolerance.DIVISION), mode.result, interval)
        has_zero_peak = mode.load(peaks) == 0  # a peak skips NaNs, so a row of NaNs has peak 0 too
        yield Band(mode.rule_for(tolerance.CONSTANT), least_scale, LARGEST, where=has_zero_peak)


def quantize_scales(outcome: Outcome, index: Array) -> Iterator[Band]:
    yield from scales(outcome, index)
    yield Band(tolerance.CONSTANT, -LARGEST, LARGEST, where=_constant_is_restored(outcome, index))


def codes(outcome: Outcome, index: Array) -> Iterator[Band]:
    """A code may follow from any legal x / scale, with the scale exactly as it was returned."""
    x = outcome.call.inputs["x"].ravel()[index]
    row = index // outcome.call.inputs["x"].shape[-1]
    scale = outcome.returned["scales"].ravel()[row]
    distinct, place = np.unique(row, return_inverse=True)
    yield tolerance.anything(tolerance.NAN, np.isnan(x))
    yield tolerance.anything(tolerance.UNJUDGED, ~np.isfinite(scale) | (scale == 0))
    yield tolerance.anything(tolerance.CONSTANT, _constant_is_restored(outcome, distinct)[place])
    for mode in modes(outcome.rules):
        interval = quotient_interval(mode.load(x), scale, outcome.rules)
        yield band_through(mode.rule_for(tolerance.DIVISION), code_for, interval)


def _constant_is_restored(outcome: Outcome, rows: Array) -> Array:
    """For each of these rows, whether it is constant and the outputs restore that constant."""
    x, q = rows_of(outcome.call.inputs["x"]), rows_of(outcome.returned["q"])
    likely = rows[x[rows, 0] == x[rows, -1]]  # rules out most rows without reading them
    x, q, scales = x[likely], q[likely], outcome.returned["scales"].ravel()[likely]
    is_restored = ((q * scales[:, None] == x) & (x == x[:, :1])).all(axis=1)
    return np.isin(rows, likely[is_restored])
