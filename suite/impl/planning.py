"""What the plans of all kernels share: a build's macros, and the usual arguments."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import ml_dtypes
import numpy as np

from suite.impl.launch import Argument, Constant, Launch, Offset, Scratch, Tensor, Value
from suite.impl.tuning import Tuning
from suite.sources import read_source
from suite.tensor.types import C_TYPES, FLOAT32, FLOAT_CODES, FLOATS, DType, bit_width, code_range

Memory: TypeAlias = Tensor | Scratch | Constant

WORD_BYTES = 16  # a GPU's widest access
BUSY_RUN = 64  # up to so many elements, what a CPU does for each row or run outweighs them
_SHORT_BUILD = ("-DSHORT_BUILD", "-D_OPENCL_H_")  # see kernels/declarations.h
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4", 32: "uint8", 64: "uint16"}


@dataclass(frozen=True)
class Kernel:
    """A family's file and the types to build it for. `entry` names the kernel in profiles."""

    file: str
    entry: str
    src: DType = FLOAT32
    dst: DType = FLOAT32
    macros: Mapping[str, object] = field(default_factory=dict)

    def width(self, tuning: Tuning) -> int:
        return tuning.width or WORD_BYTES // max(self.src.itemsize, self.dst.itemsize)


def launch_of(
    tuning: Tuning,
    kernel: Kernel,
    macros: Mapping[str, object],
    arguments: tuple[Argument, ...],
    *,
    count: int,
    work_items: int,
    busy: bool = False,
) -> Launch:
    """`count` is the most elements that an index must reach. kernels/stream.h has `busy`."""
    width, moved = kernel.width(tuning), count * (kernel.src.itemsize + kernel.dst.itemsize)
    streams = tuning.stream_bytes is not None and moved >= tuning.stream_bytes
    around_cache = streams and tuning.writes_around_cache
    macros = {
        "KERNEL": kernel.entry,
        "CPU_SHAPE": int(tuning.cpu_shape),
        "SOFT_DIVIDE": int(tuning.soft_divide),
        "HAS_FMA": int(tuning.has_fma),
        "BY_DOUBLES": int(tuning.by_doubles),
        "KEEPS_SUBNORMALS": int(tuning.keeps_subnormals),
        "CONVERTS_BFLOATS": int(tuning.converts_bfloats),
        "WIDTH": width,
        "STREAM": int(streams),
        "AROUND_CACHE": int(around_cache),
        "BUSY": int(busy and around_cache),
        "INDEX": "uint" if count < tuning.narrow_index_limit else "ulong",
        "LAYOUT": "WHOLE",
        **_type_macros("SRC", kernel.src, width),
        **_type_macros("DST", kernel.dst, width),
        **kernel.macros,
        **macros,
    }
    # Without -w, Clang remarks on the calling convention of wide vectors at every build.
    options = ["-w", *(f"-D{name}={value}" for name, value in macros.items())]
    if not tuning.soft_divide:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if macros.get("DOT") == "KHRONOS":
        options.append("-cl-std=CL3.0")
    sizes = (round_up(work_items, tuning.group),), (tuning.group,)
    source, shortcuts = own_source(kernel.file), _SHORT_BUILD * tuning.short_builds
    return Launch(source, tuple(options), kernel.entry, arguments, *sizes, shortcuts)


def placed(*memory: Memory) -> list[Argument]:
    """Each buffer, followed by its offset."""
    arguments: list[Argument] = []
    for each in memory:
        offset = Offset(each.name) if isinstance(each, Tensor) else values(np.uint64, 0)[0]
        arguments += [each, offset]
    return arguments


def values(dtype: type[np.generic], *numbers: int) -> list[Value]:
    return [Value(np.array(number, dtype)) for number in numbers]


def power_of_two_from(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


def power_of_two_within(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


@functools.cache
def own_source(file: str) -> str:
    return read_source(Path(__file__).parent / "kernels" / file)


@functools.cache
def _type_macros(side: str, dtype: DType, width: int) -> dict[str, object]:
    """As kernels/storage.h describes them."""
    bits = bit_width(dtype)
    unit = "ushort" if dtype.name == "float16" else C_TYPES.get(dtype.name, "uchar")
    units = width * min(bits, 8) // 8
    macros: dict[str, object] = {
        "KIND": dtype.name.upper() if dtype in FLOATS else "INTEGER",
        "BITS": bits,
        "TYPE": unit,
        "VECTOR": f"{unit}{units}" if units > 1 else unit,
        "UNITS": units,
        "WORDS": _WORDS[width * bits // 8],
    }
    if dtype not in FLOATS:
        macros["MIN"], macros["MAX"] = code_range(dtype)
    if dtype in FLOAT_CODES:
        limits = ml_dtypes.finfo(dtype)
        largest = np.array(limits.max, dtype).view(np.uint8)
        macros |= {"KIND": "MINIFLOAT", "DIGITS": limits.nmant, "BIAS": 1 - limits.minexp}
        macros["LARGEST"] = int(largest)
    return {f"{side}_{name}": value for name, value in macros.items()}
