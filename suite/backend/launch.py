"""One kernel launch as plain data. Operators and manifests both plan lists of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from suite.tensor.types import Array

# OpenCL's names without CL_. Each has its number, and its count of channels or a channel's bytes.
CHANNEL_ORDERS = {
    "R": (0x10B0, 1),
    "A": (0x10B1, 1),
    "RG": (0x10B2, 2),
    "RA": (0x10B3, 2),
    "RGBA": (0x10B5, 4),
    "BGRA": (0x10B6, 4),
    "ARGB": (0x10B7, 4),
}
CHANNEL_TYPES = {
    "SNORM_INT8": (0x10D0, 1),
    "SNORM_INT16": (0x10D1, 2),
    "UNORM_INT8": (0x10D2, 1),
    "UNORM_INT16": (0x10D3, 2),
    "SIGNED_INT8": (0x10D7, 1),
    "SIGNED_INT16": (0x10D8, 2),
    "SIGNED_INT32": (0x10D9, 4),
    "UNSIGNED_INT8": (0x10DA, 1),
    "UNSIGNED_INT16": (0x10DB, 2),
    "UNSIGNED_INT32": (0x10DC, 4),
    "HALF_FLOAT": (0x10DD, 2),
    "FLOAT": (0x10DE, 4),
}


@dataclass(frozen=True)
class Tensor:  # the buffer of the tensor with this name
    name: str


@dataclass(frozen=True)
class Offset:  # where the named tensor starts in its buffer, in elements, as a ulong
    name: str


@dataclass(frozen=True)
class Scratch:
    """A buffer that the launches of one list share by name. It starts with arbitrary contents."""

    name: str
    nbytes: int


@dataclass(frozen=True, eq=False)
class Constant:  # a buffer that is filled once
    data: Array


@dataclass(frozen=True)
class Local:
    nbytes: int


@dataclass(frozen=True, eq=False)
class Value:  # a scalar or a vector, passed by value
    data: Array


@dataclass(frozen=True)
class Image:
    """An `image1d_buffer_t` or, with a height, an `image2d_t`, which kernels may read and write.

    Its pixels are the first bytes of the buffer, row after row, so a tensor must have no offset.
    """

    over: Tensor | Scratch
    order: str  # a key of CHANNEL_ORDERS
    channel_type: str  # a key of CHANNEL_TYPES
    width: int
    height: int | None = None

    @property
    def format(self) -> tuple[int, int]:
        """OpenCL's numbers of the channel order and type, as in a `cl_image_format`."""
        return CHANNEL_ORDERS[self.order][0], CHANNEL_TYPES[self.channel_type][0]

    @property
    def c_type(self) -> str:
        return "image1d_buffer_t" if self.height is None else "image2d_t"

    @property
    def pixel_bytes(self) -> int:
        channels, channel_bytes = CHANNEL_ORDERS[self.order][1], CHANNEL_TYPES[self.channel_type][1]
        return channels * channel_bytes

    @property
    def nbytes(self) -> int:
        return self.width * (1 if self.height is None else self.height) * self.pixel_bytes


Argument: TypeAlias = Tensor | Offset | Scratch | Constant | Local | Value | Image


@dataclass(frozen=True)
class Launch:
    source: str
    options: tuple[str, ...]
    entry: str
    arguments: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    # The positions of the images that the kernel only reads, where the driver has told them.
    read_only: frozenset[int] | None = None

    @property
    def images(self) -> list[Image]:
        return [argument for argument in self.arguments if isinstance(argument, Image)]

    @property
    def local_bytes(self) -> int:
        return sum(argument.nbytes for argument in self.arguments if isinstance(argument, Local))


def scratch_sizes(launches: Sequence[Launch]) -> dict[str, int]:
    """By name, the largest size in bytes that any launch gives each scratch buffer."""
    sizes: dict[str, int] = {}
    for launch in launches:
        for argument in (*launch.arguments, *(image.over for image in launch.images)):
            if isinstance(argument, Scratch):
                sizes[argument.name] = max(sizes.get(argument.name, 0), argument.nbytes)
    return sizes
