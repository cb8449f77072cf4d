"""Which cases a manifest says that its kernel takes."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.manifest.schema import CHOICE_KEYS, ManifestTable, Values, type_named
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.packing import is_packed
from suite.tensor.types import FLOATS


def undeclared(table: ManifestTable, problem: Problem) -> Iterator[str]:
    """A reason for each type, option or rank of the case that the manifest does not list."""
    supports, source, target = table.supports, problem.source, problem.result
    case_options, signature = problem.call.parameters, problem.layer.arguments.parameters
    for name, types in supports.types_by_input(problem.layer).items():
        if (dtype := problem.call.inputs[name].dtype) not in map(type_named, types):
            which = f".{name}" if isinstance(supports.input_types, dict) else ""
            yield f"supports.input_types{which} has no {dtype.name}"
    if supports.output_types and target.dtype not in map(type_named, supports.output_types):
        yield f"supports.output_types has no {target.dtype.name}"
    for name, key in CHOICE_KEYS.items():
        if name in signature:
            value = str(case_options.get(name, signature[name].default)).lower()
            if name == "arithmetic" and supports.computes_in:
                key = "computes_in"  # a manifest may give this key in place of `arithmetics`
            if value not in map(str.lower, getattr(supports, key)):
                yield f"supports.{key} has no {value}"
    if "block_size" in case_options and not supports.blocks:
        yield "supports.blocks is not set"
    if "axis" in signature:
        axis = case_options["axis"] % source.ndim if "axis" in case_options else None
        spellings = ["tensor"] if axis is None else ["any", axis, axis - source.ndim]
        if not any(spelling in supports.axes for spelling in spellings):
            yield f"supports.axes has no {'tensor' if axis is None else axis}"
    for name, storage in table.tensors.items():
        info = problem.tensors[name]
        if storage.axes and len(storage.axes) != len(info.shape):  # `axes` is `order` as numbers
            yield f"tensors.{name}.order is for {len(storage.axes)} axes"
        if is_packed(info):
            yield f"tensors.{name} cannot arrange {info.dtype.name}, which is packed flat"


def require_values(limits: Values, inputs: Tensors) -> None:
    for name, tensor in inputs.items():
        if limits == Values() or (limits.of and name not in limits.of):
            continue
        with np.errstate(invalid="ignore"):
            x = tensor.astype(np.float32)
            least_normal = ml_dtypes.finfo(tensor.dtype).tiny if tensor.dtype in FLOATS else 0
            present = {
                "values outside min and max": ((x < limits.min) | (x > limits.max)).any(),
                "NaN": not limits.nan and np.isnan(x).any(),
                "infinities": not limits.infinity and np.isinf(x).any(),
                "subnormals": not limits.subnormals and ((x != 0) & (abs(x) < least_normal)).any(),
            }
        for what, is_present in present.items():
            if is_present:
                raise UnsupportedError(f"supports.values rules out {what}, which {name} holds")
