"""All that the harness asks of a device. opencl.py and remote.py each implement it.

Calls take effect in order. One that returns nothing may not have happened yet, and its error may
come out of a later call.
"""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from suite.backend.arguments import ACCESSES, ADDRESSES, ARGUMENT_INFO, Parameter
from suite.backend.images import image_misfit
from suite.backend.launch import Launch, misfit_of
from suite.errors import BuildError, UnsupportedError
from suite.runs.device import DeviceInfo
from suite.tensor.types import Array


class KernelFacts(NamedTuple):
    """What the driver says of a built kernel."""

    group_limit: int
    local_bytes: int


class Times(NamedTuple):
    """How long one run took."""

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


class Memory(abc.ABC):
    """A buffer between two margins. Kernels get the buffer; positions here count the margin too."""

    @abc.abstractmethod
    def write(self, start: int, data: Array) -> None: ...

    @abc.abstractmethod
    def fill(self, part: range, byte: int) -> None: ...

    @abc.abstractmethod
    def read(self, part: range, likely: Callable[[], Array] | None = None) -> Callable[[], Array]:
        """Requests bytes, and returns a function that fetches them. Call those in order, and soon.

        `likely` gives a guess at the bytes. An agent sends only those that differ from it.
        """

    @abc.abstractmethod
    def checksum(self, part: range) -> int:
        """The CRC-32."""


# By the name of a tensor or scratch buffer: its memory, and its offset in elements.
Places: TypeAlias = Mapping[str, tuple[Memory, int]]


class Work(abc.ABC):
    """Launches with all their arguments set."""

    def prepare(self) -> None:  # noqa: B027
        """Runs the preparation."""

    @abc.abstractmethod
    def start(self) -> None:
        """Enqueues a run, and lets the next one queue up behind it."""

    @abc.abstractmethod
    def run(self) -> None: ...

    @abc.abstractmethod
    def timed_run(self) -> Times: ...

    def ask_timed_run(self) -> Callable[[], Times]:
        """Returns a function that fetches the times, so many runs can share a round trip."""
        times = self.timed_run()
        return lambda: times


class Backend(abc.ABC):
    info: DeviceInfo
    is_remote = False  # True behind an agent, where transfers and round trips are slow
    _uncounted_s = 0.0

    def misfit(self, launch: Launch) -> str:
        """Why the device cannot make this launch; empty if it can. This builds the kernel."""
        for image in launch.images:
            formats = self._image_formats(image.height is not None) if self.info.has_images else ()
            if misfit := image_misfit(image, self.info, formats):
                return f"{launch.entry}: {misfit}"
        return misfit_of(launch, self.info, *self._kernel_facts(launch))

    def parameters(self, launch: Launch) -> Sequence[Parameter] | None:
        """The parameters of the launch's kernel, or None if the driver does not report them.

        They come from a second build, since the option that reveals them may change the code.
        """
        second_build = replace(launch, options=(*launch.options, ARGUMENT_INFO))
        started = self._seconds()
        try:
            return [
                Parameter(name, type.strip(), ADDRESSES[address], ACCESSES[access])
                for name, type, address, access in self._argument_info(second_build)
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
            raise UnsupportedError(
                f"too large for the device: a buffer of {largest:,} bytes, "
                f"and it allows {self.info.max_buffer_bytes:,}"
            )
        if total > self.info.memory_bytes:
            raise UnsupportedError(
                f"too large for the device: {total:,} bytes, and it has {self.info.memory_bytes:,}"
            )

    @abc.abstractmethod
    def allocate(self, nbytes: int, margin: int = 0) -> Memory: ...

    @abc.abstractmethod
    def work(
        self, launches: Sequence[Launch], places: Places, preparation: Sequence[Launch] = ()
    ) -> Work:
        """The work allocates any scratch buffer that `places` does not name."""

    @abc.abstractmethod
    def copy_work(self, source: Memory, target: Memory, nbytes: int) -> Work:
        """The driver's own copy between two buffers."""

    @abc.abstractmethod
    def _seconds(self) -> float:
        """A clock that leaves out the time spent in a pipe."""

    @abc.abstractmethod
    def _argument_info(self, launch: Launch) -> Sequence[tuple[str, str, int, int]]:
        """Each parameter's name, type, address space and access. Empty if the driver has none."""

    @abc.abstractmethod
    def _kernel_facts(self, launch: Launch) -> KernelFacts: ...

    @abc.abstractmethod
    def _image_formats(self, is_2d: bool) -> Collection[tuple[int, int]]: ...


def require_arguments(launch: Launch, count: int) -> None:
    if count != len(launch.arguments):
        raise BuildError(
            f"{launch.entry} takes {count} arguments, and is given {len(launch.arguments)}"
        )


def build_failure(launch: Launch, log: str) -> BuildError:
    """The message starts with the compiler's first error, as summaries show few lines."""
    lines = log.splitlines() or ["the driver gives no reason"]
    first = next((line for line in lines if "error:" in line.lower()), lines[0])
    return BuildError(f"{launch.entry} does not build: {first.strip()}\n{log}")


def no_such_kernel(launch: Launch, names: str) -> BuildError:
    offered = names.replace(";", ", ") or "none"
    return BuildError(f"no kernel is named {launch.entry}; there are: {offered}")
