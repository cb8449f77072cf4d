"""Which cases a manifest says that its kernel takes."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.manifest.schema import Supports, Values
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.types import FLOATS, dtype_of


def require_declared(supports: Supports, problem: Problem, values: Mapping[str, Any]) -> None:
    source = problem.call.inputs[problem.layer.inputs[0]]
    target = next(iter(problem.outputs.values()))
    if source.dtype not in map(dtype_of, supports.input_types):
        raise UnsupportedError(f"supports.input_types has no {source.dtype.name}")
    if supports.output_types and target.dtype not in map(dtype_of, supports.output_types):
        raise UnsupportedError(f"supports.output_types has no {target.dtype.name}")
    if "rounding" in values and values["rounding"] not in supports.roundings:
        raise UnsupportedError(f"supports.roundings has no {values['rounding']}")
    if "axis" in values:
        axis = values["axis"]
        names = ["tensor"] if axis is None else ["any", axis, axis - source.ndim]
        if not any(name in supports.axes for name in names):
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
