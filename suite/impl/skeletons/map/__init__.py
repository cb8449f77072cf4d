"""Plans launches of the elementwise skeleton, map.h.

Each element takes an entry, such as a scale and a zero point, from a table. To find it, the tensor
is seen as [lines][line_steps][step_size]. A run is `run_steps` consecutive steps with one channel,
and a channel has an entry for each element of a step. channels.h has examples, and the layouts.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from suite.backend.launch import Constant, Launch, Value
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons import planning
from suite.impl.skeletons.planning import SHORT_RUN, Dispatch, Kernel, Memory, placed, values
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.tensor.parameters import Quantization
from suite.tensor.types import FLOAT32, FLOAT_CODES, Array, Shape, bit_width

Pair: TypeAlias = tuple[float, float]

# Where channels change within a vector, the table has an entry for each element, until the channels
# start again. It is then repeated to about the first length, if that stays within the second.
_REPEATED_ENTRIES = 1024
_MOST_ENTRIES = 1 << 16

# Some drivers end a work-item's loops after 65,535 iterations in all. These stay below that.
CPU_VECTORS = (16384, 4096, 1024, 256, 64)


class MapParameters(LaunchParameters, skeleton="map"):
    # The legal values for each shape of work (see impl/tuning), with the default first.
    group: int = parameter(cpu=(1,), gpu=(128, 32, 64, 256, 512), lanes=(256, 32, 64, 128, 512))
    # The vectors for each work-item. A GPU gains from many pending loads, but not from many stores.
    vectors: int = parameter(cpu=CPU_VECTORS, gpu=(4, 1, 2, 8), lanes=(1, 2, 4, 8))
    # The same, for a kernel that writes float32 or more than it reads.
    widening_vectors: int = parameter(cpu=CPU_VECTORS, gpu=(2, 1, 4, 8), lanes=(1, 2, 4, 8))


@dataclass(frozen=True)
class Channels:
    """Which entry of `table` each element takes."""

    table: Memory
    line_steps: int
    run_steps: int
    line_channels: int = 0  # the channels that each line has to itself. 0: all lines share theirs
    step_size: int = 1
    zeros_at: int = 0  # the floats from a scale to its zero point. 0: all have `common_zero`
    common_zero: float = 0
    first_entry_at: int = 0  # the floats of padding at the start of a constant table


def channels_of(quantization: Quantization, shape: Shape, width: int) -> Channels:
    """The table of a tensor's scales and zero points. The tensor must not be empty."""
    arrays = [quantization.scales, quantization.zero_points.astype(np.float32)]
    step_size, count = quantization.run_length(shape), math.prod(shape)
    if quantization.axis is None:
        return _with_table(arrays, width, line_steps=count, run_steps=count)
    axis_size = shape[quantization.axis]
    if block := quantization.block_size:
        runs = {"run_steps": block, "line_channels": ceil_div(axis_size, block)}
        return _with_table(arrays, width, line_steps=axis_size, step_size=step_size, **runs)
    period = axis_size * step_size  # the elements after which the channels start again
    if step_size >= width or (step_size > 1 and period > _MOST_ENTRIES):
        return _with_table(arrays, width, line_steps=period, run_steps=step_size)
    # Channels change within a vector. So the whole table becomes one step, with an entry for each
    # element, and every step uses it again.
    cycle = round_up(_REPEATED_ENTRIES, math.lcm(period, width))
    repeats = cycle // period if cycle <= _MOST_ENTRIES else 1
    arrays = [np.tile(np.repeat(array, step_size), repeats) for array in arrays]
    steps = ceil_div(count, period * repeats)
    return _with_table(arrays, width, line_steps=steps, run_steps=steps, step_size=period * repeats)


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
    # `reach` is the elements that the launch covers. With LANES, a GPU's work-item takes a vector
    # in each of `vectors` steps, so the steps are rounded up.
    across_steps = layout == "LANES" and not target.cpu_shape
    reach = round_up(count, vectors * channels.step_size) if across_steps else count
    extents = channels.step_size, channels.line_steps, channels.run_steps
    table, offset = placed(channels.table)
    if channels.first_entry_at:  # a constant table has no offset of its own
        (offset,) = values(np.uint64, channels.first_entry_at)
    arguments = (  # in the order of the kernel in map.h
        *placed(src, other, dst),
        table,
        offset,
        *values(np.uint64, count, *extents, channels.line_channels, channels.zeros_at),
        Value(np.array([*map(_inverse, extents), 0], np.uint32)),  # uint4 inverses; one is spare
        Value(np.array([*constants, 0, channels.common_zero], np.float32)),  # float4 constants
    )
    macros = {"REDUCE": 0, "LAYOUT": layout, "VECTORS": vectors, "SOURCES": 2 if other else 1}
    has_short_runs = channels.step_size == 1 and channels.run_steps <= SHORT_RUN
    compute_bound = has_short_runs or kernel.dst in FLOAT_CODES or bit_width(kernel.dst) == 2
    work = Dispatch(ceil_div(reach, vectors * width), settings.group, reach, compute_bound)
    return [planning.launch_of(target, kernel, macros, arguments, work)]


def _with_table(arrays: list[Array], width: int, **geometry: int) -> Channels:
    """Stores the scales and then, unless all are equal, the zero points. Pads both ends."""
    scales, zero_points = arrays
    varies = bool((zero_points != zero_points[0]).any())
    padded_size = round_up(scales.size, width)
    stored = arrays if varies else [scales]
    table = np.ones(len(stored) * padded_size + 2 * width, np.float32)
    for number, array in enumerate(stored):
        table[width + number * padded_size :][: array.size] = array
    places = {"zeros_at": padded_size if varies else 0, "first_entry_at": width, **geometry}
    return Channels(Constant(table), common_zero=float(zero_points[0]), **places)


def _layout(target: Target, channels: Channels, count: int, width: int) -> str:
    """The LAYOUT of channels.h that lets the kernel assume the most."""
    if channels.step_size > 1:  # each lane has its own entry. LANES loads them as one vector
        return "LANES" if target.cpu_shape or channels.step_size % width == 0 else "SCATTERED"
    if target.cpu_shape:
        return "RUNS"  # a CPU's loop handles runs of any length
    last_run = channels.line_steps % channels.run_steps or channels.run_steps  # it may be short
    runs = channels.run_steps, last_run
    if min(runs) >= count:
        return "WHOLE"  # one entry for the whole tensor
    if not any(run % width for run in runs):  # no vector crosses the end of a run
        return "RUNS"
    return "TWO_RUNS" if min(runs) >= width else "SCATTERED"


def _inverse(divisor: int) -> int:
    """The factor by which `divided` in channels.h multiplies an index, instead of dividing it."""
    ceil_log2 = (divisor - 1).bit_length()
    return ceil_div(1 << (31 + ceil_log2), divisor) % (1 << 32)  # the kernel takes a uint
