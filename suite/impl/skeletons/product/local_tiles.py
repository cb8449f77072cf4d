"""The tilings for local_tiles.h."""

from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import CHUNK_BYTES
from suite.impl.skeletons.product.tiling import BLOCKS, BYTES, FLOATS, LOCAL_TILES, Sizes, Tiling
from suite.impl.tuning import Target

_GROUP = 128
_TILES = (8, 32), (8, 16), (4, 16), (4, 8)  # a work-item's rows, and the work-items across a panel
# With fewer rows, or fewer outputs for each compute unit, tiles.h is faster: it can split K.
_FEWEST_ROWS, _FEWEST_OUTPUTS = 24, 3000
_DEEP_STEPS = 32  # from here on, a stage of bytes is twice as long


def through_local_memory(target: Target, operands: str, sizes: Sizes) -> Tiling | None:
    device = target.device
    outputs = sizes.products * sizes.rows * sizes.groups * sizes.columns
    is_large = sizes.rows >= _FEWEST_ROWS and outputs >= _FEWEST_OUTPUTS * device.compute_units
    if not is_large or target.group(_GROUP) < _GROUP:
        return None
    tilings = (_with_tile(operands, sizes, *tile) for tile in _TILES)
    usable = [tiling for tiling in tilings if tiling.local_bytes < device.local_memory_bytes]
    return min(usable, key=lambda tiling: tiling.estimated_time(device.compute_units), default=None)


def _with_tile(operands: str, sizes: Sizes, tile_m: int, panel_lanes: int) -> Tiling:
    step_words = 4 if operands == BYTES else 8
    tap_steps = ceil_div(sizes.depth, 4 * step_words)
    steps = sizes.taps * tap_steps
    if operands == FLOATS:  # a step has eight parts
        stage_steps, stage_parts = 1, 8
    else:
        stage_steps = stage_parts = 8 if operands == BYTES and steps >= _DEEP_STEPS else 4
    x_chunks, weight_chunks = (3, 12) if operands == BLOCKS else (1, 4)  # of `Inputs` and `Weights`
    panel, height = 4 * panel_lanes, _GROUP // panel_lanes * tile_m
    chunks = height * (stage_parts * x_chunks | 1) + stage_parts * weight_chunks * panel_lanes
    macros = {"GROUP": _GROUP, "TILE_M": tile_m, "VECTORS": 1, "PANEL_LANES": panel_lanes}
    macros["STAGE_STEPS"] = stage_steps
    macros["UNROLLING"] = {BYTES: 4, BLOCKS: 1, FLOATS: 8}[operands]
    return Tiling(
        sizes,
        LOCAL_TILES,
        macros,
        panel=panel,
        panels=ceil_div(sizes.columns, panel),
        steps=steps,
        step_words=step_words,
        tap_length=tap_steps,
        work_group_size=_GROUP,
        height=height,
        local_bytes=chunks * CHUNK_BYTES,
    )
