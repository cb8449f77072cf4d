"""The life cycle that all operators share: validate, configure, and run, perhaps as a workload."""

import inspect
import operator
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeAlias

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from suite.backend.executor import Binding, Executor
from suite.backend.launch import Launch
from suite.backend.opencl import DeviceLike, LocalBackend, driver_errors
from suite.errors import InputError
from suite.impl.runtime.design import Design, fitted
from suite.impl.runtime.profiler import Profiler
from suite.impl.skeletons.product.dot_check import checked_target
from suite.tensor.info import Status, TensorInfo, require_like
from suite.tensor.packing import is_packed, stored_as

_P = ParamSpec("_P")  # the parameters of a function that makes a design
_Configure: TypeAlias = Callable[Concatenate["Operator", "BaseContext", _P], None]


class BaseContext(LocalBackend):
    """A device with the default launch parameters. The public `Context` can read a tuning too."""

    def __init__(self, device: DeviceLike = None) -> None:
        super().__init__(device)
        self.target = checked_target(self)


class _Binder:
    """Checks a run's device arrays, and gives their buffers by name. Written for speed."""

    def __init__(
        self, owner: str, inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo]
    ) -> None:
        self._owner, self._infos = owner, {**inputs, **outputs}
        # For each tensor: its name, stored shape, type and element size, and if it is an output.
        self._expected = [
            (name, stored.shape, stored.dtype, stored.dtype.itemsize, name in outputs)
            for name, stored in ((name, stored_as(info)) for name, info in self._infos.items())
        ]
        self.latest: list[weakref.ref[DeviceArray]] = []  # the arrays of the previous run

    def is_latest(self, tensors: Sequence[DeviceArray]) -> bool:
        """Whether these are the arrays of the previous run, which need no second check."""
        if not tensors or len(tensors) != len(self.latest):
            return False
        latest_arrays = map(operator.call, self.latest)  # calling a weak reference gives its array
        return all(map(operator.is_, tensors, latest_arrays))

    def bind(self, tensors: Sequence[DeviceArray]) -> dict[str, Binding]:
        if len(tensors) != len(self._expected):
            raise InputError(
                f"{self._owner} takes {len(self._expected)} tensors ({', '.join(self._infos)}), "
                f"and was given {len(tensors)}"
            )
        bindings: dict[str, Binding] = {}
        for tensor, (name, shape, dtype, itemsize, is_output) in zip(tensors, self._expected):  # noqa: B905
            if not isinstance(tensor, DeviceArray):
                raise InputError(f"{name} is a {type(tensor).__name__}: it must be on the device")
            if tensor.shape != shape or tensor.dtype != dtype:
                info = self._infos[name]
                packing = f", which is {info.dtype.name} packed into bytes on the device,"
                subject = name + packing if is_packed(info) else name  # of the error's sentence
                require_like(subject, tensor, stored_as(info))
            if tensor.offset % itemsize or (tensor.size and not tensor.flags.c_contiguous):
                raise InputError(f"{name} must be contiguous, and start at a whole element")
            if is_output:
                for other in tensors[: len(bindings)]:  # those before this one
                    if other.base_data == tensor.base_data and _overlap(other, tensor):
                        raise InputError(f"{name} overlaps another tensor: outputs may not")
            bindings[name] = tensor.base_data, tensor.offset // itemsize
        return bindings


def _overlap(a: DeviceArray, b: DeviceArray) -> bool:
    return bool(max(a.offset, b.offset) < min(a.offset + a.nbytes, b.offset + b.nbytes))


@dataclass
class _State:
    context: BaseContext
    design: Design
    binder: _Binder
    executor: Executor
    is_prepared: bool


class Operator:
    """An operator holds no tensors, so it can run on many of them, from any thread."""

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

    def _configure(self, context: BaseContext, design: Design) -> None:
        packing, launches = fitted(context, design, context.target)
        binder = _Binder(type(self).__name__, design.inputs, design.outputs)
        executor = Executor(context.queue.context, context.kernel, launches, preparation=packing)
        self._configured = _State(context, design, binder, executor, is_prepared=not design.weights)

    def _enqueue(
        self, tensors: Sequence[DeviceArray], queue: cl.CommandQueue | None
    ) -> list[cl.Event]:
        state = self._configured or self._state  # `_state` raises if there is no configuration
        if not state.is_prepared:
            names = ", ".join(state.design.weights)
            raise InputError(f"{type(self).__name__} has no {names} yet: call prepare first")
        binder, executor, pending = state.binder, state.executor, []
        with executor.lock:
            bindings = None if binder.is_latest(tensors) else binder.bind(tensors)
            for tensor in tensors:
                pending += tensor.events
            if bindings is None:  # the kernels still hold these tensors from the previous run
                return executor.enqueue(queue or state.context.queue, None, pending)
            binder.latest = []  # if a launch fails, the kernels may hold both old and new tensors
            events = executor.enqueue(queue or state.context.queue, bindings, pending)
            binder.latest = list(map(weakref.ref, tensors))
            return events


class OperatorWithWeights(Operator):
    def prepare(self, weights: DeviceArray, queue: cl.CommandQueue | None = None) -> cl.Event:
        """Copies the weights into the operator's own layout. Another call replaces them."""
        state = self._state
        bindings = _Binder(type(self).__name__, state.design.weights, {}).bind([weights])
        events = state.executor.prepare(queue or state.context.queue, bindings, [*weights.events])
        state.is_prepared = True
        return events[-1]


def methods_for(design: Callable[_P, Design]) -> tuple["staticmethod[_P, Status]", _Configure[_P]]:
    """An operator's `validate` and `configure`, which both take the arguments of `design`."""

    def validate(*arguments: _P.args, **options: _P.kwargs) -> Status:
        try:
            design(*arguments, **options)
        except InputError as error:
            return Status(str(error))
        return Status()

    def configure(
        self: Operator, context: BaseContext, *arguments: _P.args, **options: _P.kwargs
    ) -> None:
        self._configure(context, design(*arguments, **options))

    signature = inspect.signature(design)  # for help() and editors, which would show *arguments
    self_and_context = list(inspect.signature(configure).parameters.values())[:2]
    parameters = [*self_and_context, *signature.parameters.values()]
    vars(validate)["__signature__"] = signature.replace(return_annotation=Status)
    vars(configure)["__signature__"] = inspect.Signature(parameters, return_annotation=None)
    # The type check is waived because Concatenate cannot give `context` its name.
    return staticmethod(validate), configure  # type: ignore[return-value]


class Workload:
    """An operator bound to tensors, which it checks once. `events` are its latest execution's."""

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
