"""What the rules accept from quantize_gguf and dequantize_gguf.

Codes are computed from a float32 scale, but a block stores only its float16 rounding. So codes are
accepted if they follow from any float32 scale that the rules permit.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from suite.reference import tolerance
from suite.reference.gguf.operands import BlockFormat, format_of
from suite.reference.gguf.reading import READERS, half_at, halved_power
from suite.reference.gguf.writing import (
    WRITERS,
    exponent_byte,
    first_peak,
    half_bytes,
    is_defined,
    power_for,
    q4_0_code,
)
from suite.reference.layer import Band, Outcome
from suite.reference.tolerance import Interval, Mode, modes, quotient_interval
from suite.tensor.types import Array


@dataclass(frozen=True)
class _Bytes:
    """Some bytes of an output, and the blocks that they lie in."""

    format: BlockFormat
    x: Array  # the input, with a row for each block
    returned: Array  # the implementation's bytes, with a row for each block
    block: Array  # for each byte, the row of its block
    place: Array  # for each byte, its position in the block

    @property
    def head(self) -> int:
        """The bytes of the scale, which come before the codes."""
        return self.format.nbytes - self.format.code_bytes

    @property
    def is_code(self) -> Array:
        return self.place >= self.head

    def elements(self) -> Array:
        """A row for each byte: the one or two elements whose codes it holds."""
        first = np.maximum(self.place - self.head, 0)[:, None]
        runs = np.arange(0, self.format.elements, self.format.code_bytes)
        return np.asarray(self.x[self.block[:, None], first + runs])


def written(outcome: Outcome, index: Array) -> Iterator[Band]:
    """The bands for these bytes of quantize_gguf's output."""
    format = format_of(outcome.call.parameters["format"])
    blocks, block_of = np.unique(index // format.nbytes, return_inverse=True)
    x = outcome.call.inputs["x"].reshape(-1, format.elements)[blocks]
    returned = outcome.returned["data"].reshape(-1, format.nbytes)[blocks]
    chosen = _Bytes(format, x, returned, block_of, index % format.nbytes)

    undefined = ~is_defined(first_peak(x.astype(np.float32))[:, 0])
    yield tolerance.anything(tolerance.UNDEFINED, undefined[block_of])
    for mode in modes(outcome.rules):
        loaded = mode.load(x)
        kept = (READERS[format.name].read(returned) == loaded) & (loaded == loaded[:, :1])
        yield tolerance.anything(mode.named(tolerance.CONSTANT), kept.all(axis=1)[block_of])
        bands = _with_float16_scale if format.halves else _with_power_scale
        yield from bands(replace(chosen, x=loaded), mode, outcome)


def _with_float16_scale(chosen: _Bytes, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    peak, block, is_code, rules = first_peak(chosen.x), chosen.block, chosen.is_code, outcome.rules
    if chosen.format.name == "q8_0":
        low, high = quotient_interval(np.abs(peak), 127, rules)
    else:
        low, high = quotient_interval(peak, -8, rules)
    returned = half_at(chosen.returned)[block, 0]
    for end in (low, high):
        stored = mode.half(end[block].astype(np.float16))
        byte = half_bytes(stored)[np.arange(block.size), np.minimum(chosen.place, 1)]
        # A byte of the scale is accepted only together with the scale's other byte.
        is_same_scale = ~is_code & ((stored[:, 0] == returned) | outcome.is_hypothetical)
        yield tolerance.point(mode.named(tolerance.DIVISION), byte, is_same_scale)
        is_sign_of_zero = is_same_scale & (chosen.place == 1) & (stored[:, 0] == 0)
        yield tolerance.point(mode.named(tolerance.ZERO_SIGN), byte ^ 0x80, is_sign_of_zero)
    unjudged = ~np.isfinite(returned) | (returned == 0)
    yield tolerance.anything(tolerance.UNJUDGED, is_code & unjudged)

    x, encode = chosen.elements(), WRITERS[chosen.format.name].code
    if chosen.format.name == "q4_0":
        # q4_0 truncates x * (1 / scale) + 8.5, which a compiler may fuse.
        fused_level = np.trunc(tolerance.fused(x, 1 / low[block], np.array(8.5))) - 8
        yield from _codes(mode.named(tolerance.FUSED), chosen, (q4_0_code(fused_level),) * 2)
    first, second = tolerance.quotients_by_any(x, (low[block], high[block]), rules)
    yield from _codes(mode.named(tolerance.DIVISION), chosen, (encode(first), encode(second)))


def _with_power_scale(chosen: _Bytes, mode: Mode, outcome: Outcome) -> Iterator[Band]:
    """For mxfp4, where only log2 is inexact. Codes must suit the exponent that was returned."""
    writer, peak = WRITERS["mxfp4"], first_peak(chosen.x)
    permitted = [
        power_for(np.floor(end), peak)[chosen.block]
        for end in tolerance.log2_interval(np.abs(peak), outcome.rules)
    ]
    for scale in permitted:
        yield tolerance.point(tolerance.LOGARITHM, exponent_byte(scale)[:, 0], ~chosen.is_code)
    returned = halved_power(chosen.returned[chosen.block, :1])
    for scale in permitted if outcome.is_hypothetical else [returned]:
        codes = writer.code(writer.divide(chosen.elements(), scale))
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
        values = replace(READERS[format.name], load=mode.load).read(data)
        yield tolerance.point(
            tolerance.FLUSHED, mode.result(values[block_of, index % format.elements])
        )
