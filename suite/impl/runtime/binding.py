"""Checks the tensors of a run. This is on every run's path, so it does as little as it can."""

import operator
import weakref
from collections.abc import Mapping, Sequence

from pyopencl.array import Array as DeviceArray

from suite.backend.executor import Binding
from suite.errors import InputError
from suite.tensor.info import TensorInfo, require_like
from suite.tensor.packing import is_packed, stored_as


class Binder:
    """Checks device arrays against an operator's tensors, and gives their buffers by name."""

    def __init__(
        self, operator: str, inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo]
    ) -> None:
        self._operator, self._infos = operator, {**inputs, **outputs}
        # For each tensor: its name, stored shape, type and element size, and if it is an output.
        self._expected = [
            (name, stored.shape, stored.dtype, stored.dtype.itemsize, name in outputs)
            for name, stored in ((name, stored_as(info)) for name, info in self._infos.items())
        ]
        self._latest: list[weakref.ref[DeviceArray]] = []

    def is_latest(self, tensors: Sequence[DeviceArray]) -> bool:
        """Whether these are the arrays of the previous run, which need no second check."""
        latest = self._latest  # weak references, which are called to get the arrays
        return 0 < len(tensors) == len(latest) and all(
            map(operator.is_, tensors, map(operator.call, latest))
        )

    def remember(self, tensors: Sequence[DeviceArray]) -> None:
        self._latest = list(map(weakref.ref, tensors))

    def bind(self, tensors: Sequence[DeviceArray]) -> dict[str, Binding]:
        if len(tensors) != len(self._expected):
            raise InputError(
                f"{self._operator} takes {len(self._expected)} tensors ({', '.join(self._infos)}), "
                f"and was given {len(tensors)}"
            )
        bindings: dict[str, Binding] = {}
        for tensor, (name, shape, dtype, itemsize, is_output) in zip(tensors, self._expected):  # noqa: B905
            if not isinstance(tensor, DeviceArray):
                raise InputError(f"{name} is a {type(tensor).__name__}: it must be on the device")
            if tensor.shape != shape or tensor.dtype != dtype:
                info = self._infos[name]
                packing = f", which is {info.dtype.name} packed into bytes on the device,"
                require_like(name + packing if is_packed(info) else name, tensor, stored_as(info))
            if tensor.offset % itemsize or (tensor.size and not tensor.flags.c_contiguous):
                raise InputError(f"{name} must be contiguous, and start at a whole element")
            if is_output:
                for other in tensors[: len(bindings)]:  # those before this one
                    if other.base_data == tensor.base_data and _overlap(other, tensor):
                        raise InputError(f"{name} overlaps another tensor: outputs may not")
            bindings[name] = tensor.base_data, tensor.offset // itemsize
        return bindings


def _overlap(a: DeviceArray, b: DeviceArray) -> bool:
    return bool(max(a.offset, b.offset) < min(a.offset + a.nbytes, b.offset + b.nbytes))
