"""What a manifest's expressions may name: tensors, parameters, and what follows from them."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from suite.adapters.layout import Layout
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.arithmetic import fixed_point_of
from suite.reference.layer import Call, DerivedNames, Signature
from suite.runs.device import DeviceInfo
from suite.tensor.info import TensorInfo
from suite.tensor.packing import is_packed, stored_as
from suite.tensor.types import C_TYPES, FLOATS, bit_width, code_range

ATTRIBUTES = {
    *("shape", "rank", "size", "dtype", "itemsize", "bits", "nbytes", "ctype", "min", "max"),
    *("offset", "dim", "stride"),
    *("kind", "compute_units", "max_work_group", "local_memory_bytes", "extensions"),
    *("has_images", "max_image_buffer_pixels", "max_image2d_size", "vendor", "name"),
}


class TensorFacts:
    """A tensor as expressions see it. It records which strides and offsets they have read."""

    def __init__(self, info: TensorInfo, place: Callable[[], Layout]) -> None:
        """`place` is called late, since a tensor's padding may depend on other names."""
        self.shape, self.rank, self.size = info.shape, len(info.shape), info.size
        self.dtype, self.itemsize = info.dtype.name, info.dtype.itemsize
        self.bits, self.nbytes = bit_width(info.dtype), stored_as(info).nbytes
        self.ctype = C_TYPES.get(info.dtype.name, "uchar")
        limits = (-math.inf, math.inf) if info.dtype in FLOATS else code_range(info.dtype)
        self.min: float = limits[0]
        self.max: float = limits[1]
        self.place = place
        self.strides_read: set[int] = set()
        self.offset_read = False

    @property
    def offset(self) -> int:
        self.offset_read = True
        return self.place().offset

    def dim(self, axis: int) -> int:
        """A size, or 1 for an axis that the tensor lacks, so that any rank suits a kernel."""
        return 1 if axis < -self.rank else self.shape[axis]

    def stride(self, axis: int) -> int:
        layout = self.place()
        if is_packed(layout.info):
            raise InputError(f"{self.dtype} is packed flat, so it has no strides in bytes")
        if axis < -self.rank:
            return layout.nbytes - layout.offset
        stride = layout.strides[axis]
        self.strides_read.add(axis % self.rank)
        return stride


def fixed_point(real: float) -> tuple[int, int]:
    if not math.isfinite(real):
        raise InputError(f"fixed_point takes a finite number, not {real}")
    multiplier, shift = fixed_point_of(real)
    return int(multiplier), int(shift)


def _along_axis(layer: Signature, values: Mapping[str, Any]) -> tuple[object, ...]:
    """The values of axis, per_axis, outer, channels and inner."""
    shape, axis = values[layer.source].shape, values["axis"]
    start, stop = (0, 0) if axis is None else (axis % len(shape), axis % len(shape) + 1)
    parts = shape[:start], shape[start:stop], shape[stop:]
    return None if axis is None else start, axis is not None, *map(math.prod, parts)


def _matrix_sizes(layer: Signature, values: Mapping[str, Any]) -> tuple[object, ...]:
    x, y = values[layer.source], values[layer.result]
    return math.prod(y.shape[:-1]), y.dim(-1), x.dim(-1)


def _derived_for(layer: Signature) -> Iterator[DerivedNames]:
    if "axis" in layer.arguments.parameters:
        yield DerivedNames("axis per_axis outer channels inner", partial(_along_axis, layer))
    if layer.constants:
        yield DerivedNames("m n k", partial(_matrix_sizes, layer))
    yield from LAYERS[layer.name].derived_names


def names_for(layer: Signature) -> set[str]:
    derived = (name for derived in _derived_for(layer) for name in derived.names.split())
    return {*layer.arguments.parameters, *layer.outputs, "device", *derived}


def values_for(
    layer: Signature, call: Call, tensors: Mapping[str, TensorFacts], device: DeviceInfo
) -> dict[str, Any]:
    bound = layer.arguments.bind(**call.inputs, **call.parameters)
    bound.apply_defaults()
    values: dict[str, Any] = {**tensors, "device": device}
    for name in bound.arguments.keys() - tensors.keys():
        value = np.asarray(bound.arguments[name])
        values[name] = (value.ravel() if value.ndim else value).tolist()
    for derived in _derived_for(layer):
        values.update(zip(derived.names.split(), derived.values(values), strict=True))
    return values
