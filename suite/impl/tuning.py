"""Launch parameters as data, chosen from a device's properties."""

from dataclasses import dataclass

from suite.runs.device import DeviceInfo

MAX_GROUP = 256


@dataclass(frozen=True)
class Tuning:
    cpu_shape: bool  # a work-item walks a long run; otherwise neighbours share a tile
    soft_divide: bool
    group: int  # work-items in a work-group, a power of two
    width: int | None  # lanes in a vector; None fills 16 bytes with the wider type
    map_items: int  # vectors for each work-item of an elementwise kernel
    piece_items: int  # the same for a reduction that cuts its rows
    row_items: int  # the most that a work-item holds to keep a row in one piece
    stream_bytes: int | None  # this much data is prefetched, and written around the cache
    narrow_index_limit: int = 1 << 31  # fewer elements are counted in 32 bits


def tuning_for(
    device: DeviceInfo, *, cpu_shape: bool | None = None, soft_divide: bool = False
) -> Tuning:
    soft_divide = soft_divide or not device.exact_divide
    as_gpu = cpu_shape is False
    if cpu_shape is None:
        # A CPU driver without vectors of its own spreads work-items over lanes, as a GPU does.
        cpu_shape = device.kind == "cpu" and device.float_width > 1
    if cpu_shape:
        # Some drivers end a work-item's loops after 65,535 turns in all; these stay below that.
        return Tuning(
            cpu_shape=True,
            soft_divide=soft_divide,
            group=1,
            width=16,
            map_items=16384,
            piece_items=16384,
            row_items=16384,
            stream_bytes=device.cache_bytes,
        )
    # Loads in flight gain a CPU nothing, and its compiler is slow on the unrolled code.
    items = (1, 2, 2) if device.kind == "cpu" and not as_gpu else (4, 16, 32)
    return Tuning(
        cpu_shape=False,
        soft_divide=soft_divide,
        group=1 << (min(MAX_GROUP, device.max_work_group).bit_length() - 1),
        width=None,
        map_items=items[0],
        piece_items=items[1],
        row_items=items[2],
        stream_bytes=None,
    )
