"""The life cycle that all operators share: validate, configure, run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from suite.backend.executor import Executor
from suite.backend.interface import Backend
from suite.backend.launch import Launch
from suite.errors import InputError, UnsupportedError
from suite.impl.runtime.binding import Signature
from suite.impl.runtime.context import Context
from suite.impl.tuning import Target
from suite.impl.tuning.entries import WorkClass, work_class
from suite.tensor.info import Status, TensorInfo, require_like

ROUNDS_TOWARD_ZERO = "the layers round to nearest, and this device only rounds toward zero"


@dataclass(frozen=True)
class Design:
    """A checked configuration: its tensors by name, and how to plan it for any device."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    plan: Callable[[Target], list[Launch]]
    # Inputs that are given once, and the launches that copy them into the operator's scratch.
    prepared: Mapping[str, TensorInfo] = field(default_factory=dict)
    plan_preparation: Callable[[Target], list[Launch]] = lambda target: []
    layer: str = field(kw_only=True)
    arithmetic: str = field(default="", kw_only=True)  # where the layer leaves a choice

    @property
    def work(self) -> WorkClass:
        tensors = [*self.inputs.values(), *self.outputs.values()]
        return work_class(self.layer, tensors, [*self.prepared.values()], self.arithmetic)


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
        if not (misfit := next(filter(None, map(context.misfit, preparation + launches)), "")):
            return preparation, launches
        if (group := max(math.prod(each.local_size or ()) for each in preparation + launches)) == 1:
            raise UnsupportedError(misfit)
        target = replace(target, group_limit=group // 2)


def status_of(design: Callable[..., Design], *arguments: object) -> Status:
    try:
        design(*arguments)
    except InputError as error:
        return Status(str(error))
    return Status()


def inferred(name: str, given: TensorInfo | None, wanted: TensorInfo) -> TensorInfo:
    if given is not None:
        require_like(name, given, wanted)
    return wanted


@dataclass
class _State:
    context: Context
    design: Design
    signature: Signature
    executor: Executor
    is_prepared: bool


class Operator:
    """Holds no tensors, so one serves many, from any thread."""

    _configured: _State | None = None

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(self._state.design.inputs.values())

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """What `run` writes, the inferred outputs too."""
        return tuple(self._state.design.outputs.values())

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self._state.executor.launches

    def run(self, *tensors: DeviceArray, queue: cl.CommandQueue | None = None) -> cl.Event:
        """Enqueues the work on the inputs, then the outputs, and returns without waiting."""
        return self._enqueue(tensors, queue)[-1]

    @property
    def _state(self) -> _State:
        if self._configured is None:
            raise InputError(f"{type(self).__name__} is not configured: call configure first")
        return self._configured

    def _configure(self, context: Context, design: Design) -> None:
        preparation, launches = fitted(context, design, context.target)
        signature = Signature(type(self).__name__, design.inputs, design.outputs)
        executor = Executor(
            context.queue.context, context.kernel, launches, preparation=preparation
        )
        self._configured = _State(context, design, signature, executor, not design.prepared)

    def _prepare(self, tensors: Sequence[DeviceArray], queue: cl.CommandQueue | None) -> cl.Event:
        state = self._state
        bindings = Signature(type(self).__name__, state.design.prepared, {}).bind(tensors)
        pending = [event for tensor in tensors for event in tensor.events]
        events = state.executor.prepare(queue or state.context.queue, bindings, pending)
        state.is_prepared = True
        return events[-1]

    def _check(self, tensors: Sequence[DeviceArray]) -> None:
        self._state.signature.bind(tensors)

    def _enqueue(
        self, tensors: Sequence[DeviceArray], queue: cl.CommandQueue | None
    ) -> list[cl.Event]:
        state = self._configured or self._state
        if not state.is_prepared:
            names = ", ".join(state.design.prepared)
            raise InputError(f"{type(self).__name__} has no {names} yet: call prepare first")
        signature, executor, pending = state.signature, state.executor, []
        with executor.lock:
            bindings = None if signature.is_latest(tensors) else signature.bind(tensors)
            for tensor in tensors:
                pending += tensor.events
            if bindings is None:
                return executor.enqueue(queue or state.context.queue, None, pending)
            # Forgotten first: a failed launch may leave the kernels with some of each.
            signature.remember(())
            events = executor.enqueue(queue or state.context.queue, bindings, pending)
            signature.remember(tensors)
            return events


class OperatorWithWeights(Operator):
    def prepare(self, weights: DeviceArray, queue: cl.CommandQueue | None = None) -> cl.Event:
        """Copies the weights into the operator's own layout. Another call replaces them."""
        return self._prepare([weights], queue)
