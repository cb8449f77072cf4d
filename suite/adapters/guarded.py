"""A device buffer between two guards. A read returns a function that fetches its result."""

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
    """Kernels get a sub-buffer, so that even one without an offset is guarded."""

    def __init__(self, context: Backend, name: str, layout: Layout) -> None:
        self.name, self.layout, self._clock = name, layout, context.clock
        self._byte, self.transfer_s = layout.guard_byte, 0.0
        # Oclgrind reports any stray access itself, reads too, provided that no guard absorbs it.
        guard = 0 if context.info.platform == "Oclgrind" else GUARD_BYTES
        self.memory = context.allocate(layout.nbytes, guard)
        self._inside = inside = range(guard + layout.offset, guard + layout.nbytes)
        self._guards = {
            WROTE_BEFORE: range(inside.start),
            WROTE_PAST: range(inside.stop, inside.stop + guard),
        }
        self._from_start = dataclasses.replace(layout, offset=0, nbytes=len(inside))
        for part in self._guards.values():
            self.memory.fill(part, self._byte)

    def write(self, tensor: Array | None) -> None:
        """With None, guard bytes fill the tensor's place too."""
        if tensor is None:
            self.memory.fill(self._inside, self._byte)
            return
        contents, started = self._from_start.image(tensor), self._clock()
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
        fetches = {
            cause: self.memory.read(part, functools.partial(np.full, len(part), self._byte, "u1"))
            for cause, part in self._guards.items()
        }
        return lambda: [
            fault
            for cause, fetch in fetches.items()
            for fault in self._faults(cause, fetch() != self._byte)
        ]

    def read(self, likely: Array | None = None) -> Callable[[], tuple[Array, list[Fault]]]:
        """Fetches the tensor and any damage to its guards. A right guess, `likely`, saves time."""
        layout, fetch_guards = self._from_start, self.read_guards()
        guess = None if likely is None else functools.partial(layout.image, likely)
        fetch_image = self.memory.read(self._inside, guess)

        def fetch() -> tuple[Array, list[Fault]]:
            faults, started = fetch_guards(), self._clock()
            image = fetch_image()
            self.transfer_s = self._clock() - started
            tensor = np.asarray(layout.view(image), order="C")
            if not layout.is_dense:
                faults += self._faults(WROTE_PADDING, (image != self._byte) & ~layout.writable())
            return tensor, faults

        return fetch

    def checksum(self) -> int:
        """The CRC-32 of the tensor's bytes, with any padding."""
        return self.memory.checksum(self._inside)

    def _faults(self, cause: str, changed: Array) -> list[Fault]:
        count = np.count_nonzero(changed)
        return [Fault(cause, f"{self.name}: {cause}, {count:,} bytes")] if count else []
