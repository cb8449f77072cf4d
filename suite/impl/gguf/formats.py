"""GGUF's formats as the kernels take them: see formats.h and gguf_decode.h."""

from typing import NamedTuple

from suite.reference.gguf.operands import BlockFormat


class Layout(NamedTuple):
    code_bits: int
    zero: int  # the unsigned level that stands for 0
    spread: int = 16
    slices: int = 2


LAYOUTS = {
    "q8_0": Layout(8, 128),
    "q4_0": Layout(4, 8),
    "q4_1": Layout(4, 0),
    "q5_0": Layout(5, 16),
    "q5_1": Layout(5, 0),
    "iq4_nl": Layout(4, 128),
    "mxfp4": Layout(4, 12),
    "q4_k": Layout(4, 0, 32),
    "q5_k": Layout(5, 0, 32),
    "q6_k": Layout(6, 32, 32, 4),
    "iq4_xs": Layout(4, 128),
}


def format_macros(block: BlockFormat) -> dict[str, object]:
    layout = {name.upper(): value for name, value in LAYOUTS[block.name]._asdict().items()}
    sizes = {"BLOCK_ELEMENTS": block.elements, "BLOCK_SIZE": block.nbytes}
    return {"FORMAT": block.name.upper(), **sizes, **layout}
