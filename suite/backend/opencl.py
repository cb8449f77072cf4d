"""A device of this machine, its default queue and the programs built for it."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import pyopencl as cl

from suite.backend.executor import Executor
from suite.backend.interface import (
    Backend,
    KernelFacts,
    Memory,
    Places,
    Work,
    build_failure,
    no_such_kernel,
)
from suite.backend.launch import Launch
from suite.backend.local import LocalMemory, LocalWork, buffer_of
from suite.devices.platforms import built, describe, find_device, note_use, require_unforked
from suite.errors import DriverError, HostError

DeviceLike: TypeAlias = str | int | cl.Device | cl.CommandQueue | None


class LocalBackend(Backend):
    def __init__(self, device: DeviceLike = None) -> None:
        note_use()
        if not isinstance(device, cl.CommandQueue):
            found = device if isinstance(device, cl.Device) else find_device(device)
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            home = cl.Context([found])
            device = cl.CommandQueue(home, properties=profiling)
        # Intel's runtime invalidates a context that only its queues still refer to.
        self._cl_context = device.context
        self.queue: cl.CommandQueue = device
        self.device: cl.Device = device.device
        self.info = describe(self.device)
        self._programs: dict[tuple[str, tuple[str, ...]], cl.Program] = {}
        self._needs: dict[tuple[str, tuple[str, ...], str], KernelFacts] = {}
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
            raise no_such_kernel(launch, self._programs[key].kernel_names) from None

    def allocate(self, nbytes: int, margin: int = 0) -> Memory:
        return LocalMemory(self.queue, nbytes, margin)

    def work(
        self, launches: Sequence[Launch], places: Places, preparation: Sequence[Launch] = ()
    ) -> Work:
        bindings = {name: (buffer_of(memory), offset) for name, (memory, offset) in places.items()}
        buffers = {name: buffer for name, (buffer, _) in bindings.items()}
        executor = Executor(self.queue.context, self.kernel, launches, buffers, preparation)
        executor.bind(bindings)
        return LocalWork(
            lambda: executor.enqueue(self.queue, None),
            lambda: executor.prepare(self.queue, bindings, ()),
        )

    def copy_work(self, source: Memory, target: Memory, nbytes: int) -> Work:
        ends = buffer_of(target), buffer_of(source)
        return LocalWork(lambda: [cl.enqueue_copy(self.queue, *ends, byte_count=nbytes)])

    def _seconds(self) -> float:
        return time.perf_counter()

    def _argument_info(self, launch: Launch) -> list[Any]:
        kernel, info = self.kernel(launch), cl.kernel_arg_info
        queries: list[Any] = [
            info.NAME,
            info.TYPE_NAME,
            info.ADDRESS_QUALIFIER,
            info.ACCESS_QUALIFIER,
        ]
        try:
            return [
                [kernel.get_arg_info(index, query) for query in queries]
                for index in range(kernel.num_args)
            ]
        except cl.Error:
            return []

    def _kernel_facts(self, launch: Launch) -> KernelFacts:
        key, query = (launch.source, launch.options, launch.entry), cl.kernel_work_group_info
        if key not in self._needs:
            ask = self.kernel(launch).get_work_group_info
            self._needs[key] = KernelFacts(
                int(ask(query.WORK_GROUP_SIZE, self.device)),
                int(ask(query.LOCAL_MEM_SIZE, self.device)),
            )
        return self._needs[key]

    def _image_formats(self, is_2d: bool) -> list[tuple[int, int]]:
        kind = cl.mem_object_type.IMAGE2D if is_2d else cl.mem_object_type.IMAGE1D_BUFFER
        try:
            listed = cl.get_supported_image_formats(self._cl_context, cl.mem_flags.READ_WRITE, kind)
        except cl.Error:
            return []
        return [(format.channel_order, format.channel_data_type) for format in listed]

    def _build(self, launch: Launch) -> cl.Program:
        try:
            return built(cl.Program(self.queue.context, launch.source), self.device, launch.options)
        except cl.Error as error:
            _raise_if_exhausted(error, f"building {launch.entry}")
            raise build_failure(launch, str(error)) from None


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
