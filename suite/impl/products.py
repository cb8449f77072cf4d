"""Plans the launches of a product of quantized rows and int8 weights."""

from dataclasses import dataclass, replace

import numpy as np

from suite.impl.launch import Argument, Constant, Launch, Local, Offset, Scratch, Tensor
from suite.impl.planning import (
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
from suite.impl.reductions import plan_reduce_and_map
from suite.impl.tuning import Tuning
from suite.tensor.types import FLOAT32, INT8, INT32, Array, DType

_ROW_UNIT = 64  # bytes: a cache line, and what four lanes of a tensor core take
_WARP = 32
# A team pays for adding up its sums once each member has had so many turns for each row.
_TURNS_FOR_A_TILE, _TURNS_FOR_A_ROW = 8, 2


@dataclass(frozen=True)
class Product:
    """Reads the tensors x and weights, and writes y."""

    dtype: DType
    rows: int
    depth: int
    finish: Array  # (scale, bias) for each column

    @property
    def _columns(self) -> int:
        return len(self.finish)

    def plan_weights(self, tuning: Tuning) -> list[Launch]:
        if not self.rows * self._columns:
            return []
        return [self._padding(tuning, Tensor("weights"), self._weights(tuning))]

    def plan(self, tuning: Tuning) -> list[Launch]:
        if not self.rows * self._columns:
            return []
        if team := self._one_row_team(tuning):
            return [self._one_row(tuning, team)]
        codes = Scratch("codes", self.rows * self.depth)
        scales = Scratch("scales", self.rows * FLOAT32.itemsize)
        quantizer = Kernel("symm8.cl", "quantize_symm8", self.dtype, INT8)
        launches = plan_reduce_and_map(
            tuning, quantizer, Tensor("x"), codes, scales, rows=self.rows, length=self.depth
        )
        if self._pitch(tuning) > self.depth:
            padded = Scratch("padded codes", self.rows * self._pitch(tuning))
            launches.append(self._padding(tuning, codes, padded))
            codes = padded
        return [*launches, self._tiles(tuning, codes, scales)]

    def _one_row_team(self, tuning: Tuning) -> int:
        """0 where kernels/hybrid_row.cl is not used."""
        if self.rows > 1 or self.depth > tuning.local_row_bytes:
            return 0
        turns = self.depth // WORD_BYTES // _TURNS_FOR_A_ROW
        return min(power_of_two_within(turns), _WARP, tuning.group)

    def _pitch(self, tuning: Tuning) -> int:
        return round_up(self.depth, self._one_row_team(tuning) * WORD_BYTES or _ROW_UNIT)

    def _weights(self, tuning: Tuning) -> Scratch:
        return Scratch("padded weights", self._columns * self._pitch(tuning))

    def _padding(self, tuning: Tuning, src: Memory, dst: Scratch) -> Launch:
        rows, chunks = dst.nbytes // self._pitch(tuning), self._pitch(tuning) // WORD_BYTES
        slab, share = self._one_row_team(tuning) or chunks, 1024 if tuning.cpu_shape else 1
        sizes = *values(np.uint64, rows), *values(np.uint32, self.depth, chunks, slab, share)
        kernel, work_items = Kernel("padding.cl", "hybrid_padding"), ceil_div(rows * chunks, share)
        arguments = (*placed(src), dst, *sizes)
        return launch_of(tuning, kernel, {}, arguments, count=dst.nbytes, work_items=work_items)

    def _one_row(self, tuning: Tuning, team: int) -> Launch:
        # Each work-group quantizes the row anew, so there are just enough to fill the device.
        teams = tuning.resident_groups * tuning.group // team
        columns = min(power_of_two_within(2 * self._columns // teams), tuning.row_tile[0])
        tile = 1, columns, tuning.row_tile[0] * tuning.row_tile[1] // columns
        arguments = (
            *placed(Tensor("x")),
            *self._weights_and_output(tuning),
            Local(self._pitch(tuning)),
            Local(columns * (tuning.group + 1) * INT32.itemsize),
            *values(np.uint64, self._columns),
            *values(np.uint32, self.depth, self._pitch(tuning) // WORD_BYTES // team, team),
        )
        kernel = Kernel("hybrid_row.cl", "hybrid_row", self.dtype, INT8)
        return self._launch(replace(tuning, width=4), kernel, tile, arguments, team)

    def _tiles(self, tuning: Tuning, codes: Scratch, scales: Scratch) -> Launch:
        words = self._pitch(tuning) // WORD_BYTES
        if tuning.matrix_tile and self.rows > 1 and tuning.group >= _WARP:
            file, tile, team = "hybrid_matrix.cl", tuning.matrix_tile, tuning.group
            sums = tile[0] * tile[1]
        else:
            file, tile = "hybrid.cl", (*tuning.tile, 1) if self.rows > 1 else (1, *tuning.row_tile)
            team = min(power_of_two_within(words // _TURNS_FOR_A_TILE), _WARP, tuning.group)
            sums = tile[1] * (tuning.group + 1)
        arguments = (
            codes,
            scales,
            *self._weights_and_output(tuning),
            *[Local(sums * INT32.itemsize)] * (not tuning.cpu_shape),
            *values(np.uint64, self.rows, self._columns),
            *values(np.uint32, words, team),
        )
        return self._launch(tuning, Kernel(file, "hybrid_product"), tile, arguments, team)

    def _weights_and_output(self, tuning: Tuning) -> tuple[Argument, ...]:
        return self._weights(tuning), Constant(self.finish), Tensor("y"), Offset("y")

    def _launch(
        self,
        tuning: Tuning,
        kernel: Kernel,
        tile: tuple[int, ...],
        arguments: tuple[Argument, ...],
        team: int,
    ) -> Launch:
        macros = dict(zip(("ROWS", "COLUMNS", "ITEMS"), tile, strict=True), DOT=tuning.dot)
        # A CPU has one build for any size. A GPU's short tiles are spared the divisions.
        has_bands = tuning.cpu_shape or self.rows * self._pitch(tuning) > tuning.band[0]
        macros["BAND_BYTES"], macros["LEAST_BAND"] = tuning.band if has_bands else (0, 0)
        count = max(self.rows * self._columns, max(self.rows, self._columns) * self._pitch(tuning))
        tiles = ceil_div(self.rows, tile[0]) * ceil_div(self._columns, tile[1])
        return launch_of(tuning, kernel, macros, arguments, count=count, work_items=tiles * team)
