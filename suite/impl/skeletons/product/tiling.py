"""Chooses how a product is cut into tiles, for a device and the product's sizes.

A panel is the columns of weights that are packed together. K is walked in steps of a few words,
each of four elements. A tap is a position in a convolution's kernel; a matrix has one. A chunk is
16 bytes. A setting lists its values by shape of work (see impl/tuning), with the default first.
"""

from dataclasses import dataclass
from typing import NamedTuple

from suite.impl.sizes import ceil_div, next_power_of_two, previous_power_of_two, round_up
from suite.impl.skeletons.planning import CHUNK_BYTES, BuildParameters
from suite.impl.tuning import LaunchParameters, Target, parameter

# What a product multiplies. BLOCKS are bytes that have a scale for every step.
BYTES, BLOCKS, FLOATS = "bytes", "blocks", "floats"

_WARP, _TENSOR_PANEL = 32, 32
_PANEL_ITEMS = 8  # the work-items that share a panel's width: PANEL_LANES in tiles.h
_FEW_ROWS = 4  # up to here, reading the weights takes longer than multiplying them
_MOST_PADDED_WORK = 1.35  # relative to the tiling that pads least
# A CPU's work-item takes a range of rows of x, small enough to stay in the L2 cache.
_ITEM_BYTES, _MOST_ITEM_ROWS = 256 << 10, 256
# Minimum steps per work-item before splitting K is worth the final reduction.
_SLICE_STEPS = 2
_MOST_STEPS = 16384  # some drivers end a work-item's loops after 65,535 iterations in all
# The work-items that keep one of a GPU's compute units busy, without and with tensor cores.
_BUSY_ITEMS, _BUSY_TENSOR_ITEMS = 1024, 176


class Warps(NamedTuple):
    """A work-group on tensor cores."""

    tile_m: int  # a warp's rows, in sixteens
    vectors: int  # a warp's panels
    warps_m: int  # the warps that share the rows, and below the columns and K
    warps_n: int
    warps_k: int
    steps: int  # that a warp takes from one stage
    stages: int  # the buffers in local memory through which x is pipelined

    @property
    def group(self) -> int:
        return _WARP * self.warps_m * self.warps_n * self.warps_k


# The work-groups to choose from, from the largest tile to the smallest.
_WARPS = {
    BYTES: (
        Warps(tile_m=8, vectors=1, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=4),
        Warps(tile_m=4, vectors=1, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=4, vectors=1, warps_m=1, warps_n=4, warps_k=1, steps=2, stages=4),
        Warps(tile_m=4, vectors=1, warps_m=1, warps_n=2, warps_k=1, steps=2, stages=4),
        Warps(tile_m=2, vectors=1, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=2, vectors=1, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=2, vectors=1, warps_m=4, warps_n=1, warps_k=1, steps=2, stages=3),
        Warps(tile_m=1, vectors=1, warps_m=1, warps_n=2, warps_k=4, steps=2, stages=3),
    ),
    BLOCKS: (
        Warps(tile_m=3, vectors=1, warps_m=1, warps_n=4, warps_k=1, steps=4, stages=3),
        Warps(tile_m=2, vectors=1, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=1, vectors=1, warps_m=1, warps_n=4, warps_k=2, steps=4, stages=3),
        Warps(tile_m=1, vectors=1, warps_m=1, warps_n=2, warps_k=4, steps=4, stages=3),
    ),
}


class ProductParameters(LaunchParameters, skeleton="product"):
    group: int = parameter(cpu=(1,), gpu=(128, 64, 256), lanes=(64, 32, 128, 256))
    # A tile's rows, its vectors of columns, and its vectors where x has one row. 0: see `_tile`.
    tile_m: int = parameter(any=(0, 2, 3, 4, 6, 8))
    vectors: int = parameter(any=(0, 1, 2, 4))
    row_vectors: int = parameter(any=(0, 1, 2, 4))
    # How far the loop over K is unrolled where x has few rows, so that its loads overlap.
    steps: int = parameter(gpu=(2, 1, 4), any=(1, 2))
    # 0 keeps the sums in registers, in narrower work-groups, though the device has tensor cores.
    tensor_cores: int = parameter(cpu=(0,), any=(1, 0))
    # An index into _WARPS. With -1, the product's sizes decide.
    warps: int = parameter(any=(-1, 0, 1, 2, 3, 4, 5, 6, 7))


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


@dataclass(frozen=True)
class Tiling:
    """How a product is cut up."""

    sizes: Sizes
    macros: dict[str, int]
    panel: int  # the columns in a panel of packed weights
    panels: int  # in one group of a convolution
    steps: int  # along K
    step_words: int  # a word is four elements of K
    tap_steps: int  # the steps in one tap; on tensor cores, its 16-byte chunks
    work_group_size: int
    work_groups: int
    height: int  # a work-group's rows
    slices: int = 1  # into how many parts a work-group splits K
    local_bytes: int = 0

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


def tiling_of(target: Target, operands: str, sizes: Sizes, row_sums: bool = False) -> Tiling:
    if target.has_tensor_cores and target.parameters(ProductParameters).tensor_cores:
        usable = operands != FLOATS and sizes.rows > _FEW_ROWS
        if usable and (tiling := _on_tensor_cores(target, operands, sizes)):
            return tiling
    return _in_registers(target, operands, sizes, row_sums)


def _on_tensor_cores(target: Target, operands: str, sizes: Sizes) -> Tiling | None:
    """The largest tile that needs little padding, and still keeps the compute units busy."""
    allowed = [warps for warps in _WARPS[operands] if target.group(warps.group) == warps.group]
    tilings = [_with_warps(operands, sizes, warps) for warps in allowed]
    if (chosen := target.parameters(ProductParameters).warps) >= 0:
        tilings = tilings[: chosen + 1][-1:]  # that one, or the last if there are fewer
    units = target.device.compute_units

    def padded_work(tiling: Tiling) -> int:
        return round_up(sizes.rows, tiling.height) * tiling.panels * tiling.steps

    limit = _MOST_PADDED_WORK * min(map(padded_work, tilings), default=0)
    little_padding = [tiling for tiling in tilings if padded_work(tiling) <= limit]
    busy = (tiling for tiling in little_padding if tiling.work_items >= _BUSY_TENSOR_ITEMS * units)
    return next(busy, max(little_padding, key=lambda tiling: tiling.work_items, default=None))


def _with_warps(operands: str, sizes: Sizes, warps: Warps) -> Tiling:
    step_chunks = 2 if operands == BYTES else 3  # 32 codes; BLOCKS add a chunk for the scale
    tap_chunks = ceil_div(sizes.depth * step_chunks, 2 * CHUNK_BYTES)  # a step is 2 chunks of codes
    column_groups = ceil_div(sizes.columns, warps.warps_n * warps.vectors * _TENSOR_PANEL)
    height = 16 * warps.tile_m * warps.warps_m
    # Local memory holds the ring of stages, and later the partial sums. Both count in chunks.
    pitch = (warps.warps_k * warps.steps * step_chunks) | 1  # odd, as PITCH in tensor_cores.h
    partial_sums = 4 * warps.group if warps.warps_k > 1 else 0  # 4 vectors a work-item
    macros = {name.upper(): value for name, value in warps._asdict().items()}
    return Tiling(
        sizes,
        macros | {"TENSOR_CORES": 1, "STEP_CHUNKS": step_chunks},
        panel=_TENSOR_PANEL,
        panels=column_groups * warps.warps_n * warps.vectors,
        steps=round_up(ceil_div(sizes.taps * tap_chunks, step_chunks), warps.warps_k * warps.steps),
        step_words=8,  # the instruction takes 32 elements of K
        tap_steps=tap_chunks,  # tensor_cores.h copies x by chunks, so a step may span two taps
        work_group_size=warps.group,
        work_groups=ceil_div(sizes.rows, height) * column_groups * sizes.groups,
        height=height,
        local_bytes=max(warps.stages * height * pitch, partial_sums) * CHUNK_BYTES,
    )


def _in_registers(target: Target, operands: str, sizes: Sizes, row_sums: bool) -> Tiling:
    """The tiling for tiles.h, where each work-item keeps a tile of sums in registers."""
    settings, units = target.parameters(ProductParameters), target.device.compute_units
    tile_m, vectors = _tile(target, operands, sizes.rows)
    group = target.group(settings.group)
    panel_items = min(_PANEL_ITEMS, group)
    panel = panel_items * vectors * native_width(target)
    step_words = 8  # the 32 elements that share a scale in GGUF
    if operands == BYTES:
        step_words = 1 if target.cpu_shape else 4  # one load of x: 4 bytes or 16
    tap_steps = ceil_div(sizes.depth, 4 * step_words)
    steps, panels = sizes.taps * tap_steps, ceil_div(sizes.columns, panel)
    slices, local_bytes = 1, 0
    if target.cpu_shape:
        row_bytes = sizes.taps * sizes.depth * (4 if operands == FLOATS else 1)
        row_ranges = ceil_div(4 * units, panels * sizes.groups)  # for four work-items a core
        limit = min(_ITEM_BYTES // max(row_bytes, 1), _MOST_ITEM_ROWS, sizes.rows // row_ranges)
        height = round_up(max(limit, 1), tile_m)
    else:
        # Split K among work-items where the tiles alone would leave compute units idle.
        if target.work_shape == "gpu":
            tiles = ceil_div(sizes.rows, tile_m) * panels * sizes.groups
            # Few rows make few tiles, so the work-group doubles to hold more slices of K.
            # For floats it does so only if a compute unit would get fewer than two tiles.
            has_few_rows, has_few_tiles = tile_m <= _FEW_ROWS, tiles < 2 * units
            if has_few_rows and (operands != FLOATS or has_few_tiles):
                group = target.group(2 * group)
            wanted = group if has_few_rows else _BUSY_ITEMS * units // (tiles * panel_items)
            slices = previous_power_of_two(min(steps // _SLICE_STEPS, group // panel_items, wanted))
        # Split it further if one work-item's loop would be too long for the driver.
        most_slices = group // panel_items
        slices = min(max(slices, next_power_of_two(ceil_div(steps, _MOST_STEPS))), most_slices)
        row_tiles = min(next_power_of_two(ceil_div(sizes.rows, tile_m)), most_slices // slices)
        group, height = panel_items * slices * row_tiles, row_tiles * tile_m
        if slices > 1:
            local_bytes = group * tile_m * (vectors + int(row_sums)) * CHUNK_BYTES  # all the sums
    unrolling = settings.steps if tile_m <= _FEW_ROWS and operands != FLOATS else 1
    macros = {"TILE_M": tile_m, "VECTORS": vectors, "PANEL_LANES": panel_items, "STEPS": unrolling}
    return Tiling(
        sizes,
        macros | {"TENSOR_CORES": 0},
        panel=panel,
        panels=panels,
        steps=steps,
        step_words=step_words,
        tap_steps=tap_steps,
        work_group_size=group,
        work_groups=ceil_div(sizes.rows, height) * panels * sizes.groups,
        height=height,
        slices=slices,
        local_bytes=local_bytes,
    )


def _tile(target: Target, operands: str, rows: int) -> tuple[int, int]:
    """A tile's rows and vectors of columns: as many as leave registers for the operands."""
    settings = target.parameters(ProductParameters)
    if rows == 1:
        on_cpu = 4 if operands == FLOATS else 2
        return 1, settings.row_vectors or (on_cpu if target.cpu_shape else 1)
    tile_m, vectors = (8 if target.work_shape == "gpu" else 2), 1  # the 2 is for "lanes"
    if target.cpu_shape:
        tile_m = 8 if native_width(target) == 16 else 4  # AVX-512 has 32 registers, AVX2 16
        vectors = 1 if operands == BLOCKS else 2  # BLOCKS keep integer and float sums
    tile_m = settings.tile_m or tile_m
    if rows <= _FEW_ROWS:
        tile_m = min(tile_m, _FEW_ROWS)
    return tile_m, settings.vectors or vectors
