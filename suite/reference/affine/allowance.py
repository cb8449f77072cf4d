"""What the rules accept from quantize, dequantize and requantize."""

import contextlib
from collections.abc import Callable

import numpy as np

from suite.reference import tolerance
from suite.reference.affine.functions import encoded, values_for
from suite.reference.affine.variants import FIXED_POINT
from suite.reference.layer import Band, NotApplicableError, Outcome
from suite.reference.tolerance import band_through, modes, quotient_interval
from suite.tensor.parameters import blocks_shape
from suite.tensor.types import FLOAT16, Array, dtype_of


def quantized(outcome: Outcome, index: Array) -> list[Band]:
    x = outcome.call.inputs["x"].ravel()[index]
    scale, zero_point = _parameters(outcome, outcome.expected["q"], index)
    encode = _encoder(outcome, zero_point)
    bands = [tolerance.anything(tolerance.NAN, np.isnan(x))]
    for mode in modes(outcome.rules):
        # A kernel may flush a subnormal x and still keep a subnormal scale.
        for divisor in (mode.operand(scale), scale):
            interval = quotient_interval(mode.load(x), divisor, outcome.rules)
            bands.append(band_through(mode.named(tolerance.DIVISION), encode, interval))
    if outcome.rules.litert_roundings:
        away = _encoder(outcome, zero_point, "half_away")
        interval = quotient_interval(x.astype(np.float32), scale, outcome.rules)
        bands.append(band_through(tolerance.LITERT, away, interval))
    return bands


def dequantized(outcome: Outcome, index: Array) -> list[Band]:
    q, dtype = outcome.call.inputs["q"], outcome.expected["x"].dtype
    scale, zero_point = _parameters(outcome, q, index)
    bands = []
    for mode in modes(outcome.rules):
        x = mode.result(values_for(q.ravel()[index], mode.operand(scale), zero_point)).astype(dtype)
        bands.append(tolerance.point(tolerance.FLUSHED, mode.half(x) if dtype == FLOAT16 else x))
    return bands


def requantized(outcome: Outcome, index: Array) -> list[Band]:
    given, rules = outcome.call.parameters, outcome.rules
    steps = outcome.call.inputs["q"].ravel()[index].astype(np.float32) - given["src_zero_point"]
    encode = _encoder(outcome, given["zero_point"])
    bands = []
    for mode in modes(rules):
        src_scale = mode.operand(np.array([given["src_scale"]], np.float32))
        dst_scale = mode.operand(np.array([given["scale"]], np.float32))
        division, order = mode.named(tolerance.DIVISION), mode.named(tolerance.ASSOCIATION)
        value = mode.passed_on(steps * src_scale)
        bands.append(band_through(division, encode, quotient_interval(value, dst_scale, rules)))
        for factor, dividend in ((steps, src_scale), (src_scale, steps)):
            low, high = map(mode.passed_on, quotient_interval(dividend, dst_scale, rules))
            bands.append(band_through(order, encode, (factor * low, factor * high)))
    for _, requantize in FIXED_POINT if rules.litert_roundings else ():
        with contextlib.suppress(NotApplicableError):
            codes = requantize(outcome.call.inputs["q"].ravel()[index], **given)
            bands.append(tolerance.point(tolerance.LITERT, codes))
    return bands


def _parameters(outcome: Outcome, codes: Array, index: Array) -> tuple[Array, Array]:
    """The scale and zero point of the elements at these flat indices."""
    given = outcome.call.parameters
    # quantization_of would validate millions of block scales again for each piece that is judged.
    scales, zero_points = np.ravel(given["scale"]), np.ravel(given["zero_point"])
    scales, zero_points = np.broadcast_arrays(scales, zero_points)
    channel = np.zeros_like(index)
    if scales.size > 1:
        axis, position = given["axis"], list(np.unravel_index(index, codes.shape))
        channel = position[axis]
        if size := given.get("block_size"):
            position[axis] = channel // size
            channel = np.ravel_multi_index(position, blocks_shape(codes.shape, axis, size))
    return scales[channel].astype(np.float32), zero_points[channel].astype(np.int32)


def _encoder(outcome: Outcome, zero_point: Array, rounding: str = "") -> Callable[[Array], Array]:
    given = outcome.call.parameters
    dtype, rounding = dtype_of(given["dtype"]), rounding or given.get("rounding", "half_even")
    return lambda quotient: encoded(quotient, zero_point, dtype, rounding)
