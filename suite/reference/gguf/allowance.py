"""What the rules accept from quantize_gguf and dequantize_gguf, and how a refusal is explained.

Codes are computed from a float32 scale, but a block stores only its float16 rounding. So codes are
accepted if they follow from any float32 scale that the rules permit.
A `mode` is a legal way to flush or keep subnormals.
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
from suite.reference.tolerance import Mode, modes, quotient_interval
from suite.tensor.types import Array


@dataclass(frozen=True)
class _Bytes:
    """The bytes of an output that are being judged, and the blocks that they lie in."""

    format: BlockFormat
    returned: Array  # the implementation's bytes, with a row for each block
    block: Array  # for each byte, the row of its block
    place: Array  # for each byte, its position in the block
    is_code: Array  # for each byte, whether it holds codes and not the scale
    peaks: Array  # for each block, the input of the largest magnitude
    x: Array  # for each byte, the one or two inputs whose codes it holds


def block_bytes(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands for these bytes of quantize_gguf's output."""
    format = format_of(outcome.call.parameters["format"])
    blocks, block_of = np.unique(index // format.nbytes, return_inverse=True)
    x = outcome.call.inputs["x"].reshape(-1, format.elements)[blocks]
    returned = outcome.returned["data"].reshape(-1, format.nbytes)[blocks]
    place, scale_bytes = index % format.nbytes, format.nbytes - format.code_bytes
    nibble_offsets = np.arange(0, format.elements, format.code_bytes)  # [0, 16], or [0] for q8_0
    element_indices = np.maximum(place - scale_bytes, 0)[:, None] + nibble_offsets

    undefined = ~writing.is_defined(first_peak(x.astype(np.float32))[:, 0])
    yield tolerance.anything(tolerance.UNDEFINED, undefined[block_of])
    for mode in modes(outcome.rules):
        loaded = mode.load(x)
        # A constant block may hold any bytes that dequantize to its value.
        is_kept = (decoded(returned, format.name) == loaded) & (loaded == loaded[:, :1])
        yield tolerance.anything(mode.rule_for(tolerance.CONSTANT), is_kept.all(axis=1)[block_of])
        bands = _with_float16_scale if format.halves else _with_power_scale
        peaks, elements = first_peak(loaded), loaded[block_of[:, None], element_indices]
        judged = _Bytes(format, returned, block_of, place, place >= scale_bytes, peaks, elements)
        yield from bands(judged, mode, outcome)


def _with_float16_scale(judged: _Bytes, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    peak, block, is_code, rules = judged.peaks, judged.block, judged.is_code, outcome.rules
    if judged.format.name == "q8_0":
        low, high = quotient_interval(np.abs(peak), 127, rules)
    else:
        low, high = quotient_interval(peak, -8, rules)
    returned = half_at(judged.returned)[block, 0]  # the returned scale of each byte's block
    for end in (low, high):
        stored = mode.half(end[block].astype(np.float16))
        low_byte, high_byte = writing.half_bytes(stored).T
        byte = np.where(judged.place == 0, low_byte, high_byte)
        # Both bytes of the scale must match, unless nothing was returned yet (is_hypothetical).
        is_same_scale = ~is_code & ((stored[:, 0] == returned) | outcome.is_hypothetical)
        yield tolerance.point(mode.rule_for(tolerance.DIVISION), byte, is_same_scale)
        is_sign_of_zero = is_same_scale & (judged.place == 1) & (stored[:, 0] == 0)
        yield tolerance.point(mode.rule_for(tolerance.ZERO_SIGN), byte ^ 0x80, is_sign_of_zero)
    unjudged = ~np.isfinite(returned) | (returned == 0)
    yield tolerance.anything(tolerance.UNJUDGED, is_code & unjudged)

    x, encode = judged.x, WRITERS[judged.format.name].code
    if judged.format.name == "q4_0":
        # q4_0 truncates x * (1 / scale) + 8.5, which may be fused. `low` stands for the scale.
        fused_level = np.trunc(tolerance.fused(x, 1 / low[block], np.array(8.5))) - 8
        yield from _codes(mode.rule_for(tolerance.FUSED), judged, (q4_0_code(fused_level),) * 2)
    first, second = tolerance.quotient_hull(x, (low[block], high[block]), rules)
    yield from _codes(mode.rule_for(tolerance.DIVISION), judged, (encode(first), encode(second)))


def _with_power_scale(judged: _Bytes, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    """For mxfp4, where only log2 is inexact. Codes must suit the exponent that was returned."""
    writer, peak = WRITERS["mxfp4"], judged.peaks
    permitted = [
        writing.mxfp4_scale(np.floor(end), peak)[judged.block]
        for end in tolerance.log2_interval(np.abs(peak), outcome.rules)
    ]
    for scale in permitted:
        byte = writing.exponent_byte(scale)[:, 0]
        yield tolerance.point(tolerance.LOGARITHM, byte, ~judged.is_code)
    returned = halved_power(judged.returned[judged.block, :1])
    for scale in permitted if outcome.is_hypothetical else [returned]:
        codes = writer.code(writer.divide(judged.x, scale))
        yield from _codes(mode.rule_for(tolerance.LOGARITHM), judged, (codes, codes))
        either_zero = codes, np.where(codes == 0, np.uint8(8), codes)  # code 8 is -0
        yield from _codes(mode.rule_for(tolerance.ZERO_SIGN), judged, either_zero)


def _codes(rule: str, judged: _Bytes, candidates: tuple[Array, Array]) -> Iterator[Band]:
    """A band for each byte that arises when each of its codes takes either candidate."""
    for picks in itertools.product(candidates, repeat=candidates[0].shape[1]):  # a pick per code
        byte = np.sum([codes[:, nibble] * 16**nibble for nibble, codes in enumerate(picks)], axis=0)
        yield tolerance.point(rule, byte, judged.is_code)


def values(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands of dequantize_gguf's output. Its products are exact, so only flushing may differ.

    mxfp4's scale is an exponent, not a float32 operand, so it may not be flushed.
    """
    format = format_of(outcome.call.parameters["format"])
    blocks, block_of = np.unique(index // format.elements, return_inverse=True)
    data = outcome.call.inputs["data"].reshape(-1, format.nbytes)[blocks]
    for mode in modes(outcome.rules):
        x = decoded(data, format.name, load=mode.load)[block_of, index % format.elements]
        yield tolerance.point(tolerance.FLUSHED, mode.result(x))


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
    code_byte = place - (format.nbytes - format.code_bytes)
    if code_byte < 0:
        return (
            f"block {block}, whose peak is {first_peak(x[None]).item():.9g}: "
            f"got scale {got.scales.item():.9g}, expected {expected.scales.item():.9g}"
        )
    codes = "; ".join(
        f"element {at}, x = {x[at]:.9g}: "
        f"got code {got.codes.flat[at]}, expected {expected.codes.flat[at]}"
        for at in range(code_byte, format.elements, format.code_bytes)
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
