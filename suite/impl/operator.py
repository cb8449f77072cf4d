"""The life cycle that all operators share: validate, configure, run."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from suite.errors import InputError
from suite.impl.context import Context
from suite.impl.executor import Binding, Executor
from suite.impl.launch import Launch
from suite.impl.tuning import Tuning
from suite.tensor.info import Status, TensorInfo, require_like


@dataclass(frozen=True)
class Design:
    """A checked configuration: its tensors by name, and how to plan it for any device."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    plan: Callable[[Tuning], list[Launch]]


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


class Operator:
    """Holds no tensors, so one serves many, from any thread."""

    _configured: tuple[Context, Design, Executor] | None = None

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(self._state[1].inputs.values())

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """What `run` writes, the inferred outputs too."""
        return tuple(self._state[1].outputs.values())

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self._state[2].launches

    def run(self, *tensors: DeviceArray, queue: cl.CommandQueue | None = None) -> cl.Event:
        """Enqueues the work on the inputs, then the outputs, and returns without waiting."""
        return self._enqueue(self._bind(tensors), tensors, queue)[-1]

    @property
    def _state(self) -> tuple[Context, Design, Executor]:
        if self._configured is None:
            raise InputError(f"{type(self).__name__} is not configured: call configure first")
        return self._configured

    def _configure(self, context: Context, design: Design) -> None:
        tuning = context.tuning
        launches = design.plan(tuning)
        # Only a built kernel tells its work-group limit, which may be below the device's.
        while any(context.group_limit(context.kernel(each)) < tuning.group for each in launches):
            tuning = replace(tuning, group=tuning.group // 2)
            launches = design.plan(tuning)
        self._configured = context, design, Executor(context, launches)

    def _bind(self, tensors: Sequence[DeviceArray]) -> dict[str, Binding]:
        design = self._state[1]
        infos = {**design.inputs, **design.outputs}
        if len(tensors) != len(infos):
            raise InputError(
                f"{type(self).__name__} takes {len(infos)} tensors ({', '.join(infos)}), "
                f"and was given {len(tensors)}"
            )
        bindings = {}
        for (name, info), tensor in zip(infos.items(), tensors, strict=True):
            if not isinstance(tensor, DeviceArray):
                raise InputError(f"{name} is a {type(tensor).__name__}: it must be on the device")
            require_like(name, tensor, info)
            offset, ragged = divmod(tensor.offset, info.dtype.itemsize)
            if ragged or (tensor.size and not tensor.flags.c_contiguous):
                raise InputError(f"{name} must be contiguous, and start at a whole element")
            bindings[name] = Binding(tensor.base_data, offset)
        for (_, a), (index, b) in itertools.combinations(enumerate(tensors), 2):
            if index >= len(design.inputs) and _overlap(a, b):
                raise InputError(f"{list(infos)[index]} overlaps another tensor: outputs may not")
        return bindings

    def _enqueue(
        self,
        bindings: Mapping[str, Binding],
        tensors: Sequence[DeviceArray],
        queue: cl.CommandQueue | None,
    ) -> list[cl.Event]:
        context, _, executor = self._state
        pending = [event for tensor in tensors for event in tensor.events]
        return executor.enqueue(queue or context.queue, bindings, pending)


def _overlap(a: DeviceArray, b: DeviceArray) -> bool:
    start, end = max(a.offset, b.offset), min(a.offset + a.nbytes, b.offset + b.nbytes)
    return start < end and a.base_data == b.base_data
