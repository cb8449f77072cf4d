"""An operator bound to its tensors, after Arm NN's workloads."""

import time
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
        if len(inputs) != len(operator.inputs) or len(outputs) != len(operator.outputs):
            raise InputError(
                f"workload {self.name} has {len(inputs)} inputs and {len(outputs)} outputs: "
                f"its operator takes {len(operator.inputs)} and {len(operator.outputs)}"
            )
        self._operator, self._tensors, self._profiler = operator, (*inputs, *outputs), profiler
        operator._state.binder.bind(self._tensors)  # checks them

    def execute(self, queue: cl.CommandQueue | None = None) -> cl.Event:
        """Enqueues the operator and returns its last event."""
        started = time.perf_counter()
        with driver_errors(f"workload {self.name}"):
            self.events = events = self._operator._enqueue(self._tensors, queue)
        if profiler := self._profiler or Profiler.active:
            profiler.record(self.name, started, self._operator.launches, events)
        return events[-1]
