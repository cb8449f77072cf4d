"""The layers that write and read GGUF's block formats."""

from suite.reference.gguf import allowance, variants
from suite.reference.gguf.functions import dequantize_gguf, quantize_gguf
from suite.reference.gguf.operands import FORMATS, WRITABLE_FORMATS, format_of
from suite.reference.layer import Layer, Role

LAYERS = (
    Layer(
        quantize_gguf,
        {"x": Role.ACTIVATION},
        ("data",),
        {"data": allowance.block_bytes},
        variants=variants.QUANTIZE,
        choices={"format": WRITABLE_FORMATS},
        restore=lambda call, outputs: dequantize_gguf(outputs["data"], **call.parameters),
        groups=lambda call: call.inputs["x"].size // format_of(call.parameters["format"]).elements,
        explain=allowance.explain_written,
    ),
    Layer(
        dequantize_gguf,
        {"data": Role.ACTIVATION},
        ("x",),
        {"x": allowance.values},
        variants=variants.DEQUANTIZE,
        choices={"format": list(FORMATS)},
        groups=lambda call: call.inputs["data"].size // format_of(call.parameters["format"]).nbytes,
        explain=allowance.explain_read,
    ),
)
