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
from suite.impl.context import Context
from suite.impl.launch import Launch
from suite.impl.operator import Operator
from suite.impl.tuning import tuning_for
from suite.impl.workload import Workload
from suite.reference.layer import Tensors
from suite.tensor.info import TensorInfo


class Tuned(KernelImplementation):
    def __init__(self, context: Context, options: Collection[str] = ()) -> None:
        self.context = copy.copy(context)  # shares the queue and the built programs
        self.context.tuning = tuning_for(context.info, options)

    def prepare(self, problem: Problem) -> OpenCLCase:
        return _TunedCase(self.context, self._operator(problem), problem)

    def plan(self, problem: Problem, draw: int) -> tuple[Sequence[Launch], Mapping[str, Layout]]:
        return self._operator(problem).launches, _layouts(tensor_infos(problem), draw)

    def _operator(self, problem: Problem) -> Operator:
        if problem.layer.name not in DESIGNS:
            raise UnsupportedError(f"there is no tuned {problem.layer.name}")
        design = DESIGNS[problem.layer.name](**problem.call.inputs, **problem.call.parameters)
        return configured(self.context, design)


def _layouts(infos: Mapping[str, TensorInfo], draw: int) -> dict[str, Layout]:
    """The second run gets other tensors, one element off any alignment.

    That takes the kernels' other path, and shows that the operator holds on to nothing.
    """
    return {
        name: layout_of(info, info.dtype.itemsize * (draw == 1)) for name, info in infos.items()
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
        sources, targets = ([self._array(name) for name in names] for names in (inputs, poison))
        self._workload: Workload = Workload(self._operator, sources, targets, name=self._name)

    def enqueue(self) -> list[cl.Event]:
        self._workload.execute()
        return self._workload.events

    def _array(self, name: str) -> DeviceArray:
        guarded, info = self.buffers[name], self._infos[name]
        place = {"data": guarded.buffer, "offset": guarded.layout.offset}
        return DeviceArray(self.context.queue, info.shape, info.dtype, **place)  # type: ignore[arg-type]
