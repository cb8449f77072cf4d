"""Which cases a manifest says that its kernel takes."""

import ml_dtypes
import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.manifest.expressions import names_for
from suite.adapters.manifest.schema import Supports, Values, type_named
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.gguf import format_of
from suite.tensor.types import FLOATS


def require_declared(supports: Supports, problem: Problem) -> None:
    given, names = problem.call.parameters, names_for(problem.layer)
    source = problem.call.inputs[problem.layer.inputs[0]]
    target = next(iter(problem.outputs.values()))
    if source.dtype not in map(type_named, supports.input_types):
        raise UnsupportedError(f"supports.input_types has no {source.dtype.name}")
    if supports.output_types and target.dtype not in map(type_named, supports.output_types):
        raise UnsupportedError(f"supports.output_types has no {target.dtype.name}")
    rounding = given.get("rounding", "half_even")
    if "rounding" in names and rounding not in supports.roundings:
        raise UnsupportedError(f"supports.roundings has no {rounding}")
    if "format" in given and format_of(given["format"]) not in map(format_of, supports.formats):
        raise UnsupportedError(f"supports.formats has no {given['format']}")
    if "block_size" in given and not supports.blocks:
        raise UnsupportedError("supports.blocks is not set")
    if "axis" in names:
        axis = given["axis"] % source.ndim if "axis" in given else None
        spellings = ["tensor"] if axis is None else ["any", axis, axis - source.ndim]
        if not any(each in supports.axes for each in spellings):
            raise UnsupportedError(f"supports.axes has no {'tensor' if axis is None else axis}")


def require_values(limits: Values, inputs: Tensors) -> None:
    if limits == Values():
        return
    for name, tensor in inputs.items():
        with np.errstate(invalid="ignore"):
            x = tensor.astype(np.float32)
            least_normal = ml_dtypes.finfo(tensor.dtype).tiny if tensor.dtype in FLOATS else 0
            present = {
                "values outside min and max": ((x < limits.min) | (x > limits.max)).any(),
                "NaN": not limits.nan and np.isnan(x).any(),
                "infinities": not limits.infinity and np.isinf(x).any(),
                "subnormals": not limits.subnormals and ((x != 0) & (abs(x) < least_normal)).any(),
            }
        for what, found in present.items():
            if found:
                raise UnsupportedError(f"supports.values rules out {what}, which {name} holds")
