"""Which cases a manifest says that its kernel takes."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.manifest.schema import CHOICE_KEYS, ManifestTable, Values, type_named
from suite.errors import UnsupportedError
from suite.reference.layer import BATCHED_WEIGHTS, Tensors
from suite.tensor.packing import is_packed
from suite.tensor.types import FLOATS


def undeclared(table: ManifestTable, problem: Problem) -> Iterator[str]:
    """A reason for each type, option or rank of the case that the manifest does not list."""
    supports, source, target = table.supports, problem.source, problem.result
    case_options, layer_options = problem.call.parameters, problem.layer.arguments.parameters
    for name, types in supports.types_by_input(problem.layer).items():
        if (dtype := problem.call.inputs[name].dtype) not in map(type_named, types):
            which = f".{name}" if isinstance(supports.input_types, dict) else ""
            yield f"supports.input_types{which} has no {dtype.name}"
    if supports.output_types and target.dtype not in map(type_named, supports.output_types):
        yield f"supports.output_types has no {target.dtype.name}"
    for name, key in CHOICE_KEYS.items():
        if name in layer_options:
            value = str(case_options.get(name, layer_options[name].default)).lower()
            uses_computes_in = name == "arithmetic" and supports.computes_in
            list_key = "computes_in" if uses_computes_in else key
            if value not in map(str.lower, getattr(supports, list_key)):
                yield f"supports.{list_key} has no {value}"
    if "block_size" in case_options and not supports.blocks:
        yield "supports.blocks is not set"
    for key in problem.call.arrangement:
        if key != BATCHED_WEIGHTS:  # a manifest that reads strides gets views in every case
            yield f"a manifest takes no {key.replace('_', ' ')}"
        elif not supports.batched_weights:
            yield "supports.batched_weights is not set"
    if "axis" in case_options:
        axis = case_options["axis"] % source.ndim
        axis_from_end = axis - source.ndim
        if {"any", axis, axis_from_end}.isdisjoint(supports.axes):
            yield f"supports.axes has no {axis}"
    elif "axis" in layer_options and "tensor" not in supports.axes:  # one scale for the tensor
        yield "supports.axes has no tensor"
    for name, storage in table.tensors.items():
        info = problem.tensors[name]
        if storage.axis_order and len(storage.axis_order) != len(info.shape):
            yield f"tensors.{name}.order is for {len(storage.axis_order)} axes"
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
