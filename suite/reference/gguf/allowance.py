"""What the rules accept from quantize_gguf and dequantize_gguf, and how a refusal is explained.

Codes are computed from a float32 scale, but a block stores only its float16 rounding. So codes are
accepted if they follow from any float32 scale that the rules permit.
A `mode`'s functions flush or keep subnormals; `rule_for(rule)` gives FLUSHED if the mode flushes.
`judged` has a row for each byte being judged. A hypothetical outcome has no real output to match.
"""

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
    format: BlockFormat
    returned_block: Array  # the first two returned bytes of the byte's block, which hold the scale
    position: Array  # of the byte in its block
    is_code: Array  # whether the byte holds codes and not the scale
    x: Array  # the inputs whose codes the byte holds: one column, or two if codes have 4 bits
    block: Array  # the index of the byte's block among the blocks that are judged


def block_bytes(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands for these bytes of quantize_gguf's output."""
    format = format_of(outcome.call.parameters["format"])
    blocks, block_of = np.unique(index // format.nbytes, return_inverse=True)
    x = outcome.call.inputs["x"].reshape(-1, format.elements)[blocks]
    returned = outcome.returned["data"].reshape(-1, format.nbytes)[blocks]
    position = index % format.nbytes
    code_index = position - (format.nbytes - format.code_bytes)  # negative for the scale's bytes
    # Code byte i holds element i, and with 4-bit codes also i + 16. Scale bytes get a dummy 0.
    elements = code_index.clip(min=0)[:, None] + ([0, 16] if format.code_bits == 4 else [0])

    is_defined = writing.is_defined(first_peak(x.astype(np.float32))[:, 0])
    yield tolerance.anything(tolerance.UNDEFINED, ~is_defined[block_of])
    for mode in modes(outcome.rules):
        loaded = mode.load(x)
        is_constant = (loaded == loaded[:, :1]).all(axis=1)
        is_restored = is_constant & (decoded(returned, format.name) == loaded).all(axis=1)
        yield tolerance.anything(mode.rule_for(tolerance.CONSTANT), is_restored[block_of])
        inputs = loaded[block_of[:, None], elements]  # [byte, 1 or 2]
        judged = _Bytes(format, returned[block_of, :2], position, code_index >= 0, inputs, block_of)
        bands_for = _mxfp4_bands if format.name == "mxfp4" else _q8_q4_bands
        yield from bands_for(judged, first_peak(loaded), mode, outcome)


def _q8_q4_bands(judged: _Bytes, peaks: Array, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    if judged.format.name == "q8_0":  # its peak becomes level 127 or -127
        scale_ends = quotient_interval(np.abs(peaks), 127, outcome.rules)
    else:  # q4_0's peak becomes level -8
        scale_ends = quotient_interval(peaks, -8, outcome.rules)
    least_scale, greatest_scale = (end[judged.block] for end in scale_ends)
    for scale in (least_scale, greatest_scale):
        yield from _scale_bands(judged, mode.half(scale.astype(np.float16)), mode, outcome)
    returned_scale = half_at(judged.returned_block)[:, 0]  # the float16 at the block's start
    is_unusable = ~np.isfinite(returned_scale) | (returned_scale == 0)
    yield tolerance.anything(tolerance.UNJUDGED, judged.is_code & is_unusable)

    if judged.format.name == "q4_0":
        # Its code is trunc(x * (1 / scale) + 8.5), which may be fused. Only one scale is tried,
        # since dividing by -8 is exact unless math is relaxed. `q4_0_code` adds the 8 back.
        level = np.trunc(tolerance.fused(judged.x, 1 / least_scale, np.array(8.5))) - 8
        yield from _code_bands(mode.rule_for(tolerance.FUSED), judged, [q4_0_code(level)])
    quotients = tolerance.quotient_hull(judged.x, (least_scale, greatest_scale), outcome.rules)
    code_options = [WRITERS[judged.format.name].code(quotient) for quotient in quotients]
    yield from _code_bands(mode.rule_for(tolerance.DIVISION), judged, code_options)


def _scale_bands(judged: _Bytes, scale: Array, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    """Accepts a byte of this float16 scale, provided that the scale's other byte matches too."""
    low_byte, high_byte = writing.half_bytes(scale).T  # `scale` is a column, [byte, 1]
    is_high_byte = judged.position == 1
    byte = np.where(is_high_byte, high_byte, low_byte)
    matches = (scale == half_at(judged.returned_block))[:, 0] | outcome.is_hypothetical
    yield tolerance.point(mode.rule_for(tolerance.DIVISION), byte, matches & ~judged.is_code)
    is_sign_of_zero = matches & is_high_byte & (scale[:, 0] == 0)  # 0x80 is the sign bit
    yield tolerance.point(mode.rule_for(tolerance.ZERO_SIGN), byte ^ 0x80, is_sign_of_zero)


def _mxfp4_bands(judged: _Bytes, peaks: Array, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    """Accepts the scale of any legal log2, and the codes that follow from the returned scale."""
    writer = WRITERS["mxfp4"]
    log2_ends = tolerance.log2_interval(np.abs(peaks), outcome.rules)
    legal_scales = [writing.mxfp4_scale(np.floor(end), peaks)[judged.block] for end in log2_ends]
    for scale in legal_scales:
        byte = writing.exponent_byte(scale)[:, 0]
        yield tolerance.point(tolerance.LOGARITHM, byte, ~judged.is_code)
    returned_scale = halved_power(judged.returned_block[:, :1])  # decodes the exponent byte
    scales_for_codes = legal_scales if outcome.is_hypothetical else [returned_scale]
    for scale in scales_for_codes:
        codes = writer.code(writer.divide(judged.x, scale))
        yield from _code_bands(mode.rule_for(tolerance.LOGARITHM), judged, [codes])
        negative_zeros = np.where(codes == 0, np.uint8(8), codes)  # code 8 stands for -0
        yield from _code_bands(mode.rule_for(tolerance.ZERO_SIGN), judged, [codes, negative_zeros])


def _code_bands(rule: str, judged: _Bytes, options: list[Array]) -> Iterator[Band]:
    """Accepts a byte whose codes each come from any option. An option is [byte, 1 or 2 codes]."""
    legal_bytes = [codes[:, 0] for codes in options]
    if judged.format.code_bits == 4:  # pair each legal low nibble with each legal high nibble
        legal_bytes = [low + codes[:, 1] * 16 for low in legal_bytes for codes in options]
    return (tolerance.point(rule, byte, judged.is_code) for byte in legal_bytes)


def values(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands of dequantize_gguf's output. Products are exact, so only flushing may differ."""
    format = format_of(outcome.call.parameters["format"])
    blocks, block_of = np.unique(index // format.elements, return_inverse=True)
    data = outcome.call.inputs["data"].reshape(-1, format.nbytes)[blocks]
    for mode in modes(outcome.rules):  # mxfp4's scale is an exponent, so `load` never flushes it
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
    # The scale's bytes come first. Code byte i then holds element i and, with 4-bit codes, i + 16.
    code_index = place - (format.nbytes - format.code_bytes)
    if code_index < 0:
        return (
            f"block {block}, whose peak is {first_peak(x[None]).item():.9g}: "
            f"got scale {got.scales.item():.9g}, expected {expected.scales.item():.9g}"
        )
    codes = "; ".join(
        f"element {at}, x = {x[at]:.9g}: "
        f"got code {got.codes.flat[at]}, expected {expected.codes.flat[at]}"
        for at in range(code_index, format.elements, format.code_bytes)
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
