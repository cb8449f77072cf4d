"""GGUF's block formats: their sizes, and the shapes that follow."""

from dataclasses import dataclass

from suite.errors import InputError
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.types import FLOAT32, FLOATS, UINT8, require_type


@dataclass(frozen=True)
class BlockFormat:
    name: str
    elements: int  # in a block
    nbytes: int
    halves: tuple[
        int, ...
    ] = ()  # where a block holds its float16 scale, and then that of its offsets
    writable: bool = False  # whether quantize_gguf makes it


FORMATS = {
    each.name: each
    for each in (
        BlockFormat("q8_0", 32, 34, (0,), writable=True),
        BlockFormat("q4_0", 32, 18, (0,), writable=True),
        BlockFormat("mxfp4", 32, 17, (), writable=True),
        BlockFormat("q4_k", 256, 144, (0, 2)),
        BlockFormat("q6_k", 256, 210, (208,)),
        BlockFormat("q4_1", 32, 20, (0, 2)),
        BlockFormat("q5_0", 32, 22, (0,)),
        BlockFormat("q5_1", 32, 24, (0, 2)),
        BlockFormat("q5_k", 256, 176, (0, 2)),
        BlockFormat("iq4_nl", 32, 18, (0,)),
        BlockFormat("iq4_xs", 256, 136, (0,)),
    )
}
WRITABLE_FORMATS = [name for name, each in FORMATS.items() if each.writable]


def format_of(name: str, *, writing: bool = False) -> BlockFormat:
    """In any letter case: llama.cpp writes Q4_K."""
    offered = WRITABLE_FORMATS if writing else FORMATS
    if not isinstance(name, str) or name.lower() not in offered:
        raise InputError(f"format is {name!r}: it must be one of {', '.join(offered)}")
    return FORMATS[name.lower()]


def bytes_for(x: Shaped, format: BlockFormat) -> TensorInfo:
    """The bytes that quantize_gguf makes of a float tensor."""
    require_type("x", x.dtype, FLOATS)
    if not x.shape or x.shape[-1] % format.elements:
        raise InputError(
            f"x has shape {x.shape}: its last axis must be a multiple of {format.elements}, "
            f"the elements in a block of {format.name}"
        )
    return TensorInfo((*x.shape[:-1], x.shape[-1] // format.elements * format.nbytes), UINT8)


def floats_for(data: Shaped, format: BlockFormat) -> TensorInfo:
    """The floats that dequantize_gguf makes of these bytes."""
    require_type("data", data.dtype, [UINT8])
    if not data.shape or data.shape[-1] % format.nbytes:
        raise InputError(
            f"data has shape {data.shape}: its last axis must be a multiple of {format.nbytes}, "
            f"the bytes in a block of {format.name}"
        )
    length = data.shape[-1] // format.nbytes * format.elements
    return TensorInfo((*data.shape[:-1], length), FLOAT32)
