"""Launch parameters as data, chosen from a device's properties."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from suite.runs.device import DeviceInfo


@dataclass(frozen=True, kw_only=True)
class Tuning:
    cpu_shape: bool  # a work-item walks a long run; otherwise neighbours share a tile
    group: int  # work-items in a work-group, a power of two
    width: int | None  # lanes in a vector; None fills 16 bytes with the wider type
    # Elementwise kernels: the work-group, and the vectors for each work-item. Loads want many
    # in flight; stores want few, so that those which are open at one time lie close together.
    map_group: int
    map_items: int
    widening_items: int  # where float32, or more than is read, is written
    lanes_items: int  # where parameters differ from lane to lane, and take registers
    decoding_items: int  # of GGUF blocks
    # Reductions.
    piece_items: int  # vectors for each work-item
    row_items: int  # the most that a work-item takes to keep a row in one piece
    cached_row_bytes: int = 0  # so long a row is in one piece too, if each core gets several
    short_row: int = 0  # up to this length, a work-item takes a row through local memory
    staged_bytes: int = 16 << 10  # of such rows or blocks, for each work-group
    # Products.
    tile: tuple[int, int]  # rows and columns for each team
    row_tile: tuple[int, int]  # for one row: the columns, and the chunks of each in flight
    matrix_tile: tuple[int, int, int] | None = None  # on tensor cores: rows, columns, chunks
    band: tuple[int, int] = (0, 0)  # of rows that stay in the cache: their bytes, the fewest tiles
    local_row_bytes: int = 0  # up to this length, a single row is quantized in local memory
    resident_groups: int = 1  # that fill the device
    # What the device has.
    stream_bytes: int | None = None  # this much data is prefetched
    writes_around_cache: bool = True  # that data; otherwise its lines are prefetched too
    soft_divide: bool = False
    has_fma: bool = True
    by_doubles: bool = False
    keeps_subnormals: bool = True
    converts_bfloats: bool = False  # with NVIDIA's instruction
    dot: str = "PORTABLE"  # see kernels/dot.h
    short_builds: bool = False  # see kernels/declarations.h
    narrow_index_limit: int = 1 << 31  # fewer elements are counted in 32 bits

    def for_maps(self) -> "Tuning":
        return replace(self, group=min(self.group, self.map_group))


_GPU = Tuning(
    cpu_shape=False,
    group=256,
    width=None,
    map_group=128,
    map_items=4,
    widening_items=2,
    lanes_items=4,
    decoding_items=2,
    piece_items=8,
    row_items=32,
    short_row=64,
    tile=(8, 8),
    row_tile=(8, 2),
    band=(4 << 20, 8),
    local_row_bytes=32 << 10,
)
# Some drivers end a work-item's loops after 65,535 turns in all; these stay below that.
_CPU = Tuning(
    cpu_shape=True,
    group=1,
    width=16,
    map_group=1,
    map_items=16384,
    widening_items=16384,
    lanes_items=16384,
    decoding_items=16384,
    piece_items=16384,
    row_items=16384,
    tile=(4, 2),
    row_tile=(4, 1),
    band=(512 << 10, 8),
    narrow_index_limit=0,
)
# A CPU driver without vectors of its own spreads work-items over lanes, as a GPU does. Loads in
# flight gain it nothing, and its compiler is slow on unrolled code.
_CPU_AS_GPU = Tuning(
    cpu_shape=False,
    group=256,
    width=4,
    map_group=256,
    map_items=1,
    widening_items=1,
    lanes_items=1,
    decoding_items=1,
    piece_items=2,
    row_items=2,
    tile=(2, 2),
    row_tile=(2, 1),
)
# NVIDIA's compute capabilities.
_FIRST_WITH_DP4A, _FIRST_WITH_MMA, _FIRST_WITH_BFLOATS = (6, 1), (8, 0), (8, 0)
_MATRIX_TILE = (32, 32, 2)
# More of them fill the memory's channels, where reading each line before it is written costs.
_MOST_CORES_BELOW_MEMORY_RATE = 8
_POCL = "Portable Computing Language"


def tuning_for(device: DeviceInfo, options: Collection[str] = ()) -> Tuning:
    """`options` force a variant: cpu-shape or gpu-shape, soft-divide, no-fma, portable-dot."""
    capability = device.compute_capability
    as_cpu = replace(_CPU, stream_bytes=device.cache_bytes)
    if _streams_slowly(device):
        # Prefetching pays from their slow last cache too, so one build serves every size.
        as_cpu = replace(_CPU, stream_bytes=0, writes_around_cache=False)
    if "gpu-shape" in options:
        tuning = _GPU
    elif device.kind == "cpu" and device.float_width > 1:
        lacks_both = not (device.exact_divide or device.has_fma or "no-fma" in options)
        by_doubles = lacks_both and "cl_khr_fp64" in device.extensions
        tuning = replace(as_cpu, cached_row_bytes=device.on_chip_bytes, by_doubles=by_doubles)
    elif "cpu-shape" in options:
        tuning = as_cpu
    else:
        tuning = _CPU_AS_GPU if device.kind == "cpu" else _GPU
    # Intel's CPU runtime has the extension, but plain vectors are 5 to 12 times as fast there.
    dot = "NATIVE" if tuning.cpu_shape else _dot_for(device, capability)
    if "portable-dot" in options:
        dot = "PORTABLE"
    has_mma = dot == "NVIDIA" and capability >= _FIRST_WITH_MMA
    return replace(
        tuning,
        group=min(tuning.group, 1 << (device.max_work_group.bit_length() - 1)),
        staged_bytes=min(tuning.staged_bytes, device.local_memory_bytes // 2),
        matrix_tile=_MATRIX_TILE if has_mma else None,
        local_row_bytes=min(tuning.local_row_bytes, device.local_memory_bytes // 2),
        resident_groups=2 * device.compute_units,
        soft_divide="soft-divide" in options or not device.exact_divide,
        has_fma=device.has_fma and "no-fma" not in options,
        keeps_subnormals=device.keeps_subnormals,
        converts_bfloats=capability >= _FIRST_WITH_BFLOATS,
        dot=dot,
        short_builds=tuning.cpu_shape and device.kind == "cpu" and device.platform == _POCL,
    )


def _streams_slowly(device: DeviceInfo) -> bool:
    """Xeons from Skylake to Cooper Lake: a core streams at about two thirds of its cached rate."""
    if (device.kind, device.vendor) != ("cpu", "GenuineIntel") or device.float_width < 16:
        return False
    # Drivers call every CPU with AVX-512 a Skylake, but a CPU device is the host.
    lacks = np.show_config("dicts").get("SIMD Extensions", {}).get("not found", ())
    return "AVX512_ICL" in lacks and device.compute_units <= _MOST_CORES_BELOW_MEMORY_RATE


def _dot_for(device: DeviceInfo, capability: tuple[int, int]) -> str:
    if capability >= _FIRST_WITH_DP4A:
        return "NVIDIA"
    return "KHRONOS" if "cl_khr_integer_dot_product" in device.extensions else "PORTABLE"
