"""The table of GGUF's block formats, and the tensor shapes that follow from a format.

A block has a scale; some formats give each sub-block an integer factor on that scale.
A new format needs a row here, a decoder in reading.py, and one in impl/gguf/gguf_decode.h.
"""

from dataclasses import dataclass
from typing import NamedTuple

from suite.errors import InputError
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.types import FLOAT32, FLOATS, UINT8, require_type

# The types of scales: a block's float16, the exponent in its first byte, or an unsigned float8 for
# each sub-block, in its first bytes.
HALF, EXPONENT, FLOAT8 = "float16", "exponent", "float8"


class FactorBytes(NamedTuple):
    """The bytes of a block that hold factors, and how test data make those factors small.

    Each random byte becomes ((int8(byte) >> shift) & keep) | force, so that long sums stay exact.
    """

    start: int
    stop: int
    keep: int = 0xFF
    force: int = 0
    shift: int = 0


@dataclass(frozen=True)
class BlockFormat:
    """An element is scale * factor * level, plus any offset. A code stands for an integer level."""

    name: str
    ggml_type: int  # its number in enum ggml_type, and so in .gguf files
    elements: int  # in a block
    nbytes: int  # of a block
    code_bits: int
    halves: tuple[int, ...]  # the byte positions of any float16 scale and float16 offset
    scale_type: str = HALF
    zero: int = 0  # what kernels add to every level, so that none is negative: 12 for mxfp4's -12
    sub_block: int = 32  # the elements that share a scale and a factor: 32 or 16
    factor_bytes: tuple[FactorBytes, ...] = ()
    # Codes are interleaved: one byte holds bits of `slices` elements, which lie `spread` apart.
    spread: int = 16
    slices: int = 2
    peak: int = 0  # a block's largest magnitude divided by its scale, as quantize_gguf writes it
    ties: tuple[float, ...] = ()  # positive values halfway between two levels, such as 0.5

    @property
    def writable(self) -> bool:
        return self.peak > 0  # only the formats that quantize_gguf writes state a peak

    @property
    def has_offset(self) -> bool:
        return len(self.halves) == 2  # a float16 scale and a float16 offset

    @property
    def has_factors(self) -> bool:
        return bool(self.halves and self.factor_bytes)  # integers, which multiply a float16

    @property
    def sub_blocks(self) -> int:
        return self.elements // self.sub_block

    @property
    def code_bytes(self) -> int:
        return self.elements * self.code_bits // 8


_TIES = tuple(level + 0.5 for level in range(126))  # 0.5, 1.5, ... 125.5
_FLOAT4_TIES = (0.5, 1.5, 2.5, 3.5, 5, 7, 10)
# `keep`, `force` and `shift` cut each factor to two bits when test data are made.
# q4_k and q5_k: bytes 4-11 each have a factor or minimum in their low bits; 12-15 one per nibble.
_SIX_BIT_PAIRS = FactorBytes(4, 12, keep=0b0000_0011), FactorBytes(12, 16, keep=0b0011_0011)
_SIGNED_BYTES = (FactorBytes(192, 208, shift=6),)  # q6_k: each byte is an int8 factor
# iq4_xs stores factor + 32: the top two bits in bytes 2-3 (0b10 gives the 32), the rest in 4-7.
_SPLIT_SIX_BITS = FactorBytes(2, 4, keep=0, force=0b1010_1010), FactorBytes(4, 8, keep=0b0011_0011)
_NIBBLE_PAIRS = (FactorBytes(0, 16, keep=0b0011_0011),)  # q2_k: a factor and a minimum in each byte
# q3_k stores factor + 32 too: the low four bits in bytes 96-103, and the top two in 104-107.
_Q3_K_FACTORS = FactorBytes(96, 104, keep=0b0011_0011), FactorBytes(104, 108, 0, 0b1010_1010)
_FRACTIONS = (FactorBytes(0, 4, keep=0b0000_0100),)  # nvfp4: a float8's significand is 1 or 1.5
_ROWS = (  # name, ggml's type number, elements, bytes, bits in a code, positions of float16 fields
    BlockFormat("q8_0", 8, 32, 34, 8, (0,), zero=128, peak=127, ties=_TIES),
    BlockFormat("q4_0", 2, 32, 18, 4, (0,), zero=8, peak=8, ties=_TIES[:8]),
    BlockFormat("mxfp4", 39, 32, 17, 4, (), EXPONENT, zero=12, peak=12, ties=_FLOAT4_TIES),
    BlockFormat("q4_k", 12, 256, 144, 4, (0, 2), factor_bytes=_SIX_BIT_PAIRS, spread=32),
    BlockFormat(
        "q6_k", 14, 256, 210, 6, (208,),
        zero=32, sub_block=16, factor_bytes=_SIGNED_BYTES, spread=32, slices=4,
    ),
    BlockFormat("q4_1", 3, 32, 20, 4, (0, 2)),
    BlockFormat("q5_0", 6, 32, 22, 5, (0,), zero=16),
    BlockFormat("q5_1", 7, 32, 24, 5, (0, 2)),
    BlockFormat("q5_k", 13, 256, 176, 5, (0, 2), factor_bytes=_SIX_BIT_PAIRS, spread=32),
    BlockFormat("iq4_nl", 20, 32, 18, 4, (0,), zero=128),
    BlockFormat("iq4_xs", 23, 256, 136, 4, (0,), zero=128, factor_bytes=_SPLIT_SIX_BITS),
    BlockFormat(
        "q2_k", 10, 256, 84, 2, (80, 82),
        sub_block=16, factor_bytes=_NIBBLE_PAIRS, spread=32, slices=4,
    ),
    BlockFormat(
        "q3_k", 11, 256, 110, 3, (108,),
        zero=4, sub_block=16, factor_bytes=_Q3_K_FACTORS, spread=32, slices=4,
    ),
    BlockFormat("q1_0", 41, 128, 18, 1, (0,), zero=1),
    BlockFormat("nvfp4", 40, 64, 36, 4, (), FLOAT8, zero=12, sub_block=16, factor_bytes=_FRACTIONS),
)  # fmt: skip
FORMATS = {format.name: format for format in _ROWS}
WRITABLE_FORMATS = [format.name for format in _ROWS if format.writable]


def format_of(name: str, *, writing: bool = False) -> BlockFormat:
    """The name may be in any letter case, since llama.cpp writes Q4_K."""
    offered = WRITABLE_FORMATS if writing else FORMATS
    if not isinstance(name, str) or name.lower() not in offered:
        raise InputError(f"format is {name!r}: it must be one of {', '.join(offered)}")
    return FORMATS[name.lower()]


def bytes_for(x: Shaped, format: BlockFormat) -> TensorInfo:  # quantize_gguf's output
    require_type("x", x.dtype, FLOATS)
    if not x.shape or x.shape[-1] % format.elements:
        raise InputError(
            f"x has shape {x.shape}: its last axis must be a multiple of {format.elements}, "
            f"the elements in a block of {format.name}"
        )
    return TensorInfo((*x.shape[:-1], x.shape[-1] // format.elements * format.nbytes), UINT8)


def floats_for(data: Shaped, format: BlockFormat) -> TensorInfo:  # dequantize_gguf's output
    require_type("data", data.dtype, [UINT8])
    if not data.shape or data.shape[-1] % format.nbytes:
        raise InputError(
            f"data has shape {data.shape}: its last axis must be a multiple of {format.nbytes}, "
            f"the bytes in a block of {format.name}"
        )
    length = data.shape[-1] // format.nbytes * format.elements
    return TensorInfo((*data.shape[:-1], length), FLOAT32)
