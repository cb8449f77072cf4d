"""What a case asks of a peer. What the peer does not offer is `unsupported`, with the reason."""

import math
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from suite.adapters.interface import Problem
from suite.errors import UnsupportedError
from suite.reference.affine.functions import pieces_of
from suite.reference.hybrid.operands import scales_and_bias
from suite.reference.integer.functions import parameters_of
from suite.reference.integer.operands import Parameters
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import Quantization, quantization_of
from suite.tensor.types import FLOATS, READABLE_CODES, Array, Shape

# Part of a tensor, as `tensor[index].reshape(shape)`: (index, shape, scales, zero points).
Piece: TypeAlias = tuple[Any, Shape, Array, Array | None]

ALL_TYPES = frozenset(dtype.name for dtype in (*FLOATS, *READABLE_CODES))


def require_offered(
    peer: str, problem: Problem, layers: Collection[str], types: Collection[str] = ALL_TYPES
) -> None:
    if problem.layer.name not in layers:
        raise UnsupportedError(f"{peer} has no {problem.layer.name}")
    for tensor in problem.tensors.values():
        if tensor.dtype.name not in types:
            raise UnsupportedError(f"{peer}'s {problem.layer.name} takes no {tensor.dtype.name}")
    if rounding := problem.call.parameters.get("rounding"):
        raise UnsupportedError(f"{peer} offers no choice of rounding, such as {rounding}")


def require_format(operator: str, problem: Problem, format: str) -> None:
    if (given := problem.call.parameters["format"]) != format:
        raise UnsupportedError(f"{operator} takes no {given}, only {format}")


def require_elements(operator: str, problem: Problem) -> None:
    if not all(tensor.size for tensor in problem.tensors.values()):
        raise UnsupportedError(f"{operator} takes no empty tensor")


def quantizations(problem: Problem) -> tuple[Quantization | None, Quantization | None]:
    """The parameters of an affine layer's input and output. None for a side that holds floats."""
    given, name = problem.call.parameters, problem.layer.name

    def of(side: Shaped, prefix: str = "") -> Quantization:
        parameters = given[f"{prefix}scale"], given[f"{prefix}zero_point"]
        spread = given.get("axis"), given.get("block_size")
        return quantization_of(TensorInfo(side.shape, side.dtype, *parameters, *spread))

    if name == "requantize":
        return of(problem.source, "src_"), of(problem.result)
    return (None, of(problem.result)) if name == "quantize" else (of(problem.source), None)


def pieces(quantization: Quantization, shape: Shape) -> list[Piece]:
    """As `pieces_of`, but the zero points are float32, or None where all of them are 0."""
    return [
        (index, split, scales.copy(), zeros.astype(np.float32) if zeros.any() else None)
        for index, split, scales, zeros in pieces_of(quantization, shape)
    ]


def as_matrix(shape: Shape, row_axes: int = 1) -> tuple[int, int]:
    """(rows, row length), where the last `row_axes` axes make up a row."""
    return math.prod(shape[:-row_axes]), math.prod(shape[-row_axes:])


def weight_parameters(problem: Problem) -> tuple[Array, Array | None]:
    """A fully connected layer's float32 scale for each output, and its bias if it has one."""
    given, weights = problem.call.parameters, problem.call.inputs["weights"]
    scales, bias = scales_and_bias(weights, given["weight_scale"], given.get("bias"))
    return scales.copy(), None if given.get("bias") is None else bias


def integer_parameters(problem: Problem) -> Parameters:
    weights = problem.call.inputs.get("weights")
    return parameters_of(problem.call.parameters, problem.source, weights)
