"""A device buffer between two guards."""

import time

import numpy as np
import pyopencl as cl

from suite.adapters import pages
from suite.adapters.interface import WROTE_BEFORE, WROTE_PADDING, WROTE_PAST, Fault
from suite.adapters.layout import GUARD_BYTE, GUARD_BYTES, Layout
from suite.impl.context import Context
from suite.tensor.passes import copy_bytes, fill_bytes
from suite.tensor.types import Array

_GUARD = np.full(GUARD_BYTES, GUARD_BYTE, np.uint8)


class GuardedBuffer:
    """Kernels get `buffer`, a sub-buffer, so that even one without an offset is guarded."""

    def __init__(self, context: Context, name: str, layout: Layout) -> None:
        self.name, self.layout, self._queue = name, layout, context.queue
        self.transfer_s = 0.0
        # Oclgrind reports any stray access itself, reads too, provided that no guard absorbs it.
        self._guard = 0 if context.info.platform == "Oclgrind" else GUARD_BYTES
        size, flags = max(layout.nbytes, 1), int(cl.mem_flags.READ_WRITE)
        total, memory = size + 2 * self._guard, None
        self._is_mapped = context.info.kind == "cpu" and self._guard and size >= pages.LARGE_BYTES
        if self._is_mapped:
            # A CPU driver's own memory is fresh and in small pages, unlike that of the peers.
            flags, memory = flags | cl.mem_flags.USE_HOST_PTR, pages.empty_bytes(total)
        self._whole = cl.Buffer(context.queue.context, flags, total, memory)
        self.buffer = self._whole.get_sub_region(self._guard, size) if self._guard else self._whole

    def write(self, tensor: Array) -> None:
        image = self.layout.image(tensor)
        self._write_guards()
        started = time.perf_counter()
        if self._is_mapped:
            copy_bytes(self._mapped_image(), image)
        elif image.size:
            cl.enqueue_copy(self._queue, self._whole, image, dst_offset=self._guard)
        self._queue.finish()
        self.transfer_s = time.perf_counter() - started

    def blank(self) -> None:
        """Wipes the tensor, in place where it can."""
        layout = self.layout
        if self._is_mapped and layout.is_dense and not layout.offset:
            self._write_guards()
            fill_bytes(self._mapped_image(), pages.BLANK_BYTE)
            self._queue.finish()
        else:
            self.write(pages.blank(layout.info.shape, layout.info.dtype))

    def read(self, to_keep: bool = True) -> tuple[Array, list[Fault]]:
        """A tensor that is not to keep may be the buffer itself, and must be gone before a run."""
        layout, started = self.layout, time.perf_counter()
        if self._is_mapped and not to_keep:
            whole = self._mapped(cl.map_flags.READ)
        else:
            whole = pages.empty_bytes(layout.nbytes + 2 * self._guard)
            if self._is_mapped:
                copy_bytes(whole, self._mapped(cl.map_flags.READ))
            elif whole.size:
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

    def _write_guards(self) -> None:
        starts = (0, self._guard + self.layout.nbytes) if self._guard else ()
        # Dropping such an event waits for it.
        guards = [
            cl.enqueue_copy(self._queue, self._whole, _GUARD, dst_offset=start, is_blocking=False)
            for start in starts
        ]
        del guards

    def _mapped_image(self) -> Array:
        return self._mapped(cl.map_flags.WRITE)[self._guard :][: self.layout.nbytes]

    def _mapped(self, flags: cl.map_flags) -> Array:
        """It is unmapped when its last view is gone."""
        shape, byte = (self._whole.size,), np.dtype(np.uint8)
        return np.asarray(cl.enqueue_map_buffer(self._queue, self._whole, flags, 0, shape, byte)[0])
