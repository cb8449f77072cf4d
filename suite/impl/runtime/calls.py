"""What the one-call functions share: finding a context, and moving arrays there and back."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike
from pyopencl.array import Array as DeviceArray

from suite.backend.opencl import DeviceLike, driver_errors
from suite.devices.platforms import require_unforked
from suite.errors import InputError
from suite.impl.runtime.context import Context
from suite.impl.runtime.operator import Design, Operator
from suite.impl.runtime.workload import Workload
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.packing import is_packed, packed, stored_as, unpacked
from suite.tensor.types import Array

Input: TypeAlias = ArrayLike | DeviceArray
Output: TypeAlias = Any  # a NumPy array, or a device array where an input was one
Device: TypeAlias = Context | DeviceLike

# Each layer's checked design from its function's arguments, with infos in place of tensors.
DESIGNS: dict[str, Callable[..., Design]] = {}


class PackedArray(DeviceArray):
    """The bytes of narrow codes on the device. It knows what they are, for `dequantize`."""

    holds: TensorInfo | None = None  # a slice of it is plain bytes


def configured(context: Context, design: Design) -> Operator:
    operator = Operator()
    operator._configure(context, design)
    return operator


def host_or_device(
    convert: Callable[..., Array], name: str, value: Input, *more: Any
) -> Array | DeviceArray:
    return value if isinstance(value, DeviceArray) else convert(name, value, *more)


def held_by(tensor: Shaped) -> Shaped:
    return tensor.holds if isinstance(tensor, PackedArray) and tensor.holds else tensor


def on_host(value: Input) -> ArrayLike:
    """For parameters, which are checked before any device work."""
    if not isinstance(value, DeviceArray):
        return value
    require_unforked()
    if not value.flags.c_contiguous:
        raise InputError("a parameter on the device must be contiguous")
    queue = value.queue or _context_for(None, [value]).queue
    return _on_host(queue, value, held_by(value))


def call(
    layer: str, design: Design, device: Device, *inputs: Array | DeviceArray
) -> tuple[Output, ...]:
    """`inputs` are the design's inputs, and then those that it prepares."""
    require_unforked()
    resident = [each for each in inputs if isinstance(each, DeviceArray)]
    context = _context_for(device, resident)
    queue = next((each.queue for each in resident if each.queue), context.queue)
    infos = (*design.inputs.values(), *design.outputs.values(), *[*design.prepared.values()] * 2)
    context.require_room(*(stored_as(info).nbytes for info in infos))
    with driver_errors(f"workload {layer}"):
        sources, count = [_on_device(queue, each) for each in inputs], len(design.inputs)
        outputs = [_allocated(queue, info) for info in design.outputs.values()]
        operator = configured(context, design)
        if design.prepared:
            operator._prepare(sources[count:], queue)
        event = Workload(operator, sources[:count], outputs, name=layer).execute(queue)
        for output in outputs:
            output.add_event(event)
        if resident:
            return tuple(outputs)
        return tuple(map(functools.partial(_on_host, queue), outputs, design.outputs.values()))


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


def _allocated(queue: cl.CommandQueue, tensor: Shaped) -> DeviceArray:
    if not is_packed(tensor):
        return DeviceArray(queue, tensor.shape, tensor.dtype)
    array = PackedArray(queue, stored_as(tensor).shape, np.uint8)
    array.holds = info_of(tensor)
    return array


def _on_device(queue: cl.CommandQueue, array: Array | DeviceArray) -> DeviceArray:
    if isinstance(array, DeviceArray):
        return array
    uploaded = _allocated(queue, array)
    if array.size:
        cl.enqueue_copy(queue, cast(cl.Buffer, uploaded.base_data), packed(array))
    return uploaded


def _on_host(queue: cl.CommandQueue, array: DeviceArray, tensor: Shaped) -> Array:
    data = np.empty(array.nbytes, np.uint8)
    if data.size:
        source = cast(cl.Buffer, array.base_data)
        cl.enqueue_copy(queue, data, source, src_offset=array.offset, wait_for=array.events)
    return unpacked(data, tensor)
