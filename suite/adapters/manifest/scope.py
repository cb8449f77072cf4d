"""The names that a manifest's expressions may use, and their values on one case.

A case is planned with dense tensors first, to see which strides and offsets the expressions read.
A second scope then pads those strides and shifts those offsets, to catch kernels that ignore them.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.layout import Layout, layout_of
from suite.adapters.manifest.expressions import count, evaluate
from suite.adapters.manifest.schema import ManifestTable, Storage, at_key, listed
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.layer import DerivedNames, Signature
from suite.runs.device import DeviceInfo
from suite.tensor.info import TensorInfo
from suite.tensor.packing import is_packed, stored_as
from suite.tensor.types import C_TYPES, FLOATS, Shape, bit_width, code_range

_LARGEST_MULTIPLE = 1 << 16  # an arbitrary limit on `pad_to`


class TensorFacts:
    """A tensor as expressions see it. It records which strides and offsets they have read."""

    def __init__(self, info: TensorInfo, get_layout: Callable[[], Layout]) -> None:
        """`get_layout` is called late, since a tensor's padding may depend on other names."""
        self.shape, self.rank, self.size = info.shape, len(info.shape), info.size
        self.dtype, self.itemsize = info.dtype.name, info.dtype.itemsize
        self.bits, self.nbytes = bit_width(info.dtype), stored_as(info).nbytes
        self.ctype = C_TYPES.get(info.dtype.name, "uchar")
        limits = (-math.inf, math.inf) if info.dtype in FLOATS else code_range(info.dtype)
        self.min: float = limits[0]
        self.max: float = limits[1]
        self.get_layout = get_layout
        self.strides_read: set[int] = set()
        self.offset_read = False

    @property
    def offset(self) -> int:
        self.offset_read = True
        return self.get_layout().offset

    def dim(self, axis: int) -> int:
        """A size, or 1 for an axis that the tensor lacks, so that any rank suits a kernel."""
        return 1 if axis < -self.rank else self.shape[axis]

    def stride(self, axis: int) -> int:
        layout = self.get_layout()
        if is_packed(layout.info):
            raise InputError(f"{self.dtype} is packed flat, so it has no strides in bytes")
        if axis < -self.rank:  # an axis that the tensor lacks steps over the whole tensor
            return layout.nbytes - layout.offset
        stride = layout.strides[axis]
        self.strides_read.add(axis % self.rank)
        return stride


def _along_axis(layer: Signature, values: Mapping[str, Any]) -> tuple[object, ...]:
    """Counts the elements before, along and after the quantized axis. With none, all are inner."""
    shape, axis = values[layer.source].shape, values["axis"]
    start, stop = (0, 0) if axis is None else (axis % len(shape), axis % len(shape) + 1)
    outer, channels, inner = map(math.prod, (shape[:start], shape[start:stop], shape[stop:]))
    per_axis = axis is not None
    return start if per_axis else None, per_axis, outer, channels, inner


def _m_n_k(layer: Signature, values: Mapping[str, Any]) -> tuple[object, ...]:
    x, y = values[layer.source], values[layer.result]
    return math.prod(y.shape[:-1]), y.dim(-1), x.dim(-1)


def _derived_for(layer: Signature) -> Iterator[DerivedNames]:
    if "axis" in layer.arguments.parameters:
        yield DerivedNames("axis per_axis outer channels inner", partial(_along_axis, layer))
    if layer.constants:  # only products have constants: their weights
        yield DerivedNames("m n k", partial(_m_n_k, layer))
    yield from LAYERS[layer.name].derived_names


def names_for(layer: Signature) -> set[str]:
    derived_names = (name for group in _derived_for(layer) for name in group.names.split())
    return {*layer.arguments.parameters, *layer.outputs, "device", *derived_names}


class Scope:
    """One case as a manifest sees it. Its tensors are dense unless it is given a `first_pass`."""

    def __init__(
        self,
        table: ManifestTable,
        problem: Problem,
        device: DeviceInfo,
        first_pass: Self | None = None,
    ) -> None:
        self._table, self._first_pass, self._infos = table, first_pass, problem.tensors
        self._layouts: dict[str, Layout] = {}
        self._tensors: dict[str, TensorFacts] = {
            name: TensorFacts(info, partial(self._layout, name))
            for name, info in self._infos.items()
        }
        self.values: dict[str, Any] = {**self._tensors, "device": device}
        bound = problem.layer.arguments.bind(**problem.call.inputs, **problem.call.parameters)
        bound.apply_defaults()
        for name in bound.arguments.keys() - self._tensors.keys():
            value = np.asarray(bound.arguments[name])
            self.values[name] = (value.ravel() if value.ndim else value).tolist()
        for derived in _derived_for(problem.layer):
            self.values.update(zip(derived.names.split(), derived.values(self.values), strict=True))
        for name, expression in table.let.items():
            with at_key(f"let.{name}"):
                self.values[name] = evaluate(expression, self.values)

    def layouts(self) -> dict[str, Layout]:
        return {name: self._layout(name) for name in self._infos}

    def is_aligned(self) -> bool:
        """Whether each stride that was read is a multiple of the manifest's `alignment`."""
        return not any(
            self._layout(name).strides[axis] % self._table.supports.alignment
            for name in self._infos
            for axis in self._paddable_axes(name)
        )

    def _paddable_axes(self, name: str) -> set[int]:
        # The innermost axis is never padded: its elements always lie side by side.
        return self._tensors[name].strides_read - set(self._order(name)[-1:])

    def _order(self, name: str) -> list[int]:
        order = self._table.tensors.get(name, Storage()).axis_order
        return order or list(range(len(self._infos[name].shape)))

    def _layout(self, name: str) -> Layout:
        if name in self._layouts:
            return self._layouts[name]
        info = self._infos[name]
        alignment_bytes = max(self._table.supports.alignment, info.dtype.itemsize)
        offset, axes_with_gaps = 0, set[int]()
        if self._first_pass:  # this is the second pass, which varies whatever the first one read
            axes_with_gaps = self._first_pass._paddable_axes(name)
            if self._first_pass._tensors[name].offset_read:
                # Each tensor gets a different odd multiple of the alignment, so that a kernel
                # fails if it mixes up the offsets or assumes a larger alignment.
                odd_number = 2 * list(self._infos).index(name) + 1
                offset = odd_number * alignment_bytes
        with at_key(f"tensors.{name}.pad_to"):
            shape = self._padded_shape(info, self._table.tensors.get(name, Storage()))
        order = self._order(name)
        self._layouts[name] = layout_of(info, offset, axes_with_gaps, alignment_bytes, order, shape)
        return self._layouts[name]

    def _padded_shape(self, info: TensorInfo, storage: Storage) -> Shape | None:
        """The shape with its last axes rounded up to multiples of `pad_to`; None if unchanged."""
        multiples = [count(expression, self.values) for expression in listed(storage.pad_to)]
        if max(multiples, default=1) > _LARGEST_MULTIPLE:
            raise InputError(f"{max(multiples)} is over {_LARGEST_MULTIPLE}")
        padded = list(info.shape)
        for axis, multiple in zip(reversed(range(len(padded))), reversed(multiples), strict=False):
            padded[axis] += -padded[axis] % multiple
        return None if tuple(padded) == info.shape else tuple(padded)
