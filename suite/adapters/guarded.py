"""A device buffer between two guards."""

import mmap
import time

import numpy as np
import pyopencl as cl

from suite.adapters.interface import WROTE_BEFORE, WROTE_PADDING, WROTE_PAST, Fault
from suite.adapters.layout import GUARD_BYTE, GUARD_BYTES, Layout
from suite.impl.runtime.context import Context
from suite.tensor.types import Array

_GUARD = np.full(GUARD_BYTES, GUARD_BYTE, np.uint8)
_LARGE_BYTES = 1 << 22  # from here on NumPy asks for huge pages


class GuardedBuffer:
    """Kernels get `buffer`, a sub-buffer, so that even one without an offset is guarded."""

    def __init__(self, context: Context, name: str, layout: Layout) -> None:
        self.name, self.layout, self._queue = name, layout, context.queue
        self.transfer_s = 0.0
        # Oclgrind reports any stray access itself, reads too, provided that no guard absorbs it.
        self._guard = 0 if context.info.platform == "Oclgrind" else GUARD_BYTES
        size, flags = max(layout.nbytes, 1), int(cl.mem_flags.READ_WRITE)
        total, memory = size + 2 * self._guard, None
        if context.info.kind == "cpu" and self._guard and size >= _LARGE_BYTES:
            # For a fair timing: the peers' arrays lie in huge pages, and a CPU driver's do not.
            pages = np.empty(total + mmap.PAGESIZE, np.uint8)
            memory = pages[-pages.ctypes.data % mmap.PAGESIZE :][:total]
            flags |= cl.mem_flags.USE_HOST_PTR
        self._whole = cl.Buffer(context.queue.context, flags, total, memory)
        self.buffer = self._whole.get_sub_region(self._guard, size) if self._guard else self._whole

    def write(self, tensor: Array) -> None:
        image = self.layout.image(tensor)
        for start in (0, self._guard + image.size) if self._guard else ():
            cl.enqueue_copy(self._queue, self._whole, _GUARD, dst_offset=start)
        started = time.perf_counter()
        if image.size:
            cl.enqueue_copy(self._queue, self._whole, image, dst_offset=self._guard)
        self._queue.finish()
        self.transfer_s = time.perf_counter() - started

    def read(self) -> tuple[Array, list[Fault]]:
        layout, started = self.layout, time.perf_counter()
        whole = np.empty(layout.nbytes + 2 * self._guard, np.uint8)
        if whole.size:
            cl.enqueue_copy(self._queue, whole, self._whole)
        self.transfer_s = time.perf_counter() - started
        image = whole[self._guard : self._guard + layout.nbytes]
        tensor = np.asarray(layout.view(image), order="C")
        touched = {
            WROTE_BEFORE: whole[: self._guard + layout.offset] != GUARD_BYTE,
            WROTE_PAST: whole[self._guard + layout.nbytes :] != GUARD_BYTE,
        }
        if not layout.is_dense:
            touched[WROTE_PADDING] = (image != layout.image(tensor))[layout.offset :]
        faults = [
            Fault(cause, f"{self.name}: {cause}, {np.count_nonzero(changed):,} bytes")
            for cause, changed in touched.items()
            if changed.any()
        ]
        return tensor, faults
