"""The layers in NumPy: the definition that every implementation is judged against."""

from suite.reference import affine, dynamic, gguf, hybrid, integer, matmul, ranged, symm8
from suite.reference.affine import dequantize, quantize, requantize
from suite.reference.dynamic import dynamic_quantize
from suite.reference.gguf import dequantize_gguf, quantize_gguf
from suite.reference.hybrid import hybrid_fully_connected
from suite.reference.integer import quantized_conv2d, quantized_fully_connected, rescale
from suite.reference.layer import Layer
from suite.reference.matmul import matmul_gguf
from suite.reference.ranged import min_max, range_dequantize, range_quantize
from suite.reference.symm8 import quantize_symm8, scale_factor_symm8

LAYERS: dict[str, Layer] = {
    layer.name: layer
    for family in (affine, dynamic, gguf, hybrid, integer, matmul, ranged, symm8)
    for layer in family.LAYERS
}

__all__ = [
    "LAYERS",
    "dequantize",
    "dequantize_gguf",
    "dynamic_quantize",
    "hybrid_fully_connected",
    "matmul_gguf",
    "min_max",
    "quantize",
    "quantize_gguf",
    "quantize_symm8",
    "quantized_conv2d",
    "quantized_fully_connected",
    "range_dequantize",
    "range_quantize",
    "requantize",
    "rescale",
    "scale_factor_symm8",
]
