"""matmul_gguf: pack.cl once, and then activations.cl and matmul.cl. A step is 32 elements of K."""

import math

import numpy as np

from suite.backend.launch import Launch, Scratch, Tensor
from suite.impl.gguf import format_macros
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import OperatorWithWeights, methods_for
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import Dispatch, Kernel, launch_of, placed, values
from suite.impl.skeletons.product import plan_product
from suite.impl.skeletons.product.tiling import BLOCKS, FLOATS, Sizes, Tiling, tiling_of
from suite.impl.tuning import Target
from suite.reference.gguf.operands import BlockFormat, format_of
from suite.reference.matmul.operands import product_of
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.types import FLOAT32, INT8, INT16, INT32

_STEP, _QUANTIZED_STEP_BYTES = 32, 48  # a quantized step has 32 codes, then its scale and sums
_STEPS_IN_BLOCK = 8  # in the 256-element blocks of weights, such as q4_k's
_CPU_STEPS = 512  # the steps of x that one of a CPU's work-items quantizes


def matmul_gguf(
    x: Input, data: Input, format: str, *, arithmetic: str = "float32", device: Device = None
) -> Output:
    """x @ dequantize_gguf(data, format).T. With "int8", x is quantized in blocks of 32 first."""
    source, weights = on_device_or(float_array, "x", x), on_device_or(byte_array, "data", data)
    layer_design = design(source, weights, format=format, arithmetic=arithmetic)
    return call(layer_design, device, source, weights)[0]


def design(
    x: Shaped,
    data: Shaped,
    y: TensorInfo | None = None,
    *,
    format: str,
    arithmetic: str = "float32",
) -> Design:
    y = inferred("y", y, product_of(x, data, format, arithmetic))
    rows, columns, depth = math.prod(x.shape[:-1]), data.shape[0], x.shape[-1]
    # More precision is always legal, so float16 runs as float32. So does a sum of no terms.
    quantizes = arithmetic == "int8" and depth > 0
    row_bytes = depth // _STEP * _QUANTIZED_STEP_BYTES if quantizes else depth * FLOAT32.itemsize
    product = _GgufProduct(Sizes(rows, columns, depth, row_bytes), format_of(format), quantizes)
    inputs, weights, kernel = {"x": info_of(x)}, {"data": info_of(data)}, kernel_for(arithmetic)
    return Design("matmul_gguf", inputs, {"y": y}, product.plan, weights, product.prepare, kernel)


def kernel_for(arithmetic: str = "float32", **others: object) -> str:
    return "int8" if arithmetic == "int8" else "float"


class _GgufProduct:
    def __init__(self, sizes: Sizes, format: BlockFormat, quantizes: bool) -> None:
        self._sizes, self._format, self._operands = sizes, format, BLOCKS if quantizes else FLOATS
        # The tables of packed weights: see packing.h.
        self._has_block_scales = bool(format.halves) and format.elements > _STEP
        if self._has_block_scales:
            self._scale_shorts = int(format.has_factors)
        else:
            self._scale_shorts = 2 if format.has_offset else 1
        self._macros = {
            **format_macros(format),
            "SCALE_LINES": self._scale_shorts,
            "HAS_BLOCK_SCALES": int(self._has_block_scales),
        }

    def prepare(self, target: Target) -> list[Launch]:  # packs the weights, once
        sizes, tiling = self._sizes, tiling_of(target, self._operands, self._sizes)
        item_count = tiling.padded_columns * ceil_div(tiling.steps, _STEPS_IN_BLOCK)
        extents = values(np.uint32, sizes.columns, sizes.depth, tiling.panel, tiling.steps)
        buffers = *placed(Tensor("data")), *self._tables(tiling)
        arguments = *buffers, *values(np.uint64, item_count), *extents
        kernel = Kernel("matmul/pack.cl", "pack_gguf", macros=self._macros)
        work = Dispatch(items=max(item_count, 1), group=64)
        return [launch_of(target, kernel, {"WIDTH": 4}, arguments, work)]  # a word's 4 codes

    def plan(self, target: Target) -> list[Launch]:
        tiling, quantizes = tiling_of(target, self._operands, self._sizes), self._operands == BLOCKS
        macros = {**self._macros, "QUANTIZED": int(quantizes)}
        kernel = Kernel("matmul/matmul.cl", "matmul_gguf", macros=macros)
        if not quantizes:
            return [plan_product(target, kernel, tiling, Tensor("x"), *self._tables(tiling))]
        # `tap_bytes` is the size of one quantized row of x.
        quantized_x = Scratch("quantized x", self._sizes.rows * self._sizes.tap_bytes)
        product = plan_product(target, kernel, tiling, quantized_x, *self._tables(tiling))
        return [self._quantize_x(target, quantized_x), product]

    def _tables(self, tiling: Tiling) -> list[Scratch]:
        """The three tables of packed weights that packing.h describes. No buffer may be empty."""
        blocks = ceil_div(tiling.steps, _STEPS_IN_BLOCK) if self._has_block_scales else 0
        bytes_per_column = {
            "packed codes": tiling.steps * self._format.code_bits * INT32.itemsize,
            "packed scales": tiling.steps * self._scale_shorts * INT16.itemsize,
            "packed block scales": blocks * 2 * INT16.itemsize,  # two float16s
        }
        columns = tiling.padded_columns
        return [Scratch(name, max(columns * size, 4)) for name, size in bytes_per_column.items()]

    def _quantize_x(self, target: Target, quantized_x: Scratch) -> Launch:
        steps = quantized_x.nbytes // _QUANTIZED_STEP_BYTES
        steps_per_item, group = (_CPU_STEPS, 1) if target.cpu_shape else (1, 64)
        # The kernel also stores -zero * sum(x's codes), once for each scale in a step of weights.
        has_two_scales = self._format.sub_block < _STEP
        scalars = *values(np.uint64, steps), *values(np.int32, self._format.zero, has_two_scales)
        kernel = Kernel("matmul/activations.cl", "quantize_activations", FLOAT32, INT8)
        arguments = *placed(Tensor("x")), quantized_x, *scalars
        work = Dispatch(ceil_div(steps, steps_per_item), group)
        return launch_of(target, kernel, {"VECTORS": steps_per_item}, arguments, work)


class MatmulGguf(OperatorWithWeights):
    """`prepare` takes the weights' bytes, once; then it runs on (x, y). They stay quantized."""

    validate, configure = methods_for(design)
