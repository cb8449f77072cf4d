"""Runs the kernels of manifests."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.adapters.arithmetics import declared, held_to
from suite.adapters.interface import CHANGED_INPUT, Fault, Observed, Problem
from suite.adapters.manifest.planning import plan_launches, value_at
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.manifest.schema import Manifest, Values, at_key, listed
from suite.adapters.manifest.scope import Scope
from suite.adapters.manifest.support import require_values, undeclared
from suite.adapters.opencl import KernelImplementation, OpenCLCase, Plan, require_runnable
from suite.backend.arguments import checked
from suite.backend.interface import Backend, require_arguments
from suite.backend.launch import Launch, scratch_sizes
from suite.backend.opencl import driver_errors
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors


class ManifestKernels(KernelImplementation):
    def __init__(
        self, paths: Sequence[Path], context: Backend, *, checks_arguments: bool = True
    ) -> None:
        self._checks_arguments = checks_arguments
        self._manifests = [load_manifest(path) for path in paths]
        self.context = context
        self.layers: tuple[str, ...] = tuple(
            {manifest.table.layer: 0 for manifest in self._manifests}
        )

    def prepare(self, problem: Problem) -> OpenCLCase:
        plan = self.plan(problem)
        for launch in plan.all_launches:
            require_runnable(self.context, launch)
        if self._checks_arguments:
            launches, preparation = (
                [self._checked(launch) for launch in part]
                for part in (plan.launches, plan.preparation)
            )
            plan = replace(plan, launches=launches, preparation=preparation)
        return _ManifestCase(self.context, plan, self._manifest_for(problem).table.supports.values)

    def _checked(self, launch: Launch) -> Launch:
        if (parameters := self.context.parameters(launch)) is None:
            return launch
        require_arguments(launch, len(parameters))
        return checked(launch, parameters)

    def require_offered(self, problem: Problem) -> None:
        self._manifest_for(problem)

    def plan(self, problem: Problem) -> Plan:
        manifest = self._manifest_for(problem)
        with at_key(manifest.path.name):
            scope = Scope(manifest.table, problem, self.context.info)
            plan = _plan(manifest, scope)
            # The first plan shows which strides and offsets the kernel is passed. The second pads
            # those strides and shifts those offsets, so that a kernel that ignores them fails.
            if not problem.for_timing or not scope.is_aligned():
                plan = _plan(manifest, Scope(manifest.table, problem, self.context.info, scope))
        supports = manifest.table.supports
        require_values(supports.values, problem.call.inputs)
        if not plan.launches and not any(output.size for output in problem.outputs.values()):
            raise UnsupportedError("the case is empty and launches no kernel, so it shows nothing")
        own = declared(supports.computes_in, problem.layer.name)
        return replace(plan, arithmetics=held_to(own, problem))

    def _manifest_for(self, problem: Problem) -> Manifest:
        """The first manifest that declares the case's types and options."""
        reason = f"the manifest is for {', '.join(self.layers)}"
        for manifest in self._manifests:
            if manifest.table.layer == problem.layer.name:
                reason = next(undeclared(manifest.table, problem), "")
                if not reason:
                    return manifest
        raise UnsupportedError(reason)


def _plan(manifest: Manifest, scope: Scope) -> Plan:
    for condition in listed(manifest.table.supports.when):
        if not value_at("supports.when", condition, scope.values):
            raise UnsupportedError(f"supports.when: {condition}")
    launches = plan_launches(manifest.table, manifest.kernels, scope)
    preparation = plan_launches(manifest.table, manifest.preparation, scope) if launches else []
    return Plan(launches, scope.layouts(), preparation)


class _ManifestCase(OpenCLCase):
    """Checks that the timed kernels leave unchanged what the preparation wrote.

    Otherwise one run could do the work of the next.
    """

    def __init__(self, context: Backend, plan: Plan, limits: Values) -> None:
        super().__init__(context, plan)
        self._limits = limits
        self._prepared = sorted(
            scratch_sizes(plan.preparation).keys() & scratch_sizes(plan.launches)
        )
        self._checksums: dict[str, int] = {}

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        require_values(self._limits, inputs)
        super().load(inputs, poison)
        self._checksums = {name: self._checksum(name) for name in self._prepared}

    def read(self) -> Observed:
        observed = super().read()
        changed = [
            Fault(CHANGED_INPUT, f"{name}: a timed kernel changed what preparation left there")
            for name, checksum in self._checksums.items()
            if checksum != self._checksum(name)
        ]
        return Observed(observed.outputs, [*observed.faults, *changed])

    def _checksum(self, name: str) -> int:
        with driver_errors(f"reading {name}"):
            return self.buffers[name].checksum()
