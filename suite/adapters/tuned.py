"""Our own kernels: the launches that their operators make, on guarded buffers."""

from collections.abc import Collection, Sequence

from suite.adapters.interface import Problem
from suite.adapters.layout import layout_of
from suite.adapters.opencl import KernelImplementation, OpenCLCase, Plan
from suite.backend.interface import Backend
from suite.errors import UnsupportedError
from suite.impl.catalog import DESIGNS
from suite.impl.runtime.design import fitted
from suite.impl.skeletons.product.dot_check import checked_target
from suite.impl.tuning.entries import Entry
from suite.reference.layer import BATCHED_WEIGHTS


class Tuned(KernelImplementation):
    def __init__(
        self, context: Backend, options: Collection[str] = (), tuning: Sequence[Entry] = ()
    ) -> None:
        self.context, self.target = context, checked_target(context, options, tuning)

    def takes(self, arrangement: str) -> bool:
        return arrangement == BATCHED_WEIGHTS

    def prepare(self, problem: Problem) -> OpenCLCase:
        return OpenCLCase(self.context, self.plan(problem))

    def plan(self, problem: Problem) -> Plan:
        if problem.layer.name not in DESIGNS:
            raise UnsupportedError(f"there is no tuned {problem.layer.name}")
        design = DESIGNS[problem.layer.name](**problem.call.inputs, **problem.call.parameters)
        preparation, launches = fitted(self.context, design, self.target)
        # In the second draw, tensors start 1, 3, 5, ... elements late, to test the slow paths.
        misaligned = {
            name: layout_of(info, info.dtype.itemsize * (2 * number + 1))
            for number, (name, info) in enumerate(problem.tensors.items())
        }
        aligned = {name: layout_of(info) for name, info in problem.tensors.items()}
        return Plan(launches, aligned, preparation, misaligned)
