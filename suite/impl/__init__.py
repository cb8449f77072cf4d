"""The layers in OpenCL: one-call functions, and the operators that stand under them."""

from suite.impl.affine import Dequantize, Quantize, dequantize, quantize, requantize
from suite.impl.context import Context
from suite.impl.dynamic import DynamicQuantize, dynamic_quantize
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
from suite.impl.matmul import MatmulGguf, matmul_gguf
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

__all__ = [  # noqa: RUF022  (by family)
    "Context", "Profiler", "Workload",
    "Quantize", "Dequantize", "quantize", "dequantize", "requantize",
    "DynamicQuantize", "dynamic_quantize",
    "QuantizeGguf", "DequantizeGguf", "quantize_gguf", "dequantize_gguf",
    "HybridFullyConnected", "hybrid_fully_connected",
    "QuantizedFullyConnected", "QuantizedConv2d", "Rescale",
    "quantized_fully_connected", "quantized_conv2d", "rescale",
    "MatmulGguf", "matmul_gguf",
    "MinMax", "RangeQuantize", "RangeDequantize", "min_max", "range_quantize", "range_dequantize",
    "ScaleFactorSymm8", "QuantizeSymm8", "scale_factor_symm8", "quantize_symm8",
]  # fmt: skip
