"""A manifest on one case: where its tensors lie, and the value of each name."""

import functools
from collections.abc import Mapping
from typing import Any

from suite.adapters.interface import Problem
from suite.adapters.layout import Layout, layout_of
from suite.adapters.manifest.expressions import count, evaluate
from suite.adapters.manifest.names import TensorFacts, values_for
from suite.adapters.manifest.schema import ManifestTable, Storage, at_key, listed
from suite.errors import InputError
from suite.runs.device import DeviceInfo
from suite.tensor.info import TensorInfo, info_of
from suite.tensor.types import Shape


class Scope:
    """`told` is the scope of a first plan for the same case.

    Each stride that it read is padded here, and each tensor whose offset it read gets one.
    """

    def __init__(
        self,
        table: ManifestTable,
        problem: Problem,
        device: DeviceInfo,
        told: "Scope | None" = None,
    ) -> None:
        self._table, self._first_scope = table, told
        inputs = {name: info_of(problem.call.inputs[name]) for name in problem.layer.inputs}
        self._infos = {**inputs, **problem.outputs}
        self._layouts: dict[str, Layout] = {}
        self._tensors: Mapping[str, TensorFacts] = {
            name: TensorFacts(info, functools.partial(self._layout, name))
            for name, info in self._infos.items()
        }
        self.values: dict[str, Any] = values_for(problem.layer, problem.call, self._tensors, device)
        for name, expression in table.let.items():
            with at_key(f"let.{name}"):
                self.values[name] = evaluate(expression, self.values)

    def layouts(self) -> dict[str, Layout]:
        return {name: self._layout(name) for name in self._infos}

    def is_aligned(self) -> bool:
        """Whether each stride that was read is as the manifest wants it."""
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
