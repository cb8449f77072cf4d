"""The launches of matmul_blocks: pack.cl once, then activations.cl if need be, and matmul.cl.

padding.h explains steps and spans.
"""

from functools import cached_property

import numpy as np

from suite.backend.launch import Constant, Launch, Scratch, Tensor, Value
from suite.impl.matmul.plans import CPU_STEPS, QUANTIZED_STEP_BYTES, STEP
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import Dispatch, Kernel, Memory, launch_of, placed, values
from suite.impl.skeletons.product import plan_product
from suite.impl.skeletons.product.tiling import BLOCKS, FLOATS, Sizes, Tiling, tiling_of
from suite.impl.tuning import Target
from suite.reference.blocks.operands import INT8_ARITHMETICS, Parameters
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT16, FLOAT32, INT8, INT32, Array, DType, bit_width, code_range

_HALF_STEP = STEP // 2
_NO_TABLE = Constant(np.zeros(1, np.uint32))  # for an argument that a build does not read


class BlocksProduct:
    def __init__(self, rows: int, x_type: DType, codes: TensorInfo, params: Parameters) -> None:
        self._x_type, self._params, self._bits = x_type, params, bit_width(codes.dtype)
        self._lowest_code, _ = code_range(codes.dtype)
        columns, self._depth = codes.shape
        blocks = params.scales.shape[1]
        # A scale serves whole steps, or else halves of them. Other blocks are padded to steps.
        is_padded = blocks > 1 and params.block_size % _HALF_STEP != 0
        self._span = params.block_size if is_padded else max(self._depth, 1)
        self._sub_block = (
            _HALF_STEP if blocks > 1 and params.block_size % STEP == _HALF_STEP else STEP
        )
        self._sub_blocks_in_block = ceil_div(params.block_size, self._sub_block)
        whole_spans, rest = divmod(self._depth, self._span)
        steps = whole_spans * ceil_div(self._span, STEP) + ceil_div(rest, STEP)
        # More precision is always legal, so the 16-bit arithmetics run as float32.
        self._quantizes = params.arithmetic in INT8_ARITHMETICS and steps > 0
        row_bytes = steps * (QUANTIZED_STEP_BYTES if self._quantizes else STEP * FLOAT32.itemsize)
        self._sizes = Sizes(rows, columns, steps * STEP, row_bytes)

    def prepare(self, target: Target) -> list[Launch]:  # packs the codes, once
        tiling = self._tiling(target)
        count = tiling.padded_columns * tiling.steps
        sizes = self._sizes.columns, tiling.panel, tiling.steps, -self._lowest_code
        buffers = *placed(Tensor("codes")), self._packed_codes(tiling)
        arguments = *buffers, *values(np.uint64, count), *values(np.uint32, *sizes), self._padding
        kernel = Kernel("blocks/pack.cl", "pack_blocks", macros={"CODE_BITS": self._bits})
        return [launch_of(target, kernel, {}, arguments, Dispatch(max(count, 1), group=64))]

    def plan(self, target: Target) -> list[Launch]:
        tiling, params, launches = self._tiling(target), self._params, []
        x: Memory = Tensor("x")
        is_ready = self._x_type == FLOAT32 and self._sizes.depth == self._depth
        if self._depth and (self._quantizes or not is_ready):
            x = Scratch("steps of x", self._sizes.rows * self._sizes.tap_bytes)
            launches.append(self._prepare_x(target, x))
        form, minimums = self._minimums
        macros = {
            "CODE_BITS": self._bits,
            "SUB_BLOCK": self._sub_block,
            "HALF_SCALES": int(params.scales.dtype == FLOAT16),
            "MINIMUMS": form,
            "QUANTIZED": int(self._quantizes),
        }
        tables = (
            _in_panels(table, tiling)
            for table in (params.scales, minimums, params.bias.astype(FLOAT32)[:, None])
        )
        blocks = params.scales.shape[1]
        # The kernel divides by multiplying with this. It is 0 for a row of one block.
        inverse = ceil_div(1 << 31, self._sub_blocks_in_block) if blocks > 1 else 0
        kernel = Kernel("blocks/matmul.cl", "matmul_blocks", FLOAT32, self._x_type, macros)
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

    @property
    def _padding(self) -> Value:
        """The argument `padding` of padding.h."""
        return Value(np.array([self._depth, self._span, ceil_div(self._span, STEP), 0], np.uint32))

    def _tiling(self, target: Target) -> Tiling:
        return tiling_of(target, BLOCKS if self._quantizes else FLOATS, self._sizes)

    def _packed_codes(self, tiling: Tiling) -> Scratch:
        words = tiling.padded_columns * tiling.steps * self._bits
        return Scratch("packed codes", max(words, 1) * INT32.itemsize)

    def _prepare_x(self, target: Target, prepared: Scratch) -> Launch:
        row_steps = self._sizes.depth // STEP
        steps = self._sizes.rows * row_steps
        steps_per_item, group = (CPU_STEPS, 1) if target.cpu_shape else (1, 64)
        zero = 1 << self._bits - 1 if self._minimums[0] == "FROM_MIDDLE" else 0
        scalars = (
            *values(np.uint64, steps),
            *values(np.int32, row_steps, zero, self._sub_block < STEP),
        )
        arguments = *placed(Tensor("x")), prepared, *scalars, self._padding
        dst = INT8 if self._quantizes else FLOAT32
        kernel = Kernel("blocks/activations.cl", "prepare_activations", self._x_type, dst)
        work = Dispatch(ceil_div(steps, steps_per_item), group, count=steps)
        return launch_of(target, kernel, {"VECTORS": steps_per_item}, arguments, work)


def _in_panels(table: Array, tiling: Tiling) -> Constant:
    """A table of [column][block] as [panel][block][the panel's columns]. Spare columns are zero."""
    if not table.size:
        return _NO_TABLE
    padded = np.pad(table, ((0, tiling.padded_columns - len(table)), (0, 0)))
    return Constant(padded.reshape(tiling.panels, tiling.panel, -1).transpose(0, 2, 1).ravel())
