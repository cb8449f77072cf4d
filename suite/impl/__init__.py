"""The layers in OpenCL: one-call functions, and the operators that stand under them."""

from suite.impl.affine import Dequantize, Quantize, dequantize, quantize, requantize
from suite.impl.blocks import MatmulBlocks, matmul_blocks
from suite.impl.context import Context
from suite.impl.dynamic import DynamicQuantize, dynamic_quantize
from suite.impl.elementwise import QuantizedAdd, QuantizedMul, quantized_add, quantized_mul
from suite.impl.gguf import DequantizeGguf, QuantizeGguf, dequantize_gguf, quantize_gguf
from suite.impl.hybrid import HybridFullyConnected, hybrid_fully_connected
from suite.impl.integer import (
    QuantizedConv2d,
    QuantizedFullyConnected,
    Rescale,
    quantized_conv2d,
    quantized_fully_connected,
    rescale,
)
from suite.impl.matmul import MatmulGguf, MatmulGgufExperts, matmul_gguf, matmul_gguf_experts
from suite.impl.ranged import (
    MinMax,
    RangeDequantize,
    RangeQuantize,
    min_max,
    range_dequantize,
    range_quantize,
)
from suite.impl.runtime.operator import Workload
from suite.impl.runtime.profiler import Profiler
from suite.impl.symm8 import QuantizeSymm8, ScaleFactorSymm8, quantize_symm8, scale_factor_symm8

__all__ = [
    "Context",
    "Dequantize",
    "DequantizeGguf",
    "DynamicQuantize",
    "HybridFullyConnected",
    "MatmulBlocks",
    "MatmulGguf",
    "MatmulGgufExperts",
    "MinMax",
    "Profiler",
    "Quantize",
    "QuantizeGguf",
    "QuantizeSymm8",
    "QuantizedAdd",
    "QuantizedConv2d",
    "QuantizedFullyConnected",
    "QuantizedMul",
    "RangeDequantize",
    "RangeQuantize",
    "Rescale",
    "ScaleFactorSymm8",
    "Workload",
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
