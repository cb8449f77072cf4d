"""quantized_add and quantized_mul, as defined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import elementwise
from suite.reference.elementwise.operands import (
    ADD,
    MUL,
    TYPES,
    Parameters,
    output_of,
    parameters_of,
    types_for_b,
)
from suite.reference.elementwise.stages import STAGES, Stage
from suite.reference.integer.operands import DOUBLE_ROUNDING
from suite.tensor.arrays import code_array
from suite.tensor.types import Array, bits_of

_PAIRS_OF_BYTES = 1 << 16


def quantized_add(
    a: ArrayLike,
    b: ArrayLike,
    a_scale: ArrayLike,
    a_zero_point: ArrayLike,
    b_scale: ArrayLike,
    b_zero_point: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    *,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
) -> Array:
    """The codes of the sum of two quantized tensors, which broadcast as in NumPy."""
    return operands_of(ADD, locals()).outputs()


def quantized_mul(
    a: ArrayLike,
    b: ArrayLike,
    a_scale: ArrayLike,
    a_zero_point: ArrayLike,
    b_scale: ArrayLike,
    b_zero_point: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    *,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
) -> Array:
    """The codes of the product of two quantized tensors, which broadcast as in NumPy."""
    return operands_of(MUL, locals()).outputs()


@dataclass(frozen=True)
class Operands:
    """The validated arguments of a call."""

    a: Array
    b: Array
    parameters: Parameters

    def outputs(self, stage: Stage | None = None) -> Array:
        """The output, by the stage that the call names unless another is given."""
        params = self.parameters
        stage = stage or STAGES[params.output_stage]

        def formula(a: Array, b: Array) -> Array:
            a_steps = a.astype(np.int64) - params.a_zero_point
            b_steps = b.astype(np.int64) - params.b_zero_point
            codes = stage(a_steps, b_steps, params).astype(np.float64) + params.zero_point
            return np.asarray(codes.clip(*params.clamp).astype(np.int64).astype(params.dtype))

        if params.dtype.itemsize > 1 or max(self.a.size, self.b.size) <= _PAIRS_OF_BYTES:
            return elementwise(formula, params.dtype, self.a, self.b)
        every_code = np.arange(256, dtype=np.uint8).view(params.dtype)
        table = formula(every_code[:, None], every_code).ravel()  # it is quicker to look up

        def looked_up(a: Array, b: Array) -> Array:
            return np.asarray(table.take(a.astype(np.uint16) << 8 | b))

        return elementwise(looked_up, params.dtype, bits_of(self.a), bits_of(self.b))

    def at(self, index: Array) -> "Operands":
        """The pairs of codes behind these flat indices of the output."""
        a, b = np.broadcast_arrays(self.a, self.b)
        return Operands(a.flat[index], b.flat[index], self.parameters)


def operands_of(layer: str, arguments: Mapping[str, Any]) -> Operands:
    a = code_array("a", arguments["a"], arguments["a_zero_point"], TYPES)
    b = code_array("b", arguments["b"], types=types_for_b(a))
    return Operands(a, b, parameters_of(layer, output_of(a, b).dtype, arguments))
