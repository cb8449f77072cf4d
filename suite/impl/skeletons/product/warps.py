"""The tilings for tensor_cores.h."""

from typing import NamedTuple

from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.planning import CHUNK_BYTES
from suite.impl.skeletons.product.tiling import (
    BLOCKS,
    BYTES,
    WARP,
    WARP_TILES,
    ProductParameters,
    Sizes,
    Tiling,
)
from suite.impl.tuning import Target

_MMA_ROWS, _MMA_COLUMNS, _MMA_DEPTH = 16, 32, 32  # what a warp multiplies in one step: see mma.h


class Warps(NamedTuple):
    tile_m: int  # a warp takes tile_m * _MMA_ROWS rows of one panel
    warps_m: int  # the warps along M
    warps_n: int  # the warps along N
    warps_k: int  # the warps along K
    stages: int  # the buffers in local memory through which x is pipelined
    steps: int  # the steps that a warp multiplies from each of those buffers
    vectors: int = 1  # a panel has so many times _MMA_COLUMNS

    @property
    def group(self) -> int:  # the work-group's size
        return WARP * self.warps_m * self.warps_n * self.warps_k


_WARPS = {  # from the largest tile to the smallest
    BYTES: (
        Warps(tile_m=4, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=4, vectors=2),
        Warps(tile_m=3, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3, vectors=2),
        Warps(tile_m=6, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=4),
        Warps(tile_m=4, warps_m=1, warps_n=2, warps_k=1, steps=2, stages=4),
        Warps(tile_m=4, warps_m=1, warps_n=2, warps_k=1, steps=1, stages=3),
        Warps(tile_m=4, warps_m=2, warps_n=1, warps_k=1, steps=1, stages=3),
        Warps(tile_m=2, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=3, warps_m=1, warps_n=1, warps_k=4, steps=2, stages=3, vectors=2),
        Warps(tile_m=2, warps_m=1, warps_n=2, warps_k=2, steps=4, stages=3),
        Warps(tile_m=2, warps_m=1, warps_n=2, warps_k=1, steps=4, stages=3),
        Warps(tile_m=1, warps_m=1, warps_n=2, warps_k=4, steps=4, stages=3),
    ),
    BLOCKS: (
        Warps(tile_m=5, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=3),
        Warps(tile_m=4, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=2),
        Warps(tile_m=3, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=2, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=1, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=1, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=1, warps_m=1, warps_n=1, warps_k=8, steps=2, stages=2),
    ),
}


def on_tensor_cores(target: Target, operands: str, sizes: Sizes) -> Tiling | None:
    # `target.group` returns a smaller size than it is given if the device does not allow that size.
    allowed = [warps for warps in _WARPS[operands] if target.group(warps.group) == warps.group]
    if (index := target.parameters(ProductParameters).warps) >= 0:  # -1 leaves the choice open
        allowed = allowed[: index + 1][-1:]  # the one at that index, or else the last one

    def estimated_time(warps: Warps) -> float:
        tiling = _with_warps(operands, sizes, warps)
        return tiling.estimated_time(target.device.compute_units, warps.warps_m, warps.warps_k)

    return _with_warps(operands, sizes, min(allowed, key=estimated_time)) if allowed else None


def _with_warps(operands: str, sizes: Sizes, warps: Warps) -> Tiling:
    # A step is _MMA_DEPTH elements: two 16-byte chunks of codes, and with BLOCKS one for the scale.
    chunks_per_step = 2 if operands == BYTES else 3
    chunks_per_tap = ceil_div(sizes.depth * chunks_per_step, _MMA_DEPTH)
    steps = ceil_div(sizes.taps * chunks_per_tap, chunks_per_step)
    steps_per_stage = warps.warps_k * warps.steps  # a stage is one buffer of x in local memory
    height = _MMA_ROWS * warps.tile_m * warps.warps_m
    panel = warps.vectors * _MMA_COLUMNS
    column_blocks = ceil_div(sizes.columns, warps.warps_n * panel)
    # Local memory first holds the stages of x, and later four chunks of sums for each work-item.
    chunks_per_row = (steps_per_stage * chunks_per_step) | 1  # made odd, to avoid bank conflicts
    chunks_of_x = warps.stages * height * chunks_per_row
    chunks_of_sums = 4 * warps.group if warps.warps_k > 1 else 0
    macros = {name.upper(): value for name, value in warps._asdict().items()}
    return Tiling(
        sizes,
        WARP_TILES,
        macros | {"STEP_CHUNKS": chunks_per_step},
        panel=panel,
        panels=column_blocks * warps.warps_n,
        steps=round_up(steps, steps_per_stage),
        step_words=_MMA_DEPTH // 4,
        tap_length=chunks_per_tap,
        work_group_size=warps.group,
        height=height,
        panels_per_work_group=warps.warps_n,
        local_bytes=max(chunks_of_x, chunks_of_sums) * CHUNK_BYTES,
    )
