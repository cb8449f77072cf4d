"""How x reaches a product with block-scaled weights: in steps of 32 elements, quantized or not."""

from dataclasses import dataclass, replace

import numpy as np

from suite.backend.launch import Launch, Scratch, Tensor, Value
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import (
    CHUNK_BYTES,
    Dispatch,
    Kernel,
    Memory,
    launch_of,
    placed,
    values,
)
from suite.impl.skeletons.product.choice import tiling_of
from suite.impl.skeletons.product.tiling import BLOCKS, FLOATS, Sizes, Tiling
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.tensor.types import FLOAT32, INT8, DType

STEP = 32
_QUANTIZED_STEP_BYTES = 48  # 32 codes, then their scale and sums
_CPU_STEPS = 512  # the steps that one of a CPU's work-items prepares


class ActivationParameters(LaunchParameters, skeleton="activations"):
    # A product of a few rows quantizes x itself, if that makes at most so many elements for each
    # compute unit. One row always does, unless this is 0.
    own: int = parameter(gpu=(16384, 0, 32768, 131072), any=(0,))


@dataclass(frozen=True)
class Activations:
    rows: int
    depth: int
    dtype: DType
    is_int8: bool
    span: int  # a row is cut into spans, and each is padded to whole steps: see padding.h
    zero: int  # what the weights' levels have added, if they have no minimum
    sub_block: int  # the weights that share a scale within a step

    @property
    def row_steps(self) -> int:
        whole_spans, rest = divmod(self.depth, self.span)
        return whole_spans * ceil_div(self.span, STEP) + ceil_div(rest, STEP)

    @property
    def are_quantized(self) -> bool:
        return self.is_int8 and self.depth > 0  # a sum of no terms runs as float32

    @property
    def padding(self) -> Value:
        """The argument `padding` of padding.h."""
        return Value(np.array([self.depth, self.span, ceil_div(self.span, STEP), 0], np.uint32))

    def tiling(self, target: Target, rows: int, columns: int, products: int = 1) -> Tiling:
        """For `products` in one launch, each with `rows` of x."""
        sizes = Sizes(rows, columns, self.row_steps * STEP, self._row_bytes, products=products)
        return tiling_of(target, BLOCKS if self.are_quantized else FLOATS, sizes)

    def in_own_copies(self, target: Target, tiling: Tiling) -> Tiling:
        """The tiling in which each work-group quantizes x for itself, where that pays."""
        rows, limit = tiling.sizes.rows, target.parameters(ActivationParameters).own
        elements = rows * self.depth * ceil_div(tiling.work_groups, target.device.compute_units)
        pays = limit > 0 and (rows == 1 or elements <= limit)
        # The sums then pass through the same local memory, even if K is not split.
        sum_vectors = tiling.work_group_size * tiling.macros["TILE_M"] * tiling.macros["VECTORS"]
        local_bytes = max(rows * self._row_bytes, sum_vectors * CHUNK_BYTES)
        is_possible = self.are_quantized and not self._is_padded and tiling.loads_ahead
        fits = local_bytes <= 0.75 * target.device.local_memory_bytes  # a driver needs some too
        if not (pays and is_possible and fits):
            return tiling
        sizes = replace(tiling.sizes, tap_bytes=self.depth * self.dtype.itemsize)
        macros = tiling.macros | {"OWN_X": 1}
        return replace(tiling, sizes=sizes, macros=macros, local_bytes=local_bytes)

    def plan(self, target: Target, tiling: Tiling) -> tuple[list[Launch], Memory, DType]:
        """What runs before the product, the x that it then reads, and the type to build it for."""
        if "OWN_X" in tiling.macros:
            return [], Tensor("x"), self.dtype
        is_ready = self.dtype == FLOAT32 and not self._is_padded and not self.are_quantized
        if is_ready or not self.depth:
            return [], Tensor("x"), FLOAT32
        prepared = Scratch("steps of x", self.rows * self._row_bytes)
        steps = self.rows * self.row_steps
        steps_per_item, group = (_CPU_STEPS, 1) if target.cpu_shape else (1, 64)
        sizes = values(np.int32, self.row_steps, self.zero, self.sub_block < STEP)
        arguments = *placed(Tensor("x")), prepared, *values(np.uint64, steps), *sizes, self.padding
        entry = "quantize_activations" if self.are_quantized else "widen_activations"
        dst = INT8 if self.are_quantized else FLOAT32
        kernel = Kernel("matmul/activations.cl", entry, self.dtype, dst)
        macros = {"VECTORS": steps_per_item, "IS_PADDED": int(self._is_padded)}
        work = Dispatch(ceil_div(steps, steps_per_item), group, count=steps)
        return [launch_of(target, kernel, macros, arguments, work)], prepared, FLOAT32

    @property
    def _is_padded(self) -> bool:
        return self.row_steps * STEP != self.depth

    @property
    def _row_bytes(self) -> int:
        step_bytes = _QUANTIZED_STEP_BYTES if self.are_quantized else STEP * FLOAT32.itemsize
        return self.row_steps * step_bytes
