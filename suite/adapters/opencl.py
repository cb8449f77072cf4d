"""What all prepared OpenCL cases share: guarded tensors, and timing by events."""

import abc
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
import pyopencl as cl

from suite.adapters.guarded import GuardedBuffer
from suite.adapters.host import changed_input
from suite.adapters.interface import Observed, Prepared, Problem
from suite.adapters.layout import GUARD_BYTE, GUARD_BYTES, Layout, layout_of
from suite.impl.context import Context, driver_errors
from suite.impl.executor import Executor
from suite.impl.launch import Launch, scratch_sizes
from suite.impl.timer import busy_seconds_of, keep_busy, seconds_of, timer_problem
from suite.reference.layer import Rules, Tensors
from suite.runs.device import DeviceInfo
from suite.tensor.info import TensorInfo, info_of

_FLUSHING_OPTIONS = {
    "-cl-denorms-are-zero",
    "-cl-unsafe-math-optimizations",
    "-cl-fast-relaxed-math",
}


class OpenCLCase(Prepared):
    def __init__(
        self, context: Context, launches: Sequence[Launch], layouts: Mapping[str, Layout]
    ) -> None:
        self.context, self.launches = context, tuple(launches)
        self.rules = rules_for(context.info, launches)
        self.buffers: dict[str, GuardedBuffer] = {}
        self._inputs: Tensors = {}
        self._outputs: list[str] = []
        self._events: list[cl.Event] = []
        self.place(layouts)

    @abc.abstractmethod
    def enqueue(self) -> list[cl.Event]: ...

    def place(self, layouts: Mapping[str, Layout]) -> None:
        self.context.require_room(*(each.nbytes + 2 * GUARD_BYTES for each in layouts.values()))
        self.buffers.clear()
        with driver_errors("allocating the tensors"):
            for name, layout in layouts.items():
                self.buffers[name] = GuardedBuffer(self.context, name, layout)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._inputs, self._outputs = inputs, list(poison)
        with driver_errors("writing the tensors"):
            for name, tensor in {**inputs, **poison}.items():
                self.buffers[name].write(tensor)
        self.upload_s = sum(self.buffers[name].transfer_s for name in inputs)

    def load_blank(self, inputs: Tensors, outputs: Mapping[str, TensorInfo]) -> None:
        self.load(inputs, {})
        self._outputs = list(outputs)
        with driver_errors("writing the tensors"):
            for name in outputs:
                self.buffers[name].blank()

    def run(self) -> float | None:
        with driver_errors(f"running {', '.join(launch.entry for launch in self.launches)}"):
            self._events = self.enqueue()
            self._events[-1].wait()
        return seconds_of(self._events)

    def busy_seconds(self) -> float:
        """How long the latest run's kernels worked."""
        return busy_seconds_of(self._events)

    def read(self) -> Observed:
        observed = self._read(self.buffers, to_keep=self._outputs)
        self.download_s = sum(self.buffers[name].transfer_s for name in observed.outputs)
        return observed

    def read_outputs(self) -> Observed:
        """Cheaper than `read`: it leaves the inputs unchecked, and holds only until a run."""
        return self._read([name for name in self.buffers if name not in self._inputs], to_keep=())

    def _read(self, names: Iterable[str], to_keep: Container[str]) -> Observed:
        outputs, faults = {}, []
        with driver_errors("reading the tensors"):
            for name in names:
                tensor, touched = self.buffers[name].read(name in to_keep)
                faults += touched
                if name in self._inputs:
                    faults += changed_input(name, self._inputs[name], tensor)
                elif name in self._outputs:
                    outputs[name] = tensor
                del tensor  # a large one must be gone before the next is read
        return Observed(outputs, faults)

    def timer_problem(self) -> str:
        return timer_problem(self.context)

    def keep_busy(self) -> bool:
        if self.context.info.kind != "gpu":
            return False
        with driver_errors("keeping the device busy"):
            keep_busy(self.context)
        return True


class LaunchCase(OpenCLCase):
    """Bare launches, whose tensors and scratch buffers are all guarded."""

    def __init__(
        self, context: Context, launches: Sequence[Launch], layouts: Mapping[str, Layout]
    ) -> None:
        sizes = scratch_sizes(launches)
        scratch = {name: layout_of(TensorInfo((size,), "uint8")) for name, size in sizes.items()}
        super().__init__(context, launches, {**layouts, **scratch})
        with driver_errors("setting the kernels' arguments"):
            # Filled once: what a run leaves in the scratch is there for the next, as in real use.
            for name, size in sizes.items():
                self.buffers[name].write(np.full(size, GUARD_BYTE, np.uint8))
            buffers = {name: self.buffers[name].buffer for name in scratch}
            self._executor = Executor(context, launches, buffers)
        self._bindings = {name: (self.buffers[name].buffer, 0) for name in layouts}

    def enqueue(self) -> list[cl.Event]:
        return self._executor.enqueue(self.context.queue, self._bindings)


class KernelImplementation(abc.ABC):
    """An implementation made of launches, which `export` can write down."""

    context: Context

    @abc.abstractmethod
    def prepare(self, problem: Problem) -> OpenCLCase: ...

    @abc.abstractmethod
    def plan(self, problem: Problem, draw: int) -> tuple[Sequence[Launch], Mapping[str, Layout]]:
        """What a prepared case runs on its draw of this number."""


def tensor_infos(problem: Problem) -> dict[str, TensorInfo]:
    inputs = {name: info_of(problem.call.inputs[name]) for name in problem.layer.inputs}
    return {**inputs, **problem.outputs}


def rules_for(device: DeviceInfo, launches: Sequence[Launch] = ()) -> Rules:
    asked = any(_FLUSHING_OPTIONS.intersection(launch.options) for launch in launches)
    return Rules(
        quotient_ulps=6.5 if device.embedded_profile else 5.5,
        flushes_float32=asked or not device.keeps_subnormals,
        flushes_float16=device.embedded_profile,
    )
