"""What all prepared OpenCL cases share: guarded tensors, and timing by events."""

import abc
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from suite.adapters.guarded import GuardedBuffer
from suite.adapters.host import changed_input
from suite.adapters.interface import Implementation, Observed, Prepared, Problem, Reading
from suite.adapters.layout import GUARD_BYTE, GUARD_BYTES, Layout, layout_of
from suite.adapters.rules import rules_for
from suite.errors import InputError, UnsupportedError
from suite.impl.runtime.context import Context, driver_errors
from suite.impl.runtime.executor import Binding, Executor
from suite.impl.runtime.launch import Launch, scratch_sizes
from suite.impl.runtime.operator import ROUNDS_TOWARD_ZERO
from suite.impl.runtime.timer import keep_busy, seconds_of, timer_problem
from suite.reference.layer import Tensors
from suite.runs.record import KernelSizes
from suite.sources import code_of
from suite.tensor.info import TensorInfo, info_of


@dataclass(frozen=True)
class Plan:
    """What runs for one case, and where its tensors lie."""

    launches: Sequence[Launch]
    layouts: Mapping[str, Layout]
    preparation: Sequence[Launch] = ()  # runs once after the inputs are loaded, and is not timed
    second_layouts: Mapping[str, Layout] | None = None  # for the second draw, if they differ

    @property
    def all_launches(self) -> list[Launch]:
        return [*self.preparation, *self.launches]

    def layouts_for(self, draw: int) -> Mapping[str, Layout]:
        return self.second_layouts if draw == 1 and self.second_layouts else self.layouts


class OpenCLCase(Prepared):
    """Launches whose tensors and scratch buffers are all guarded."""

    def __init__(self, context: Context, plan: Plan) -> None:
        self.context, self._plan, self.launches = context, plan, tuple(plan.launches)
        self.kernels = tuple(
            KernelSizes(each.entry, each.options, each.global_size, each.local_size)
            for each in plan.launches
        )
        self.rules = rules_for(context.info, plan.all_launches)
        self.buffers: dict[str, GuardedBuffer] = {}
        self._inputs: Tensors = {}
        self._outputs: list[str] = []
        self._events: list[cl.Event] = []
        sizes = scratch_sizes(plan.all_launches)
        scratch = {name: layout_of(TensorInfo((size,), "uint8")) for name, size in sizes.items()}
        _require_images_inside(plan, {**plan.layouts, **scratch})
        self._place({**plan.layouts, **scratch})
        with driver_errors("setting the kernels' arguments"):
            # Filled once: what a run leaves in the scratch is there for the next, as in real use.
            for name, size in sizes.items():
                self.buffers[name].write(np.full(size, GUARD_BYTE, np.uint8))
            buffers = {name: self.buffers[name].buffer for name in scratch}
            self._executor = Executor(context, plan.launches, buffers, plan.preparation)

    def begin_draw(self, number: int) -> None:
        layouts = self._plan.layouts_for(number)
        if any(self.buffers[name].layout is not layout for name, layout in layouts.items()):
            self._place(layouts)

    def _place(self, layouts: Mapping[str, Layout]) -> None:
        self.context.require_room(*(each.nbytes + 2 * GUARD_BYTES for each in layouts.values()))
        for name in layouts:
            self.buffers.pop(name, None)  # frees the old ones first
        with driver_errors("allocating the tensors"):
            for name, layout in layouts.items():
                self.buffers[name] = GuardedBuffer(self.context, name, layout)
        self._is_bound = False

    def _bindings(self) -> dict[str, Binding]:
        return {
            name: (each.buffer, each.layout.offset // each.layout.info.dtype.itemsize)
            for name, each in self.buffers.items()
        }

    def enqueue(self) -> list[cl.Event]:
        bindings, self._is_bound = None if self._is_bound else self._bindings(), True
        return self._executor.enqueue(self.context.queue, bindings)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._inputs, self._outputs = inputs, list(poison)
        with driver_errors("writing the tensors"):
            for name, tensor in {**inputs, **poison}.items():
                self.buffers[name].write(tensor)
        self.upload_s = sum(self.buffers[name].transfer_s for name in inputs)
        if self._plan.preparation or any(each.images for each in self.launches):
            with driver_errors(f"running {self._plan.all_launches[0].entry}"):
                self._executor.prepare(self.context.queue, self._bindings(), ())[-1].wait()

    def run(self) -> float | None:
        with driver_errors(f"running {', '.join(launch.entry for launch in self.launches)}"):
            self._events = self.enqueue()
            self._events[-1].wait()
        return seconds_of(self._events)

    def timed_run(self) -> Reading:
        reading = super().timed_run()
        return reading._replace(launches_s=tuple(seconds_of([each]) or 0 for each in self._events))

    def read(self) -> Observed:
        observed = self._read(self.buffers)
        self.download_s = sum(self.buffers[name].transfer_s for name in observed.outputs)
        return observed

    def read_outputs(self) -> Observed:
        return self._read([name for name in self.buffers if name not in self._inputs])

    def _read(self, names: Iterable[str]) -> Observed:
        outputs, faults = {}, []
        with driver_errors("reading the tensors"):
            for name in names:
                tensor, touched = self.buffers[name].read()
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


def _require_images_inside(plan: Plan, layouts: Mapping[str, Layout]) -> None:
    for launch in plan.all_launches:
        for image in launch.images:
            if image.nbytes > (size := layouts[image.over.name].nbytes):
                raise InputError(
                    f"{launch.entry}: an image of {image.nbytes:,} bytes "
                    f"lies over {image.over.name}, which has {size:,}"
                )


class KernelImplementation(Implementation):
    """An implementation made of launches, which `export` can write down."""

    has_kernels = True
    context: Context

    @abc.abstractmethod
    def plan(self, problem: Problem) -> Plan: ...


def require_runnable(context: Context, launch: Launch) -> None:
    """For a user's kernel, whose work sizes the suite may not change."""
    if not context.info.rounds_to_nearest:
        raise UnsupportedError(ROUNDS_TOWARD_ZERO)
    if not context.info.has_int64 and re.search(r"\bu?long\d*\b", code_of(launch.source)):
        raise UnsupportedError(f"{launch.entry} uses 64-bit integers, which this device lacks")
    if misfit := context.misfit(launch):
        raise UnsupportedError(misfit)


def tensor_infos(problem: Problem) -> dict[str, TensorInfo]:
    inputs = {name: info_of(problem.call.inputs[name]) for name in problem.layer.inputs}
    return {**inputs, **problem.outputs}
