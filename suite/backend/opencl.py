"""The backend for a device of this machine, through pyopencl."""

import contextlib
import mmap
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl
from zlib_ng.zlib_ng import crc32

from suite.backend.arguments import ARGUMENT_INFO, KernelFacts
from suite.backend.executor import Executor
from suite.backend.interface import Backend, Memory, Places, Times, Work
from suite.backend.launch import Launch
from suite.devices.platforms import built, describe, find_device, note_opencl_use, require_unforked
from suite.errors import DriverError, HostError
from suite.tensor.types import Array

DeviceLike: TypeAlias = str | int | cl.Device | cl.CommandQueue | None
_Enqueue: TypeAlias = Callable[[], Sequence[cl.Event]]
_LARGE_BYTES = 1 << 22  # from here on NumPy asks for huge pages


class _LocalMemory(Memory):
    def __init__(self, queue: cl.CommandQueue, nbytes: int, margin: int) -> None:
        self._queue = queue
        size, flags = max(nbytes, 1), int(cl.mem_flags.READ_WRITE)
        total, memory = size + 2 * margin, None
        if queue.device.type & cl.device_type.CPU and margin and size >= _LARGE_BYTES:
            # Only tensors have margins. NumPy allocates a large one, to get huge pages as peers do.
            pages = np.empty(total + mmap.PAGESIZE, np.uint8)
            bytes_to_page_start = -pages.ctypes.data % mmap.PAGESIZE
            memory = pages[bytes_to_page_start:][:total]
            flags |= cl.mem_flags.USE_HOST_PTR
        self._padded = cl.Buffer(queue.context, flags, total, memory)
        self.buffer = self._padded.get_sub_region(margin, size) if margin else self._padded

    def write(self, start: int, data: Array) -> None:
        if data.size:
            cl.enqueue_copy(self._queue, self._padded, data, dst_offset=start)
            self._queue.finish()

    def fill(self, part: range, byte: int) -> None:
        self.write(part.start, np.full(len(part), byte, np.uint8))

    def read(self, part: range, likely: Callable[[], Array] | None = None) -> Callable[[], Array]:
        return lambda: self._contents(part)  # the guess and the deferral only help a remote device

    def checksum(self, part: range) -> int:
        return crc32(self._contents(part).data)

    def _contents(self, part: range) -> Array:
        data = np.empty(len(part), np.uint8)
        if data.size:
            cl.enqueue_copy(self._queue, data, self._padded, src_offset=part.start)
        return data


class _LocalWork(Work):
    def __init__(self, enqueue: _Enqueue, enqueue_preparation: _Enqueue = lambda: ()) -> None:
        self._enqueue, self._enqueue_preparation = enqueue, enqueue_preparation

    def prepare(self) -> None:
        for event in self._enqueue_preparation():
            event.wait()

    def start(self) -> None:
        self._enqueue()

    def run(self) -> None:
        self._enqueue()[-1].wait()

    def timed_run(self) -> Times:
        started = time.perf_counter()
        events = self._enqueue()
        events[-1].wait()
        wall_s = time.perf_counter() - started
        try:
            return Times(wall_s, [(event.profile.start, event.profile.end) for event in events])
        except cl.Error:
            return Times(wall_s)


class LocalBackend(Backend):
    def __init__(self, device: DeviceLike = None) -> None:
        note_opencl_use()
        if not isinstance(device, cl.CommandQueue):
            found = device if isinstance(device, cl.Device) else find_device(device)
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            context = cl.Context([found])
            device = cl.CommandQueue(context, properties=profiling)
        # Intel's runtime invalidates a context that only its queues still refer to.
        self._cl_context = device.context
        self.queue: cl.CommandQueue = device
        self.device: cl.Device = device.device
        super().__init__(describe(self.device))
        self._programs: dict[tuple[str, tuple[str, ...]], cl.Program] = {}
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
            raise self._no_such_kernel(launch, self._programs[key].kernel_names) from None

    def allocate(self, nbytes: int, margin: int = 0) -> Memory:
        return _LocalMemory(self.queue, nbytes, margin)

    def work(
        self, launches: Sequence[Launch], places: Places, preparation: Sequence[Launch] = ()
    ) -> Work:
        bindings = {name: (memory.buffer, offset) for name, (memory, offset) in places.items()}
        executor = Executor(self.queue.context, self.kernel, launches, bindings, preparation)
        return _LocalWork(
            lambda: executor.enqueue(self.queue, None),
            lambda: executor.prepare(self.queue, bindings, ()),
        )

    def copy_work(self, source: Memory, target: Memory, nbytes: int) -> Work:
        ends = target.buffer, source.buffer
        return _LocalWork(lambda: [cl.enqueue_copy(self.queue, *ends, byte_count=nbytes)])

    def _seconds(self) -> float:
        return time.perf_counter()

    def _ask_facts(self, launch: Launch) -> KernelFacts:
        kernel, query = self.kernel(launch), cl.kernel_work_group_info
        return KernelFacts(
            kernel.num_args,
            int(kernel.get_work_group_info(query.WORK_GROUP_SIZE, self.device)),
            int(kernel.get_work_group_info(query.LOCAL_MEM_SIZE, self.device)),
            _parameters_of(kernel) if ARGUMENT_INFO in launch.options else [],
        )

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
            raise self._build_failure(launch, str(error)) from None


def _parameters_of(kernel: cl.Kernel) -> list[Any]:
    info, positions = cl.kernel_arg_info, range(kernel.num_args)
    queries: Any = info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.ACCESS_QUALIFIER
    try:
        return [[kernel.get_arg_info(index, query) for query in queries] for index in positions]
    except cl.Error:
        return []


@contextlib.contextmanager
def driver_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        _raise_if_exhausted(error, doing)
        raise DriverError(f"{doing}: {error}") from error  # `error` names the call and its status


def _raise_if_exhausted(error: cl.Error, doing: str) -> None:
    if any(status in str(error) for status in ("OUT_OF_HOST_MEMORY", "ALLOCATION_FAILURE")):
        raise HostError(f"{doing}: out of memory: {error}") from error
