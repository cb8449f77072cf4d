"""Plans the launches of hybrid_fully_connected."""

from dataclasses import dataclass

import numpy as np

from suite.backend.launch import Constant, Launch, Scratch, Tensor
from suite.impl.skeletons.planning import CHUNK_BYTES, Kernel, Memory, ceil_div, round_up, values
from suite.impl.skeletons.product import PackedBytes, plan_product
from suite.impl.skeletons.rows import plan_reduce_and_map
from suite.impl.tuning import Target
from suite.impl.tuning.parameters import LaunchParameters, parameter
from suite.tensor.types import FLOAT32, INT8, DType


@dataclass(frozen=True)
class HybridParameters(LaunchParameters, skeleton="hybrid"):
    # With one row, each work-group can quantize x itself, which saves a launch. That is done if it
    # gives a compute unit at most this many elements to quantize.
    own_codes: int = parameter(gpu=(32768, 0, 8192, 131072), any=(0,))


def plan_hybrid(
    target: Target, floats: DType, packed: PackedBytes, columns: Constant
) -> list[Launch]:
    """`columns` has the weights' scales and the bias."""
    sizes, tiling = packed.sizes, packed.tiling
    elements_per_unit = sizes.depth * ceil_div(tiling.work_groups, target.device.info.compute_units)
    own_codes = (
        sizes.rows == 1 and 0 < elements_per_unit <= target.parameters(HybridParameters).own_codes
    )
    rows = tiling.work_groups if own_codes else sizes.rows
    codes = Scratch("codes", rows * round_up(sizes.depth, CHUNK_BYTES if own_codes else 1))
    scales = Scratch("scales", rows * FLOAT32.itemsize)

    def product(x: Memory, dtype: DType) -> Launch:
        macros = {"X_SIGNED": 1, "OWN_CODES": int(own_codes)}
        kernel = Kernel("hybrid/hybrid.cl", "hybrid_product", dtype, FLOAT32, macros)
        (added,) = values(np.uint32, packed.offset_of(INT8))
        operands = x, packed.weights, (packed.sums, columns, codes, scales, added)
        return plan_product(target, kernel, sizes, tiling, *operands, tap_bytes=sizes.depth)

    if own_codes:
        return [product(Tensor("x"), floats)]
    quantizer = Kernel("symm8/symm8.cl", "quantize_symm8", floats, INT8)
    memory = Tensor("x"), codes, scales
    quantizing = plan_reduce_and_map(target, quantizer, *memory, rows=rows, length=sizes.depth)
    return [*quantizing, product(codes, INT8)]
