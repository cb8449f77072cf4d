"""All that the harness asks of a device. opencl.py and remote.py each implement it.

Calls take effect in order. One that returns nothing may not have happened yet, and its error may
come out of a later call.
"""

import abc
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from suite.backend.arguments import ACCESSES, ADDRESSES, ARGUMENT_INFO, KernelFacts, Parameter
from suite.backend.images import image_misfit
from suite.backend.launch import Launch
from suite.errors import BuildError, UnsupportedError
from suite.runs.device import DeviceInfo
from suite.tensor.types import Array


class Times(NamedTuple):
    wall_s: float
    # Each launch's start and end by the device's timer, in nanoseconds. Empty if it has none.
    spans: Sequence[tuple[int, int]] = ()

    @property
    def device_s(self) -> float | None:
        """From the first start to the last end, so the gaps between kernels count."""
        return (self.spans[-1][1] - self.spans[0][0]) * 1e-9 if self.spans else None

    @property
    def launches_s(self) -> tuple[float, ...]:
        return tuple((end - start) * 1e-9 for start, end in self.spans)


class Memory(Protocol):
    """A buffer between two margins, which kernels do not get. Positions count the first margin."""

    buffer: Any  # a cl.Buffer, or the number of its slot in the agent

    def write(self, start: int, data: Array) -> None: ...

    def fill(self, part: range, byte: int) -> None: ...

    def read(self, part: range, likely: Callable[[], Array] | None = None) -> Callable[[], Array]:
        """Requests bytes, and returns a function that fetches them. Call those in order, and soon.

        `likely` gives a guess at the bytes. An agent sends only those that differ from it.
        """

    def checksum(self, part: range) -> int: ...  # the CRC-32


# By the name of a tensor or scratch buffer: its memory, and its offset in elements.
Places: TypeAlias = Mapping[str, tuple[Memory, int]]


class Work(Protocol):  # launches with all their arguments set
    def prepare(self) -> None:
        """Runs the preparation, which fills the buffers that a run only reads."""

    def start(self) -> None:
        """Enqueues a run, and lets the next one queue up behind it."""

    def run(self) -> None: ...

    def timed_run(self) -> Times: ...

    def ask_timed_run(self) -> Callable[[], Times]:
        """Returns a function that fetches the times, so many runs can share a round trip."""
        times = self.timed_run()
        return lambda: times


class Backend(abc.ABC):
    is_remote = False  # True behind an agent, where transfers and round trips are slow

    def __init__(self, info: DeviceInfo) -> None:
        self.info, self._uncounted_s = info, 0.0  # spent in `parameters`; `clock` omits it
        # What the driver reports of each kernel, by its source, build options and name.
        self._facts_by_kernel: dict[tuple[str, tuple[str, ...], str], KernelFacts] = {}

    def misfit(self, launch: Launch) -> str:
        """Why the device cannot make this launch; empty if it can. This builds the kernel."""
        for image in launch.images:
            is_2d = image.height is not None
            formats = self._image_formats(is_2d) if self.info.has_images else ()
            if misfit := image_misfit(image, self.info, formats):
                return f"{launch.entry}: {misfit}"
        facts, group = self._facts(launch), list(launch.local_size or ())
        local_bytes, limits = facts.local_bytes + launch.local_bytes, self.info.max_work_item_sizes
        needs = f"{launch.entry} needs"
        if local_bytes > (has := self.info.local_memory_bytes):
            return f"{needs} {local_bytes:,} bytes of local memory, and the device has {has:,}"
        if math.prod(group) > facts.group_limit:
            return f"{needs} work-groups of {math.prod(group)}, and gets {facts.group_limit}"
        if any(map(operator.gt, group, limits)):
            return f"{needs} work-groups of {group}, and the device allows {list(limits)}"
        return ""

    def parameters(self, launch: Launch) -> Sequence[Parameter] | None:
        """The parameters of the launch's kernel, or None if the driver does not report them.

        They come from a second build, since the option that reveals them may change the code.
        """
        second_build = replace(launch, options=(*launch.options, ARGUMENT_INFO))
        started = self._seconds()
        try:
            return [
                Parameter(name, type.strip(), ADDRESSES[address], ACCESSES[access])
                for name, type, address, access in self._facts(second_build).parameters
            ] or None
        except (BuildError, KeyError):
            return None
        finally:
            self._uncounted_s += self._seconds() - started

    def clock(self) -> float:
        """Seconds, for timing builds and transfers. The build for `parameters` does not count."""
        return self._seconds() - self._uncounted_s

    def require_room(self, *buffer_bytes: int) -> None:
        largest, total = max(buffer_bytes, default=0), sum(buffer_bytes)
        if largest > self.info.max_buffer_bytes:
            why = f"a buffer of {largest:,} bytes, and it allows {self.info.max_buffer_bytes:,}"
            raise UnsupportedError(f"too large for the device: {why}")
        if total > self.info.memory_bytes:
            why = f"{total:,} bytes, and it has {self.info.memory_bytes:,}"
            raise UnsupportedError(f"too large for the device: {why}")

    @abc.abstractmethod
    def allocate(self, nbytes: int, margin: int = 0) -> Memory: ...  # `margin` bytes on each side

    @abc.abstractmethod
    def work(
        self, launches: Sequence[Launch], places: Places, preparation: Sequence[Launch] = ()
    ) -> Work:
        """`places` gives the buffers by name. The work allocates any scratch that it lacks."""

    @abc.abstractmethod
    def copy_work(self, source: Memory, target: Memory, nbytes: int) -> Work:
        """The driver's own copy between two buffers."""

    @abc.abstractmethod
    def _seconds(self) -> float:
        """A clock that leaves out the time spent in a pipe."""

    @abc.abstractmethod
    def _ask_facts(self, launch: Launch) -> KernelFacts: ...

    @abc.abstractmethod
    def _image_formats(self, is_2d: bool) -> Collection[tuple[int, int]]: ...  # (order, type)

    def _facts(self, launch: Launch) -> KernelFacts:
        key = launch.source, launch.options, launch.entry
        if key not in self._facts_by_kernel:
            self._facts_by_kernel[key] = self._ask_facts(launch)
        return self._facts_by_kernel[key]

    def _build_failure(self, launch: Launch, log: str) -> BuildError:
        """The message starts with the compiler's first error, as summaries show few lines."""
        lines = log.splitlines() or ["the driver gives no reason"]
        first = next((line for line in lines if "error:" in line.lower()), lines[0])
        return BuildError(f"{launch.entry} does not build: {first.strip()}\n{log}")

    def _no_such_kernel(self, launch: Launch, names: str) -> BuildError:
        offered = names.replace(";", ", ") or "none"
        return BuildError(f"no kernel is named {launch.entry}; there are: {offered}")


def require_arguments(launch: Launch, count: int) -> None:
    if count != (given := len(launch.arguments)):
        raise BuildError(f"{launch.entry} takes {count} arguments, and is given {given}")
