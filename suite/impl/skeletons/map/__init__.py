"""Plans launches of the elementwise skeleton, map.h.

Each element finds its scale and zero point in a table. For that, the tensor is seen as
[lines][line_steps][step_size]. Each element of a step has its own scale, and a run is consecutive
steps that repeat the same scales. So [4][256][96] in blocks of 1x32x1 is 4 lines of 256 steps of 96
elements, in runs of 32 steps. A channel is the number of a run's scales in the table.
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

_REPEATED_ENTRIES = 1024  # a short table is tiled to about this length, so few vectors wrap around
_MOST_ENTRIES = 1 << 16  # a table is not tiled beyond this length

# Some drivers end a work-item's loops after 65,535 iterations in all. These stay below that.
CPU_VECTORS = (16384, 4096, 1024, 256, 64)


class MapParameters(LaunchParameters, skeleton="map"):
    # The legal values for each shape of work (see impl/tuning), with the default first.
    group: int = parameter(cpu=(1,), gpu=(128, 32, 64, 256, 512), lanes=(256, 32, 64, 128, 512))
    # The vectors for each work-item. A GPU gains from many pending loads, but not from many stores.
    vectors: int = parameter(cpu=CPU_VECTORS, gpu=(4, 1, 2, 8), lanes=(1, 2, 4, 8))
    # The same, where stores dominate: the output is float32, or of a wider type than the input.
    widening_vectors: int = parameter(cpu=CPU_VECTORS, gpu=(2, 1, 4, 8), lanes=(1, 2, 4, 8))


@dataclass(frozen=True)
class Channels:
    """Which entry of `table` each element takes."""

    table: Memory
    line_steps: int
    run_steps: int
    line_channels: int = 0  # the runs in a line, if each line has its own scales. Otherwise 0
    step_size: int = 1
    zeros_at: int = 0  # a zero point lies so many floats after its scale. 0 if none are stored
    common_zero: float = 0  # the zero point of all elements, if none are stored
    first_entry_at: int = 0  # the floats of padding at the start of a constant table


def channels_of(quantization: Quantization, shape: Shape, width: int) -> Channels:
    """The table of a tensor's scales and zero points. The tensor must not be empty."""
    arrays = [quantization.scales, quantization.zero_points.astype(np.float32)]
    count = math.prod(shape)
    if quantization.axis is None:  # the whole tensor is one run
        return _with_table(arrays, width, line_steps=count, run_steps=count)
    axis_size = shape[quantization.axis]
    inner = quantization.run_length(shape)  # the product of the dimensions after the axis
    if block := quantization.block_size:  # as in the example above
        runs = {"run_steps": block, "line_channels": ceil_div(axis_size, block)}
        return _with_table(arrays, width, line_steps=axis_size, step_size=inner, **runs)
    period = axis_size * inner  # the elements after which the scales start again
    is_too_large_to_expand = inner > 1 and period > _MOST_ENTRIES
    if inner >= width or is_too_large_to_expand:  # axis 1 of [8][64][196] has runs of 196 elements
        return _with_table(arrays, width, line_steps=period, run_steps=inner)
    # Scales change within a vector, as in RGB pixels. The table is expanded to a scale for each
    # element (RGBRGB...). That table covers one step, and the tensor is one run of such steps.
    tiled_size = round_up(_REPEATED_ENTRIES, math.lcm(period, width))
    table_size = tiled_size if tiled_size <= _MOST_ENTRIES else period
    arrays = [np.tile(np.repeat(array, inner), table_size // period) for array in arrays]
    steps = ceil_div(count, table_size)
    return _with_table(arrays, width, line_steps=steps, run_steps=steps, step_size=table_size)


def plan_map(
    target: Target,
    kernel: Kernel,
    src: Memory,
    dst: Memory,
    channels: Channels,
    count: int,
    constants: Pair = (0, 0),
) -> list[Launch]:
    """Maps `count` elements, at least one."""
    settings, width = target.parameters(MapParameters), kernel.width(target)
    layout = _layout(target, channels, count, width)
    is_store_heavy = bit_width(kernel.dst) > bit_width(kernel.src) or kernel.dst == FLOAT32
    vectors = settings.widening_vectors if is_store_heavy else settings.vectors
    padded_count = count
    if layout == "LANES" and not target.cpu_shape:  # a work-item then spans `vectors` whole steps
        padded_count = round_up(count, vectors * channels.step_size)
    table, table_offset = placed(channels.table)
    if channels.first_entry_at:  # the table starts with padding, which the kernel must skip
        (table_offset,) = values(np.uint64, channels.first_entry_at)
    divisors = channels.step_size, channels.line_steps, channels.run_steps
    arguments = (  # in the order of the kernel in map.h. Each 0 fills a spare lane of a vector
        *placed(src, dst),
        table,
        table_offset,
        *values(np.uint64, count, *divisors, channels.line_channels, channels.zeros_at),
        Value(np.array([*map(inverse_of, divisors), 0], np.uint32)),
        Value(np.array([*constants, 0, channels.common_zero], np.float32)),
    )
    macros = {"REDUCE": 0, "LAYOUT": layout, "VECTORS": vectors}
    # Either of these two makes the launch `compute_bound`, the last field of Dispatch.
    has_short_runs = channels.step_size == 1 and channels.run_steps <= SHORT_RUN
    is_slow_to_encode = kernel.dst in FLOAT_CODES or bit_width(kernel.dst) == 2
    items = ceil_div(padded_count, vectors * width)
    work = Dispatch(items, settings.group, padded_count, has_short_runs or is_slow_to_encode)
    return [planning.launch_of(target, kernel, macros, arguments, work)]


def _with_table(arrays: list[Array], width: int, **geometry: int) -> Channels:
    """Stores [padding, scales, any zero points, padding], so a vector load may overhang an end."""
    scales, zero_points = arrays
    padded_size = round_up(scales.size, width)
    zeros_vary = (zero_points != zero_points[0]).any()  # equal zero points are not stored
    zeros_at = padded_size if zeros_vary else 0  # their offset, and also the room that they take
    table = np.ones(width + zeros_at + padded_size + width, np.float32)
    entries = table[width:]
    entries[: scales.size] = scales
    if zeros_vary:
        entries[zeros_at : zeros_at + zero_points.size] = zero_points
    offsets = {"zeros_at": zeros_at, "first_entry_at": width}
    return Channels(Constant(table), common_zero=float(zero_points[0]), **offsets, **geometry)


def _layout(target: Target, channels: Channels, count: int, width: int) -> str:
    """The LAYOUT of channels.h that lets the kernel assume the most."""
    if channels.step_size > 1:  # LANES loads a vector's scales at once, SCATTERED one by one
        return "LANES" if target.cpu_shape or channels.step_size % width == 0 else "SCATTERED"
    if target.cpu_shape:
        return "RUNS"  # a CPU's loop handles runs of any length
    # A step is now one element. A line has full runs, and then perhaps a shorter last run.
    run_lengths = {channels.run_steps, channels.line_steps % channels.run_steps} - {0}
    if min(run_lengths) >= count:
        return "WHOLE"  # one scale for the whole tensor
    if all(length % width == 0 for length in run_lengths):
        return "RUNS"  # no vector crosses the end of a run
    return "TWO_RUNS" if min(run_lengths) >= width else "SCATTERED"  # two runs a vector, or more


def inverse_of(divisor: int) -> int:
    """For any i below 2**31, i // divisor == (i * inverse) >> (31 + ceil_log2)."""
    ceil_log2 = (divisor - 1).bit_length()
    inverse = ceil_div(1 << (31 + ceil_log2), divisor)
    return inverse % (1 << 32)  # only a divisor above 2**32 overflows, and the kernel then uses `/`
