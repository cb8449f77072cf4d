"""Our own kernels, through the operator and the workload as a user would run them."""

import copy
from collections.abc import Collection, Mapping, Sequence

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from suite.adapters.interface import Problem
from suite.adapters.layout import Layout, layout_of
from suite.adapters.opencl import KernelImplementation, OpenCLCase, tensor_infos
from suite.errors import UnsupportedError
from suite.impl.calls import DESIGNS, configured
from suite.impl.context import Context, driver_errors
from suite.impl.launch import Launch
from suite.impl.operator import Operator
from suite.impl.workload import Workload
from suite.reference.layer import Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.packing import stored_as


class Tuned(KernelImplementation):
    def __init__(self, context: Context, options: Collection[str] = ()) -> None:
        self.context = copy.copy(context)  # shares the queue and the built programs
        self.context.tuning = context.tuning_with(options)

    def prepare(self, problem: Problem) -> OpenCLCase:
        return _TunedCase(self.context, self._operator(problem), problem)

    def plan(self, problem: Problem, draw: int) -> tuple[Sequence[Launch], Mapping[str, Layout]]:
        executor = self._operator(problem)._state.executor
        return (*executor.preparation, *executor.launches), _layouts(tensor_infos(problem), draw)

    def _operator(self, problem: Problem) -> Operator:
        if problem.layer.name not in DESIGNS:
            raise UnsupportedError(f"there is no tuned {problem.layer.name}")
        design = DESIGNS[problem.layer.name](**problem.call.inputs, **problem.call.parameters)
        return configured(self.context, design)


def _layouts(infos: Mapping[str, TensorInfo], draw: int) -> dict[str, Layout]:
    """The second run gets other tensors, each a few elements off any alignment.

    That takes the kernels' other path, and shows that the operator holds on to nothing.
    """
    return {
        name: layout_of(info, info.dtype.itemsize * (2 * number + 1) * (draw == 1))
        for number, (name, info) in enumerate(infos.items())
    }


class _TunedCase(OpenCLCase):
    def __init__(self, context: Context, operator: Operator, problem: Problem) -> None:
        self._operator, self._name = operator, problem.layer.name
        self._infos, self._draw = tensor_infos(problem), 0
        super().__init__(context, operator.launches, _layouts(self._infos, 0))

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        layouts = _layouts(self._infos, self._draw)
        if any(layouts[name].offset != each.layout.offset for name, each in self.buffers.items()):
            del self._workload  # frees the old tensors first
            self.place(layouts)
        self._draw += 1
        super().load(inputs, poison)
        design = self._operator._state.design
        sources, targets, once = (
            [self._array(name) for name in names]
            for names in (design.inputs, design.outputs, design.prepared)
        )
        if once:
            with driver_errors(f"preparing {self._name}"):
                self._operator._prepare(once, None).wait()
        self._workload: Workload = Workload(self._operator, sources, targets, name=self._name)

    def enqueue(self) -> list[cl.Event]:
        self._workload.execute()
        return self._workload.events

    def _array(self, name: str) -> DeviceArray:
        guarded, info = self.buffers[name], stored_as(self._infos[name])
        place = {"data": guarded.buffer, "offset": guarded.layout.offset}
        return DeviceArray(self.context.queue, info.shape, info.dtype, **place)  # type: ignore[arg-type]
