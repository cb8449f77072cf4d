"""What the affine layers may return. A `mode`'s functions each flush or keep subnormals."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from suite.reference import tolerance
from suite.reference.affine.functions import encoded, values_for
from suite.reference.affine.variants import FIXED_POINT
from suite.reference.layer import Band, NotApplicableError, Outcome
from suite.reference.tolerance import band_through, modes, quotient_interval
from suite.tensor.parameters import blocks_shape
from suite.tensor.types import FLOAT16, Array, dtype_of


def quantized(outcome: Outcome, index: Array) -> Iterator[Band]:
    x = outcome.call.inputs["x"].ravel()[index]
    scale, zero_point = _parameters_at(outcome, outcome.expected["q"], index)
    encode = _encoder(outcome, zero_point)  # `band_through` applies it to both ends of an interval
    yield tolerance.anything(tolerance.NAN, np.isnan(x))
    for mode in modes(outcome.rules):
        # `load` may flush x, and `operand` the scale. A kernel may flush x but keep the scale.
        for divisor in (mode.operand(scale), scale):
            interval = quotient_interval(mode.load(x), divisor, outcome.rules)
            yield band_through(mode.rule_for(tolerance.DIVISION), encode, interval)
    if outcome.rules.litert_roundings:
        encode_ties_away = _encoder(outcome, zero_point, "half_away")
        interval = quotient_interval(x.astype(np.float32), scale, outcome.rules)
        yield band_through(tolerance.LITERT, encode_ties_away, interval)


def dequantized(outcome: Outcome, index: Array) -> Iterator[Band]:
    q, dtype = outcome.call.inputs["q"], outcome.expected["x"].dtype
    scale, zero_point = _parameters_at(outcome, q, index)
    for mode in modes(outcome.rules):
        x = mode.result(values_for(q.ravel()[index], mode.operand(scale), zero_point)).astype(dtype)
        yield tolerance.point(tolerance.FLUSHED, mode.half(x) if dtype == FLOAT16 else x)


def requantized(outcome: Outcome, index: Array) -> Iterator[Band]:
    parameters, rules = outcome.call.parameters, outcome.rules
    q = outcome.call.inputs["q"].ravel()[index]
    centred = q.astype(np.float32) - parameters["src_zero_point"]
    encode = _encoder(outcome, parameters["zero_point"])
    for mode in modes(rules):
        src_scale = mode.operand(np.array([parameters["src_scale"]], np.float32))
        dst_scale = mode.operand(np.array([parameters["scale"]], np.float32))
        division, order = mode.rule_for(tolerance.DIVISION), mode.rule_for(tolerance.ASSOCIATION)
        value = mode.intermediate(centred * src_scale)  # the defined order divides this product
        yield band_through(division, encode, quotient_interval(value, dst_scale, rules))
        # The two other legal orders divide one factor first, and then multiply by the other.
        for factor, dividend in ((centred, src_scale), (src_scale, centred)):
            low, high = map(mode.intermediate, quotient_interval(dividend, dst_scale, rules))
            yield band_through(order, encode, (factor * low, factor * high))
    for _, requantize in FIXED_POINT if rules.litert_roundings else ():
        with contextlib.suppress(NotApplicableError):
            yield tolerance.point(tolerance.LITERT, requantize(q, **parameters))


def _parameters_at(outcome: Outcome, codes: Array, index: Array) -> tuple[Array, Array]:
    """The scale and zero point of the elements at these flat indices."""
    parameters = outcome.call.parameters
    # They are read directly, since quantization_of would validate millions of scales each time.
    scales, zero_points = np.ravel(parameters["scale"]), np.ravel(parameters["zero_point"])
    scales, zero_points = np.broadcast_arrays(scales, zero_points)
    if scales.size <= 1:  # per tensor
        entry = np.zeros_like(index)
    elif block_size := parameters.get("block_size"):
        axis, coordinates = parameters["axis"], list(np.unravel_index(index, codes.shape))
        coordinates[axis] = coordinates[axis] // block_size
        entry = np.ravel_multi_index(coordinates, blocks_shape(codes.shape, axis, block_size))
    else:  # per axis
        entry = np.unravel_index(index, codes.shape)[parameters["axis"]]
    return scales[entry].astype(np.float32), zero_points[entry].astype(np.int32)


def _encoder(outcome: Outcome, zero_point: Array, rounding: str = "") -> Callable[[Array], Array]:
    dtype = dtype_of(outcome.call.parameters["dtype"])
    rounding = rounding or outcome.call.parameters.get("rounding", "half_even")
    return lambda quotient: encoded(quotient, zero_point, dtype, rounding)
