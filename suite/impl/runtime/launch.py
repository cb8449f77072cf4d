"""One kernel launch as plain data. Operators and manifests both plan lists of them."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from suite.runs.device import DeviceInfo
from suite.tensor.types import Array


@dataclass(frozen=True)
class Tensor:
    """The buffer of the tensor with this name."""

    name: str


@dataclass(frozen=True)
class Offset:
    """Where that tensor starts in its buffer, in elements, as a ulong."""

    name: str


@dataclass(frozen=True)
class Scratch:
    """A buffer that the launches of one list share by name. It starts with arbitrary contents."""

    name: str
    nbytes: int


@dataclass(frozen=True, eq=False)
class Constant:
    """A buffer that is filled once."""

    data: Array


@dataclass(frozen=True)
class Local:
    nbytes: int


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector, passed by value."""

    data: Array


Argument: TypeAlias = Tensor | Offset | Scratch | Constant | Local | Value


@dataclass(frozen=True)
class Launch:
    source: str
    options: tuple[str, ...]
    entry: str
    arguments: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None


def scratch_sizes(launches: Sequence[Launch]) -> dict[str, int]:
    """The most that any launch asks of each scratch buffer."""
    sizes: dict[str, int] = {}
    for launch in launches:
        for each in launch.arguments:
            if isinstance(each, Scratch):
                sizes[each.name] = max(sizes.get(each.name, 0), each.nbytes)
    return sizes


def misfit_of(launch: Launch, device: DeviceInfo, group_limit: int, own_local_bytes: int) -> str:
    """The last two are what the driver says of the built kernel."""
    local_size = launch.local_size or ()
    arguments = (each.nbytes for each in launch.arguments if isinstance(each, Local))
    if (local_bytes := own_local_bytes + sum(arguments)) > device.local_memory_bytes:
        return (
            f"{launch.entry} needs {local_bytes:,} bytes of local memory, "
            f"and the device has {device.local_memory_bytes:,}"
        )
    if math.prod(local_size) > group_limit:
        return (
            f"{launch.entry} needs work-groups of {math.prod(local_size)}, and gets {group_limit}"
        )
    if any(map(operator.gt, local_size, device.max_work_item_sizes)):
        return (
            f"{launch.entry} needs work-groups of {list(local_size)}, "
            f"and the device allows {list(device.max_work_item_sizes)}"
        )
    return ""
