"""The launches of matmul_blocks: pack.cl once, then activations.cl if need be, and matmul.cl.

matmul/padding.h explains steps and spans.
"""

from functools import cached_property

import numpy as np

from suite.backend.launch import Constant, Launch, Scratch, Tensor
from suite.impl.matmul.activations import STEP, Activations
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import Dispatch, Kernel, launch_of, placed, values
from suite.impl.skeletons.product import plan_product
from suite.impl.skeletons.product.tiling import Tiling
from suite.impl.tuning import Target
from suite.reference.blocks.operands import INT8_ARITHMETICS, Parameters
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT16, FLOAT32, INT32, Array, DType, bit_width, code_range

_HALF_STEP = STEP // 2
_NO_TABLE = Constant(np.zeros(1, np.uint32))  # for an argument that a build does not read


class BlocksProduct:
    def __init__(self, rows: int, x_type: DType, codes: TensorInfo, params: Parameters) -> None:
        self._params, self._bits = params, bit_width(codes.dtype)
        self._lowest_code, _ = code_range(codes.dtype)
        self._columns, depth = codes.shape
        blocks = params.scales.shape[1]
        # A scale serves whole steps, or else halves of them. Other blocks are padded to steps.
        is_padded = blocks > 1 and params.block_size % _HALF_STEP != 0
        span = params.block_size if is_padded else max(depth, 1)
        sub_block = _HALF_STEP if blocks > 1 and params.block_size % STEP == _HALF_STEP else STEP
        zero = 1 << self._bits - 1 if self._minimums[0] == "FROM_MIDDLE" else 0
        # More precision is always legal, so the 16-bit arithmetics run as float32.
        is_int8 = params.arithmetic in INT8_ARITHMETICS
        self._x = Activations(rows, depth, x_type, is_int8, span, zero, sub_block)

    def prepare(self, target: Target) -> list[Launch]:  # packs the codes, once
        tiling = self._tiling(target)
        count = tiling.padded_columns * tiling.steps
        sizes = self._columns, tiling.panel, tiling.steps
        scalars = values(np.uint32, *sizes, -self._lowest_code, tiling.on_tensor_cores)
        buffers = *placed(Tensor("codes")), self._packed_codes(tiling)
        arguments = *buffers, *values(np.uint64, count), *scalars, self._x.padding
        kernel = Kernel("blocks/pack.cl", "pack_blocks", macros={"CODE_BITS": self._bits})
        return [launch_of(target, kernel, {}, arguments, Dispatch(max(count, 1), group=64))]

    def plan(self, target: Target) -> list[Launch]:
        tiling, params = self._x.in_own_copies(target, self._tiling(target)), self._params
        launches, x, x_type = self._x.plan(target, tiling)
        form, minimums = self._minimums
        macros = {
            "CODE_BITS": self._bits,
            "SUB_BLOCK": self._x.sub_block,
            "HALF_SCALES": int(params.scales.dtype == FLOAT16),
            "MINIMUMS": form,
            "QUANTIZED": int(self._x.are_quantized),
        }
        tables = (
            _in_panels(table, tiling)
            for table in (params.scales, minimums, params.bias.astype(FLOAT32)[:, None])
        )
        blocks = params.scales.shape[1]
        # The kernel divides by multiplying with this. It is 0 for a row of one block.
        sub_blocks_in_block = ceil_div(params.block_size, self._x.sub_block)
        inverse = ceil_div(1 << 31, sub_blocks_in_block) if blocks > 1 else 0
        kernel = Kernel("blocks/matmul.cl", "matmul_blocks", x_type, self._x.dtype, macros)
        codes, scalars = self._packed_codes(tiling), values(np.uint32, blocks, inverse)
        return [*launches, plan_product(target, kernel, tiling, x, codes, *tables, *scalars)]

    @cached_property
    def _minimums(self) -> tuple[str, Array]:
        """The MINIMUMS of weights.h that takes the least memory, and its table."""
        params, middle = self._params, 1 << self._bits - 1
        levels = params.zero_points.astype(FLOAT32) - self._lowest_code
        if not params.offsets.any():
            if (levels == middle).all():
                return "FROM_MIDDLE", np.empty((0, 0))
            if ((as_bytes := levels.clip(0, 255).astype(np.uint8)) == levels).all():
                return "FROM_ZERO_POINTS", as_bytes
        levels = params.zero_points.astype(np.float64) - self._lowest_code
        with np.errstate(over="ignore"):
            return "STORED", (levels * params.scales - params.offsets).astype(FLOAT32)

    def _tiling(self, target: Target) -> Tiling:
        return self._x.tiling(target, self._x.rows, self._columns)

    def _packed_codes(self, tiling: Tiling) -> Scratch:
        words = tiling.padded_columns * tiling.steps * self._bits
        return Scratch("packed codes", max(words, 1) * INT32.itemsize)


def _in_panels(table: Array, tiling: Tiling) -> Constant:
    """A table of [column][block] as [panel][block][the panel's columns]. Spare columns are zero."""
    if not table.size:
        return _NO_TABLE
    padded = np.pad(table, ((0, tiling.padded_columns - len(table)), (0, 0)))
    return Constant(padded.reshape(tiling.panels, tiling.panel, -1).transpose(0, 2, 1).ravel())
