"""The launches of the GGUF products. A step is 32 elements of K.

pack.cl runs once. A run is then activations.cl if need be, route.cl for many tokens, and matmul.cl.
A *pair* is one of a token's experts, and so a row of y.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from suite.backend.launch import Launch, Scratch, Tensor, Value
from suite.impl.gguf import format_macros
from suite.impl.matmul.activations import STEP, Activations
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import Dispatch, Kernel, Memory, launch_of, placed, values
from suite.impl.skeletons.product import plan_product
from suite.impl.skeletons.product.tiling import TILES, Tiling
from suite.impl.tuning import Target
from suite.reference.gguf.operands import BlockFormat
from suite.tensor.types import FLOAT32, INT16, INT32, Shape

_STEPS_IN_RUN = 8  # that share a word of block scales
_BY_SHARE, _BY_PAIR, _BY_EXPERT = range(3)  # the methods of stack.h
_TILE_WORDS = 3  # in route.cl's description of a tile


@dataclass(frozen=True)
class GgufProduct:
    x: Shape
    matrices: int
    columns: int
    format: BlockFormat
    is_int8: bool
    ids: Shape | None = None  # None without experts

    def prepare(self, target: Target) -> list[Launch]:  # packs the weights, once
        tiling = self._tiling(target)
        item_count = self.matrices * tiling.padded_columns * ceil_div(tiling.steps, _STEPS_IN_RUN)
        layout = tiling.panel, tiling.panels, tiling.steps, tiling.on_tensor_cores
        extents = self.columns, self.x[-1], *layout
        buffers = *placed(Tensor("data")), *self._tables(tiling)
        arguments = *buffers, *values(np.uint64, item_count), *values(np.uint32, *extents)
        kernel = Kernel("matmul/pack.cl", "pack_gguf", macros=self._macros)
        work = Dispatch(items=max(item_count, 1), group=64)
        return [launch_of(target, kernel, {"WIDTH": 4}, arguments, work)]  # a word's 4 codes

    def plan(self, target: Target) -> list[Launch]:
        tiling, activations = self._tiling(target), self._activations
        if self._method != _BY_EXPERT:
            tiling = activations.in_own_copies(target, tiling)
        launches, x, _ = activations.plan(target, tiling)
        codes, scales, block_scales = self._tables(tiling)
        macros = {**self._macros, "QUANTIZED": int(activations.are_quantized)}
        is_stack = bool(self.ids) or self.matrices > 1
        macros["IS_STACK"] = int(is_stack or tiling.skeleton == TILES)
        picks: Memory = Tensor("ids") if self.ids else scales  # without ids, any buffer will do
        if self._method == _BY_EXPERT:
            # Each product is now one tile. route.cl says why so many are always enough.
            tiles = self._pairs // tiling.height + self.matrices + 1
            sizes = replace(tiling.sizes, rows=tiling.height, products=tiles)
            tiling = replace(tiling, sizes=sizes)
            picks = Scratch("routes", (tiles * _TILE_WORDS + self._pairs) * INT32.itemsize)
            launches.append(self._route(target, picks, tiling.height))
            if tiling.on_tensor_cores:
                macros["SHORT_TILES"] = 1
        kernel = Kernel("matmul/matmul.cl", "matmul_gguf", macros=macros)
        tables = scales, block_scales, *placed(picks), self._stack(tiling)
        return [*launches, plan_product(target, kernel, tiling, x, codes, *tables)]

    @property
    def _activations(self) -> Activations:
        rows, depth, format = math.prod(self.x[:-1]), self.x[-1], self.format
        return Activations(rows, depth, FLOAT32, self.is_int8, STEP, format.zero, format.sub_block)

    @property
    def _pairs(self) -> int:
        return math.prod(self.ids or (0,))

    @property
    def _method(self) -> int:
        """Sorting costs a launch, and pays only if many pairs share their expert's weights."""
        if not self.ids:
            return _BY_SHARE
        is_shared = self.ids[0] > 1 and 2 * self._pairs > self.matrices
        return _BY_EXPERT if is_shared else _BY_PAIR

    def _tiling(self, target: Target) -> Tiling:
        if self._method == _BY_SHARE:
            rows, products = math.prod(self.x[:-1]) // self.matrices, self.matrices
        elif self._method == _BY_PAIR:
            rows, products = 1, self._pairs
        else:  # most experts get fewer rows than the mean and one standard deviation
            mean = self._pairs / self.matrices
            rows, products = math.ceil(mean + math.sqrt(mean)), min(self.matrices, self._pairs)
        return self._activations.tiling(target, rows, self.columns, products)

    def _stack(self, tiling: Tiling) -> Value:
        """The fields of `Stack` in stack.h, as a uint8."""
        token_pairs, token_rows = (self.ids[1], self.x[1]) if self.ids else (1, 1)
        fields = self._method, tiling.sizes.products, self.matrices, token_pairs, token_rows
        return Value(np.array([*fields, 0, 0, 0], np.uint32))

    @property
    def _has_block_scales(self) -> bool:
        return bool(self.format.halves) and self.format.elements > STEP

    @property
    def _scale_lines(self) -> int:
        if self._has_block_scales:
            return int(self.format.has_factors)
        return 2 if self.format.has_offset else 1

    @property
    def _macros(self) -> dict[str, object]:
        packing = {
            "SCALE_LINES": self._scale_lines,
            "HAS_BLOCK_SCALES": int(self._has_block_scales),
        }
        return format_macros(self.format) | packing

    def _tables(self, tiling: Tiling) -> list[Scratch]:
        """The three tables of packed weights that packing.h describes. No buffer may be empty."""
        runs = ceil_div(tiling.steps, _STEPS_IN_RUN) if self._has_block_scales else 0
        bytes_per_column = {
            "packed codes": tiling.steps * self.format.code_bits * INT32.itemsize,
            "packed scales": tiling.steps * self._scale_lines * INT16.itemsize,
            "packed block scales": runs * 2 * INT16.itemsize,  # two float16s
        }
        columns = self.matrices * tiling.padded_columns
        return [Scratch(name, max(columns * size, 4)) for name, size in bytes_per_column.items()]

    def _route(self, target: Target, routes: Scratch, height: int) -> Launch:
        group = 1 if target.cpu_shape else target.group(256)
        scalars = values(np.uint32, self._pairs, self.matrices, height)
        arguments = *placed(Tensor("ids")), routes, *scalars
        work = Dispatch((self.matrices + 1) * group, group)
        return launch_of(target, Kernel("matmul/route.cl", "route_tokens"), {}, arguments, work)
