"""Plans launches of the reduction skeleton, rows.h. A "fused" launch finds each row's extremes and
maps it to codes. A long row is cut into pieces of `span` elements, whose extremes a later launch
merges. A setting lists its values by shape of work (see impl/tuning), with the default first."""

from dataclasses import dataclass, replace

import numpy as np

from suite.backend.launch import Launch, Local, Scratch, Tensor
from suite.impl.sizes import ceil_div, next_power_of_two, round_up
from suite.impl.skeletons import planning
from suite.impl.skeletons.map import CPU_VECTORS, Channels, plan_map
from suite.impl.skeletons.planning import CHUNK_BYTES, SHORT_RUN, Dispatch, Kernel, Memory
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.tensor.types import FLOAT32

_X = Tensor("x")
_PAIR_BYTES = 2 * FLOAT32.itemsize
_ROWS_FOR_OVERLAP = 16  # enough for a CPU's work-item to read one row while it maps another
_MOST_STAGED_BYTES = 16 << 10  # of the short rows that a work-group copies into local memory
# The vectors that a GPU's work-item holds are rounded up to one of these, to limit the builds.
_VECTOR_COUNTS = (2, 4, 6, 9, 12, 16, 24, 32, 64)


class RowParameters(LaunchParameters, skeleton="rows"):
    group: int = parameter(cpu=(1,), any=(256, 32, 64, 128, 512))
    # The vectors for each work-item, where a row is cut into pieces.
    piece_vectors: int = parameter(
        cpu=CPU_VECTORS, gpu=(8, 1, 2, 4, 16), lanes=(2, 1, 4, 8, 16, 32)
    )
    # The most vectors that a work-item takes to keep a row in one piece.
    row_vectors: int = parameter(cpu=(16384,), gpu=(32, 16, 64), lanes=(2, 4, 8, 16, 32))
    # With up to so many pieces, the launch that makes the codes also merges the pieces' extremes.
    joined_pieces: int = parameter(gpu=(512, 0, 2048), any=(0,))
    # Rows up to this length go through local memory, one for each work-item.
    short_row: int = parameter(cpu=(0,), gpu=(64, 0, 32), lanes=(0, 32, 64))


def staged_group(target: Target, wanted: int, row_bytes: int) -> int:
    """The work-group size at which each work-item's row fits into local memory."""
    room = min(_MOST_STAGED_BYTES, target.device.local_memory_bytes // 2)  # the rest is for results
    return target.group(min(wanted, room // row_bytes))


def channels_by_row(table: Memory, rows: int, length: int) -> Channels:
    """Tells map.h to use one entry of `table` for each row, as the reductions write them."""
    return Channels(table, line_steps=rows * length, run_steps=length)


@dataclass(frozen=True)
class Reduction:
    """Finds the extremes of each row of `src`, and may then map the rows to codes."""

    kernel: Kernel
    rows: int
    length: int
    table: Memory  # gets the parameters that follow from each row's extremes
    codes: Memory | None = None
    src: Memory = _X
    ranges: Memory | None = None  # the extremes of the rows' pieces, from an earlier launch

    def plan(self, target: Target) -> list[Launch]:
        """Codes take one pass over memory where a row stays on chip, else two."""
        if self.codes is None:
            return self._plan_table(target)
        kernel, rows, length, device = self.kernel, self.rows, self.length, target.device
        settings = target.parameters(RowParameters)
        most_vectors = target.group(settings.group) * settings.row_vectors
        in_registers = length // kernel.width(target) <= most_vectors
        # The row that is mapped and the one that is read ahead both need the cache.
        in_cache = target.is_vector_cpu and 2 * length * kernel.src.itemsize <= device.on_chip_bytes
        # A row in the cache is one core's work, so that way needs several rows for each core.
        if in_registers or (in_cache and rows >= 4 * device.compute_units):
            return [self._launch(target, span=length)]
        reducer = replace(kernel, entry=f"{kernel.entry}_extremes", dst=kernel.src)
        first_pass = replace(self, kernel=reducer, codes=None)  # so `dst` is unused
        # With few enough pieces, the second launch merges their extremes and maps the row too.
        for vectors in (2, 4, 8, 16):
            span = vectors * target.group(settings.group) * kernel.width(target)
            if vectors >= settings.piece_vectors and length <= settings.joined_pieces * span:
                ranges = Scratch("extremes", rows * ceil_div(length, span) * _PAIR_BYTES)
                writes_ranges = replace(first_pass, table=ranges)._launch(target, span)
                return [writes_ranges, replace(self, ranges=ranges)._launch(target, span)]
        channels = channels_by_row(self.table, rows, length)
        mapping = plan_map(target, kernel, self.src, self.codes, channels, rows * length)
        return first_pass._plan_table(target) + mapping

    def _plan_table(self, target: Target) -> list[Launch]:
        """Writes each row's parameters to the table, in as many launches as the length needs."""
        settings = target.parameters(RowParameters)
        on_pairs = replace(self.kernel, src=FLOAT32, dst=FLOAT32)  # reduces (min, max) pairs
        # The vectors in a work-group's piece: normally, and at most.
        usual_vectors = target.group(settings.group) * settings.piece_vectors
        most_vectors = max(target.group(settings.group) * settings.row_vectors, usual_vectors)
        # A launch costs a GPU as much as reading 20 MB, so pieces grow until two launches suffice.
        most_pieces = most_vectors * on_pairs.width(target) // 2
        launches: list[Launch] = []
        rest = self  # what is still to be reduced
        while True:
            width = rest.kernel.width(target)
            # The input is cut to spread it over the device; the few pairs only if they must be.
            if rest.length // width <= (most_vectors if launches else usual_vectors):
                return [*launches, rest._launch(target, span=rest.length)]
            needed_vectors = next_power_of_two(ceil_div(rest.length, width * most_pieces))
            span = min(max(usual_vectors, needed_vectors), most_vectors) * width
            pieces = ceil_div(rest.length, span)
            pairs = Scratch(f"extremes{len(launches)}", self.rows * pieces * _PAIR_BYTES)
            launches.append(replace(rest, table=pairs)._launch(target, span))
            # The next launch reduces the pieces' (min, max) pairs, as a shorter row of floats.
            rest = replace(self, kernel=on_pairs, src=pairs, length=2 * pieces)

    def _launch(self, target: Target, span: int) -> Launch:
        """One launch of rows.h, on pieces of `span` elements."""
        kernel, rows, length = self.kernel, self.rows, self.length
        pieces, vectors = ceil_div(length, span), span // kernel.width(target)
        settings, fused = target.parameters(RowParameters), self.codes is not None
        group, joins_pieces = target.group(settings.group), self.ranges is not None
        macros = {"REDUCE": 1, "FUSED": int(fused), "STAGED": 0, "JOINS_PIECES": int(joins_pieces)}
        shared: list[Local] = []
        # `ratio` is pieces for each work-item on a CPU, and work-items for each piece on a GPU.
        if target.cpu_shape:
            vectors_per_item = settings.row_vectors if fused else settings.piece_vectors
            ratio = max(1, vectors_per_item // (vectors + 4))  # a piece's fixed cost is 4 vectors
            # A fused kernel maps one row while it reads the next, so it needs several rows.
            if fused and target.is_vector_cpu:
                available = rows // (2 * target.device.compute_units)  # two work-items a core
                ratio = max(ratio, min(available, _ROWS_FOR_OVERLAP))
            items = ceil_div(rows * pieces, ratio)
        elif pieces == 1 and length <= settings.short_row and rows > 1:
            # Short rows get one work-item each, through local memory so that loads coalesce.
            row_bytes = length * kernel.src.itemsize
            group, ratio, items = staged_group(target, group, row_bytes), 1, rows
            macros |= {"STAGED": 1, "WIDTH": kernel.staged_width(target)}
            macros["VECTORS"] = _vectors_for(ceil_div(row_bytes, CHUNK_BYTES))
            results = round_up(group * length * kernel.dst.itemsize, CHUNK_BYTES) if fused else 0
            shared = [Local(round_up(group * row_bytes, CHUNK_BYTES) + results)]
        else:
            ratio = min(next_power_of_two(ceil_div(vectors, settings.piece_vectors)), group)
            items = rows * pieces * ratio
            macros |= {"GROUP": group, "VECTORS": _vectors_for(ceil_div(vectors, ratio))}
            shared = [Local(round_up(group * _PAIR_BYTES, CHUNK_BYTES))]
        buffers = planning.placed(self.src, self.table, self.codes, self.ranges)
        sizes = planning.values(np.uint64, rows, length, pieces)
        arguments = *buffers, *shared, *sizes, *planning.values(np.uint32, span, ratio)
        work = Dispatch(items, group, count=rows * length, compute_bound=length <= SHORT_RUN)
        return planning.launch_of(target, kernel, macros, arguments, work)


def _vectors_for(needed: int) -> int:
    return next(count for count in _VECTOR_COUNTS if count >= needed)
