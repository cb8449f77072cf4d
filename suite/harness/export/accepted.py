"""What the rules accept, worked out ahead for a program that knows no rules."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suite.harness.judge import bands_for, differs
from suite.harness.sample import Sample
from suite.reference.layer import Band, Layer, Outcome, Rules
from suite.reference.tolerance import LARGEST
from suite.tensor.types import FLOATS, Array

# An element and an interval that it may lie in. Both ends are NaN where NaN is accepted.
ALLOWED = np.dtype([("index", "<u8"), ("low", "<f4"), ("high", "<f4")])
_CHUNK = 1 << 18


def allowed_intervals(sample: Sample, rules: Rules, name: str) -> Array:
    """The intervals that the rules accept, by index. An element that must be exact has none."""
    layer, expected = sample.layer, sample.expected[name].ravel()
    parts = [np.empty(0, ALLOWED)]
    with np.errstate(all="ignore"):
        right = replace(sample.outcome(sample.expected, rules), is_hypothetical=True)
        outcomes = _outcomes(layer, right, name)
        for start in range(0, expected.size, _CHUNK):
            index = np.arange(start, min(start + _CHUNK, expected.size))
            bands = (
                band for possible in outcomes for band in bands_for(layer, possible, name, index)
            )
            parts.append(_merged(index, expected[index].astype(np.float64), bands))
    return np.concatenate(parts)


def _outcomes(layer: Layer, outcome: Outcome, name: str) -> list[Outcome]:
    """Outcomes in which the other outputs, such as a scale, lie at each end of their bands.

    Codes are judged by the scale that was returned, which the reproducer cannot know ahead.
    """
    outcomes = [outcome]
    for other in layer.outputs:
        if other not in (layer.result, name):
            outcomes += [
                varied for possible in outcomes for varied in _varied(layer, possible, other)
            ]
    return outcomes


def _varied(layer: Layer, outcome: Outcome, name: str) -> Iterator[Outcome]:
    """Yields the outcome with output `name` moved to each distinct, finite end of its bands."""
    right, seen = outcome.expected[name], [outcome.expected[name].ravel()]
    for band in layer.allowances[name](outcome, np.arange(right.size)):
        for end in (band.low, band.high):
            unbounded = np.abs(end) == (LARGEST if right.dtype in FLOATS else np.inf)
            values = np.where(band.where & ~unbounded, end, seen[0]).astype(right.dtype)
            if all(differs(values, earlier).any() for earlier in seen):
                seen.append(values)
                yield replace(
                    outcome, returned={**outcome.returned, name: values.reshape(right.shape)}
                )


def _merged(index: Array, right: Array, bands: Iterator[Band]) -> Array:
    """Merges the bands that touch the right value into one interval, and keeps the others."""
    low, high, apart = right, right, []
    for band in bands:
        band_low, band_high = ends = np.broadcast_arrays(band.low, band.high, right)[:2]
        touching = band.where & (band_low <= high) & (band_high >= low)
        low = np.where(touching, np.minimum(low, band_low), low)
        high = np.where(touching, np.maximum(high, band_high), high)
        alone = band.where & ~touching & (differs(band_low, right) | differs(band_high, right))
        apart.append(np.rec.fromarrays([column[alone] for column in (index, *ends)], ALLOWED))
    grown = low < high
    joined = np.rec.fromarrays([column[grown] for column in (index, low, high)], ALLOWED)
    intervals = np.concatenate([joined, *apart]).astype(ALLOWED)
    return intervals[np.argsort(intervals["index"], kind="stable")]
