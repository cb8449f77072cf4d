"""Our own kernels, through the operator and the workload as a user would run them."""

import copy
from collections.abc import Collection

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from suite.adapters.interface import Problem
from suite.adapters.layout import layout_of
from suite.adapters.opencl import OpenCLCase, tensor_infos
from suite.errors import UnsupportedError
from suite.impl.calls import DESIGNS, configured
from suite.impl.context import Context
from suite.impl.tuning import tuning_for
from suite.impl.workload import Workload
from suite.reference.layer import Tensors


class Tuned:
    def __init__(self, context: Context, options: Collection[str] = ()) -> None:
        shape = True if "cpu-shape" in options else False if "gpu-shape" in options else None
        self.context = copy.copy(context)  # shares the queue and the built programs
        self.context.tuning = tuning_for(
            context.info, cpu_shape=shape, soft_divide="soft-divide" in options
        )

    def prepare(self, problem: Problem) -> OpenCLCase:
        if problem.layer.name not in DESIGNS:
            raise UnsupportedError(f"there is no tuned {problem.layer.name}")
        return _TunedCase(self.context, problem)


class _TunedCase(OpenCLCase):
    def __init__(self, context: Context, problem: Problem) -> None:
        self._name, self._infos, self._loads = problem.layer.name, tensor_infos(problem), 0
        inputs = {name: self._infos[name] for name in problem.layer.inputs}
        design = DESIGNS[self._name](**inputs, **problem.call.parameters)
        self._operator = configured(context, design)
        layouts = {name: layout_of(info) for name, info in self._infos.items()}
        super().__init__(context, self._operator.launches, layouts)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        if self._loads == 1:
            # The second run gets other tensors, one element off any alignment: that takes the
            # kernels' other path, and shows that the operator holds on to nothing.
            del self._workload
            infos = self._infos.items()
            self.place({name: layout_of(info, info.dtype.itemsize) for name, info in infos})
        self._loads += 1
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
