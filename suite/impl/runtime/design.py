"""What a family provides for each of its layers, and how that becomes launches on a device."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from suite.backend.interface import Backend
from suite.backend.launch import Launch
from suite.errors import UnsupportedError
from suite.impl.tuning import Target
from suite.impl.tuning.entries import WorkClass, work_class
from suite.tensor.info import TensorInfo, require_like

ROUNDS_TOWARD_ZERO = "the layers round to nearest, and this device only rounds toward zero"


@dataclass(frozen=True)
class Design:
    """A layer with checked arguments: its tensors by name, and how to plan it for any device."""

    layer: str
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]  # the result comes first
    planner: Callable[[Target], list[Launch]]
    # The inputs that are given only once, and the launches that pack them into scratch buffers.
    weights: Mapping[str, TensorInfo] = field(default_factory=dict)
    packer: Callable[[Target], list[Launch]] = lambda target: []
    kernel: str = ""  # which of the layer's kernels runs, such as "depthwise": see `TunedLayer`

    def plan(self, target: Target) -> list[Launch]:
        return self.planner(target) if self._result.size else []

    def plan_preparation(self, target: Target) -> list[Launch]:
        return self.packer(target) if self._result.size else []

    @property
    def work(self) -> WorkClass:
        """The class of work, such as a large quantize, by which a tuning chooses settings."""
        tensors = [*self.inputs.values(), *self.weights.values(), *self.outputs.values()]
        product = self._result if self.weights else None  # only products are classed by their rows
        return work_class(self.layer, tensors, product, self.kernel)

    @property
    def _result(self) -> TensorInfo:
        return next(iter(self.outputs.values()))


def fitted(context: Backend, design: Design, target: Target) -> tuple[list[Launch], list[Launch]]:
    """The preparation and the launches, with the largest work-groups that the device can take."""
    if not context.info.has_int64:
        raise UnsupportedError("the kernels need 64-bit integers, which this device lacks")
    if not context.info.rounds_to_nearest:
        raise UnsupportedError(ROUNDS_TOWARD_ZERO)
    target = target.for_work(design.work)
    while True:
        preparation, launches = design.plan_preparation(target), design.plan(target)
        # Only a built kernel tells its work-group limit, which may be below the device's.
        first_misfit = next(filter(None, map(context.misfit, preparation + launches)), "")
        if not first_misfit:
            return preparation, launches
        largest = max(math.prod(launch.local_size or ()) for launch in preparation + launches)
        if largest == 1:
            raise UnsupportedError(first_misfit)
        target = replace(target, group_limit=largest // 2)


def inferred(name: str, given: TensorInfo | None, wanted: TensorInfo) -> TensorInfo:
    """`wanted`, the output that follows from the inputs. One that the caller gave must match it."""
    if given is not None:
        require_like(name, given, wanted)
    return wanted
