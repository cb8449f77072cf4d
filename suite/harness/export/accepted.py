"""What the rules accept, worked out ahead for a program that knows no rules."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from suite.harness.judge import bands_for, differs
from suite.harness.sample import Sample
from suite.reference.layer import Band, Layer, Outcome, Rules
from suite.reference.tolerance import LARGEST
from suite.tensor.types import FLOATS, Array

# An interval that an element may lie in, if any. Both ends are NaN where NaN is accepted.
ALLOWED = np.dtype([("index", "<u8"), ("low", "<f4"), ("high", "<f4")])
_CHUNK = 1 << 18


def allowed_intervals(sample: Sample, rules: Rules, name: str) -> Array:
    """The accepted intervals by index, for a hypothetical run that returns the expected outputs."""
    layer, expected = sample.layer, sample.expected[name].ravel()
    parts = [np.empty(0, ALLOWED)]
    with np.errstate(all="ignore"):
        exact_outcome = replace(sample.outcome(sample.expected, rules), is_hypothetical=True)
        outcomes = _outcomes(layer, exact_outcome, name)
        for start in range(0, expected.size, _CHUNK):
            index = np.arange(start, min(start + _CHUNK, expected.size))
            bands = chain.from_iterable(bands_for(layer, o, name, index) for o in outcomes)
            parts.append(_merged(index, expected[index].astype(np.float64), bands))
    return np.concatenate(parts)


def _outcomes(layer: Layer, outcome: Outcome, name: str) -> list[Outcome]:
    """Outcomes in which the other outputs, such as a scale, lie at each end of their bands.

    Codes are judged by the scale that was returned, which the reproducer cannot know ahead.
    """
    outcomes = [outcome]
    for other_name in layer.outputs:
        if other_name not in (layer.result, name):  # the result is the main output: the codes
            for earlier_outcome in outcomes.copy():
                outcomes += _at_band_ends(layer, earlier_outcome, other_name)
    return outcomes


def _at_band_ends(layer: Layer, outcome: Outcome, name: str) -> Iterator[Outcome]:
    """Yields the outcome with output `name` moved to each distinct, finite end of its bands."""
    expected = outcome.expected[name]
    seen = [expected.ravel()]
    for band in layer.allowances[name](outcome, np.arange(expected.size)):
        for end in (band.low, band.high):
            # A band that accepts any value ends at the largest float, or for integers at infinity.
            is_open = np.abs(end) == (LARGEST if expected.dtype in FLOATS else np.inf)
            values = np.where(band.where & ~is_open, end, expected.ravel()).astype(expected.dtype)
            if all(differs(values, earlier).any() for earlier in seen):
                seen.append(values)
                returned = {**outcome.returned, name: values.reshape(expected.shape)}
                yield replace(outcome, returned=returned)


def _merged(index: Array, right: Array, bands: Iterator[Band]) -> Array:
    """Merges the bands that touch the right value into one interval, and keeps the others."""
    low, high, separate_intervals = right, right, []
    for band in bands:
        band_low, band_high, _ = np.broadcast_arrays(band.low, band.high, right)
        touching = band.where & (band_low <= high) & (band_high >= low)
        low = np.where(touching, np.minimum(low, band_low), low)
        high = np.where(touching, np.maximum(high, band_high), high)
        is_apart = band.where & ~touching & (differs(band_low, right) | differs(band_high, right))
        separate_intervals.append(_intervals(index, band_low, band_high, where=is_apart))
    merged = _intervals(index, low, high, where=low < high)
    intervals = np.concatenate([merged, *separate_intervals]).astype(ALLOWED)
    return intervals[np.argsort(intervals["index"], kind="stable")]


def _intervals(index: Array, low: Array, high: Array, where: Array) -> Array:
    return np.rec.fromarrays([index[where], low[where], high[where]], ALLOWED)
