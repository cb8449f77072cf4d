"""Launch parameters as data, chosen from a device's properties."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from suite.runs.device import DeviceInfo

MAX_GROUP = 256


@dataclass(frozen=True)
class Tuning:
    cpu_shape: bool  # a work-item walks a long run; otherwise neighbours share a tile
    group: int  # work-items in a work-group, a power of two
    width: int | None  # lanes in a vector; None fills 16 bytes with the wider type
    map_items: int  # vectors for each work-item of an elementwise kernel
    piece_items: int  # the same for a reduction
    row_items: int  # the most that a work-item takes to keep a row in one piece
    stream_bytes: int | None = None  # this much data is prefetched, and written around the cache
    soft_divide: bool = False
    has_fma: bool = True
    narrow_index_limit: int = 1 << 31  # fewer elements are counted in 32 bits


_GPU = Tuning(False, MAX_GROUP, width=None, map_items=4, piece_items=16, row_items=32)
# Some drivers end a work-item's loops after 65,535 turns in all; these stay below that.
_CPU = Tuning(True, 1, width=16, map_items=16384, piece_items=16384, row_items=16384)
# A CPU driver without vectors of its own spreads work-items over lanes, as a GPU does. Loads in
# flight gain it nothing, and its compiler is slow on unrolled code.
_CPU_AS_GPU = Tuning(False, MAX_GROUP, width=4, map_items=1, piece_items=2, row_items=2)


def tuning_for(device: DeviceInfo, options: Collection[str] = ()) -> Tuning:
    """`options` force a variant: cpu-shape or gpu-shape, soft-divide, no-fma."""
    if "cpu-shape" in options or (device.kind == "cpu" and device.float_width > 1):
        tuning = replace(_CPU, stream_bytes=device.cache_bytes)
    else:
        tuning = _CPU_AS_GPU if device.kind == "cpu" else _GPU
    if "gpu-shape" in options:
        tuning = _GPU
    return replace(
        tuning,
        group=min(tuning.group, 1 << (device.max_work_group.bit_length() - 1)),
        soft_divide="soft-divide" in options or not device.exact_divide,
        has_fma=device.has_fma and "no-fma" not in options,
    )
