"""What dynamic_quantize may return. A `mode`'s functions each flush or keep subnormals.

`band_through(rule, function, interval)` accepts what lies between `function` of the two ends.
`mode.rule_for(rule)` gives FLUSHED if the mode flushes anything, and otherwise `rule`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from suite.reference import tolerance
from suite.reference.affine.functions import values_for
from suite.reference.dynamic.functions import code_for, range_of
from suite.reference.layer import Band, Outcome
from suite.reference.tolerance import LARGEST, Mode, band_through, modes, quotient_interval
from suite.tensor.types import Array


def scale(outcome: Outcome, index: Array) -> Iterator[Band]:
    x = outcome.call.inputs["x"]
    yield tolerance.point(tolerance.NAN, np.nan, np.asarray(np.isnan(x).any()))
    for mode, low, high in _ranges(outcome):
        width = mode.intermediate(high - low)
        interval = quotient_interval(width, 255, outcome.rules)
        yield band_through(mode.rule_for(tolerance.DIVISION), mode.result, interval)
        # If the range has width 0, any finite scale from 0 up passes.
        yield Band(mode.rule_for(tolerance.CONSTANT), 0, LARGEST, where=width == 0)
    # Even a negative scale passes if x is constant and the outputs dequantize to that constant.
    yield Band(tolerance.CONSTANT, -LARGEST, LARGEST, where=_constant_is_restored(outcome))


def zero_point(outcome: Outcome, index: Array) -> Iterator[Band]:
    yield from _bands_accepting_anything(outcome)
    for mode, low, high in _ranges(outcome):
        interval = quotient_interval(-low, outcome.returned["scale"], outcome.rules)
        yield band_through(mode.rule_for(tolerance.DIVISION), code_for, interval)
        yield tolerance.anything(mode.rule_for(tolerance.CONSTANT), high == low)


def codes(outcome: Outcome, index: Array) -> Iterator[Band]:
    x, returned = outcome.call.inputs["x"].ravel()[index], outcome.returned
    yield tolerance.anything(tolerance.NAN, np.isnan(x))
    yield from _bands_accepting_anything(outcome)
    encode = partial(code_for, zero_point=returned["zero_point"])
    for mode in modes(outcome.rules):
        interval = quotient_interval(mode.load(x), returned["scale"], outcome.rules)
        yield band_through(mode.rule_for(tolerance.DIVISION), encode, interval)


def _ranges(outcome: Outcome) -> Iterator[tuple[Mode, Array, Array]]:
    """Each mode, with the minimum and maximum of x as that mode loads them."""
    x = outcome.call.inputs["x"]
    low, high = (end.astype(x.dtype).reshape(1) for end in range_of(x))
    return ((mode, mode.load(low), mode.load(high)) for mode in modes(outcome.rules))


def _bands_accepting_anything(outcome: Outcome) -> Iterator[Band]:
    """Any code or zero point passes under an unusable scale, or if a constant x is restored."""
    returned = outcome.returned["scale"]
    yield tolerance.anything(tolerance.UNJUDGED, ~np.isfinite(returned) | (returned == 0))
    yield tolerance.anything(tolerance.CONSTANT, _constant_is_restored(outcome))


def _constant_is_restored(outcome: Outcome) -> Array:
    """Whether x is constant, and the returned outputs dequantize to that constant."""
    x = outcome.call.inputs["x"].ravel()
    # The first few elements rule out nearly every large tensor, without reading the rest.
    is_constant = (x[:256] == x[0]).all() and (x == x[0]).all()
    return np.asarray(is_constant and (values_for(**outcome.returned) == x[0]).all())
