"""Runs the kernels of manifests."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.adapters.interface import CHANGED_INPUT, Fault, Observed, Problem
from suite.adapters.manifest.planning import plan_of
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.manifest.schema import Manifest, Values, at_key
from suite.adapters.manifest.scope import Scope
from suite.adapters.manifest.support import require_values, undeclared
from suite.adapters.opencl import KernelImplementation, OpenCLCase, Plan, require_runnable
from suite.adapters.rules import declared, judged_arithmetics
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
        self.layers: set[str] = {manifest.table.layer for manifest in self._manifests}

    def takes(self, arrangement: str) -> bool:
        return True  # each manifest decides, with the rest of what it supports

    def prepare(self, problem: Problem) -> OpenCLCase:
        plan = self.plan(problem)
        for launch in plan.all_launches:
            require_runnable(self.context, launch)
        if self._checks_arguments:
            launches = list(map(self._checked, plan.launches))
            preparation = list(map(self._checked, plan.preparation))
            plan = replace(plan, launches=launches, preparation=preparation)
        return _ManifestCase(self.context, plan, self._manifest_for(problem).table.supports.values)

    def _checked(self, launch: Launch) -> Launch:
        """Checks the arguments against the kernel's parameters, if the driver reports those."""
        if (parameters := self.context.parameters(launch)) is None:
            return launch
        require_arguments(launch, len(parameters))
        return checked(launch, parameters)

    def require_offered(self, problem: Problem) -> None:
        self._manifest_for(problem)

    def plan(self, problem: Problem) -> Plan:
        manifest = self._manifest_for(problem)
        with at_key(manifest.path.name):
            dense = Scope(manifest.table, problem, self.context.info)
            plan = plan_of(manifest, dense)
            may_stay_dense = problem.for_timing and dense.is_aligned()
            if not may_stay_dense:
                # Planning noted which strides and offsets the manifest uses. Those are now padded
                # and shifted, so that a kernel that ignores them fails.
                padded = Scope(manifest.table, problem, self.context.info, first_pass=dense)
                plan = plan_of(manifest, padded)
        supports = manifest.table.supports
        require_values(supports.values, problem.call.inputs)
        if not plan.launches and not any(output.size for output in problem.outputs.values()):
            raise UnsupportedError("the case is empty and launches no kernel, so it shows nothing")
        arithmetics = declared(supports.computes_in, problem.layer.name)
        return replace(plan, arithmetics=judged_arithmetics(arithmetics, problem))

    def _manifest_for(self, problem: Problem) -> Manifest:
        reason = f"the manifest is for {', '.join(sorted(self.layers))}"
        for manifest in self._manifests:
            if manifest.table.layer == problem.layer.name:
                reason = next(undeclared(manifest.table, problem), "")
                if not reason:
                    return manifest
        raise UnsupportedError(reason)


class _ManifestCase(OpenCLCase):
    """Timed kernels may not change what the preparation wrote, or one run could help the next."""

    def __init__(self, context: Backend, plan: Plan, limits: Values) -> None:
        super().__init__(context, plan)
        self._limits = limits
        # The names of the scratch buffers that both the preparation and the timed kernels use.
        self._prepared = scratch_sizes(plan.preparation).keys() & scratch_sizes(plan.launches)
        self._checksums_at_load: dict[str, int] = {}

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        require_values(self._limits, inputs)
        super().load(inputs, poison)
        self._checksums_at_load = self._checksums()

    def read(self) -> Observed:
        observed, now = super().read(), self._checksums()
        for name, checksum in self._checksums_at_load.items():
            if checksum != now[name]:
                detail = f"{name}: a timed kernel changed what preparation left there"
                observed.faults.append(Fault(CHANGED_INPUT, detail))
        return observed

    def _checksums(self) -> dict[str, int]:
        with driver_errors("reading the scratch buffers"):
            return {name: self.buffers[name].checksum() for name in sorted(self._prepared)}
