"""Plans launches of the reduction skeleton, kernels/rows.h."""

from dataclasses import replace

import numpy as np

from suite.impl.launch import Launch, Local, Scratch
from suite.impl.maps import Channels, plan_map
from suite.impl.planning import (
    BUSY_RUN,
    WORD_BYTES,
    Kernel,
    Memory,
    ceil_div,
    launch_of,
    placed,
    power_of_two_from,
    power_of_two_within,
    round_up,
    values,
)
from suite.impl.tuning import Tuning
from suite.tensor.types import FLOAT32

_PAIR_BYTES = 2 * FLOAT32.itemsize
_ROWS_FOR_OVERLAP = 16
# Each is a build of its own, so a GPU's work-item holds one of only these many vectors.
_ITEM_COUNTS = (2, 4, 6, 9, 12, 16, 24, 32, 64)


def plan_reduce(
    tuning: Tuning, kernel: Kernel, src: Memory, table: Memory, *, rows: int, length: int
) -> list[Launch]:
    """Writes each row's parameters to `table`, in as many launches as the length needs."""
    launches: list[Launch] = []
    kernel = replace(kernel, dst=kernel.src)
    least, most = tuning.group * tuning.piece_items, tuning.group * tuning.row_items
    # A launch costs a GPU as much as reading 20 MB, so pieces grow until a second one ends it.
    most_pieces = most * replace(kernel, src=FLOAT32, dst=FLOAT32).width(tuning) // 2
    while rows:
        width = kernel.width(tuning)
        if length // width <= (most if launches else least):
            return [*launches, _rows(tuning, kernel, (src, table), rows, length, length)]
        wanted = power_of_two_from(ceil_div(length, width * most_pieces))
        span = min(max(least, wanted), most) * width
        pieces = ceil_div(length, span)
        partial = Scratch(f"extremes{len(launches)}", rows * pieces * _PAIR_BYTES)
        launches.append(_rows(tuning, kernel, (src, partial), rows, length, span))
        src, length, kernel = partial, 2 * pieces, replace(kernel, src=FLOAT32, dst=FLOAT32)
    return launches


def plan_reduce_and_map(
    tuning: Tuning,
    kernel: Kernel,
    src: Memory,
    dst: Memory,
    table: Memory,
    *,
    rows: int,
    length: int,
) -> list[Launch]:
    """One pass over memory where a row stays on chip, else two."""
    held = length // kernel.width(tuning) <= tuning.group * tuning.row_items
    # The row that is mapped and the one that is read ahead share the cache.
    cached = 2 * length * kernel.src.itemsize <= tuning.cached_row_bytes
    if rows and (held or (cached and rows >= 2 * tuning.resident_groups)):
        return [_rows(tuning, kernel, (src, table, dst), rows, length, length)]
    reducer = replace(kernel, entry=f"{kernel.entry}_extremes")
    return [
        *plan_reduce(tuning, reducer, src, table, rows=rows, length=length),
        *plan_map(tuning, kernel, src, dst, channels_by_row(table, rows, length), rows * length),
    ]


def channels_by_row(table: Memory, rows: int, length: int) -> Channels:
    """For a table such as these reductions write."""
    return Channels(table, length=rows * length, run=length)


def _rows(
    tuning: Tuning, kernel: Kernel, memory: tuple[Memory, ...], rows: int, length: int, span: int
) -> Launch:
    pieces, vectors = ceil_div(length, span), span // kernel.width(tuning)
    fused = len(memory) == 3
    macros = {"REDUCE": 1, "FUSED": int(fused), "STAGED": 0}
    shared: list[Local] = []
    if tuning.cpu_shape:
        # A fused work-item's first row is read with nothing to overlap it, so it takes more.
        share = max(1, (tuning.row_items if fused else tuning.piece_items) // (vectors + 4))
        if fused and tuning.cached_row_bytes:
            share = max(share, min(rows // tuning.resident_groups, _ROWS_FOR_OVERLAP))
        work_items = ceil_div(rows * pieces, share)
    elif pieces == 1 and length <= tuning.short_row and rows > 1:
        row_bytes = length * kernel.src.itemsize
        group = min(tuning.group, power_of_two_within(tuning.staged_bytes // row_bytes))
        tuning, share, work_items = replace(tuning, group=group), 1, rows
        macros |= {"STAGED": 1, "ITEMS": _items_for(ceil_div(row_bytes, WORD_BYTES))}
        results = group * length * kernel.dst.itemsize * fused
        shared = [Local(round_up(group * row_bytes, WORD_BYTES) + round_up(results, WORD_BYTES))]
    else:
        share = min(power_of_two_from(ceil_div(vectors, tuning.piece_items)), tuning.group)
        work_items = rows * pieces * share
        macros["ITEMS"] = _items_for(ceil_div(vectors, share))
        shared = [Local(round_up(tuning.group * _PAIR_BYTES, WORD_BYTES))]
    arguments = (
        *placed(*memory),
        *shared,
        *values(np.uint64, rows, length, pieces),
        *values(np.uint32, span, share),
    )
    sizes = {"count": rows * length, "work_items": work_items}
    return launch_of(tuning, kernel, macros, arguments, **sizes, busy=length <= BUSY_RUN)


def _items_for(needed: int) -> int:
    return next(count for count in _ITEM_COUNTS if count >= needed)
