"""Runs an implementation in a process of its own, under the trace.

It can then change modules, the floating-point mode or the working folder without affecting
the reference or another implementation. Times are taken in that process.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace

from suite.adapters.interface import (
    Implementation,
    KernelUse,
    Observed,
    Prepared,
    Problem,
    Reading,
)
from suite.adapters.isolated_child import Server
from suite.adapters.trace.layer import NOTES_VARIABLE, trace_variables
from suite.adapters.trace.log import KernelLog
from suite.adapters.trace.timing import TracedCase
from suite.backend.interface import Backend
from suite.backend.opencl import driver_errors
from suite.backend.timer import spin_source
from suite.errors import InputError
from suite.processes.child import Child
from suite.reference.layer import Tensors
from suite.tensor.types import Array


class Isolated(Implementation):
    """`make` is called in the other process, which starts when it is first needed."""

    # The process outlives a case, so later cases can meet its state and reuse its weights.
    keeps_state = keeps_weights = True

    def __init__(self, make: Callable[[], Implementation], device: Backend) -> None:
        self._make, self._device, self.log = make, device, KernelLog()
        self._child: Child | None = None
        self._notes = tempfile.NamedTemporaryFile(prefix="clquant-")  # noqa: SIM115

    def afresh(self) -> "Isolated":
        return Isolated(self._make, self._device)

    def takes(self, arrangement: str) -> bool:
        return True  # the other process asks the implementation itself

    def prepare(self, problem: Problem) -> Prepared:
        if self._child is None or not self._child.close.alive:  # `close` is a weakref.finalize
            variables = {**os.environ, NOTES_VARIABLE: self._notes.name}
            with contextlib.suppress(InputError):  # the run has said that it is not traced
                variables |= trace_variables(self._device.info)
            child = Child(Server, variables)
            child.call("start", self._make)
            self._child = child
        return _IsolatedCase(self, self._child, self._device, problem)

    def read_notes(self) -> KernelLog:
        for line in self._notes.read().decode(errors="replace").splitlines():
            kind, _, text = line.partition(" ")
            self.log.note(kind, text)
        self.has_kernels = bool(self.log.made)
        return self.log

    def take_kernel_use(self) -> KernelUse:
        return self.read_notes().take()


class _IsolatedCase(TracedCase):
    def __init__(self, owner: Isolated, child: Child, device: Backend, problem: Problem) -> None:
        super().__init__(device)
        self._owner, self._child = owner, child
        self.rules, self.form = child.call("prepare", problem)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._child.call("load", inputs, poison)

    def overwrite_start(self, name: str, values: Array) -> bool:
        return bool(self._child.call("overwrite_start", name, values))

    def run(self) -> float | None:
        return self.timed_run().device_s

    def timed_run(self) -> Reading:
        iterations = self._take_head_start()
        source = spin_source().encode() if iterations else b""
        return self._reading(*self._child.call("timed_run", source, iterations))

    def evict_cache(self, nbytes: int) -> None:
        if not self.kernels:
            self._child.call("evict_cache", nbytes)
            return
        with driver_errors("evicting the cache"):
            self._evict_device_cache(self._device, nbytes)

    def read(self) -> Observed:
        kernels = self._owner.read_notes().of_latest_run()
        observed: Observed = self._child.call("read")
        return replace(observed, kernels=kernels)
