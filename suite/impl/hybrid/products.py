"""Plans the launches of a product of quantized rows and int8 weights."""

from dataclasses import dataclass

import numpy as np

from suite.impl.runtime.launch import Argument, Constant, Launch, Local, Offset, Scratch, Tensor
from suite.impl.skeletons.planning import (
    WORD_BYTES,
    Kernel,
    Memory,
    ceil_div,
    launch_of,
    placed,
    power_of_two_within,
    round_up,
    values,
)
from suite.impl.skeletons.rows import plan_reduce_and_map
from suite.impl.tuning import Target
from suite.impl.tuning.parameters import Parameters, parameter
from suite.tensor.types import FLOAT32, INT8, INT32, Array, DType

_ROW_UNIT = 64  # bytes: a cache line, and what four lanes of a tensor core take
_WARP = 32
# Minimum iterations per work-item before splitting K is worth the final reduction.
_TILE_ITERATIONS, _ROW_ITERATIONS = 8, 2
_TENSOR_CORE_TILE = (32, 32, 2)
_LONGEST_LOCAL_ROW = 32 << 10
# For each shape of work: the bytes of x that stay in the cache, and the fewest tiles of them.
_BANDS = {"cpu": (512 << 10, 8), "gpu": (4 << 20, 8), "lanes": (0, 0)}


@dataclass(frozen=True)
class ProductParameters(Parameters, skeleton="hybrid"):
    group: int = parameter(cpu=(1,), any=(256, 64, 128))
    tile_m: int = parameter(cpu=(4, 2), gpu=(8, 4), lanes=(2, 4))
    tile_n: int = parameter(cpu=(2, 4), gpu=(8, 4), lanes=(2, 4))
    # For one row: the columns of a tile, and the chunks of each that are in flight.
    row_tile_n: int = parameter(cpu=(4, 2), gpu=(8, 4), lanes=(2, 4))
    row_vectors: int = parameter(gpu=(2, 1), any=(1, 2))


def _group(target: Target) -> int:
    return target.group(target.parameters(ProductParameters).group)


@dataclass(frozen=True)
class Product:
    """Reads the tensors x and weights, and writes y."""

    dtype: DType
    rows: int
    depth: int
    epilogue: Array  # (scale, bias) for each column

    @property
    def _columns(self) -> int:
        return len(self.epilogue)

    def plan_weights(self, target: Target) -> list[Launch]:
        if not self.rows * self._columns:
            return []
        return [self._padding(target, Tensor("weights"), self._weights(target))]

    def plan(self, target: Target) -> list[Launch]:
        if not self.rows * self._columns:
            return []
        if team := self._one_row_team(target):
            return [self._one_row(target, team)]
        codes = Scratch("codes", self.rows * self.depth)
        scales = Scratch("scales", self.rows * FLOAT32.itemsize)
        quantizer = Kernel("symm8/symm8.cl", "quantize_symm8", self.dtype, INT8)
        launches = plan_reduce_and_map(
            target, quantizer, Tensor("x"), codes, scales, rows=self.rows, length=self.depth
        )
        if self._pitch(target) > self.depth:
            padded = Scratch("padded codes", self.rows * self._pitch(target))
            launches.append(self._padding(target, codes, padded))
            codes = padded
        return [*launches, self._tiles(target, codes, scales)]

    def _one_row_team(self, target: Target) -> int:
        """0 where hybrid_row.cl is not used."""
        room = min(_LONGEST_LOCAL_ROW, target.device.info.local_memory_bytes // 2)
        if target.shape != "gpu" or self.rows > 1 or self.depth > room:
            return 0
        iterations = self.depth // WORD_BYTES // _ROW_ITERATIONS
        return min(power_of_two_within(iterations), _WARP, _group(target))

    def _pitch(self, target: Target) -> int:
        return round_up(self.depth, self._one_row_team(target) * WORD_BYTES or _ROW_UNIT)

    def _weights(self, target: Target) -> Scratch:
        return Scratch("padded weights", self._columns * self._pitch(target))

    def _padding(self, target: Target, src: Memory, dst: Scratch) -> Launch:
        rows, chunks = dst.nbytes // self._pitch(target), self._pitch(target) // WORD_BYTES
        slab, share = self._one_row_team(target) or chunks, 1024 if target.cpu_shape else 1
        sizes = *values(np.uint64, rows), *values(np.uint32, self.depth, chunks, slab, share)
        kernel, work_items = (
            Kernel("hybrid/padding.cl", "hybrid_padding"),
            ceil_div(rows * chunks, share),
        )
        arguments = (*placed(src), dst, *sizes)
        return launch_of(
            target,
            kernel,
            {},
            arguments,
            count=dst.nbytes,
            work_items=work_items,
            group=_group(target),
        )

    def _one_row(self, target: Target, team: int) -> Launch:
        own = target.parameters(ProductParameters)
        # Each work-group quantizes the row anew, so there are just enough to fill the device.
        teams = 2 * target.device.info.compute_units * _group(target) // team
        columns = min(power_of_two_within(2 * self._columns // teams), own.row_tile_n)
        tile = 1, columns, own.row_tile_n * own.row_vectors // columns
        arguments = (
            *placed(Tensor("x")),
            *self._weights_and_output(target),
            Local(self._pitch(target)),
            Local(columns * (_group(target) + 1) * INT32.itemsize),
            *values(np.uint64, self._columns),
            *values(np.uint32, self.depth, self._pitch(target) // WORD_BYTES // team, team),
        )
        kernel = Kernel("hybrid/hybrid_row.cl", "hybrid_row", self.dtype, INT8)
        return self._launch(target, kernel, tile, arguments, team)

    def _tiles(self, target: Target, codes: Scratch, scales: Scratch) -> Launch:
        own = target.parameters(ProductParameters)
        words = self._pitch(target) // WORD_BYTES
        if (
            target.device.has_tensor_cores
            and not target.cpu_shape
            and self.rows > 1
            and _group(target) >= _WARP
        ):
            file, tile, team = "hybrid/hybrid_matrix.cl", _TENSOR_CORE_TILE, _group(target)
            sums = tile[0] * tile[1]
        else:
            file, tile = "hybrid/hybrid.cl", (own.tile_m, own.tile_n, 1)
            if self.rows == 1:
                tile = 1, own.row_tile_n, own.row_vectors
            team = min(power_of_two_within(words // _TILE_ITERATIONS), _WARP, _group(target))
            sums = tile[1] * (_group(target) + 1)
        arguments = (
            codes,
            scales,
            *self._weights_and_output(target),
            *([] if target.cpu_shape else [Local(sums * INT32.itemsize)]),
            *values(np.uint64, self.rows, self._columns),
            *values(np.uint32, words, team),
        )
        return self._launch(target, Kernel(file, "hybrid_product"), tile, arguments, team)

    def _weights_and_output(self, target: Target) -> tuple[Argument, ...]:
        return self._weights(target), Constant(self.epilogue), Tensor("y"), Offset("y")

    def _launch(
        self,
        target: Target,
        kernel: Kernel,
        tile: tuple[int, ...],
        arguments: tuple[Argument, ...],
        team: int,
    ) -> Launch:
        # Intel's CPU runtime has the extension, but plain vectors are 5 to 12 times as fast there.
        dot = target.device.dot
        if target.cpu_shape and dot != "PORTABLE":
            dot = "NATIVE"
        macros: dict[str, object] = dict(
            zip(("ROWS", "COLUMNS", "VECTORS"), tile, strict=True), DOT=dot
        )
        # A CPU has one build for any size. A GPU's short tiles are spared the divisions.
        has_bands = target.cpu_shape or self.rows * self._pitch(target) > _BANDS[target.shape][0]
        macros["BAND_BYTES"], macros["LEAST_BAND"] = _BANDS[target.shape] if has_bands else (0, 0)
        count = max(self.rows * self._columns, max(self.rows, self._columns) * self._pitch(target))
        tiles = ceil_div(self.rows, tile[0]) * ceil_div(self._columns, tile[1])
        return launch_of(
            target,
            kernel,
            macros,
            arguments,
            count=count,
            work_items=tiles * team,
            group=_group(target),
        )
