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
_PIPELINED_ROWS = 16  # rows for a CPU's work-item, which reads each while it maps the one before
_VECTORS_OF_OVERHEAD = 4  # starting a piece costs a CPU as much as reducing so many vectors
_MOST_STAGED_BYTES = 16 << 10  # of the short rows that a work-group copies into local memory
# The vectors that a GPU's work-item holds are rounded up to one of these, to limit the builds.
_VECTOR_COUNTS = (2, 4, 6, 9, 12, 16, 24, 32, 64)


class RowParameters(LaunchParameters, skeleton="rows"):
    group: int = parameter(cpu=(1,), any=(256, 32, 64, 128, 512))
    piece_vectors: int = parameter(  # the vectors for each work-item, where a row is cut
        cpu=CPU_VECTORS, gpu=(8, 1, 2, 4, 16), lanes=(2, 1, 4, 8, 16, 32)
    )
    # A row is not cut if each work-item then has at most so many vectors.
    row_vectors: int = parameter(cpu=(16384,), gpu=(32, 16, 64), lanes=(2, 4, 8, 16, 32))
    # The most pieces of a row whose extremes the mapping launch merges itself. 0 turns that off.
    joined_pieces: int = parameter(gpu=(512, 0, 2048), any=(0,))
    # The longest row that goes through local memory, to a work-item of its own. 0 turns that off.
    short_row: int = parameter(cpu=(0,), gpu=(64, 0, 32), lanes=(0, 32, 64))


def staged_group(target: Target, wanted: int, row_bytes: int) -> int:
    """The work-group size at which each work-item's row fits into local memory."""
    room = min(_MOST_STAGED_BYTES, target.device.local_memory_bytes // 2)  # the rest is for results
    return target.group(min(wanted, room // row_bytes))


def channels_by_row(table: Memory, rows: int, length: int) -> Channels:
    """Gives map.h one entry of `table` for each row: for each run of `length` elements."""
    return Channels(table, line_steps=rows * length, run_steps=length)


@dataclass(frozen=True)
class Reduction:
    """Finds the extremes of each row of `src`, and may then map the rows to codes."""

    kernel: Kernel
    rows: int
    length: int
    table: Memory  # gets each row's parameters or, if a later launch merges pieces, their extremes
    codes: Memory | None = None
    src: Memory = _X
    ranges: Memory | None = None  # the extremes of the rows' pieces, from an earlier launch

    def plan(self, target: Target) -> list[Launch]:
        """Makes only the table if no codes are wanted, and fuses a row that stays on chip."""
        if self.codes is None:
            return self._plan_table(target)
        if self._row_stays_on_chip(target):
            return [self._launch(target, span=self.length)]
        # The first pass writes no codes, so its `dst` type is arbitrary.
        reducer = replace(self.kernel, entry=f"{self.kernel.entry}_extremes", dst=self.kernel.src)
        first_pass = replace(self, kernel=reducer, codes=None)
        if span := self._span_for_few_pieces(target):
            # The first launch writes the pieces' extremes. The second merges those, and maps too.
            extremes = Scratch("extremes", self.rows * ceil_div(self.length, span) * _PAIR_BYTES)
            passes = replace(first_pass, table=extremes), replace(self, ranges=extremes)
            return [reduction._launch(target, span) for reduction in passes]
        # There are too many pieces for that. So the table is finished first, and map.h maps.
        by_row, count = channels_by_row(self.table, self.rows, self.length), self.rows * self.length
        mapping = plan_map(target, self.kernel, self.src, self.codes, by_row, count)
        return first_pass._plan_table(target) + mapping

    def _row_stays_on_chip(self, target: Target) -> bool:
        settings, device = target.parameters(RowParameters), target.device
        vectors_in_registers = target.group(settings.group) * settings.row_vectors
        if self.length // self.kernel.width(target) <= vectors_in_registers:
            return True
        # A CPU core maps one row while it reads the next, and every core needs several rows.
        two_rows_fit = 2 * self.length * self.kernel.src.itemsize <= device.on_chip_bytes
        return target.is_vector_cpu and two_rows_fit and self.rows >= 4 * device.compute_units

    def _span_for_few_pieces(self, target: Target) -> int | None:
        """The shortest span that cuts a row into at most `joined_pieces` pieces, or else None."""
        settings = target.parameters(RowParameters)
        for vectors_per_item in (2, 4, 8, 16):
            span = vectors_per_item * target.group(settings.group) * self.kernel.width(target)
            has_few_pieces = ceil_div(self.length, span) <= settings.joined_pieces
            if has_few_pieces and vectors_per_item >= settings.piece_vectors:
                return span
        return None

    def _plan_table(self, target: Target, launches_before: int = 0) -> list[Launch]:
        """Writes each row's parameters to the table, in as many launches as the length needs."""
        settings, width = target.parameters(RowParameters), self.kernel.width(target)
        # The settings count a work-item's vectors. All the counts below are for a whole work-group.
        usual_vectors = target.group(settings.group) * settings.piece_vectors
        most_vectors = max(target.group(settings.group) * settings.row_vectors, usual_vectors)
        # The first launch cuts rows to keep the device busy. A later one cuts only if it must.
        longest_uncut = usual_vectors if launches_before == 0 else most_vectors
        if self.length // width <= longest_uncut:
            return [self._launch(target, span=self.length)]
        # Each piece gives a (min, max) pair. The next launch reduces those as a row of floats.
        pair_kernel = replace(self.kernel, src=FLOAT32, dst=FLOAT32)
        most_pairs = most_vectors * pair_kernel.width(target) // 2
        # Launches are costly, so pieces grow until one work-group can reduce all of a row's pairs.
        needed_vectors = next_power_of_two(ceil_div(self.length, width * most_pairs))
        span = min(max(usual_vectors, needed_vectors), most_vectors) * width
        pieces = ceil_div(self.length, span)
        pairs = Scratch(f"extremes{launches_before}", self.rows * pieces * _PAIR_BYTES)
        writes_pairs = replace(self, table=pairs)._launch(target, span)
        reads_pairs = replace(self, kernel=pair_kernel, src=pairs, length=2 * pieces)
        return [writes_pairs, *reads_pairs._plan_table(target, launches_before + 1)]

    def _launch(self, target: Target, span: int) -> Launch:
        """One launch of rows.h. A row is cut into `pieces` of `span` elements each."""
        kernel, rows, length = self.kernel, self.rows, self.length
        pieces, piece_vectors = ceil_div(length, span), span // kernel.width(target)
        settings, fused = target.parameters(RowParameters), self.codes is not None
        group, joins_pieces = target.group(settings.group), self.ranges is not None
        macros = {"REDUCE": 1, "FUSED": int(fused), "STAGED": 0, "JOINS_PIECES": int(joins_pieces)}
        shared: list[Local] = []
        pieces_per_item = items_per_piece = 1
        if target.cpu_shape:  # a work-item takes several pieces
            vectors_per_item = settings.row_vectors if fused else settings.piece_vectors
            pieces_per_item = max(1, vectors_per_item // (piece_vectors + _VECTORS_OF_OVERHEAD))
            if fused and target.is_vector_cpu:  # mapping overlaps with reading the next piece
                rows_per_item = rows // (2 * target.device.compute_units)  # two work-items a core
                pieces_per_item = max(pieces_per_item, min(rows_per_item, _PIPELINED_ROWS))
        elif pieces == 1 and length <= settings.short_row and rows > 1:
            # Short rows get one work-item each, through local memory so that loads coalesce.
            row_bytes = length * kernel.src.itemsize
            group = staged_group(target, group, row_bytes)
            macros |= {"STAGED": 1, "WIDTH": kernel.staged_width(target)}
            macros["VECTORS"] = _register_vectors(ceil_div(row_bytes, CHUNK_BYTES))
            code_bytes = round_up(group * length * kernel.dst.itemsize, CHUNK_BYTES) if fused else 0
            shared = [Local(round_up(group * row_bytes, CHUNK_BYTES) + code_bytes)]
        else:  # several work-items share a piece
            items_wanted = next_power_of_two(ceil_div(piece_vectors, settings.piece_vectors))
            items_per_piece = min(items_wanted, group)
            macros |= {
                "GROUP": group,
                "VECTORS": _register_vectors(ceil_div(piece_vectors, items_per_piece)),
            }
            shared = [Local(round_up(group * _PAIR_BYTES, CHUNK_BYTES))]
        items = ceil_div(rows * pieces, pieces_per_item) * items_per_piece
        ratio = pieces_per_item if target.cpu_shape else items_per_piece  # rows.h takes only one
        buffers = planning.placed(self.src, self.table, self.codes, self.ranges)
        sizes = planning.values(np.uint64, rows, length, pieces)
        arguments = *buffers, *shared, *sizes, *planning.values(np.uint32, span, ratio)
        work = Dispatch(items, group, count=rows * length, compute_bound=length <= SHORT_RUN)
        return planning.launch_of(target, kernel, macros, arguments, work)


def _register_vectors(needed: int) -> int:
    """The macro VECTORS: how many vectors a GPU's work-item holds in its registers."""
    return next(count for count in _VECTOR_COUNTS if count >= needed)
