"""Plans the launches of matmul_gguf."""

from dataclasses import dataclass

import numpy as np

from suite.backend.launch import Launch, Scratch, Tensor
from suite.impl.gguf.formats import format_macros
from suite.impl.skeletons.planning import Kernel, ceil_div, launch_of, placed, values
from suite.impl.skeletons.product import plan_product
from suite.impl.skeletons.product.tiling import BLOCKS, FLOATS, Sizes, Tiling, tiling_of
from suite.impl.tuning import Target
from suite.reference.gguf.operands import BlockFormat
from suite.tensor.types import FLOAT32, INT8

# A step is 32 elements of K. Quantized, it is 32 codes and 16 bytes of scale and sums.
_STEP, _QUANTIZED_STEP_BYTES, _STEPS_IN_BLOCK = 32, 48, 8
_CPU_STEPS = 512  # the steps of x that one of a CPU's work-items quantizes


@dataclass(frozen=True)
class GgufProduct:
    """`prepare` packs the weights once. `plan` quantizes x if asked, and multiplies."""

    sizes: Sizes
    format: BlockFormat
    quantizes: bool

    def prepare(self, target: Target) -> list[Launch]:
        if not self.sizes.rows * self.sizes.columns:
            return []
        tiling = self._tiling(target)
        count = tiling.padded_columns * ceil_div(tiling.steps, _STEPS_IN_BLOCK)
        arguments = (
            *placed(Tensor("data")),
            *self._tables(tiling),
            *values(np.uint64, count),
            *values(np.uint32, self.sizes.columns, self.sizes.depth, tiling.panel, tiling.steps),
        )
        kernel = Kernel("matmul/pack.cl", "pack_gguf", macros=self._macros)
        items, group = max(count, 1), target.group(64)
        return [
            launch_of(
                target, kernel, {"WIDTH": 4}, arguments, count=0, work_items=items, group=group
            )
        ]

    def plan(self, target: Target) -> list[Launch]:
        if not self.sizes.rows * self.sizes.columns:
            return []
        sizes, tiling = self.sizes, self._tiling(target)
        x: Tensor | Scratch = Tensor("x")
        launches, row_bytes = [], sizes.depth * FLOAT32.itemsize
        if self.quantizes:
            row_bytes = sizes.depth // _STEP * _QUANTIZED_STEP_BYTES
            x = Scratch("quantized x", sizes.rows * row_bytes)
            launches.append(self._quantizing(target, x))
        macros = {**self._macros, "QUANTIZED": int(self.quantizes)}
        kernel = Kernel("matmul/matmul.cl", "matmul_gguf", macros=macros)
        codes, *scales = self._tables(tiling)
        product = plan_product(target, kernel, sizes, tiling, x, codes, scales, tap_bytes=row_bytes)
        return [*launches, product]

    def _tiling(self, target: Target) -> Tiling:
        return tiling_of(target, BLOCKS if self.quantizes else FLOATS, self.sizes)

    @property
    def _code_lines(self) -> int:
        """Codes of fewer than four bits are packed as nibbles."""
        return max(self.format.code_bits, 4)

    @property
    def _macros(self) -> dict[str, object]:
        return {**format_macros(self.format), "CODE_LINES": self._code_lines}

    def _tables(self, tiling: Tiling) -> list[Scratch]:
        """The three tables of packed weights that weights.h describes. None may be empty."""
        columns, has_factors = tiling.padded_columns, self.format.has_factors
        blocks = ceil_div(tiling.steps, _STEPS_IN_BLOCK) if has_factors else 0
        scale_lines = 2 if self.format.has_offset and not has_factors else 1
        sizes = {
            "codes": columns * tiling.steps * self._code_lines * 4,
            "scales": columns * tiling.steps * scale_lines * 2,
            "block scales": columns * blocks * 4,
        }
        return [Scratch(f"packed {table}", max(nbytes, 4)) for table, nbytes in sizes.items()]

    def _quantizing(self, target: Target, steps: Scratch) -> Launch:
        count, share = steps.nbytes // _QUANTIZED_STEP_BYTES, _CPU_STEPS if target.cpu_shape else 1
        zero, in_halves = self.format.zero, self.format.sub_block < _STEP
        numbers = *values(np.uint64, count), *values(np.int32, zero, in_halves)
        return launch_of(
            target,
            Kernel("matmul/activations.cl", "quantize_activations", FLOAT32, INT8),
            {"VECTORS": share},
            (*placed(Tensor("x")), steps, *numbers),
            count=0,
            work_items=ceil_div(count, share),
            group=1 if target.cpu_shape else target.group(64),
        )
