"""The layers that write and read GGUF's block formats."""

import numpy as np

from suite.reference.gguf import allowance, variants
from suite.reference.gguf.functions import dequantize_gguf, quantize_gguf
from suite.reference.layer import Call, Layer, register
from suite.tensor.gguf import format_of
from suite.tensor.types import Array

__all__ = ["dequantize_gguf", "quantize_gguf"]


def _block_behind(call: Call, place: tuple[int, ...]) -> Array:
    format = format_of(call.parameters["format"])
    ((name, source),) = call.inputs.items()
    read, written = (format.elements, format.nbytes)[:: 1 if name == "x" else -1]
    return np.asarray(source[place[:-1]][place[-1] // written * read :][:read])


register(
    Layer(
        quantize_gguf,
        ("x",),
        ("data",),
        {"data": allowance.written},
        variants.QUANTIZE,
        restore=lambda call, outputs: dequantize_gguf(outputs["data"], **call.parameters),
        origin=_block_behind,
    ),
    Layer(
        dequantize_gguf,
        ("data",),
        ("x",),
        {"x": allowance.read},
        variants.DEQUANTIZE,
        origin=_block_behind,
    ),
)
