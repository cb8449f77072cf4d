"""Prepared cases whose tensors are NumPy arrays in this process."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from suite.adapters.interface import CHANGED_INPUT, Fault, Observed, Prepared, Problem
from suite.reference.layer import Tensors
from suite.tensor.types import Array, bits_of

# Gets a case's own input and output arrays once, and returns the function to time. That function
# fills the outputs and returns None, or returns outputs of its own.
Bind: TypeAlias = Callable[[Tensors, Tensors], Callable[[], Any]]


class HostCase(Prepared):
    def __init__(self, problem: Problem, bind: Bind, kept: Tensors | None = None) -> None:
        """`kept` holds input arrays of an earlier case, which this case uses again."""
        self._inputs, self._outputs = (
            {name: np.empty(info.shape, info.dtype) for name, info in tensors.items()}
            for tensors in (problem.call.inputs, problem.outputs)
        )
        self._inputs.update(kept or {})
        self._work = bind(self._inputs, self._outputs)
        self._loaded_inputs: Tensors = {}
        self._result: Any = None

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._loaded_inputs = inputs
        for name, array in {**self._inputs, **self._outputs}.items():
            array[...] = {**inputs, **poison}[name]

    def overwrite_start(self, name: str, values: Array) -> bool:
        self._inputs[name].flat[: values.size] = values
        return True

    def run(self) -> None:
        self._result = self._work()

    def read(self) -> Observed:
        faults = changed_inputs(self._loaded_inputs, self._inputs)
        if self._result is None:
            return Observed({name: array.copy() for name, array in self._outputs.items()}, faults)
        return Observed(dict(zip(self._outputs, map(_plain, self._result), strict=True)), faults)


def _plain(result: Any) -> Array:
    """The result as an array. Python objects in it are dropped, since they may not pickle."""
    array = np.array(result)
    return np.empty(array.shape, object) if array.dtype.hasobject else array


def changed_inputs(before: Tensors, after: Tensors) -> list[Fault]:
    """A fault for each tensor in `after` that no longer has the same shape and bits."""
    details = []
    for name, tensor in after.items():
        if tensor.shape != before[name].shape:
            details.append(f"{name}: {CHANGED_INPUT}'s shape to {tensor.shape}")
        elif changed := np.count_nonzero(bits_of(before[name]) != bits_of(tensor)):
            details.append(f"{name}: {CHANGED_INPUT}, {changed:,} elements")
    return [Fault(CHANGED_INPUT, detail) for detail in details]
