"""Runs an implementation in a process of its own.

It can then change modules, the floating-point mode or the working folder without affecting
the reference or another implementation. Times are taken in that process.
"""

import os
from collections.abc import Callable
from typing import cast

from suite.adapters.interface import Implementation, Observed, Prepared, Problem, Reading
from suite.processes.child import Child
from suite.reference.layer import Rules, Tensors
from suite.tensor.types import Array


class Isolated(Implementation):
    """`make` is called in the other process, which starts when it is first needed."""

    # The process outlives a case, so later cases can meet its state and reuse its weights.
    keeps_state = keeps_weights = True

    def __init__(self, make: Callable[[], Implementation]) -> None:
        self._make = make
        self._child: Child | None = None

    def afresh(self) -> "Isolated":
        return Isolated(self._make)

    def prepare(self, problem: Problem) -> Prepared:
        if self._child is None or not self._child.close.alive:  # `close` is a weakref.finalize
            child = Child(_Server, os.environ)
            child.call("start", self._make)
            self._child = child
        return _IsolatedCase(self._child, problem)


class _IsolatedCase(Prepared):
    def __init__(self, child: Child, problem: Problem) -> None:
        self._child = child
        self.rules, self.form = child.call("prepare", problem)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._child.call("load", inputs, poison)

    def overwrite_start(self, name: str, values: Array) -> bool:
        return bool(self._child.call("overwrite_start", name, values))

    def run(self) -> float | None:
        return self.timed_run().device_s

    def timed_run(self) -> Reading:
        return cast(Reading, self._child.call("timed_run"))

    def evict_cache(self, nbytes: int) -> None:
        self._child.call("evict_cache", nbytes)

    def read(self) -> Observed:
        return cast(Observed, self._child.call("read"))


class _Server:
    """Runs in the child process. Methods that are not defined here go to the latest case."""

    _case: Prepared | None = None

    def start(self, make: Callable[[], Implementation]) -> None:
        self._implementation = make()

    def prepare(self, problem: Problem) -> tuple[Rules, str]:
        self._case = None  # frees its tensors first
        self._case = self._implementation.prepare(problem)
        return self._case.rules, self._case.form

    def __getattr__(self, method: str) -> object:
        return getattr(self._case, method)
