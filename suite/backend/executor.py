"""Runs a list of steps: launches, and copies between an image and its buffer, `image.over`."""

import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from suite.backend.arguments import described
from suite.backend.images import ImageCopy, with_image_copies
from suite.backend.interface import require_arguments
from suite.backend.launch import Constant, Image, Launch, Local, Offset, Scratch, Tensor, Value
from suite.devices.platforms import require_unforked
from suite.errors import InputError

_pack_ulong = struct.Struct("=Q").pack
_WRONG_ARGUMENT = (cl.status_code.INVALID_ARG_SIZE, cl.status_code.INVALID_ARG_VALUE)

# A buffer (or shared virtual memory, or None for an empty tensor) and an offset in elements.
Binding: TypeAlias = tuple[Any, int]
_Bindings: TypeAlias = Mapping[str, Binding]  # by a tensor's name


@dataclass(frozen=True)
class _Kernel:
    """A launch's kernel, with the positions and tensor names of its buffer and offset arguments."""

    launch: Launch
    kernel: cl.Kernel
    tensors: list[tuple[int, str]]
    offsets: list[tuple[int, str]]
    last_offsets: dict[int, int]  # by position, so that unchanged ones are skipped

    def bind(self, bindings: _Bindings) -> None:
        for index, name in self.tensors:
            buffer, _ = bindings[name]
            self.kernel.set_arg(index, buffer)
        for index, name in self.offsets:
            _, offset = bindings[name]
            if self.last_offsets.get(index) != offset:
                self.kernel.set_arg(index, _pack_ulong(offset))
                self.last_offsets[index] = offset


class Executor:
    """Builds the kernels, and sets all arguments but the tensors, once. Safe from any thread."""

    def __init__(
        self,
        context: cl.Context,
        new_kernel: Callable[[Launch], cl.Kernel],
        launches: Sequence[Launch],
        bindings: _Bindings | None = None,
        preparation: Sequence[Launch] = (),
    ) -> None:
        """`preparation` fills scratch buffers that the launches only read.

        `bindings` fixes the tensors' buffers now, as images require. It may give scratch too.
        """
        self.launches, self.lock = tuple(launches), threading.RLock()
        self._context, self._new_kernel = context, new_kernel
        steps = with_image_copies(preparation, launches)
        self._buffers = {name: buffer for name, (buffer, _) in (bindings or {}).items()}
        for name, nbytes in steps.scratch_bytes.items():
            if name not in self._buffers:
                self._buffers[name] = cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes)
        self._has_scratch = bool(steps.scratch_bytes)
        # The queue and last event of the latest run. The next run waits, as it shares the scratch.
        self._last_scratch_use: tuple[cl.CommandQueue, cl.Event] | None = None
        self._constants: list[cl.Buffer] = []  # a kernel does not keep its arguments alive
        self._images = {image: _allocated(context, image) for image in steps.images}
        self._preparing_steps = [self._built(step, bindings) for step in steps.preparation]
        self._steps = [self._built(step, bindings) for step in steps.run]

    def enqueue(
        self, queue: cl.CommandQueue, bindings: _Bindings | None, wait_for: Sequence[cl.Event] = ()
    ) -> list[cl.Event]:
        """One event for each launch, or a marker if there is none. Never blocks.

        With None for `bindings`, the previous tensors are used. The caller must then hold `lock`.
        """
        return self._enqueue(self._steps, queue, bindings, wait_for)

    def prepare(
        self, queue: cl.CommandQueue, bindings: _Bindings, wait_for: Sequence[cl.Event]
    ) -> list[cl.Event]:
        return self._enqueue(self._preparing_steps, queue, bindings, wait_for)

    def _enqueue(
        self,
        steps: list[_Kernel | ImageCopy],
        queue: cl.CommandQueue,
        bindings: _Bindings | None,
        wait_for: Sequence[cl.Event],
    ) -> list[cl.Event]:
        require_unforked()
        events = []
        with self.lock:
            if self._last_scratch_use:  # the previous run may still be using the scratch buffers
                earlier_queue, earlier = self._last_scratch_use
                if earlier_queue != queue:
                    earlier_queue.flush()
                wait_for = [*wait_for, earlier]
            for step in steps:
                if isinstance(step, ImageCopy):
                    wait_for = [self._copy(queue, step, wait_for)]
                    continue
                if bindings is not None:
                    step.bind(bindings)
                sizes = step.launch.global_size, step.launch.local_size
                wait_for = [cl.enqueue_nd_range_kernel(queue, step.kernel, *sizes, None, wait_for)]
                events += wait_for
            if self._has_scratch and events:
                self._last_scratch_use = queue, events[-1]
        return events or [cl.enqueue_marker(queue, wait_for or None)]

    def _copy(self, queue: cl.CommandQueue, copy: ImageCopy, after: Sequence[cl.Event]) -> cl.Event:
        buffer, (image, staging) = self._buffers[copy.image.over.name], self._images[copy.image]
        # A 1D image's pixels lie in `staging`, a plain buffer. A 2D image needs a second copy.
        moves: list[tuple[Any, Any, Any]] = [(buffer, staging, {"byte_count": copy.image.nbytes})]
        if copy.image.height is not None:
            region = copy.image.width, copy.image.height
            moves.append((staging, image, {"offset": 0, "origin": (0, 0), "region": region}))
        if not copy.to_image:
            moves = [(target, source, extent) for source, target, extent in reversed(moves)]
        for source, target, extent in moves:
            after = [cl.enqueue_copy(queue, target, source, **extent, wait_for=after)]
        return after[0]

    def _built(self, launch: Launch | ImageCopy, bindings: _Bindings | None) -> _Kernel | ImageCopy:
        if isinstance(launch, ImageCopy):
            return launch
        step = _Kernel(launch, self._new_kernel(launch), tensors=[], offsets=[], last_offsets={})
        require_arguments(launch, step.kernel.num_args)
        for index in range(len(launch.arguments)):
            try:
                self._set_argument(step, index)
            except cl.Error as error:
                if error.code not in _WRONG_ARGUMENT:
                    raise
                given = f"argument {index} of {launch.entry} is given {described(launch, index)}"
                raise InputError(f"{given}: {error}") from None
        if bindings is not None:
            step.bind(bindings)
        return step

    def _set_argument(self, step: _Kernel, index: int) -> None:
        match argument := step.launch.arguments[index]:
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
                step.kernel.set_arg(index, self._buffers[name])
            case Image():
                image, _ = self._images[argument]
                step.kernel.set_arg(index, image)


def _allocated(context: cl.Context, image: Image) -> tuple[cl.Image, cl.Buffer]:
    """The image, and a plain buffer: a 1D image lies in it, and a 2D one is copied through it."""
    flags, format = cl.mem_flags.READ_WRITE, cl.ImageFormat(*image.format)
    staging = cl.Buffer(context, flags, image.nbytes)
    if image.height is not None:
        return cl.create_image(context, flags, format, (image.width, image.height)), staging
    return cl.create_image(context, flags, format, (image.width,), buffer=staging), staging
