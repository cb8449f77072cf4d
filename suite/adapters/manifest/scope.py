"""The names that a manifest's expressions may use, and their values on one case."""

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


def _along_axis(layer: Signature, values: Mapping[str, Any]) -> tuple[object, ...]:
    """The values of axis, per_axis, outer, channels and inner."""
    shape, axis = values[layer.source].shape, values["axis"]
    start, stop = (0, 0) if axis is None else (axis % len(shape), axis % len(shape) + 1)
    parts = shape[:start], shape[start:stop], shape[stop:]
    return None if axis is None else start, axis is not None, *map(math.prod, parts)


def _matrix_sizes(layer: Signature, values: Mapping[str, Any]) -> tuple[object, ...]:
    """The values of m, n and k."""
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


class Scope:
    """One case as a manifest sees it: the value of each name, and where the tensors lie.

    `first` is the scope in which the same case was planned before, with dense tensors.
    Each stride that the manifest read there is padded here, and each offset that it read is not 0.
    """

    def __init__(
        self, table: ManifestTable, problem: Problem, device: DeviceInfo, first: Self | None = None
    ) -> None:
        self._table, self._first_scope, self._infos = table, first, problem.tensors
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
        order = self._table.tensors.get(name, Storage()).axes
        return order or list(range(len(self._infos[name].shape)))

    def _layout(self, name: str) -> Layout:
        if name not in self._layouts:
            info, unit = self._infos[name], self._table.supports.alignment
            offset, axes = 0, set[int]()
            if self._first_scope:
                axes = self._first_scope._paddable_axes(name)
                if self._first_scope._tensors[name].offset_read:
                    # Each tensor gets another offset, so that a kernel that mixes them up shows.
                    number = list(self._infos).index(name)
                    offset = (2 * number + 1) * max(unit, info.dtype.itemsize)
            with at_key(f"tensors.{name}.pad_to"):
                padded = self._padded_shape(info, self._table.tensors.get(name, Storage()))
            self._layouts[name] = layout_of(info, offset, axes, unit, self._order(name), padded)
        return self._layouts[name]

    def _padded_shape(self, info: TensorInfo, storage: Storage) -> Shape | None:
        multiples = [count(multiple, self.values) for multiple in listed(storage.pad_to)]
        if max(multiples, default=1) > 1 << 16:
            raise InputError(f"{max(multiples)} is over {1 << 16}")
        rank = len(info.shape)
        # The multiples belong to the last axes. Any axis before those gets 1.
        multiples = ([1] * rank + multiples)[len(multiples) :]
        padded = tuple(
            size + -size % multiple for size, multiple in zip(info.shape, multiples, strict=True)
        )
        return None if padded == info.shape else padded
