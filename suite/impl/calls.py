"""What the one-call functions share: finding a context, and moving arrays there and back."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike
from pyopencl.array import Array as DeviceArray

from suite.errors import InputError
from suite.impl.context import Context, DeviceLike, driver_errors
from suite.impl.operator import Design, Operator
from suite.impl.workload import Workload
from suite.tensor.types import Array

Input: TypeAlias = ArrayLike | DeviceArray
Output: TypeAlias = Any  # a NumPy array, or a device array where an input was one
Device: TypeAlias = Context | DeviceLike

# Each layer's checked design from its function's arguments, with infos in place of tensors.
DESIGNS: dict[str, Callable[..., Design]] = {}


def configured(context: Context, design: Design) -> Operator:
    operator = Operator()
    operator._configure(context, design)
    return operator


def host_or_device(
    convert: Callable[..., Array], name: str, value: Input, *more: Any
) -> Array | DeviceArray:
    return value if isinstance(value, DeviceArray) else convert(name, value, *more)


def call(
    layer: str, design: Design, device: Device, *inputs: Array | DeviceArray
) -> tuple[Output, ...]:
    resident = [each for each in inputs if isinstance(each, DeviceArray)]
    context = _context_for(device, resident)
    queue = next((each.queue for each in resident if each.queue), context.queue)
    infos = (*design.inputs.values(), *design.outputs.values())
    context.require_room(*(info.nbytes for info in infos))
    with driver_errors(f"workload {layer}"):
        sources = [_on_device(queue, each) for each in inputs]
        outputs = [DeviceArray(queue, info.shape, info.dtype) for info in design.outputs.values()]
        event = Workload(configured(context, design), sources, outputs, name=layer).execute(queue)
        for output in outputs:
            output.add_event(event)
        return tuple(outputs if resident else (_on_host(queue, each) for each in outputs))


def _context_for(device: Device, resident: list[DeviceArray]) -> Context:
    if not resident:
        return device if isinstance(device, Context) else _shared_context(device)
    home = resident[0].context
    if home is None or any(each.context != home for each in resident):
        raise InputError("the arrays belong to different OpenCL contexts")
    if isinstance(device, Context) and device.queue.context == home:
        return device
    own = _context_within(home, resident[0].queue.device if resident[0].queue else home.devices[0])
    if device is not None and _context_for(device, []).device != own.device:
        raise InputError(f"device is {device!r}, but the array is on {own.info.title}")
    return own


@functools.lru_cache(maxsize=16)
def _shared_context(device: DeviceLike) -> Context:
    return Context(device)


@functools.lru_cache(maxsize=16)
def _context_within(home: cl.Context, device: cl.Device) -> Context:
    return Context(cl.CommandQueue(home, device))


def _on_device(queue: cl.CommandQueue, array: Array | DeviceArray) -> DeviceArray:
    if isinstance(array, DeviceArray):
        return array
    uploaded = DeviceArray(queue, array.shape, array.dtype)
    if array.size:
        cl.enqueue_copy(
            queue, cast(cl.Buffer, uploaded.base_data), array.reshape(-1).view(np.uint8)
        )
    return uploaded


def _on_host(queue: cl.CommandQueue, array: DeviceArray) -> Array:
    result = np.empty(array.shape, array.dtype)
    if result.size:
        as_bytes = result.reshape(-1).view(np.uint8)
        cl.enqueue_copy(queue, as_bytes, cast(cl.Buffer, array.base_data), wait_for=array.events)
    return result
