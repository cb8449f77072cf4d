"""The expressions of a manifest: what they may name, and their evaluation by simpleeval."""

import ast
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import simpleeval

from suite.adapters.layout import Layout
from suite.errors import InputError
from suite.reference.layer import Call, Signature
from suite.runs.device import DeviceInfo
from suite.tensor.packing import is_packed, stored_as
from suite.tensor.types import C_TYPES, FLOATS, bit_width, code_range

Expression: TypeAlias = str | bool | int | float

_DEVICE_ATTRIBUTES = {"kind", "compute_units", "max_work_group", "local_memory_bytes", "extensions"}
_AXIS_NAMES = {"per_axis", "outer", "channels", "inner"}


class TensorFacts:
    """A tensor as expressions see it. It notes which strides they read, and whether the offset."""

    def __init__(self, layout: Layout) -> None:
        info = layout.info
        self.shape, self.rank, self.size = info.shape, len(info.shape), info.size
        self.dtype, self.itemsize = info.dtype.name, info.dtype.itemsize
        self.bits, self.nbytes = bit_width(info.dtype), stored_as(info).nbytes
        self.ctype = C_TYPES.get(info.dtype.name, "uchar")
        limits = (-math.inf, math.inf) if info.dtype in FLOATS else code_range(info.dtype)
        self.min: float = limits[0]
        self.max: float = limits[1]
        self._layout = layout
        self._axes_read: set[int] = set()
        self._offset_read = False

    @property
    def offset(self) -> int:
        self._offset_read = True
        return self._layout.offset

    def dim(self, axis: int) -> int:
        """1 before the first axis, so that a kernel of fixed rank takes lower ranks too."""
        return 1 if axis < -self.rank else self.shape[axis]

    def stride(self, axis: int) -> int:
        if is_packed(self._layout.info):
            raise InputError(f"{self.dtype} is packed flat, so it has no strides in bytes")
        if axis < -self.rank:
            return self._layout.nbytes - self._layout.offset
        stride = self._layout.strides[axis]
        self._axes_read.add(axis % self.rank)
        return stride

    def _taken(self) -> tuple[set[int], bool]:
        """The axes that may be padded, and whether the offset may be other than 0."""
        return self._axes_read - {self.rank - 1}, self._offset_read


_TENSOR_ATTRIBUTES = {
    "shape",
    "rank",
    "size",
    "dtype",
    "itemsize",
    "bits",
    "nbytes",
    "ctype",
    "min",
    "max",
    "offset",
    "dim",
    "stride",
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil_div": lambda a, b: -(-a // b),
    "round_up": lambda a, b: -(-a // b) * b,
    "floor_pow2": lambda a: 1 << (a.bit_length() - 1),
    "float32": lambda a: float(np.float32(a)),
    "prod": math.prod,
    "min": min,
    "max": max,
    "abs": abs,
    "len": len,
    "int": int,
    "float": float,
}


def names_for(layer: Signature) -> set[str]:
    names = {*layer.arguments.parameters, *layer.outputs, "device"}
    return names | _AXIS_NAMES if "axis" in names else names


def check_expression(expression: Expression, names: set[str]) -> None:
    if not isinstance(expression, str):
        return
    try:
        tree = ast.parse(expression.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{expression!r} is no expression") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id not in names and node.id not in _FUNCTIONS:
            raise InputError(
                f"unknown name {node.id} in {expression!r}. Text goes in inner quotes; "
                f"the names are {', '.join(sorted(names))}"
            )
        attributes = _TENSOR_ATTRIBUTES | _DEVICE_ATTRIBUTES
        if isinstance(node, ast.Attribute) and node.attr not in attributes:
            known = ", ".join(sorted(attributes))
            raise InputError(f"unknown attribute {node.attr} in {expression!r}: there are {known}")


def values_for(
    layer: Signature, call: Call, tensors: Mapping[str, TensorFacts], device: DeviceInfo
) -> dict[str, Any]:
    bound = layer.arguments.bind(**call.inputs, **call.parameters)
    bound.apply_defaults()
    values: dict[str, Any] = {**tensors, "device": device}
    for name in bound.arguments.keys() - tensors.keys():
        value = np.asarray(bound.arguments[name])
        values[name] = (value.ravel() if value.ndim else value).tolist()
    if "axis" in values:
        shape, axis = tensors[layer.inputs[0]].shape, values["axis"]
        start, stop = (0, 0) if axis is None else (axis % len(shape), axis % len(shape) + 1)
        values |= {
            "axis": None if axis is None else start,
            "per_axis": axis is not None,
            "outer": math.prod(shape[:start]),
            "channels": math.prod(shape[start:stop]),
            "inner": math.prod(shape[stop:]),
        }
    return values


_parsed = functools.cache(simpleeval.SimpleEval.parse)


def evaluate(expression: Expression, values: Mapping[str, Any]) -> Any:
    if not isinstance(expression, str):
        return expression
    try:
        evaluator = simpleeval.EvalWithCompoundTypes(names=values, functions=dict(_FUNCTIONS))
        return evaluator.eval(expression, _parsed(expression))
    except Exception as error:  # whatever the user's arithmetic raises
        raise InputError(f"{expression!r} cannot be evaluated: {error}") from None
