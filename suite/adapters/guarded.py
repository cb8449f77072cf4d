"""A device buffer, laid out as [guard][offset][tensor][guard]. The offset is guarded too.

A read only requests its bytes, and returns a function that fetches them.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from suite.adapters.interface import WROTE_BEFORE, WROTE_PADDING, WROTE_PAST, Fault
from suite.adapters.layout import GUARD_BYTES, Layout
from suite.backend.interface import Backend
from suite.tensor.packing import packed
from suite.tensor.types import Array


class GuardedBuffer:
    """Kernels get only [offset][tensor], so even one that takes no offset lies between guards."""

    def __init__(self, context: Backend, name: str, layout: Layout) -> None:
        self.name, self.layout, self._clock = name, layout, context.clock
        self._guard_byte, self.transfer_s = layout.guard_byte, 0.0
        # Oclgrind reports any stray access itself, reads too, provided that no guard absorbs it.
        guard = 0 if context.info.platform == "Oclgrind" else GUARD_BYTES
        self.memory = context.allocate(layout.nbytes, guard)
        start = guard + layout.offset
        stop = guard + layout.nbytes  # `nbytes` includes the offset
        self._inside = range(start, stop)
        self._guards = {WROTE_BEFORE: range(start), WROTE_PAST: range(stop, stop + guard)}
        self._layout_without_offset = dataclasses.replace(layout, offset=0, nbytes=stop - start)
        for part in self._guards.values():
            self.memory.fill(part, self._guard_byte)

    def write(self, tensor: Array | None) -> None:
        """With None, guard bytes fill the tensor's place too."""
        if tensor is None:
            self.memory.fill(self._inside, self._guard_byte)
            return
        contents = self._layout_without_offset.image(tensor)
        started = self._clock()
        self.memory.write(self._inside.start, contents)
        self.transfer_s = self._clock() - started

    def overwrite_start(self, values: Array) -> None:
        """Replaces the tensor's first elements, in C order."""
        if self.layout.is_dense:
            self.memory.write(self._inside.start, packed(values))
            return
        places = np.unravel_index(np.arange(values.size), self.layout.info.shape)
        for at, offset in enumerate(np.dot(self.layout.strides, places)):
            self.memory.write(self._inside.start + int(offset), packed(values[at : at + 1]))

    def read_guards(self) -> Callable[[], list[Fault]]:
        fetches = {}
        for cause, part in self._guards.items():
            # A remote device sends only the bytes that differ from the `likely` ones.
            intact_guard = functools.partial(np.full, len(part), self._guard_byte, np.uint8)
            fetches[cause] = self.memory.read(part, likely=intact_guard)

        def fetch_faults() -> list[Fault]:
            faults = []
            for cause, fetch in fetches.items():
                faults += self._faults(cause, changed=fetch() != self._guard_byte)
            return faults

        return fetch_faults

    def read(self, likely: Array | None = None) -> Callable[[], tuple[Array, list[Fault]]]:
        """Requests the tensor, and any damage to its guards. `likely` is a guess at the tensor."""
        layout, fetch_guards = self._layout_without_offset, self.read_guards()
        likely_bytes = None if likely is None else functools.partial(layout.image, likely)
        fetch_bytes = self.memory.read(self._inside, likely=likely_bytes)

        def fetch() -> tuple[Array, list[Fault]]:
            faults = fetch_guards()
            started = self._clock()
            raw_bytes = fetch_bytes()
            self.transfer_s = self._clock() - started
            tensor = np.asarray(layout.view(raw_bytes), order="C")
            if not layout.is_dense:
                is_padding = ~layout.writable()
                faults += self._faults(WROTE_PADDING, is_padding & (raw_bytes != self._guard_byte))
            return tensor, faults

        return fetch

    def checksum(self) -> int:
        """The CRC-32 of the tensor's bytes, with any padding."""
        return self.memory.checksum(self._inside)

    def _faults(self, cause: str, changed: Array) -> list[Fault]:
        count = np.count_nonzero(changed)
        return [Fault(cause, f"{self.name}: {cause}, {count:,} bytes")] if count else []
