"""Chooses how a product is cut into tiles, for a device and the product's sizes.

A panel is the columns of weights that are packed together, and a step is the elements of K that one
iteration multiplies. A tap is a position in a convolution's kernel; a matrix has one. The shapes of
work are "cpu", "gpu", and "lanes" for a CPU whose driver vectorizes across work-items.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from suite.impl.sizes import ceil_div, next_power_of_two, previous_power_of_two, round_up
from suite.impl.skeletons.planning import CHUNK_BYTES, BuildParameters
from suite.impl.tuning import LaunchParameters, Target, parameter

# What a product multiplies: plain 8-bit codes, codes with a scale for every 32 of them, or floats.
BYTES, BLOCKS, FLOATS, SHORTS = "bytes", "blocks", "floats", "shorts"

# The skeletons that compute a tile: tiles.h, local_tiles.h and tensor_cores.h.
TILES, LOCAL_TILES, WARP_TILES = "TILES", "LOCAL_TILES", "WARP_TILES"

WARP = 32
_MMA_ROWS, _MMA_COLUMNS, _MMA_DEPTH = 16, 32, 32  # what a warp multiplies in one step: see mma.h
_PANEL_ITEMS = 8  # the work-items that share a panel's width: PANEL_LANES in tiles.h
_FEW_ROWS = 4  # up to here, reading the weights takes longer than multiplying them
_MOST_PADDED_WORK = 1.35  # relative to the tiling that pads least
# A CPU's work-item takes a range of rows of x, small enough to stay in the L2 cache.
_ITEM_BYTES, _MOST_ITEM_ROWS = 256 << 10, 256
_LEAST_SLICE_STEPS = 2  # with fewer steps in each part, splitting K is not worth the final sum
_MOST_LOOP_STEPS = 16384  # some drivers end a work-item's loops after 65,535 iterations in all
# The work-items that keep one of a GPU's compute units busy, without and with tensor cores.
_BUSY_ITEMS, _BUSY_TENSOR_ITEMS = 1024, 176


_FEW_ROWS_ITEMS = {BYTES: 1024, BLOCKS: 600, FLOATS: 1024}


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


_WARPS = {  # the work-groups for tensor cores, from the largest tile to the smallest
    BYTES: (
        Warps(tile_m=8, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=4),
        Warps(tile_m=4, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=4, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=4),
        Warps(tile_m=4, warps_m=1, warps_n=2, warps_k=1, steps=2, stages=4),
        Warps(tile_m=2, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=2, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=2, warps_m=4, warps_n=1, warps_k=1, steps=2, stages=3),
        Warps(tile_m=1, warps_m=1, warps_n=2, warps_k=4, steps=2, stages=3),
    ),
    BLOCKS: (
        Warps(tile_m=3, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=2, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=1, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=1, warps_m=1, warps_n=2, warps_k=4, steps=4, stages=3),
    ),
}


class LocalTile(NamedTuple):
    tile_m: int  # a work-item's rows
    panel_lanes: int  # the work-items across a panel
    vectors: int = 2  # a work-item's vectors of columns
    group: int = 128
    steps: int = 1  # how far the loop over a stage is unrolled
    deep: int = 1


_LOCAL_TILES = (
    LocalTile(8, 16),
    LocalTile(8, 8),
    LocalTile(4, 16),
    LocalTile(4, 8),
    LocalTile(4, 4),
)


class ProductParameters(LaunchParameters, skeleton="product"):
    # The legal values for each shape of work, with the default first.
    group: int = parameter(cpu=(1,), gpu=(128, 64, 256), lanes=(64, 32, 128, 256))
    # A tile's rows, its vectors of columns, and its vectors where x has one row. 0: see `_tile`.
    tile_m: int = parameter(any=(0, 2, 3, 4, 6, 8))
    vectors: int = parameter(any=(0, 1, 2, 4))
    row_vectors: int = parameter(any=(0, 1, 2, 4))
    # How far the loop over K is unrolled where x has few rows, so that its loads overlap.
    steps: int = parameter(gpu=(2, 1, 4), any=(1, 2))
    # 0 keeps the sums in registers, in narrower work-groups, though the device has tensor cores.
    tensor_cores: int = parameter(cpu=(0,), any=(1, 0))
    local_tiles: int = parameter(gpu=(1, 0), any=(0,))  # 0 keeps the operands out of local memory
    loads_ahead: int = parameter(gpu=(1, 0), any=(0,))
    warps: int = parameter(any=(-1, 0, 1, 2, 3, 4, 5, 6, 7))  # an index into _WARPS. -1: automatic


class Windows(NamedTuple):
    """A convolution's geometry, in the order of `Window` in operands.h."""

    height: int
    width: int
    out_height: int
    out_width: int
    kernel_width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int  # the padding above the image
    left: int


@dataclass(frozen=True)
class Sizes:
    """y is [rows][groups][columns]. A row of x has `taps`, each of `depth` elements."""

    rows: int
    columns: int
    depth: int
    tap_bytes: int  # the bytes of those elements
    taps: int = 1
    groups: int = 1
    windows: Windows | None = None  # None where x is a plain matrix
    products: int = 1  # a launch takes so many of this size. The layer's PROLOGUE tells them apart


@dataclass(frozen=True)
class Tiling:
    sizes: Sizes
    skeleton: str
    macros: dict[str, int]
    panel: int  # the columns in a panel of packed weights
    panels: int  # the number of panels in one group of a convolution, or in a whole matrix
    steps: int  # along K
    step_words: int  # a word is four elements of K
    tap_length: int  # a tap's steps; but for tensor cores its 16-byte chunks, by which they copy x
    work_group_size: int
    height: int  # a work-group's rows
    panels_per_work_group: int = 1
    slices: int = 1  # into how many parts a work-group splits K
    local_bytes: int = 0

    @property
    def on_tensor_cores(self) -> bool:
        return self.skeleton == WARP_TILES

    @property
    def loads_ahead(self) -> bool:
        return bool(self.macros.get("LOADS_AHEAD"))

    @property
    def work_groups(self) -> int:
        row_blocks = ceil_div(self.sizes.rows, self.height) * self.sizes.products
        return row_blocks * self.sizes.groups * self.panels // self.panels_per_work_group

    @property
    def work_items(self) -> int:
        return self.work_groups * self.work_group_size

    @property
    def padded_columns(self) -> int:
        return self.panels * self.panel


def native_width(target: Target) -> int:
    """The lanes in a product's vectors. A GPU always has 4, and takes more vectors instead."""
    if not target.cpu_shape:
        return 4
    usual = 16 if target.device.float_width >= 16 else 8
    return target.parameters(BuildParameters).width or usual


def prefers_shorts(target: Target, sizes: Sizes) -> bool:
    lacks_vnni = target.has_x86_instructions and not target.device.cpu_vnni
    return lacks_vnni and sizes.rows >= _SHORT_ROWS


_SHORT_ROWS = 16


def tiling_of(target: Target, operands: str, sizes: Sizes, row_sums: bool = False) -> Tiling:
    if target.has_tensor_cores and target.parameters(ProductParameters).tensor_cores:
        usable = operands != FLOATS and sizes.rows > _FEW_ROWS
        if usable and (tiling := _on_tensor_cores(target, operands, sizes)):
            return tiling
    may_share = target.parameters(ProductParameters).local_tiles
    if may_share and (tiling := _through_local_memory(target, operands, sizes)):
        return tiling
    return _in_registers(target, operands, sizes, row_sums)


_BUSY_LOCAL_ITEMS = 256


def _through_local_memory(target: Target, operands: str, sizes: Sizes) -> Tiling | None:
    allowed = [tile for tile in _LOCAL_TILES if target.group(tile.group) == tile.group]
    for tile in allowed:
        tiling = _with_local_tile(operands, sizes, tile)
        padded = round_up(sizes.rows, tiling.height) * tiling.padded_columns
        pads_little = padded <= _MOST_PADDED_WORK * sizes.rows * sizes.columns
        is_busy = tiling.work_items >= _BUSY_LOCAL_ITEMS * target.device.compute_units
        if pads_little and is_busy and tiling.local_bytes <= target.device.local_memory_bytes:
            return tiling
    return None


def _with_local_tile(operands: str, sizes: Sizes, tile: LocalTile) -> Tiling:
    step_words, stage_steps, stage_parts = (
        (8, 1, 8)
        if operands == FLOATS
        else (4 if operands == BYTES else 8, 4 * tile.deep, 4 * tile.deep)
    )
    x_chunks, weight_chunks = (3, 12) if operands == BLOCKS else (1, 4)
    panel, height = (
        tile.panel_lanes * tile.vectors * 4,
        tile.group // tile.panel_lanes * tile.tile_m,
    )
    tap_steps = ceil_div(sizes.depth, 4 * step_words)
    macros = {name.upper(): value for name, value in tile._asdict().items()}
    return Tiling(
        sizes,
        LOCAL_TILES,
        macros | {"STAGE_STEPS": stage_steps},
        panel=panel,
        panels=ceil_div(sizes.columns, panel),
        steps=sizes.taps * tap_steps,
        step_words=step_words,
        tap_length=tap_steps,
        work_group_size=tile.group,
        height=height,
        local_bytes=(
            height * (stage_parts * x_chunks | 1) + stage_parts * weight_chunks * panel // 4
        )
        * CHUNK_BYTES,
    )


def _on_tensor_cores(target: Target, operands: str, sizes: Sizes) -> Tiling | None:
    """The first of _WARPS, so the largest tile, that pads little and keeps the device busy."""
    # `target.group` returns a smaller size than it is given if the device does not allow that size.
    allowed = [warps for warps in _WARPS[operands] if target.group(warps.group) == warps.group]
    tilings = [_with_warps(operands, sizes, warps) for warps in allowed]
    if (index := target.parameters(ProductParameters).warps) >= 0:  # -1 leaves the choice open
        tilings = tilings[: index + 1][-1:]  # the tiling at that index, or else the last one

    def padded_work(tiling: Tiling) -> int:
        return round_up(sizes.rows, tiling.height) * tiling.padded_columns * tiling.steps

    limit = _MOST_PADDED_WORK * min(map(padded_work, tilings), default=0)
    little_padding = [tiling for tiling in tilings if padded_work(tiling) <= limit]
    for tiling in little_padding:
        if tiling.work_items >= _BUSY_TENSOR_ITEMS * target.device.compute_units:
            return tiling
    return max(little_padding, key=lambda tiling: tiling.work_items, default=None)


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


def _in_registers(target: Target, operands: str, sizes: Sizes, row_sums: bool) -> Tiling:
    """The tiling for tiles.h, where each work-item keeps a tile of sums in registers."""
    settings = target.parameters(ProductParameters)
    tile_m, vectors = _tile(target, operands, sizes.rows)
    group_size = target.group(settings.group)
    panel_items = min(_PANEL_ITEMS, group_size)
    panel = panel_items * vectors * native_width(target)
    step_words = 8  # the 32 elements that share a scale in GGUF
    if operands in (BYTES, SHORTS):
        step_words = 1 if target.cpu_shape else 4  # one load of x: 4 bytes or 16
    tap_steps = ceil_div(sizes.depth, 4 * step_words)
    steps, panels = sizes.taps * tap_steps, ceil_div(sizes.columns, panel)
    loads_ahead = (
        settings.loads_ahead and sizes.rows <= _FEW_ROWS and steps > 0 and not sizes.windows
    )
    unrolling = settings.steps if tile_m <= _FEW_ROWS and operands != FLOATS else 1
    if loads_ahead and operands == BLOCKS and tile_m > 1:
        unrolling = 1
    macros = {"TILE_M": tile_m, "VECTORS": vectors, "PANEL_LANES": panel_items, "STEPS": unrolling}
    macros["SHORT_WEIGHTS"] = int(operands == SHORTS)
    macros["LOADS_AHEAD"] = int(loads_ahead)
    # `tap_steps` is the `tap_length`. The `height` starts as one tile, and is raised below.
    tiling = Tiling(
        sizes, TILES, macros, panel, panels, steps, step_words, tap_steps, group_size, tile_m
    )
    if target.cpu_shape:
        return replace(tiling, height=round_up(_cpu_item_rows(target, operands, tiling), tile_m))
    return _with_slices(target, operands, tiling, sum_vectors=tile_m * (vectors + int(row_sums)))


def _cpu_item_rows(target: Target, operands: str, tiling: Tiling) -> int:
    sizes = tiling.sizes
    bytes_per_row = sizes.taps * sizes.depth * (4 if operands == FLOATS else 1)
    rows_in_cache = _ITEM_BYTES // max(bytes_per_row, 1)
    items_wanted = 4 * target.device.compute_units
    items_per_panel = ceil_div(items_wanted, tiling.panels * sizes.groups * sizes.products)
    return max(1, min(rows_in_cache, _MOST_ITEM_ROWS, sizes.rows // items_per_panel))


def _with_slices(target: Target, operands: str, tiling: Tiling, sum_vectors: int) -> Tiling:
    """Splits K into slices. A work-group is [tiles of rows][slices][work-items across a panel]."""
    tile_m, panel_items = tiling.macros["TILE_M"], tiling.macros["PANEL_LANES"]
    tiles, units = tiling.work_groups, target.device.compute_units  # a work-group is still one tile
    is_gpu, has_few_rows = target.work_shape == "gpu", tile_m <= _FEW_ROWS
    most_items = tiling.work_group_size
    if is_gpu and has_few_rows:  # few rows make few tiles, so each gets more slices
        wanted = previous_power_of_two(max(_FEW_ROWS_ITEMS[operands] * units // tiles, 1))
        most_items = target.group(min(max(wanted, most_items), 4 * most_items))
    most_slices = most_items // panel_items  # the room that slices and tiles of rows must share
    slices = next_power_of_two(ceil_div(tiling.steps, _MOST_LOOP_STEPS))  # the fewest that are safe
    if is_gpu:  # further slices keep the compute units busy
        wanted = most_slices if has_few_rows else _BUSY_ITEMS * units // (tiles * panel_items)
        worthwhile = min(wanted, most_slices, tiling.steps // _LEAST_SLICE_STEPS)
        slices = max(slices, previous_power_of_two(worthwhile))
    slices = min(slices, most_slices)
    row_tiles = min(next_power_of_two(ceil_div(tiling.sizes.rows, tile_m)), most_slices // slices)
    items = row_tiles * slices * panel_items
    sum_bytes = items * sum_vectors * CHUNK_BYTES if slices > 1 else 0  # a vector is 16 bytes
    if items > 256:
        tiling = replace(tiling, macros=tiling.macros | {"GROUP": items})
    tiling = replace(tiling, work_group_size=items, height=row_tiles * tile_m)
    return replace(tiling, slices=slices, local_bytes=sum_bytes)


def _tile(target: Target, operands: str, rows: int) -> tuple[int, int]:
    """A tile's rows and vectors of columns: as many as leave registers for the operands."""
    settings = target.parameters(ProductParameters)
    if rows == 1:
        on_cpu = 4 if operands == FLOATS else 2
        return 1, settings.row_vectors or (on_cpu if target.cpu_shape else 1)
    if target.cpu_shape:
        tile_m = 8 if native_width(target) == 16 else 4  # AVX-512 has 32 registers, AVX2 16
        vectors = 1 if operands == BLOCKS else 2  # BLOCKS keep integer and float sums
        if operands == SHORTS:
            tile_m, vectors = 3, 4
    else:
        tile_m, vectors = (8, 1) if target.work_shape == "gpu" else (2, 1)
    tile_m = settings.tile_m or tile_m
    if rows <= _FEW_ROWS:
        tile_m = min(tile_m, _FEW_ROWS)
    return tile_m, settings.vectors or vectors
