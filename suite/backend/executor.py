"""Runs a list of launches, whoever planned them."""

import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from suite.backend.arguments import described
from suite.backend.images import ImageCopy, LaunchOrCopy, with_image_copies
from suite.backend.interface import require_arguments
from suite.backend.launch import (
    Argument,
    Constant,
    Image,
    Launch,
    Local,
    Offset,
    Scratch,
    Tensor,
    Value,
    scratch_sizes,
)
from suite.devices.platforms import require_unforked
from suite.errors import InputError

_pack_ulong = struct.Struct("=Q").pack
_MISFITS = (cl.status_code.INVALID_ARG_SIZE, cl.status_code.INVALID_ARG_VALUE)


# A buffer (or shared virtual memory, or None for an empty tensor) and an offset in elements.
Binding: TypeAlias = tuple[Any, int]


@dataclass(frozen=True)
class _Step:
    """A kernel, and which of its arguments take each tensor's buffer and offset."""

    launch: Launch
    kernel: cl.Kernel
    tensors: list[tuple[int, str]]
    offsets: list[tuple[int, str]]
    offsets_set: dict[int, int]  # the offsets last set, so that unchanged ones are skipped

    def bind(self, bindings: Mapping[str, Binding]) -> None:
        for index, name in self.tensors:
            buffer, _ = bindings[name]
            self.kernel.set_arg(index, buffer)
        for index, name in self.offsets:
            _, offset = bindings[name]
            if self.offsets_set.get(index) != offset:
                self.kernel.set_arg(index, _pack_ulong(offset))
                self.offsets_set[index] = offset


class Executor:
    """Builds the kernels, and sets all arguments but the tensors, once. Safe from any thread."""

    def __init__(
        self,
        context: cl.Context,
        new_kernel: Callable[[Launch], cl.Kernel],
        launches: Sequence[Launch],
        scratch: Mapping[str, cl.Buffer] | None = None,
        preparation: Sequence[Launch] = (),
    ) -> None:
        """`preparation` fills scratch buffers that the launches only read."""
        self.launches, self.preparation = tuple(launches), tuple(preparation)
        self._context, self._new_kernel = context, new_kernel
        self._scratch = {
            name: scratch[name]
            if scratch and name in scratch
            else cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes)
            for name, nbytes in scratch_sizes([*preparation, *launches]).items()
        }
        self._constants: list[cl.Buffer] = []  # a kernel does not keep its arguments alive
        images = {image for launch in (*preparation, *launches) for image in launch.images}
        self._images = {image: _allocated(context, image) for image in images}
        self._bindings: Mapping[str, Binding] = {}
        self._preparing_steps, self._steps = (
            [self._step_for(step) for step in steps]
            for steps in with_image_copies(preparation, launches)
        )
        self.lock = threading.RLock()
        self._scratch_user: tuple[cl.CommandQueue, cl.Event] | None = None

    def bind(self, bindings: Mapping[str, Binding]) -> None:
        """Sets the tensors for the runs that are enqueued without bindings."""
        self._bindings = bindings
        for step in self._steps:
            if isinstance(step, _Step):
                step.bind(bindings)

    def enqueue(
        self,
        queue: cl.CommandQueue,
        bindings: Mapping[str, Binding] | None,
        wait_for: Sequence[cl.Event] = (),
    ) -> list[cl.Event]:
        """One event for each launch, or a marker if there is none. Never blocks.

        With None for `bindings`, the previous tensors are used. The caller must then hold `lock`.
        """
        return self._enqueue(self._steps, queue, bindings, wait_for)

    def prepare(
        self, queue: cl.CommandQueue, bindings: Mapping[str, Binding], wait_for: Sequence[cl.Event]
    ) -> list[cl.Event]:
        return self._enqueue(self._preparing_steps, queue, bindings, wait_for)

    def _enqueue(
        self,
        steps: list[_Step | ImageCopy],
        queue: cl.CommandQueue,
        bindings: Mapping[str, Binding] | None,
        wait_for: Sequence[cl.Event],
    ) -> list[cl.Event]:
        require_unforked()
        events = []
        with self.lock:
            if self._scratch_user:
                # The run before this one may still use the scratch, on another queue.
                earlier_queue, earlier = self._scratch_user
                if earlier_queue != queue:
                    earlier_queue.flush()
                wait_for = [*wait_for, earlier]
            for step in steps:
                if isinstance(step, ImageCopy):
                    wait_for = [self._copy(queue, step, bindings, wait_for)]
                    continue
                if bindings is not None:
                    step.bind(bindings)
                sizes = step.launch.global_size, step.launch.local_size
                wait_for = [cl.enqueue_nd_range_kernel(queue, step.kernel, *sizes, None, wait_for)]
                events += wait_for
            if self._scratch and events:
                self._scratch_user = queue, events[-1]
        return events or [cl.enqueue_marker(queue, wait_for or None)]

    def _copy(
        self,
        queue: cl.CommandQueue,
        copy: ImageCopy,
        bindings: Mapping[str, Binding] | None,
        wait_for: Sequence[cl.Event],
    ) -> cl.Event:
        if bindings is not None:
            self._bindings = bindings
        name, (image, memory) = copy.image.over.name, self._images[copy.image]
        buffer = self._scratch[name] if name in self._scratch else self._bindings[name][0]
        # To an image, data go from the buffer to the image's memory, and on into a 2D image.
        moves: list[tuple[Any, Any, Any]] = [(buffer, memory, {"byte_count": copy.image.nbytes})]
        if copy.image.height is not None:
            region = copy.image.width, copy.image.height
            moves.append((memory, image, {"offset": 0, "origin": (0, 0), "region": region}))
        for outer, inner, place in moves if copy.to_image else reversed(moves):
            ends = (inner, outer) if copy.to_image else (outer, inner)
            wait_for = [cl.enqueue_copy(queue, *ends, **place, wait_for=wait_for)]
        return wait_for[0]

    def _step_for(self, launch: LaunchOrCopy) -> _Step | ImageCopy:
        if isinstance(launch, ImageCopy):
            return launch
        step = _Step(launch, self._new_kernel(launch), [], [], {})
        require_arguments(launch, step.kernel.num_args)
        for index, argument in enumerate(launch.arguments):
            try:
                self._set(step, index, argument)
            except cl.Error as error:
                if error.code not in _MISFITS:
                    raise
                raise InputError(
                    f"argument {index} of {launch.entry} is given {described(argument)}: {error}"
                ) from None
        return step

    def _set(self, step: _Step, index: int, argument: Argument) -> None:
        match argument:
            case Tensor(name):
                step.tensors.append((index, name))
            case Offset(name):
                step.offsets.append((index, name))
            case Value(data):
                step.kernel.set_arg(index, data.tobytes())
            case Local(nbytes):
                step.kernel.set_arg(index, cl.LocalMemory(nbytes))  # type: ignore[arg-type]
            case Constant(data):
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
                contents = np.ascontiguousarray(data)
                self._constants.append(cl.Buffer(self._context, flags, hostbuf=contents))
                step.kernel.set_arg(index, self._constants[-1])
            case Scratch(name):
                step.kernel.set_arg(index, self._scratch[name])
            case Image():
                image, _ = self._images[argument]
                step.kernel.set_arg(index, image)


def _allocated(context: cl.Context, image: Image) -> tuple[cl.Image, cl.Buffer]:
    """The image, and a plain buffer: a 1D image lies in it, and a 2D one is copied through it."""
    flags, format = cl.mem_flags.READ_WRITE, cl.ImageFormat(*image.format)
    memory = cl.Buffer(context, flags, image.nbytes)
    if image.height is not None:
        return cl.create_image(context, flags, format, (image.width, image.height)), memory
    return cl.create_image(context, flags, format, (image.width,), buffer=memory), memory
