"""The tilings for tiles.h, where each work-item keeps a tile of sums in registers."""

from dataclasses import replace

from suite.impl.sizes import ceil_div, next_power_of_two, previous_power_of_two, round_up
from suite.impl.skeletons.planning import CHUNK_BYTES
from suite.impl.skeletons.product.tiling import (
    BLOCKS,
    BYTES,
    FEW_ROWS,
    FLOATS,
    SHORTS,
    TILES,
    ProductParameters,
    Sizes,
    Tiling,
    native_width,
)
from suite.impl.tuning import Target

_PANEL_ITEMS = 8  # the work-items that share a panel's width: PANEL_LANES in tiles.h
# A CPU's work-item takes a range of rows of x, small enough to stay in the L2 cache.
_ITEM_BYTES, _MOST_ITEM_ROWS = 256 << 10, 256
_LONG_ROW = 8192  # a few rows of so many elements are too long for each work-group to quantize
_LEAST_SLICE_STEPS = 2  # with fewer steps in each part, splitting K is not worth the final sum
_MOST_LOOP_STEPS = 16384  # some drivers end a work-item's loops after 65,535 iterations in all
# The work-items that keep one of a GPU's compute units busy, where they multiply and where they
# decode the weights of a few rows.
_BUSY_ITEMS, _BUSY_DECODING_ITEMS = 1024, 600


def in_registers(target: Target, operands: str, sizes: Sizes, row_sums: bool) -> Tiling:
    settings, units = target.parameters(ProductParameters), target.device.compute_units
    tile_m, vectors = _tile(target, operands, sizes, row_sums)
    group_size = target.group(settings.group)
    step_words = 8  # the 32 elements that share a scale in GGUF
    if operands in (BYTES, SHORTS):
        step_words = 1 if target.cpu_shape else 4  # one load of x: 4 bytes or 16
    tap_steps = ceil_div(sizes.depth, 4 * step_words)
    steps = sizes.taps * tap_steps
    is_thin = target.work_shape == "gpu" and sizes.rows <= FEW_ROWS and not sizes.windows

    item_columns = vectors * native_width(target)
    usual_panels = ceil_div(sizes.columns, _PANEL_ITEMS * item_columns) * sizes.products
    panel_items = (
        _thin_panel_items(operands, sizes, usual_panels / units) if is_thin else _PANEL_ITEMS
    )
    panel_items = min(panel_items, group_size)
    panel = panel_items * item_columns

    # Steps that are loaded ahead take registers, which a busy GPU would rather give to warps.
    is_short_of_registers = usual_panels > units or (operands == BLOCKS and tile_m > 1)
    is_unrolled = tile_m <= FEW_ROWS and operands != FLOATS
    unrolling = settings.steps if is_unrolled and not (is_thin and is_short_of_registers) else 1
    macros = {"TILE_M": tile_m, "VECTORS": vectors, "PANEL_LANES": panel_items, "STEPS": unrolling}
    macros["LOADS_AHEAD"] = int(is_thin and steps > 0)
    tiling = Tiling(
        sizes,
        TILES,
        macros,
        panel=panel,
        panels=ceil_div(sizes.columns, panel),
        steps=steps,
        step_words=step_words,
        tap_length=tap_steps,
        work_group_size=group_size,
        height=tile_m,  # which is raised below
    )
    if target.cpu_shape:
        return replace(tiling, height=round_up(_cpu_item_rows(target, operands, tiling), tile_m))
    return _with_slices(target, operands, tiling, sum_vectors=tile_m * (vectors + int(row_sums)))


def _thin_panel_items(operands: str, sizes: Sizes, panels_per_unit: float) -> int:
    """The work-items across a panel, for few rows on a GPU."""
    has_long_rows = sizes.rows > 1 and sizes.depth >= _LONG_ROW
    if panels_per_unit <= (1 if has_long_rows else 0.25):
        return _PANEL_ITEMS // 2  # narrower panels put more compute units to work
    if operands != BLOCKS:
        return _PANEL_ITEMS
    # Each work-group may quantize x for itself, so there should be few more than compute units.
    return _PANEL_ITEMS * min(previous_power_of_two(max(int(panels_per_unit / 1.5), 1)), 4)


def _cpu_item_rows(target: Target, operands: str, tiling: Tiling) -> int:
    sizes = tiling.sizes
    bytes_per_row = sizes.taps * sizes.depth * (4 if operands == FLOATS else 1)
    rows_in_cache = _ITEM_BYTES // max(bytes_per_row, 1)
    items_wanted = 4 * target.device.compute_units
    items_per_panel = ceil_div(items_wanted, tiling.panels * sizes.groups * sizes.products)
    most_rows = max(1, min(rows_in_cache, _MOST_ITEM_ROWS, sizes.rows // items_per_panel))
    # Items get equal shares, since a driver may give each thread an equal number of them.
    return max(1, ceil_div(sizes.rows, max(1, ceil_div(sizes.rows, most_rows))))


def _with_slices(target: Target, operands: str, tiling: Tiling, sum_vectors: int) -> Tiling:
    """Splits K into slices. A work-group is [tiles of rows][slices][work-items across a panel]."""
    tile_m, panel_items = tiling.macros["TILE_M"], tiling.macros["PANEL_LANES"]
    tiles, units = tiling.work_groups, target.device.compute_units  # a work-group is still one tile
    is_gpu, has_few_rows = target.work_shape == "gpu", tile_m <= FEW_ROWS
    most_items = tiling.work_group_size
    if is_gpu and has_few_rows:  # tiles that are few, long or wide get more slices
        busy_items = _BUSY_ITEMS if operands == BYTES else _BUSY_DECODING_ITEMS
        is_wide = panel_items > _PANEL_ITEMS
        if is_wide or max(busy_items * units // tiles, tiling.steps) >= 2 * most_items:
            most_items = target.group(2 * most_items)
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
    tiling = replace(tiling, work_group_size=items, height=row_tiles * tile_m)
    return replace(tiling, slices=slices, local_bytes=sum_bytes)


def _tile(target: Target, operands: str, sizes: Sizes, row_sums: bool) -> tuple[int, int]:
    """A tile's rows and vectors of columns: as many as leave registers for the operands."""
    settings = target.parameters(ProductParameters)
    if sizes.rows == 1:
        on_cpu = 4 if operands == FLOATS else 2
        return 1, settings.row_vectors or (on_cpu if target.cpu_shape else 1)
    if target.cpu_shape:
        tile_m, vectors = _cpu_tile(target, operands, sizes, row_sums)
    else:
        tile_m, vectors = (8, 1) if target.work_shape == "gpu" else (2, 1)
    tile_m = settings.tile_m or tile_m
    if sizes.rows <= FEW_ROWS:
        tile_m = min(tile_m, FEW_ROWS)
    return tile_m, settings.vectors or vectors


def _cpu_tile(target: Target, operands: str, sizes: Sizes, row_sums: bool) -> tuple[int, int]:
    width = native_width(target)
    tile_m = 8 if width == 16 else 4  # AVX-512 has 32 registers, AVX2 16
    if operands == BLOCKS:  # they keep integer and float sums
        return tile_m, 1
    # Where weights need no unpacking, three quarters of the registers can hold sums.
    takes_them_packed = operands == SHORTS or (operands == BYTES and target.has_vnni)
    if not takes_them_packed or row_sums:
        return tile_m, 2

    def instructions(vectors: int) -> float:  # a row of x costs half as much as a vector of sums
        return ceil_div(sizes.columns, vectors * width) * (vectors + 0.5)

    vectors = min((4, 3, 2), key=instructions)
    return min(3 * tile_m // vectors, 8), vectors
