"""Memory and work on a device of this machine, through pyopencl."""

import functools
import mmap
import time
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import pyopencl as cl
from zlib_ng.zlib_ng import crc32

from suite.backend.interface import Memory, Times, Work
from suite.tensor.types import Array

_LARGE_BYTES = 1 << 22  # from here on NumPy asks for huge pages

Enqueue = Callable[[], Sequence[cl.Event]]


class LocalMemory(Memory):
    def __init__(self, queue: cl.CommandQueue, nbytes: int, margin: int) -> None:
        self._queue = queue
        size, flags = max(nbytes, 1), int(cl.mem_flags.READ_WRITE)
        total, memory = size + 2 * margin, None
        if queue.device.type & cl.device_type.CPU and margin and size >= _LARGE_BYTES:
            # Peers' arrays lie in huge pages, and a CPU driver's would not. So NumPy allocates.
            pages = np.empty(total + mmap.PAGESIZE, np.uint8)
            memory = pages[-pages.ctypes.data % mmap.PAGESIZE :][:total]
            flags |= cl.mem_flags.USE_HOST_PTR
        self._whole = cl.Buffer(queue.context, flags, total, memory)
        self.buffer = self._whole.get_sub_region(margin, size) if margin else self._whole

    def write(self, start: int, data: Array) -> None:
        if data.size:
            cl.enqueue_copy(self._queue, self._whole, data, dst_offset=start)
            self._queue.finish()

    def fill(self, part: range, byte: int) -> None:
        self.write(part.start, np.full(len(part), byte, np.uint8))

    def read(self, part: range, likely: Callable[[], Array] | None = None) -> Callable[[], Array]:
        return functools.partial(self._contents, part)

    def checksum(self, part: range) -> int:
        return crc32(self._contents(part).data)

    def _contents(self, part: range) -> Array:
        data = np.empty(len(part), np.uint8)
        if data.size:
            cl.enqueue_copy(self._queue, data, self._whole, src_offset=part.start)
        return data


def buffer_of(memory: Memory) -> cl.Buffer:
    return cast(LocalMemory, memory).buffer


class LocalWork(Work):
    def __init__(self, enqueue: Enqueue, enqueue_preparation: Enqueue = list) -> None:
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
