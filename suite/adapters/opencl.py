"""A plan of OpenCL launches, and its runs on guarded buffers. For `tuned` and for manifests."""

import abc
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from suite.adapters.guarded import GuardedBuffer
from suite.adapters.host import changed_inputs
from suite.adapters.interface import Checksums, Implementation, Observed, Prepared, Problem, Reading
from suite.adapters.layout import GUARD_BYTES, Layout, scratch_layouts
from suite.adapters.rules import rules_for
from suite.backend.interface import Backend, Times, Work
from suite.backend.launch import Launch, scratch_sizes
from suite.backend.opencl import driver_errors
from suite.backend.timer import eviction, head_start, timer_problem
from suite.errors import InputError, UnsupportedError
from suite.impl.runtime.design import ROUNDS_TOWARD_ZERO
from suite.reference.layer import Rules, Tensors
from suite.runs.device import DeviceInfo
from suite.runs.record import KernelSizes
from suite.sources import code_of
from suite.tensor.types import Array


@dataclass(frozen=True)
class Plan:
    launches: Sequence[Launch]
    layouts: Mapping[str, Layout]
    preparation: Sequence[Launch] = ()  # runs once after the inputs are loaded, and is not timed
    second_layouts: Mapping[str, Layout] | None = None  # for the second draw, if they differ
    arithmetics: tuple[str, ...] = ()  # those that the kernels declare

    @property
    def all_launches(self) -> list[Launch]:
        return [*self.preparation, *self.launches]

    def rules_on(self, device: DeviceInfo) -> Rules:
        return replace(rules_for(device, self.all_launches), arithmetics=self.arithmetics)

    def layouts_for(self, draw: int) -> Mapping[str, Layout]:
        return self.second_layouts if draw == 1 and self.second_layouts else self.layouts


def require_runnable(context: Backend, launch: Launch) -> None:
    """Refuses a user's launch that the device cannot make. Its work sizes are never changed."""
    if not context.info.rounds_to_nearest:
        raise UnsupportedError(ROUNDS_TOWARD_ZERO)
    if not context.info.has_int64 and re.search(r"\bu?long\d*\b", code_of(launch.source)):
        raise UnsupportedError(f"{launch.entry} uses 64-bit integers, which this device lacks")
    if misfit := context.misfit(launch):
        raise UnsupportedError(misfit)


class OpenCLCase(Prepared):
    def __init__(self, context: Backend, plan: Plan) -> None:
        self.context, self._plan, self.launches = context, plan, tuple(plan.launches)
        self.kernels = tuple(
            KernelSizes(launch.entry, launch.options, launch.global_size, launch.local_size)
            for launch in plan.launches
        )
        self.rules = plan.rules_on(context.info)
        self.is_remote = context.is_remote
        self.buffers: dict[str, GuardedBuffer] = {}
        self._inputs: Tensors = {}
        self._expected: Tensors = {}
        self._outputs: list[str] = []
        self._running_text = f"running {', '.join(launch.entry for launch in self.launches)}"
        images = [image for launch in self.launches for image in launch.images]
        self._image_buffer_names = {image.over.name for image in images}
        self._spin_work: Work | None = None
        self._eviction: Work | None = None
        scratch = scratch_layouts(scratch_sizes(plan.all_launches))
        layouts = {**plan.layouts, **scratch}
        for launch in plan.all_launches:
            for image in launch.images:
                if image.nbytes > (size := layouts[image.over.name].nbytes):
                    raise InputError(
                        f"{launch.entry}: an image of {image.nbytes:,} bytes "
                        f"lies over {image.over.name}, which has {size:,}"
                    )
        self._allocate(layouts)
        with driver_errors("writing the tensors"):
            # Scratch is filled only once: what a run leaves is there for the next, as in real use.
            for name in scratch:
                self.buffers[name].write(None)  # None writes guard bytes

    def begin_draw(self, number: int) -> None:
        layouts = self._plan.layouts_for(number)
        if any(self.buffers[name].layout is not layout for name, layout in layouts.items()):
            self._allocate(layouts)

    def _allocate(self, layouts: Mapping[str, Layout]) -> None:
        sizes = [layout.nbytes + 2 * GUARD_BYTES for layout in layouts.values()]
        self.context.require_room(*sizes)
        vars(self).pop("_work", None)  # deletes any `_work`, so that its old buffers are freed
        for name in layouts:
            self.buffers.pop(name, None)
        with driver_errors("allocating the tensors"):
            for name, layout in layouts.items():
                self.buffers[name] = GuardedBuffer(self.context, name, layout)
        with driver_errors("setting the kernels' arguments"):
            self._work = self._new_work()

    def _new_work(self) -> Work:
        memory_and_offset = {
            name: (buffer.memory, buffer.layout.offset // buffer.layout.info.dtype.itemsize)
            for name, buffer in self.buffers.items()
        }
        return self.context.work(self.launches, memory_and_offset, self._plan.preparation)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._inputs, self._outputs, self._expected = inputs, list(poison), {}
        with driver_errors("writing the tensors"):
            for name, tensor in {**inputs, **poison}.items():
                self.buffers[name].write(tensor)
        self.upload_s = sum(self.buffers[name].transfer_s for name in inputs)
        if self._plan.preparation or self._image_buffer_names:
            with driver_errors(f"running {self._plan.all_launches[0].entry}"):
                self._work.prepare()

    def overwrite_start(self, name: str, values: Array) -> bool:
        with driver_errors("writing the tensors"):
            self.buffers[name].overwrite_start(values)
            if name in self._image_buffer_names:
                self._work.prepare()  # an image is a copy of its buffer, which this renews
        return True

    def expect(self, outputs: Tensors) -> None:
        self._expected = outputs

    def run(self) -> None:
        with driver_errors(self._running_text):
            self._work.run()

    def timed_run(self) -> Reading:
        with driver_errors(self._running_text):
            return self._reading(self._work.timed_run())

    def ask_timed_run(self) -> Callable[[], Reading]:
        if not self.is_remote:
            return super().ask_timed_run()
        fetch = self._work.ask_timed_run()
        return lambda: self._reading(fetch())

    def _reading(self, times: Times) -> Reading:
        device_s = times.device_s  # from the start of the first launch to the end of the last
        if self._image_buffer_names and times.launches_s:
            # The suite copies images between the launches, and those copies must not count.
            device_s = sum(times.launches_s)
        return Reading(times.wall_s, device_s, times.launches_s)

    def read(self) -> Observed:
        observed = self._read(self.buffers)
        self.download_s = sum(self.buffers[name].transfer_s for name in observed.outputs)
        return observed

    def read_outputs(self) -> Observed:
        return self._read([name for name in self.buffers if name not in self._inputs])

    def outputs_match(self, checksums: Checksums) -> bool:
        outputs = [self.buffers[name] for name in self._outputs]
        if not all(buffer.layout.is_dense for buffer in outputs):
            return super().outputs_match(checksums)  # a buffer's checksum would include padding
        with driver_errors("reading the tensors"):
            written = [name for name in self.buffers if name not in self._inputs]
            fetches = [self.buffers[name].read_guards() for name in written]
            guard_faults = [fault for fetch in fetches for fault in fetch()]
            if guard_faults:
                return False
            return all(buffer.checksum() == checksums[buffer.name].crc for buffer in outputs)

    def _read(self, names: Collection[str]) -> Observed:
        outputs, faults = {}, []
        # A remote device sends only the bytes that differ from a guess.
        guesses = {**self._inputs, **self._expected}
        self._expected = {}  # the expected outputs serve as guesses only once
        tensor_names = [name for name in names if name in self._inputs or name in self._outputs]
        scratch_names = [name for name in names if name not in tensor_names]
        with driver_errors("reading the tensors"):
            # Each read returns a function that waits for its result.
            fetches = {name: self.buffers[name].read(guesses.get(name)) for name in tensor_names}
            guard_fetches = [self.buffers[name].read_guards() for name in scratch_names]
            for name in tensor_names:
                tensor, guard_faults = fetches.pop(name)()
                faults += guard_faults
                if name in self._inputs:
                    faults += changed_inputs(self._inputs, {name: tensor})
                else:
                    outputs[name] = tensor
                del tensor  # a large one must be gone before the next is read
            faults += [fault for fetch in guard_fetches for fault in fetch()]
        entries = dict.fromkeys(launch.entry for launch in self._plan.all_launches)
        return Observed(outputs, faults, tuple(entries))

    def timer_problem(self) -> str:
        return timer_problem(self.context)

    def keep_busy(self) -> bool:
        if self.context.info.kind != "gpu":
            return False
        with driver_errors("keeping the device busy"):
            self._spin_work = self._spin_work or head_start(self.context)
            self._spin_work.start()
        return True

    def evict_cache(self, nbytes: int) -> None:
        with driver_errors("evicting the cache"):
            self._eviction = self._eviction or eviction(self.context, nbytes)
            self._eviction.run()


class KernelImplementation(Implementation):
    """An implementation made of launches, which `export` can write down."""

    has_kernels = True
    context: Backend

    @abc.abstractmethod
    def plan(self, problem: Problem) -> Plan: ...

    def clock(self) -> float:
        return self.context.clock()
