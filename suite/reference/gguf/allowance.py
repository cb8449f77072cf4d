"""What the rules accept from quantize_gguf and dequantize_gguf, and how a refusal is explained.

Codes are computed from a float32 scale, but a block stores only its float16 rounding. So codes are
accepted if they follow from any float32 scale that the rules permit.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from suite.reference import tolerance
from suite.reference.gguf import writing
from suite.reference.gguf.operands import BlockFormat, format_of
from suite.reference.gguf.reading import decoded, fields_of, half_at, halved_power
from suite.reference.gguf.writing import WRITERS, first_peak, q4_0_code
from suite.reference.layer import Band, Outcome
from suite.reference.tolerance import Interval, Mode, modes, quotient_interval
from suite.tensor.types import Array


@dataclass(frozen=True)
class _Bytes:
    """Some bytes of an output, and the blocks that they lie in."""

    format: BlockFormat
    returned: Array  # the implementation's bytes, with a row for each block
    block: Array  # for each byte, the row of its block
    place: Array  # for each byte, its position in the block
    is_code: Array  # for each byte, whether it holds codes and not the scale
    peaks: Array  # for each block, the input of the largest magnitude
    x: Array  # for each byte, the one or two inputs whose codes it holds


def written(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands for these bytes of quantize_gguf's output."""
    format = format_of(outcome.call.parameters["format"])
    blocks, block_of = np.unique(index // format.nbytes, return_inverse=True)
    x = outcome.call.inputs["x"].reshape(-1, format.elements)[blocks]
    returned = outcome.returned["data"].reshape(-1, format.nbytes)[blocks]
    place, scale_bytes = index % format.nbytes, format.nbytes - format.code_bytes
    runs = np.arange(0, format.elements, format.code_bytes)
    positions = np.maximum(place - scale_bytes, 0)[:, None] + runs  # of each byte's elements

    undefined = ~writing.is_defined(first_peak(x.astype(np.float32))[:, 0])
    yield tolerance.anything(tolerance.UNDEFINED, undefined[block_of])
    for mode in modes(outcome.rules):
        loaded = mode.load(x)
        kept = (decoded(returned, format.name) == loaded) & (loaded == loaded[:, :1])
        yield tolerance.anything(mode.named(tolerance.CONSTANT), kept.all(axis=1)[block_of])
        bands = _with_float16_scale if format.halves else _with_power_scale
        peaks, elements = first_peak(loaded), loaded[block_of[:, None], positions]
        chosen = _Bytes(format, returned, block_of, place, place >= scale_bytes, peaks, elements)
        yield from bands(chosen, mode, outcome)


def _with_float16_scale(chosen: _Bytes, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    peak, block, is_code, rules = chosen.peaks, chosen.block, chosen.is_code, outcome.rules
    if chosen.format.name == "q8_0":
        low, high = quotient_interval(np.abs(peak), 127, rules)
    else:
        low, high = quotient_interval(peak, -8, rules)
    returned = half_at(chosen.returned)[block, 0]
    for end in (low, high):
        stored = mode.half(end[block].astype(np.float16))
        byte = writing.half_bytes(stored)[np.arange(block.size), np.minimum(chosen.place, 1)]
        # A byte of the scale is accepted only together with the scale's other byte.
        is_same_scale = ~is_code & ((stored[:, 0] == returned) | outcome.is_hypothetical)
        yield tolerance.point(mode.named(tolerance.DIVISION), byte, is_same_scale)
        is_sign_of_zero = is_same_scale & (chosen.place == 1) & (stored[:, 0] == 0)
        yield tolerance.point(mode.named(tolerance.ZERO_SIGN), byte ^ 0x80, is_sign_of_zero)
    unjudged = ~np.isfinite(returned) | (returned == 0)
    yield tolerance.anything(tolerance.UNJUDGED, is_code & unjudged)

    x, encode = chosen.x, WRITERS[chosen.format.name].code
    if chosen.format.name == "q4_0":
        # q4_0 truncates x * (1 / scale) + 8.5, which a compiler may fuse.
        fused_level = np.trunc(tolerance.fused(x, 1 / low[block], np.array(8.5))) - 8
        yield from _codes(mode.named(tolerance.FUSED), chosen, (q4_0_code(fused_level),) * 2)
    first, second = tolerance.quotients_by_any(x, (low[block], high[block]), rules)
    yield from _codes(mode.named(tolerance.DIVISION), chosen, (encode(first), encode(second)))


def _with_power_scale(chosen: _Bytes, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    """For mxfp4, where only log2 is inexact. Codes must suit the exponent that was returned."""
    writer, peak = WRITERS["mxfp4"], chosen.peaks
    permitted = [
        writing.power_for(np.floor(end), peak)[chosen.block]
        for end in tolerance.log2_interval(np.abs(peak), outcome.rules)
    ]
    for scale in permitted:
        byte = writing.exponent_byte(scale)[:, 0]
        yield tolerance.point(tolerance.LOGARITHM, byte, ~chosen.is_code)
    returned = halved_power(chosen.returned[chosen.block, :1])
    for scale in permitted if outcome.is_hypothetical else [returned]:
        codes = writer.code(writer.divide(chosen.x, scale))
        yield from _codes(mode.named(tolerance.LOGARITHM), chosen, (codes, codes))
        either_zero = codes, np.where(codes == 0, np.uint8(8), codes)  # code 8 is -0
        yield from _codes(mode.named(tolerance.ZERO_SIGN), chosen, either_zero)


def _codes(rule: str, chosen: _Bytes, candidates: Interval) -> Iterator[Band]:
    """A band for each byte that arises when each of its codes takes either candidate."""
    for picks in itertools.product(candidates, repeat=candidates[0].shape[1]):
        byte = np.sum([codes[:, nibble] * 16**nibble for nibble, codes in enumerate(picks)], axis=0)
        yield tolerance.point(rule, byte, chosen.is_code)


def read(outcome: Outcome, index: Array) -> Iterator[Band]:
    """Only flushing may change a result: every product in dequantize_gguf is exact.

    mxfp4's scale is an exponent, not a float32 operand, so it may not be flushed.
    """
    format = format_of(outcome.call.parameters["format"])
    blocks, block_of = np.unique(index // format.elements, return_inverse=True)
    data = outcome.call.inputs["data"].reshape(-1, format.nbytes)[blocks]
    for mode in modes(outcome.rules):
        values = decoded(data, format.name, load=mode.load)[block_of, index % format.elements]
        yield tolerance.point(tolerance.FLUSHED, mode.result(values))


def explain_written(outcome: Outcome, byte: int) -> str:
    """Describes a wrong byte by its block, that block's scale, and the codes that it holds."""
    format = format_of(outcome.call.parameters["format"])
    block, place = divmod(byte, format.nbytes)
    x = outcome.call.inputs["x"].reshape(-1, format.elements)[block].astype(np.float32)
    got, expected = (
        fields_of(side["data"].reshape(-1, format.nbytes)[block], format.name)
        for side in (outcome.returned, outcome.expected)
    )
    # The scale's bytes come first, and then one or two codes in each byte.
    first = place - (format.nbytes - format.code_bytes)
    if first < 0:
        return (
            f"block {block}, whose peak is {first_peak(x[None]).item():.9g}: "
            f"got scale {got.scales.item():.9g}, expected {expected.scales.item():.9g}"
        )
    codes = "; ".join(
        f"element {at}, x = {x[at]:.9g}: "
        f"got code {got.codes.flat[at]}, expected {expected.codes.flat[at]}"
        for at in range(first, format.elements, format.code_bytes)
        if got.codes.flat[at] != expected.codes.flat[at]
    )
    return f"block {block}, scale {got.scales.item():.9g}, {codes}"


def explain_read(outcome: Outcome, element: int) -> str:
    """Describes a wrong element by its block, its scale and offset, and its code."""
    format = format_of(outcome.call.parameters["format"])
    block, at = divmod(element, format.elements)
    data = outcome.call.inputs["data"].reshape(-1, format.nbytes)[block]
    with np.errstate(invalid="ignore"):  # an infinite scale may meet a factor of 0
        fields = fields_of(data, format.name)
    sub_block = at // fields.codes.shape[-1]
    offset = "" if fields.offsets is None else f", offset {fields.offsets.flat[sub_block]:.9g}"
    got, expected = (side["x"].flat[element] for side in (outcome.returned, outcome.expected))
    return (
        f"block {block}, element {at}: scale {fields.scales.flat[sub_block]:.9g}{offset}, "
        f"code {fields.codes.flat[at]}, got {got:.9g}, expected {expected:.9g}"
    )
