"""The layers that are given their scale and zero point."""

from suite.reference.affine import allowance, variants
from suite.reference.affine.functions import dequantize, quantize, requantize
from suite.reference.layer import Call, Layer, Tensors, register
from suite.tensor.types import Array

__all__ = ["dequantize", "quantize", "requantize"]


def _restore(call: Call, outputs: Tensors) -> Array:
    given = call.parameters
    return dequantize(outputs["q"], given["scale"], given["zero_point"], axis=given.get("axis"))


register(
    Layer(
        quantize, ("x",), ("q",), {"q": allowance.quantized}, variants.QUANTIZE, restore=_restore
    ),
    Layer(dequantize, ("q",), ("x",), {"x": allowance.dequantized}, variants.DEQUANTIZE),
    Layer(requantize, ("q",), ("out",), {"out": allowance.requantized}, variants.REQUANTIZE),
)
