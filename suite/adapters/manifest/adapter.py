"""Runs the kernels of manifests."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from suite.adapters.interface import Problem
from suite.adapters.layout import Layout, layout_of
from suite.adapters.manifest.expressions import TensorFacts
from suite.adapters.manifest.planning import plan_launches, value_at
from suite.adapters.manifest.schema import Manifest, Values, at_key, listed, load_manifest
from suite.adapters.manifest.support import named_values, require_values, undeclared
from suite.adapters.opencl import (
    KernelImplementation,
    OpenCLCase,
    Plan,
    require_runnable,
    tensor_infos,
)
from suite.errors import UnsupportedError
from suite.impl.runtime.context import Context
from suite.impl.runtime.launch import Launch
from suite.reference.layer import Tensors
from suite.tensor.info import TensorInfo


class ManifestKernels(KernelImplementation):
    def __init__(self, paths: Sequence[Path], context: Context) -> None:
        self._manifests = {each.table.layer: each for each in map(load_manifest, paths)}
        self.context, self.layers = context, tuple(self._manifests)

    def prepare(self, problem: Problem) -> OpenCLCase:
        plan = self.plan(problem)
        for launch in plan.launches:
            require_runnable(self.context, launch)
        limits = self._manifests[problem.layer.name].table.supports.values
        return _ManifestCase(self.context, plan, limits)

    def require_offered(self, problem: Problem) -> None:
        if problem.layer.name not in self._manifests:
            raise UnsupportedError(f"the manifest is for {', '.join(self._manifests)}")
        for reason in undeclared(self._manifests[problem.layer.name].table.supports, problem):
            raise UnsupportedError(reason)

    def plan(self, problem: Problem) -> Plan:
        self.require_offered(problem)
        manifest = self._manifests[problem.layer.name]
        layouts = {name: layout_of(info) for name, info in tensor_infos(problem).items()}
        with at_key(manifest.path.name):
            launches, facts = self._plan(manifest, problem, layouts)
            # Planning shows which strides and offsets the kernel is told. Those get awkward.
            unit = manifest.table.supports.alignment
            strides = [layouts[n].strides[axis] for n in layouts for axis in facts[n]._taken()[0]]
            if not problem.for_timing or any(stride % unit for stride in strides):
                layouts = {
                    name: _awkward(layouts[name].info, facts[name], unit, number)
                    for number, name in enumerate(layouts)
                }
                launches, _ = self._plan(manifest, problem, layouts)
        require_values(manifest.table.supports.values, problem.call.inputs)
        if not launches and not any(each.size for each in problem.outputs.values()):
            raise UnsupportedError("the case is empty and launches no kernel, so it shows nothing")
        return Plan(launches, layouts)

    def _plan(
        self, manifest: Manifest, problem: Problem, layouts: Mapping[str, Layout]
    ) -> tuple[list[Launch], dict[str, TensorFacts]]:
        table, facts = manifest.table, {name: TensorFacts(each) for name, each in layouts.items()}
        values = named_values(manifest, problem, facts, self.context.info)
        for condition in listed(table.supports.when):
            if not value_at("supports.when", condition, values):
                raise UnsupportedError(f"supports.when: {condition}")
        return plan_launches(manifest, values), facts


class _ManifestCase(OpenCLCase):
    def __init__(self, context: Context, plan: Plan, limits: Values) -> None:
        super().__init__(context, plan)
        self._limits = limits

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        require_values(self._limits, inputs)
        super().load(inputs, poison)


def _awkward(info: TensorInfo, facts: TensorFacts, unit: int, number: int) -> Layout:
    """Each tensor gets another offset, so that a kernel that mixes them up shows."""
    axes, takes_offset = facts._taken()
    offset = (2 * number + 1) * max(unit, info.dtype.itemsize)
    return layout_of(info, offset * takes_offset, axes, unit)
