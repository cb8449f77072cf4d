"""How a product is cut into tiles. choice.py chooses that, for a device and the product's sizes.

A panel is the columns of weights that are packed together, and a step is the elements of K that one
iteration multiplies. A tap is a position in a convolution's kernel; a matrix has one. The shapes of
work are "cpu", "gpu", and "lanes" for a CPU whose driver vectorizes across work-items.
"""

from dataclasses import dataclass
from typing import NamedTuple

from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import BuildParameters
from suite.impl.tuning import LaunchParameters, Target, parameter

# What a product multiplies: plain 8-bit codes, the same with weights widened to 16 bits, codes with
# a scale for every 32 of them, or floats.
BYTES, SHORTS, BLOCKS, FLOATS = "bytes", "shorts", "blocks", "floats"
# The skeletons that compute a tile: tiles.h, local_tiles.h and tensor_cores.h.
TILES, LOCAL_TILES, WARP_TILES = "TILES", "LOCAL_TILES", "WARP_TILES"

WARP = 32
FEW_ROWS = 4  # up to here, reading the weights takes longer than multiplying them

# Fitted to the times of 130 products in 50 tilings, on an H100. Loading an operand's element costs
# as much as _LOAD_COST multiplications, and an output as much as _OUTPUT_STEPS steps.
_LOAD_COST, _OUTPUT_STEPS = 16, 16
_RESIDENT_WARPS, _WAITING_WARPS = 16, 2  # those that a compute unit holds, and that are idle


class ProductParameters(LaunchParameters, skeleton="product"):
    # The legal values for each shape of work, with the default first.
    group: int = parameter(cpu=(1,), gpu=(128, 64, 256), lanes=(64, 32, 128, 256))
    # A tile's rows, its vectors of columns, and its vectors where x has one row. 0: automatic.
    tile_m: int = parameter(any=(0, 2, 3, 4, 6, 8))
    vectors: int = parameter(any=(0, 1, 2, 3, 4))
    row_vectors: int = parameter(any=(0, 1, 2, 4))
    # How far the loop over K is unrolled where x has few rows, so that its loads overlap.
    steps: int = parameter(gpu=(2, 1, 4), any=(1, 2))
    # 0 rules out tensor_cores.h, or local_tiles.h.
    tensor_cores: int = parameter(cpu=(0,), any=(1, 0))
    local_tiles: int = parameter(gpu=(1, 0), any=(0,))
    # An index into the table of warps.py. -1: automatic.
    warps: int = parameter(any=range(-1, 11))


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

    def estimated_time(self, units: int, warps_m: int = 1, warps_k: int = 1) -> float:
        """On the busiest of a GPU's compute units, in arbitrary units.

        So many warps load the same weights, and so many share the sums of one output.
        """
        height, width = self.height, self.panel * self.panels_per_work_group
        step = height * width + _LOAD_COST * (height + width * warps_m)
        work = self.steps * step + _OUTPUT_STEPS * height * width * warps_k
        work_groups = ceil_div(self.work_groups, units)
        warps = min(work_groups * self.work_group_size // WARP, _RESIDENT_WARPS)
        return work * work_groups * (1 + _WAITING_WARPS / warps)


def native_width(target: Target) -> int:
    """The lanes in a product's vectors. A GPU always has 4, and takes more vectors instead."""
    if not target.cpu_shape:
        return 4
    usual = 16 if target.device.float_width >= 16 else 8
    return target.parameters(BuildParameters).width or usual
