"""What the plans of all kernels share: a build's macros, and the usual arguments."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import ml_dtypes
import numpy as np

from suite.backend.launch import Argument, Constant, Launch, Offset, Scratch, Tensor, Value
from suite.impl.sizes import round_up
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.sources import read_source
from suite.tensor.types import C_TYPES, FLOAT32, FLOAT_CODES, FLOATS, DType, bit_width, code_range

Memory: TypeAlias = Tensor | Scratch | Constant
Macros: TypeAlias = Mapping[str, object]

CHUNK_BYTES = 16  # a chunk is a GPU's widest access
# If at most so many consecutive elements share a scale, a CPU is bound by arithmetic, not memory.
SHORT_RUN = 64
# The default elements in a vector, by shape of work (see impl/tuning). "lanes" has few, since its
# driver vectorizes across work-items. "gpu" has no entry, and uses `Kernel._elements_in_chunk`.
_USUAL_WIDTHS = {"cpu": 16, "lanes": 4}
_SKELETONS = Path(__file__).parent
# For a size in bytes, the OpenCL type of that size.
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4", 32: "uint8", 64: "uint16"}


class BuildParameters(LaunchParameters, skeleton="build"):
    # A setting lists its legal values for a CPU and for `any` other shape, with the default first.
    # "driver" needs the exact-divide option, and "doubles" needs fp64: see common/divide.h.
    divide: str = parameter(
        cpu=("auto", "driver", "reciprocal", "doubles"), any=("auto", "driver", "reciprocal")
    )
    # Which tensors a CPU prefetches: "large" ones are those beyond its cache.
    prefetch: str = parameter(cpu=("large", "all", "none"), any=("none",))
    # Whether the output of a prefetched tensor is written "around" the cache or "through" it.
    stores: str = parameter(cpu=("around", "through"), any=("through",))
    index_bits: int = parameter(cpu=(64,), any=(32, 64))  # large tensors always get 64
    width: int = parameter(any=(0, 4, 8, 16))  # the elements in a vector. 0: the usual


@dataclass(frozen=True)
class Kernel:
    """A family's file, and the types to build it for. `entry` names the kernel in profiles."""

    file: str
    entry: str
    src: DType = FLOAT32
    dst: DType = FLOAT32
    macros: Macros = field(default_factory=dict)

    def width(self, target: Target) -> int:
        """The elements in a vector: the `width` setting, or else the usual for the work shape."""
        usual = _USUAL_WIDTHS.get(target.work_shape, self._elements_in_chunk)
        if target.cpu_shape and min(bit_width(self.src), bit_width(self.dst)) < 8:
            return usual  # that is 16, the only width at which a CPU packs codes of under 8 bits
        return target.parameters(BuildParameters).width or usual

    def staged_width(self, target: Target) -> int:
        """The elements of a vector in local memory, which is aligned only to CHUNK_BYTES."""
        return min(self.width(target), self._elements_in_chunk)

    @property
    def _elements_in_chunk(self) -> int:  # how many of the wider type fit into a GPU's widest load
        return CHUNK_BYTES // max(self.src.itemsize, self.dst.itemsize)


@dataclass(frozen=True)
class Dispatch:
    items: int  # work-items, which are rounded up to whole work-groups
    group: int  # the work-group size that is wanted. The device may allow only a smaller one
    count: int = 0  # the most elements that the kernel indexes, if it uses `index_t` or prefetches
    compute_bound: bool = False  # whether arithmetic sets the pace rather than memory


def launch_of(
    target: Target, kernel: Kernel, macros: Macros, arguments: Sequence[Argument], work: Dispatch
) -> Launch:
    """The launch, with all its macros. The headers in common/ explain the macros defined here."""
    device, build = target.device, target.parameters(BuildParameters)
    width = int(str(macros.get("WIDTH", kernel.width(target))))
    divide = _way_to_divide(target, build)
    bytes_moved = work.count * (kernel.src.itemsize + kernel.dst.itemsize)
    is_large = bytes_moved >= device.cache_bytes
    prefetches = build.prefetch == "all" or (build.prefetch == "large" and is_large)
    around_cache = prefetches and build.stores == "around"  # whether stores bypass the cache
    defines = {
        "KERNEL": kernel.entry,
        "CPU_SHAPE": int(target.cpu_shape),
        "ON_POCL_CPU": int(target.is_on_pocl_cpu),
        "SOFT_DIVIDE": int(divide != "driver"),
        "BY_DOUBLES": int(divide == "doubles"),
        "HAS_FMA": int(device.has_fma),
        "KEEPS_SUBNORMALS": int(device.keeps_subnormals),
        "CONVERTS_BFLOATS": int(device.compute_capability >= (8, 0)),
        "CONVERTS_FLOAT8S": int(device.compute_capability >= (9, 0)),
        "WIDTH": width,
        "STREAM": int(prefetches),
        "AROUND_CACHE": int(around_cache),
        # This matters only with AROUND_CACHE. Otherwise it is 0, so launches can share a build.
        "COMPUTE_BOUND": int(work.compute_bound and around_cache),
        "INDEX": "uint" if build.index_bits == 32 and work.count < 1 << 31 else "ulong",
        "LAYOUT": "WHOLE",  # one scale for all elements, unless `macros` says otherwise
        **_type_macros("SRC", kernel.src, width),
        **_type_macros("DST", kernel.dst, width),
        **kernel.macros,
        **macros,
    }
    # Without -w, Clang remarks on the calling convention of wide vectors at every build.
    options = ["-w", *(f"-D{name}={value}" for name, value in defines.items())]
    if divide == "driver":
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if defines.get("DOT") == "KHRONOS":  # cl_khr_integer_dot_product is used with OpenCL C 3.0
        options.append("-cl-std=CL3.0")
    source, group = _source_of(kernel.file), target.group(work.group)
    global_size = (round_up(work.items, group),)
    return Launch(source, tuple(options), kernel.entry, tuple(arguments), global_size, (group,))


@functools.cache
def _source_of(file: str) -> str:
    """`file` is relative to suite/impl. It may include any skeleton's headers by their names."""
    return read_source(_SKELETONS.parent / file, sorted(filter(Path.is_dir, _SKELETONS.iterdir())))


def _way_to_divide(target: Target, build: BuildParameters) -> str:
    """The driver's `/` if exact. Else a reciprocal or, on a CPU without FMA, the faster doubles."""
    device = target.device
    if build.divide in ("auto", "driver") and device.exact_divide:
        return "driver"
    wants_doubles = build.divide == "doubles" or (build.divide == "auto" and not device.has_fma)
    can_use_doubles = target.has_doubles and target.is_vector_cpu
    return "doubles" if wants_doubles and can_use_doubles else "reciprocal"


def placed(*memory: Memory | None) -> list[Argument]:
    """Kernel arguments: each buffer, followed by its offset. A None is left out."""
    arguments: list[Argument] = []
    for buffer in filter(None, memory):
        (zero,) = values(np.uint64, 0)  # only the caller's tensors can start within a buffer
        arguments += [buffer, Offset(buffer.name) if isinstance(buffer, Tensor) else zero]
    return arguments


def values(dtype: type[np.generic], *numbers: int) -> list[Value]:
    return [Value(np.array(number, dtype)) for number in numbers]


@functools.cache
def _type_macros(side: str, dtype: DType, width: int) -> dict[str, object]:
    """The SRC_ or DST_ macros for a type, as common/storage.h describes them."""
    bits = bit_width(dtype)
    # `half` needs an extension, so float16 moves as bits. Types that OpenCL lacks move as bytes.
    unit = "ushort" if dtype.name == "float16" else C_TYPES.get(dtype.name, "uchar")
    units = width if bits >= 8 else width * bits // 8  # narrower codes share their bytes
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
        macros |= {"KIND": "MINIFLOAT", "DIGITS": limits.nmant, "BIAS": 1 - limits.minexp}
        macros["LARGEST"] = int(np.array(limits.max, dtype).view(np.uint8))
    return {f"{side}_{name}": value for name, value in macros.items()}
