"""Plans launches of the reduction skeleton, rows.h."""

from dataclasses import dataclass, replace

import numpy as np

from suite.backend.launch import Launch, Local, Scratch
from suite.impl.skeletons.map import CPU_VECTORS, Channels, plan_map
from suite.impl.skeletons.planning import (
    CHUNK_BYTES,
    SHORT_RUN,
    Kernel,
    Memory,
    ceil_div,
    launch_of,
    placed,
    power_of_two_from,
    round_up,
    values,
)
from suite.impl.tuning import Target
from suite.impl.tuning.parameters import LaunchParameters, parameter
from suite.tensor.types import FLOAT32

_PAIR_BYTES = 2 * FLOAT32.itemsize
_ROWS_FOR_OVERLAP = 16
_MOST_STAGED_BYTES = 16 << 10
# The vectors that a GPU's work-item holds are rounded up to one of these, to limit the builds.
_VECTOR_COUNTS = (2, 4, 6, 9, 12, 16, 24, 32, 64)


@dataclass(frozen=True)
class RowParameters(LaunchParameters, skeleton="rows"):
    group: int = parameter(cpu=(1,), any=(256, 32, 64, 128, 512))
    # The vectors for each work-item, where a row is cut into pieces.
    piece_vectors: int = parameter(
        cpu=CPU_VECTORS, gpu=(8, 1, 2, 4, 16), lanes=(2, 1, 4, 8, 16, 32)
    )
    # The most vectors that a work-item takes to keep a row in one piece.
    row_vectors: int = parameter(cpu=(16384,), gpu=(32, 16, 64), lanes=(2, 4, 8, 16, 32))
    # With up to so many pieces, the mapping launch merges their extremes itself.
    joined_pieces: int = parameter(gpu=(512, 0, 2048), any=(0,))
    # Rows up to this length go through local memory, one for each work-item.
    short_row: int = parameter(cpu=(0,), gpu=(64, 0, 32), lanes=(0, 32, 64))


def staged_group(target: Target, wanted: int, row_bytes: int) -> int:
    """The work-group size at which each work-item's row fits into local memory."""
    room = min(_MOST_STAGED_BYTES, target.device.info.local_memory_bytes // 2)
    return target.group(min(wanted, room // row_bytes))


def plan_reduce(
    target: Target, kernel: Kernel, src: Memory, table: Memory, *, rows: int, length: int
) -> list[Launch]:
    """Writes each row's parameters to `table`, in as many launches as the length needs."""
    launches: list[Launch] = []
    kernel = replace(kernel, dst=kernel.src)
    settings = target.parameters(RowParameters)
    usual_vectors = target.group(settings.group) * settings.piece_vectors
    most_vectors = max(target.group(settings.group) * settings.row_vectors, usual_vectors)
    # A launch costs a GPU as much as reading 20 MB, so pieces grow until two launches suffice.
    most_pieces = most_vectors * replace(kernel, src=FLOAT32, dst=FLOAT32).width(target) // 2
    while rows:  # without rows there is nothing to launch; otherwise the loop ends by returning
        width = kernel.width(target)
        if length // width <= (most_vectors if launches else usual_vectors):
            return [*launches, _rows(target, kernel, (src, table), rows, length, length)]
        wanted = power_of_two_from(ceil_div(length, width * most_pieces))
        span = min(max(usual_vectors, wanted), most_vectors) * width
        pieces = ceil_div(length, span)
        partial = Scratch(f"extremes{len(launches)}", rows * pieces * _PAIR_BYTES)
        launches.append(_rows(target, kernel, (src, partial), rows, length, span))
        # The next launch reduces the pieces' (min, max) pairs, as a shorter row of floats.
        src, length, kernel = partial, 2 * pieces, replace(kernel, src=FLOAT32, dst=FLOAT32)
    return launches


def plan_reduce_and_map(
    target: Target,
    kernel: Kernel,
    src: Memory,
    dst: Memory,
    table: Memory,
    *,
    rows: int,
    length: int,
) -> list[Launch]:
    """One pass over memory where a row stays on chip, else two."""
    settings, info = target.parameters(RowParameters), target.device.info
    most_vectors = target.group(settings.group) * settings.row_vectors
    in_registers = length // kernel.width(target) <= most_vectors
    # The row that is mapped and the one that is read ahead both need the cache.
    in_cache = _has_row_cache(target) and 2 * length * kernel.src.itemsize <= info.on_chip_bytes
    # A row in the cache is one core's work, so that way needs several rows for each core.
    if rows and (in_registers or (in_cache and rows >= 4 * info.compute_units)):
        return [_rows(target, kernel, (src, table, dst), rows, length, length)]
    reducer = replace(kernel, entry=f"{kernel.entry}_extremes")
    if rows and (span := _span_to_join(target, kernel, length)):
        ranges = Scratch("extremes", rows * ceil_div(length, span) * _PAIR_BYTES)
        return [
            _rows(target, replace(reducer, dst=kernel.src), (src, ranges), rows, length, span),
            _rows(target, kernel, (src, table, dst, ranges), rows, length, span),
        ]
    return [
        *plan_reduce(target, reducer, src, table, rows=rows, length=length),
        *plan_map(target, kernel, src, dst, channels_by_row(table, rows, length), rows * length),
    ]


def _span_to_join(target: Target, kernel: Kernel, length: int) -> int:
    """The elements in a piece, if a row has few enough pieces for two launches; else 0."""
    settings = target.parameters(RowParameters)
    group_elements = target.group(settings.group) * kernel.width(target)
    for vectors in (2, 4, 8, 16):
        span = vectors * group_elements
        if vectors >= settings.piece_vectors and length <= settings.joined_pieces * span:
            return span
    return 0


def channels_by_row(table: Memory, rows: int, length: int) -> Channels:
    """Tells map.h to use one entry of `table` for each row, as the reductions write them."""
    return Channels(table, length=rows * length, run=length)


def _has_row_cache(target: Target) -> bool:
    info = target.device.info
    return target.cpu_shape and info.kind == "cpu" and info.float_width > 1


def _rows(
    target: Target, kernel: Kernel, memory: tuple[Memory, ...], rows: int, length: int, span: int
) -> Launch:
    """One launch of rows.h, on pieces of `span` elements.

    `memory` is the source and the table; to map too, the output; to join pieces, their extremes.
    """
    pieces, vectors = ceil_div(length, span), span // kernel.width(target)
    settings, fused = target.parameters(RowParameters), len(memory) >= 3
    group = target.group(settings.group)
    # `ratio` is pieces for each work-item on a CPU, and work-items for each piece on a GPU.
    macros = {"REDUCE": 1, "FUSED": int(fused), "STAGED": 0, "JOINS_PIECES": int(len(memory) == 4)}
    shared: list[Local] = []
    if target.cpu_shape:
        # Each piece counts as four vectors more, for its fixed cost.
        ratio = max(1, (settings.row_vectors if fused else settings.piece_vectors) // (vectors + 4))
        # A fused kernel maps one row while it reads the next, so a work-item needs several rows.
        if fused and _has_row_cache(target):
            available = rows // (2 * target.device.info.compute_units)
            ratio = max(ratio, min(available, _ROWS_FOR_OVERLAP))
        work_items = ceil_div(rows * pieces, ratio)
    elif pieces == 1 and length <= settings.short_row and rows > 1:
        # Short rows get one work-item each. They pass through local memory, so that loads coalesce.
        row_bytes = length * kernel.src.itemsize
        group, ratio, work_items = staged_group(target, group, row_bytes), 1, rows
        macros |= {"STAGED": 1, "WIDTH": kernel.staged_width(target)}
        macros["VECTORS"] = _vectors_for(ceil_div(row_bytes, CHUNK_BYTES))
        results = group * length * kernel.dst.itemsize if fused else 0
        shared = [Local(round_up(group * row_bytes, CHUNK_BYTES) + round_up(results, CHUNK_BYTES))]
    else:
        ratio = min(power_of_two_from(ceil_div(vectors, settings.piece_vectors)), group)
        work_items = rows * pieces * ratio
        macros |= {"GROUP": group, "VECTORS": _vectors_for(ceil_div(vectors, ratio))}
        shared = [Local(round_up(group * _PAIR_BYTES, CHUNK_BYTES))]
    arguments = (
        *placed(*memory),
        *shared,
        *values(np.uint64, rows, length, pieces),
        *values(np.uint32, span, ratio),
    )
    sizes = {"count": rows * length, "work_items": work_items, "group": group}
    return launch_of(target, kernel, macros, arguments, **sizes, compute_bound=length <= SHORT_RUN)


def _vectors_for(needed: int) -> int:
    return next(count for count in _VECTOR_COUNTS if count >= needed)
