"""The layers that write and read GGUF's block formats."""

from suite.reference.gguf import allowance, explanation, variants
from suite.reference.gguf.functions import dequantize_gguf, quantize_gguf
from suite.reference.gguf.operands import FORMATS, WRITABLE_FORMATS, format_of
from suite.reference.layer import Call, Layer, Role

__all__ = ["dequantize_gguf", "quantize_gguf"]


def _blocks(call: Call) -> int:
    format = format_of(call.parameters["format"])
    if "x" in call.inputs:
        return call.inputs["x"].size // format.elements
    return call.inputs["data"].size // format.nbytes


LAYERS = (
    Layer(
        quantize_gguf,
        {"x": Role.ACTIVATION},
        ("data",),
        {"data": allowance.written},
        variants=variants.QUANTIZE,
        choices={"format": WRITABLE_FORMATS},
        restore=lambda call, outputs: dequantize_gguf(outputs["data"], **call.parameters),
        groups=_blocks,
        explain=explanation.written,
    ),
    Layer(
        dequantize_gguf,
        {"data": Role.ACTIVATION},
        ("x",),
        {"x": allowance.read},
        variants=variants.DEQUANTIZE,
        choices={"format": list(FORMATS)},
        groups=_blocks,
        explain=explanation.read,
    ),
)
