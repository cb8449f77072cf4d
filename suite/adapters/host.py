"""Prepared cases whose tensors are NumPy arrays in this process."""

from collections.abc import Callable
from typing import Any

import numpy as np

from suite.adapters.interface import CHANGED_INPUT, Fault, Observed, Prepared, Problem
from suite.reference.layer import Tensors
from suite.tensor.types import Array, bits_of


class HostCase(Prepared):
    """`bind` gets the case's own arrays once, and returns the work.

    The work fills the preallocated outputs and returns None, or returns outputs of its own.
    """

    def __init__(
        self,
        problem: Problem,
        bind: Callable[[Tensors, Tensors], Callable[[], Any]],
        kept: Tensors | None = None,
    ) -> None:
        """`kept` holds input arrays of an earlier case, which this one uses again."""
        self._inputs, self._outputs = (
            {name: np.empty(info.shape, info.dtype) for name, info in tensors.items()}
            for tensors in (problem.call.inputs, problem.outputs)
        )
        self._inputs.update(kept or {})
        self._work = bind(self._inputs, self._outputs)
        self._originals: Tensors = {}
        self._result: Any = None

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._originals = inputs
        for name, own in {**self._inputs, **self._outputs}.items():
            own[...] = {**inputs, **poison}[name]

    def overwrite_start(self, name: str, values: Array) -> bool:
        self._inputs[name].flat[: values.size] = values
        return True

    def run(self) -> float | None:
        self._result = self._work()
        return None

    def read(self) -> Observed:
        faults = [
            fault
            for name, own in self._inputs.items()
            for fault in changed_input(name, self._originals[name], own)
        ]
        if self._result is None:
            return Observed({name: own.copy() for name, own in self._outputs.items()}, faults)
        return Observed(dict(zip(self._outputs, map(_plain, self._result), strict=True)), faults)


def _plain(result: Any) -> Array:
    """The result as an array. Python objects in it are dropped, since they may not pickle."""
    array = np.array(result)
    return np.empty(array.shape, object) if array.dtype.hasobject else array


def changed_input(name: str, before: Array, after: Array) -> list[Fault]:
    if before.shape != after.shape:
        return [Fault(CHANGED_INPUT, f"{name}: {CHANGED_INPUT}'s shape to {after.shape}")]
    if changed := np.count_nonzero(bits_of(before) != bits_of(after)):
        return [Fault(CHANGED_INPUT, f"{name}: {CHANGED_INPUT}, {changed:,} elements")]
    return []
