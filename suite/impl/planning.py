"""Plans launches of the two kernel skeletons, kernels/map.h and kernels/rows.h."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from suite.impl.launch import Argument, Constant, Launch, Offset, Scratch, Tensor, Value
from suite.impl.tuning import MAX_GROUP, Tuning
from suite.sources import read_source
from suite.tensor.types import C_TYPES, FLOAT32, INTEGERS, Array, DType, code_range

Memory: TypeAlias = Tensor | Scratch | Constant


@dataclass(frozen=True)
class Kernel:
    """A family's file and the types to build it for. `entry` names the kernel in profiles."""

    file: str
    entry: str
    src: DType
    dst: DType = FLOAT32
    macros: dict[str, str] = field(default_factory=dict)

    def width(self, tuning: Tuning) -> int:
        return tuning.width or 16 // max(self.src.itemsize, self.dst.itemsize)


def plan_map(
    tuning: Tuning,
    kernel: Kernel,
    src: Memory,
    dst: Memory,
    table: Memory,
    *,
    count: int,
    run: int,
    channels: int,
    constants: tuple[float, float] = (0, 0),
) -> list[Launch]:
    """Element i takes the parameters `table[i // run % channels]`."""
    if count == 0:
        return []
    width = kernel.width(tuning)
    layout = "WHOLE" if channels == 1 and not tuning.cpu_shape else "RUNS"
    if channels > 1 and run < width and isinstance(table, Constant):
        layout, table = "CYCLE", Constant(_cycle(table.data, run, width))
        channels *= run
    macros = {
        "REDUCE": 0,
        "LAYOUT": layout,
        "ITEMS": tuning.map_items,
    }
    arguments = (
        *_place(src, dst, table),
        *_values(np.uint64, count, run, channels),
        Value(np.array(constants, np.float32)),
    )
    work_items = _ceil_div(count, tuning.map_items * width * tuning.group) * tuning.group
    return [_launch(tuning, kernel, macros, arguments, count, work_items)]


def plan_reduce(
    tuning: Tuning, kernel: Kernel, src: Memory, table: Memory, *, rows: int, length: int
) -> list[Launch]:
    """Writes each row's parameters to `table`, in as many launches as the length needs."""
    launches: list[Launch] = []
    kernel = replace(kernel, dst=kernel.src)
    while rows:
        span = tuning.group * tuning.piece_items * kernel.width(tuning)
        pieces = _ceil_div(length, span)
        partial = Scratch(f"extremes{len(launches)}", rows * pieces * 2 * FLOAT32.itemsize)
        memory = (src, table if pieces == 1 else partial)
        launches.append(_rows(tuning, kernel, memory, rows, length, min(span, length)))
        if pieces == 1:
            break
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
    if rows and length <= tuning.group * tuning.row_items * kernel.width(tuning):
        return [_rows(tuning, kernel, (src, table, dst), rows, length, length)]
    reducer = replace(kernel, entry=f"{kernel.entry}_extremes")
    return [
        *plan_reduce(tuning, reducer, src, table, rows=rows, length=length),
        *plan_map(tuning, kernel, src, dst, table, count=rows * length, run=length, channels=rows),
    ]


def _rows(
    tuning: Tuning, kernel: Kernel, memory: tuple[Memory, ...], rows: int, length: int, span: int
) -> Launch:
    pieces, vectors = _ceil_div(length, span), _ceil_div(span, kernel.width(tuning))
    fused = len(memory) == 3
    macros: dict[str, object] = {"REDUCE": 1, "FUSED": int(fused)}
    if tuning.cpu_shape:
        # A fused work-item's first row is read with nothing to overlap it, so it takes more.
        share = max(1, (tuning.row_items if fused else tuning.piece_items) // (vectors + 4))
        work_items = _ceil_div(rows * pieces, share)
    else:
        items = max(tuning.piece_items, _power_of_two(_ceil_div(vectors, tuning.group)))
        share = _power_of_two(_ceil_div(vectors, items))
        work_items = _ceil_div(rows * pieces * share, tuning.group) * tuning.group
        macros |= {"ITEMS": items, "MAX_GROUP": MAX_GROUP}
    arguments = (
        *_place(*memory),
        *_values(np.uint64, rows, length, pieces),
        *_values(np.uint32, span, share),
    )
    return _launch(tuning, kernel, macros, arguments, rows * length, work_items)


def _launch(
    tuning: Tuning,
    kernel: Kernel,
    macros: dict[str, object],
    arguments: tuple[Argument, ...],
    count: int,
    work_items: int,
) -> Launch:
    moved = count * (kernel.src.itemsize + kernel.dst.itemsize)
    macros = {
        "KERNEL": kernel.entry,
        "CPU_SHAPE": int(tuning.cpu_shape),
        "SOFT_DIVIDE": int(tuning.soft_divide),
        "HAS_FMA": int(tuning.has_fma),
        "WIDTH": kernel.width(tuning),
        "STREAM": int(tuning.stream_bytes is not None and moved >= tuning.stream_bytes),
        "INDEX": "uint" if count < tuning.narrow_index_limit else "ulong",
        **_type_macros("SRC", kernel.src),
        **_type_macros("DST", kernel.dst),
        **kernel.macros,
        **macros,
    }
    # Without -w, Clang remarks on the calling convention of wide vectors at every build.
    options = ["-w", *(f"-D{name}={value}" for name, value in macros.items())]
    if not tuning.soft_divide:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    source = _own_source(kernel.file)
    return Launch(source, tuple(options), kernel.entry, arguments, (work_items,), (tuning.group,))


@functools.cache
def _own_source(file: str) -> str:
    return read_source(Path(__file__).parent / "kernels" / file)


def _type_macros(side: str, dtype: DType) -> dict[str, str]:
    if dtype in INTEGERS:
        low, high = code_range(dtype)
        macros = {"TYPE": C_TYPES[dtype.name], "KIND": "INTEGER", "MIN": low, "MAX": high}
    else:
        macros = {"TYPE": "float" if dtype == FLOAT32 else "ushort", "KIND": dtype.name.upper()}
    return {f"{side}_{name}": str(value) for name, value in macros.items()}


def _cycle(table: Array, run: int, width: int) -> Array:
    """From a row for each channel to a row for each parameter: one period, and a vector more."""
    per_element = np.repeat(table, run, axis=0)
    return np.pad(per_element, ((0, width), (0, 0)), mode="wrap").T


def _place(*memory: Memory) -> list[Argument]:
    arguments: list[Argument] = []
    for each in memory:
        offset = Offset(each.name) if isinstance(each, Tensor) else _values(np.uint64, 0)[0]
        arguments += [each, offset]
    return arguments


def _values(dtype: type[np.generic], *numbers: int) -> list[Value]:
    return [Value(np.array(number, dtype)) for number in numbers]


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
