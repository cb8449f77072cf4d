"""What the rules accept from scale_factor_symm8 and quantize_symm8."""

import numpy as np

from suite.reference import tolerance
from suite.reference.layer import Band, Outcome
from suite.reference.symm8.functions import code_for, largest_magnitudes, rows_of
from suite.reference.tolerance import band_through, modes, quotient_interval
from suite.tensor.types import Array


def scales(outcome: Outcome, index: Array) -> list[Band]:
    rows = rows_of(outcome.call.inputs["x"])[index]
    largest = largest_magnitudes(rows).astype(rows.dtype)
    bands = [tolerance.point(tolerance.NAN, np.nan, np.asarray(np.isnan(rows).any(axis=1)))]
    # An all-NaN row may count as zeros. But a negative scale shows a reduction's initial value.
    least_scale = np.where(np.isnan(rows).all(axis=1), 0, -tolerance.LARGEST)
    for mode in modes(outcome.rules):
        loaded = mode.load(largest)
        interval = quotient_interval(loaded, 127, outcome.rules)
        bands += [
            band_through(mode.named(tolerance.DIVISION), mode.result, interval),
            Band(mode.named(tolerance.CONSTANT), least_scale, tolerance.LARGEST, loaded == 0),
        ]
    return bands


def scales_with_codes(outcome: Outcome, index: Array) -> list[Band]:
    largest, kept = tolerance.LARGEST, _keeps_its_constant(outcome, index)
    return [*scales(outcome, index), Band(tolerance.CONSTANT, -largest, largest, kept)]


def codes(outcome: Outcome, index: Array) -> list[Band]:
    x = outcome.call.inputs["x"]
    rows, row_of = np.unique(index // x.shape[-1], return_inverse=True)
    scale = outcome.returned["scales"].ravel()[rows[row_of]]
    x = x.ravel()[index]
    bands = [
        tolerance.anything(tolerance.NAN, np.isnan(x)),
        tolerance.anything(tolerance.UNJUDGED, ~np.isfinite(scale) | (scale == 0)),
        tolerance.anything(tolerance.CONSTANT, _keeps_its_constant(outcome, rows)[row_of]),
    ]
    # The scale is not flushed here: a device that returned a subnormal one keeps subnormals.
    for mode in modes(outcome.rules):
        interval = quotient_interval(mode.load(x), scale, outcome.rules)
        bands.append(band_through(mode.named(tolerance.DIVISION), code_for, interval))
    return bands


def _keeps_its_constant(outcome: Outcome, rows: Array) -> Array:
    """For each of these rows, whether it is constant and the outputs dequantize to that."""
    x, q = rows_of(outcome.call.inputs["x"]), rows_of(outcome.returned["q"])
    kept = x[rows, 0] == x[rows, -1]  # rules out most rows without reading them
    x, q, scales = x[rows[kept]], q[rows[kept]], outcome.returned["scales"].ravel()[rows[kept]]
    kept[kept] = ((q * scales[:, None] == x) & (x == x[:, :1])).all(axis=1)
    return np.asarray(kept)
