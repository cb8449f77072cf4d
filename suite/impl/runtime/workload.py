"""An operator bound to its tensors, after Arm NN's workloads."""

import contextlib
from collections.abc import Sequence

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from suite.backend.opencl import driver_errors
from suite.errors import InputError
from suite.impl.runtime.operator import Operator
from suite.impl.runtime.profiler import Profiler


class Workload:
    """Checks the tensors once, when it is made. `events` are those of the latest execution."""

    def __init__(
        self,
        operator: Operator,
        inputs: Sequence[DeviceArray],
        outputs: Sequence[DeviceArray],
        *,
        name: str | None = None,
        profiler: Profiler | None = None,
    ) -> None:
        self.name = name or type(operator).__name__
        self.events: list[cl.Event] = []
        given, wanted = (len(inputs), len(outputs)), (len(operator.inputs), len(operator.outputs))
        if given != wanted:
            raise InputError(
                f"workload {self.name} has {given[0]} inputs and {given[1]} outputs: "
                f"its operator takes {wanted[0]} and {wanted[1]}"
            )
        self._operator = operator
        self._tensors = (*inputs, *outputs)
        operator._check(self._tensors)
        self._profiler = profiler

    def execute(self, queue: cl.CommandQueue | None = None) -> cl.Event:
        """Enqueues the operator and returns its last event."""
        profiler = self._profiler or Profiler.active
        launches = self._operator.launches
        span: contextlib.AbstractContextManager[list[cl.Event]] = contextlib.nullcontext([])
        if profiler:
            span = profiler.event(self.name, launches)
        with driver_errors(f"workload {self.name}"), span as events:
            events += self._operator._enqueue(self._tensors, queue)
        self.events = events
        return events[-1]
