"""The definition of matmul_blocks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import row_chunks
from suite.reference.blocks.operands import CODE_TYPES, Parameters, parameters_of, product_of
from suite.reference.matmul.functions import CHUNK
from suite.reference.matmul.routes import rows_of
from suite.tensor.arrays import code_array, float_array
from suite.tensor.types import Array, code_range


def matmul_blocks(
    x: ArrayLike,
    codes: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    block_size: int,
    offset: ArrayLike | None = None,
    arithmetic: str = "float32",
) -> Array:
    """x @ ((codes - zero_point) * scale + offset).T + bias, summed in float64 and rounded once.

    `arithmetic` is the least precision that the caller accepts. It changes nothing here.
    """
    x, codes = float_array("x", x), code_array("codes", codes, types=CODE_TYPES[:2])
    output = product_of(x, codes)
    with np.errstate(all="ignore"):
        return weights_in(locals()).times(rows_of(x)).astype(output.dtype).reshape(output.shape)


@dataclass(frozen=True)
class BlockWeights:
    """Codes [N, K] with their parameters. All results are float64."""

    codes: Array
    parameters: Parameters

    def of_rows(self, rows: Array | slice) -> "BlockWeights":
        return BlockWeights(self.codes[rows], self.parameters.of_rows(rows))

    def chunks(self) -> list[slice]:
        """Slices of rows that are small enough to decode at once."""
        return list(row_chunks(len(self.codes), self.codes.shape[1], CHUNK))

    def for_each_code(self, by_block: Array) -> Array:
        repeated = by_block.astype(np.float64).repeat(self.parameters.block_size, axis=1)
        return repeated[:, : self.codes.shape[1]]

    def values(self) -> Array:
        params = self.parameters
        return self._affine(-params.zero_points, params.scales, params.offsets)

    def magnitudes(self) -> Array:
        """Each weight's magnitude before anything cancels, with the codes made unsigned."""
        params, (lowest, _) = self.parameters, code_range(self.codes.dtype)
        zero_levels = np.abs(params.zero_points.astype(np.float64) - lowest)
        return self._affine(zero_levels - lowest, np.abs(params.scales), np.abs(params.offsets))

    def _affine(self, shifts: Array, scales: Array, offsets: Array) -> Array:
        """(codes + shifts) * scales + offsets. In place, on rows padded to whole blocks."""
        (n, k), (_, blocks), size = self.codes.shape, scales.shape, self.parameters.block_size
        rows = np.zeros((n, blocks * size))
        rows[:, :k] = self.codes
        by_block = rows.reshape(n, blocks, size)
        by_block += shifts.astype(np.float64)[..., None]
        by_block *= scales.astype(np.float64)[..., None]
        if offsets.any():
            by_block += offsets.astype(np.float64)[..., None]
        return rows[:, :k]

    def times(self, rows: Array) -> Array:
        """The layer's output for a matrix x, not yet rounded."""
        y = np.empty((len(rows), len(self.codes)))
        for chunk in self.chunks():
            y[:, chunk] = rows @ self.of_rows(chunk).values().T
        return np.asarray(y + self.parameters.bias)


def weights_in(arguments: Mapping[str, Any]) -> BlockWeights:
    return BlockWeights(arguments["codes"], parameters_of(arguments["codes"], arguments))
