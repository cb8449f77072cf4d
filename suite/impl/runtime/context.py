"""A device, its default queue and the programs built for it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TypeAlias

import pyopencl as cl

from suite.devices.platforms import built, describe, find_device, note_use, require_unforked
from suite.errors import BuildError, DriverError, HostError, UnsupportedError
from suite.impl.runtime.images import image_misfit
from suite.impl.runtime.launch import Image, Launch, misfit_of
from suite.impl.tuning import target_for

DeviceLike: TypeAlias = str | int | cl.Device | cl.CommandQueue | None


class Context:
    """`device` is what `--device` takes, a `pyopencl.Device`, or a queue of the caller's own."""

    def __init__(self, device: DeviceLike = None) -> None:
        note_use()
        if not isinstance(device, cl.CommandQueue):
            found = device if isinstance(device, cl.Device) else find_device(device)
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            home = cl.Context([found])
            device = cl.CommandQueue(home, properties=profiling)
        # Intel's runtime invalidates a context that only its queues still refer to.
        self._home = device.context
        self.queue: cl.CommandQueue = device
        self.device: cl.Device = device.device
        self.info = describe(self.device)
        self.target = target_for(self.info)
        self._programs: dict[tuple[str, tuple[str, ...]], cl.Program] = {}
        self._needs: dict[tuple[str, tuple[str, ...], str], tuple[int, int]] = {}
        self._building = threading.Lock()

    def kernel(self, launch: Launch) -> cl.Kernel:
        """A new kernel object, whose arguments nobody else sets. Its program is built once."""
        require_unforked()
        key = launch.source, launch.options
        with self._building:
            if key not in self._programs:
                self._programs[key] = self._build(launch)
        try:
            return cl.Kernel(self._programs[key], launch.entry)
        except cl.Error as error:
            if error.code != cl.status_code.INVALID_KERNEL_NAME:
                raise
            offered = self._programs[key].kernel_names.replace(";", ", ") or "none"
            raise BuildError(f"no kernel is named {launch.entry}; there are: {offered}") from None

    def misfit(self, launch: Launch) -> str:
        """Why the device cannot make this launch; empty if it can. This builds the kernel."""
        for image in launch.images:
            if misfit := image_misfit(image, self.info, self._image_formats(image)):
                return f"{launch.entry}: {misfit}"
        key, query = (launch.source, launch.options, launch.entry), cl.kernel_work_group_info
        if key not in self._needs:
            ask = self.kernel(launch).get_work_group_info
            self._needs[key] = (
                int(ask(query.WORK_GROUP_SIZE, self.device)),
                int(ask(query.LOCAL_MEM_SIZE, self.device)),
            )
        return misfit_of(launch, self.info, *self._needs[key])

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

    def _image_formats(self, image: Image) -> list[tuple[int, int]]:
        kinds = cl.mem_object_type
        kind = kinds.IMAGE1D_BUFFER if image.height is None else kinds.IMAGE2D
        try:
            listed = cl.get_supported_image_formats(self._home, cl.mem_flags.READ_WRITE, kind)
        except cl.Error:
            return []
        return [(each.channel_order, each.channel_data_type) for each in listed]

    def _build(self, launch: Launch) -> cl.Program:
        try:
            return built(cl.Program(self.queue.context, launch.source), self.device, launch.options)
        except cl.Error as error:
            _raise_if_exhausted(error, f"building {launch.entry}")
            raise BuildError(f"{launch.entry} does not build: {error}") from None


@contextlib.contextmanager
def driver_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        _raise_if_exhausted(error, doing)
        # pyopencl's message names the OpenCL call and its status.
        raise DriverError(f"{doing}: {error}") from error


def _raise_if_exhausted(error: cl.Error, doing: str) -> None:
    if any(status in str(error) for status in ("OUT_OF_HOST_MEMORY", "ALLOCATION_FAILURE")):
        raise HostError(f"{doing}: out of memory: {error}") from error
