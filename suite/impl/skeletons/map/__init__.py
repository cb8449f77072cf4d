"""Plans launches of the elementwise skeleton, map.h."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from suite.backend.launch import Constant, Launch, Value
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.planning import (
    SHORT_RUN,
    Dispatch,
    Kernel,
    Memory,
    launch_of,
    placed,
    values,
)
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.tensor.parameters import Quantization
from suite.tensor.types import FLOAT32, FLOAT_CODES, Array, Shape, bit_width

Pair: TypeAlias = tuple[float, float]

# Where channels change within a vector, the table gets an entry for each element of their cycle,
# and is repeated to about this length.
_CYCLE = 1024
_LONGEST_CYCLE = 1 << 16

# Some drivers end a work-item's loops after 65,535 iterations in all. These stay below that.
CPU_VECTORS = (16384, 4096, 1024, 256, 64)


class MapParameters(LaunchParameters, skeleton="map"):
    group: int = parameter(cpu=(1,), gpu=(128, 32, 64, 256, 512), lanes=(256, 32, 64, 128, 512))
    # The vectors for each work-item. A GPU wants many loads in flight, but few open stores.
    vectors: int = parameter(cpu=CPU_VECTORS, gpu=(4, 1, 2, 8), lanes=(1, 2, 4, 8))
    # The same, for a kernel that writes float32 or more than it reads.
    widening_vectors: int = parameter(cpu=CPU_VECTORS, gpu=(2, 1, 4, 8), lanes=(1, 2, 4, 8))


@dataclass(frozen=True)
class Channels:
    """Which entry of `table` each element takes: channels.h explains the fields."""

    table: Memory
    length: int
    run: int
    per_line: int = 0
    inner: int = 1
    plane: int = 0
    second: float = 0  # every entry's second parameter, where `plane` is 0
    margin: int = 0  # floats before a constant table's first entry


def channels_of(quantization: Quantization, shape: Shape, width: int) -> Channels:
    """The table of a tensor's scales and zero points. The tensor must not be empty."""
    columns = [quantization.scales, quantization.zero_points.astype(np.float32)]
    inner, count = quantization.run_length(shape), math.prod(shape)
    if quantization.axis is None:
        return _with_table(columns, width, length=count, run=count)
    along = shape[quantization.axis]
    if block := quantization.block_size:
        per_line = ceil_div(along, block)
        return _with_table(columns, width, length=along, run=block, per_line=per_line, inner=inner)
    period = along * inner
    if inner >= width or (inner > 1 and period > _LONGEST_CYCLE):
        return _with_table(columns, width, length=period, run=inner)
    # Runs are shorter than a vector, so each element of the cycle gets an entry of its own.
    cycle = round_up(_CYCLE, math.lcm(period, width))
    repeats = cycle // period if cycle <= _LONGEST_CYCLE else 1
    columns = [np.tile(np.repeat(column, inner), repeats) for column in columns]
    steps = ceil_div(count, period * repeats)
    return _with_table(columns, width, length=steps, run=steps, inner=period * repeats)


def plan_map(
    target: Target,
    kernel: Kernel,
    src: Memory,
    dst: Memory,
    channels: Channels,
    count: int,
    constants: Pair = (0, 0),
    other: Memory | None = None,
) -> list[Launch]:
    """Maps `count` elements, at least one. `other` is a second source, of the type of `src`."""
    settings, width = target.parameters(MapParameters), kernel.width(target)
    layout = _layout(target, channels, count, width)
    widens = bit_width(kernel.dst) > bit_width(kernel.src) or kernel.dst == FLOAT32
    vectors = settings.widening_vectors if widens else settings.vectors
    # `reach` is the elements that the launch covers. With LANES, a GPU's work-item takes one
    # column of several rows, so the rows are rounded up.
    by_columns = layout == "LANES" and not target.cpu_shape
    reach = round_up(count, vectors * channels.inner) if by_columns else count
    extents = channels.inner, channels.length, channels.run
    table, offset = placed(channels.table)
    arguments = (
        *placed(src, other, dst),
        table,
        values(np.uint64, channels.margin)[0] if channels.margin else offset,
        *values(np.uint64, count, *extents, channels.per_line, channels.plane),
        Value(np.array([*map(_inverse, extents), 0], np.uint32)),
        Value(np.array([*constants, 0, channels.second], np.float32)),
    )
    macros = {"REDUCE": 0, "LAYOUT": layout, "VECTORS": vectors, "SOURCES": 2 if other else 1}
    has_short_runs = channels.inner == 1 and channels.run <= SHORT_RUN
    compute_bound = has_short_runs or kernel.dst in FLOAT_CODES or bit_width(kernel.dst) == 2
    work = Dispatch(ceil_div(reach, vectors * width), settings.group, reach, compute_bound)
    return [launch_of(target, kernel, macros, arguments, work)]


def _with_table(columns: list[Array], width: int, **geometry: int) -> Channels:
    """Stores the scales and then, unless all are equal, the zero points, between two margins."""
    scales, zero_points = columns
    varies = bool((zero_points != zero_points[0]).any())
    plane = round_up(scales.size, width)
    stored = columns if varies else [scales]
    table = np.ones(len(stored) * plane + 2 * width, np.float32)
    for number, column in enumerate(stored):
        table[width + number * plane :][: column.size] = column
    more = {"plane": plane if varies else 0, "margin": width, **geometry}
    return Channels(Constant(table), second=float(zero_points[0]), **more)


def _layout(target: Target, channels: Channels, count: int, width: int) -> str:
    """The LAYOUT of channels.h that lets the kernel assume the most."""
    if channels.inner > 1:
        return "LANES" if target.cpu_shape or channels.inner % width == 0 else "SCATTERED"
    if target.cpu_shape:
        return "RUNS"
    last_run = channels.length % channels.run or channels.run  # a line's last run may be short
    runs = channels.run, last_run
    if min(runs) >= count:
        return "WHOLE"
    if not any(run % width for run in runs):
        return "RUNS"
    return "TWO_RUNS" if min(runs) >= width else "SCATTERED"


def _inverse(divisor: int) -> int:
    """The factor by which `divided` in channels.h multiplies an index, instead of dividing it."""
    return ceil_div(1 << (31 + (divisor - 1).bit_length()), divisor) % (1 << 32)
