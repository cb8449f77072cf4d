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
from suite.impl.runtime.design import Design
from suite.impl.runtime.operator import BaseContext, OperatorWithWeights, Workload
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.packing import is_packed, packed, stored_as, unpacked
from suite.tensor.types import Array

Input: TypeAlias = ArrayLike | DeviceArray
Output: TypeAlias = Any  # a NumPy array, or a device array where an input was one
Device: TypeAlias = BaseContext | DeviceLike

_shared_context = functools.lru_cache(maxsize=16)(BaseContext)


class PackedArray(DeviceArray):
    """Codes of under 8 bits, packed into bytes on the device. `holds` describes the codes."""

    holds: TensorInfo | None = None  # a slice of it is plain bytes


def on_device_or(
    convert: Callable[..., Array], name: str, value: Input, **options: Any
) -> Array | DeviceArray:
    return value if isinstance(value, DeviceArray) else convert(name, value, **options)


def code_info(tensor: Shaped) -> Shaped:
    """The shape and type of the codes in a packed array. Any other tensor describes itself."""
    return tensor.holds if isinstance(tensor, PackedArray) and tensor.holds else tensor


def on_host(value: object) -> Any:
    """Brings a parameter to the host, where it is checked before any device work."""
    if not isinstance(value, DeviceArray):
        return value
    require_unforked()
    if not value.flags.c_contiguous:
        raise InputError("a parameter on the device must be contiguous")
    queue = value.queue or _context_holding([value]).queue
    return _downloaded(queue, value, code_info(value))


def call(design: Design, device: Device, *inputs: Array | DeviceArray) -> tuple[Output, ...]:
    """Runs a design once. `inputs` are its inputs, followed by its weights."""
    require_unforked()
    resident = [array for array in inputs if isinstance(array, DeviceArray)]
    context = _context_holding(resident, device) if resident else _context_of(device)
    queue = next((array.queue for array in resident if array.queue), context.queue)
    weights = design.weights.values()  # their memory counts twice: as given, and as packed
    infos = (*design.inputs.values(), *design.outputs.values(), *weights, *weights)
    context.require_room(*(stored_as(info).nbytes for info in infos))
    with driver_errors(f"workload {design.layer}"):
        sources, count = [_uploaded(queue, array) for array in inputs], len(design.inputs)
        outputs = [_allocated(queue, info) for info in design.outputs.values()]
        operator = OperatorWithWeights()
        operator._configure(context, design)
        if design.weights:
            operator.prepare(sources[-1], queue)
        event = Workload(operator, sources[:count], outputs, name=design.layer).execute(queue)
        for output in outputs:
            output.add_event(event)
        if resident:
            return tuple(outputs)
        return tuple(map(functools.partial(_downloaded, queue), outputs, design.outputs.values()))


def _context_of(device: Device) -> BaseContext:
    return device if isinstance(device, BaseContext) else _shared_context(device)


def _context_holding(arrays: list[DeviceArray], device: Device = None) -> BaseContext:
    """The context of arrays that are on a device. If the caller names a device, it must be that."""
    cl_context, queue = arrays[0].context, arrays[0].queue
    if cl_context is None or any(array.context != cl_context for array in arrays):
        raise InputError("the arrays belong to different OpenCL contexts")
    if isinstance(device, BaseContext) and device.queue.context == cl_context:
        return device
    context = _context_within(cl_context, queue.device if queue else cl_context.devices[0])
    if device is not None and _context_of(device).device != context.device:
        raise InputError(f"device is {device!r}, but the array is on {context.info.title}")
    return context


@functools.lru_cache(maxsize=16)
def _context_within(cl_context: cl.Context, device: cl.Device) -> BaseContext:
    return BaseContext(cl.CommandQueue(cl_context, device))


def _allocated(queue: cl.CommandQueue, tensor: Shaped) -> DeviceArray:
    if not is_packed(tensor):
        return DeviceArray(queue, tensor.shape, tensor.dtype)
    array = PackedArray(queue, stored_as(tensor).shape, np.uint8)
    array.holds = info_of(tensor)
    return array


def _uploaded(queue: cl.CommandQueue, array: Array | DeviceArray) -> DeviceArray:
    if isinstance(array, DeviceArray):
        return array
    uploaded = _allocated(queue, array)
    if array.size:
        cl.enqueue_copy(queue, cast(cl.Buffer, uploaded.base_data), packed(array))
    return uploaded


def _downloaded(queue: cl.CommandQueue, array: DeviceArray, tensor: Shaped) -> Array:
    data = np.empty(array.nbytes, np.uint8)
    if data.size:
        source = cast(cl.Buffer, array.base_data)
        cl.enqueue_copy(queue, data, source, src_offset=array.offset, wait_for=array.events)
    return unpacked(data, tensor)
