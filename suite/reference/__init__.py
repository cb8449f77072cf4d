"""The layers in NumPy: the definition that every implementation is judged against."""

from suite.reference import (
    affine,
    blocks,
    dynamic,
    elementwise,
    gguf,
    hybrid,
    integer,
    matmul,
    ranged,
    symm8,
)
from suite.reference.affine.functions import dequantize, quantize, requantize
from suite.reference.blocks.functions import matmul_blocks
from suite.reference.dynamic.functions import dynamic_quantize
from suite.reference.elementwise.functions import quantized_add, quantized_mul
from suite.reference.gguf.functions import dequantize_gguf, quantize_gguf
from suite.reference.hybrid.functions import hybrid_fully_connected
from suite.reference.integer.functions import quantized_conv2d, quantized_fully_connected, rescale
from suite.reference.layer import Layer
from suite.reference.matmul.functions import matmul_gguf, matmul_gguf_experts
from suite.reference.ranged.functions import min_max, range_dequantize, range_quantize
from suite.reference.symm8.functions import quantize_symm8, scale_factor_symm8

LAYERS: dict[str, Layer] = {
    layer.name: layer
    for family in (
        affine,
        blocks,
        dynamic,
        elementwise,
        gguf,
        hybrid,
        integer,
        matmul,
        ranged,
        symm8,
    )
    for layer in family.LAYERS
}

__all__ = [
    "LAYERS",
    "dequantize",
    "dequantize_gguf",
    "dynamic_quantize",
    "hybrid_fully_connected",
    "matmul_blocks",
    "matmul_gguf",
    "matmul_gguf_experts",
    "min_max",
    "quantize",
    "quantize_gguf",
    "quantize_symm8",
    "quantized_add",
    "quantized_conv2d",
    "quantized_fully_connected",
    "quantized_mul",
    "range_dequantize",
    "range_quantize",
    "requantize",
    "rescale",
    "scale_factor_symm8",
]
