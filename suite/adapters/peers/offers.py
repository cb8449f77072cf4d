"""Reads a case's parameters for the peers, and refuses cases that a peer does not offer."""

import math
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from suite.adapters.interface import Problem
from suite.errors import UnsupportedError
from suite.reference.affine.functions import pieces_of
from suite.reference.blocks import operands as blocks
from suite.reference.elementwise import operands as elementwise
from suite.reference.hybrid.operands import scales_and_bias
from suite.reference.integer.functions import parameters_of
from suite.reference.integer.operands import Parameters
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import Quantization, quantization_of
from suite.tensor.types import FLOATS, READABLE_CODES, Array, Shape, code_range

# Part of a tensor, as `tensor[index].reshape(shape)`: (index, shape, scales, zero points or None).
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
    if (case_format := problem.call.parameters["format"]) != format:
        raise UnsupportedError(f"{operator} takes no {case_format}, only {format}")


def require_elements(operator: str, problem: Problem) -> None:
    if not all(tensor.size for tensor in problem.tensors.values()):
        raise UnsupportedError(f"{operator} takes no empty tensor")


def quantizations(problem: Problem) -> tuple[Quantization | None, Quantization | None]:
    """The parameters of an affine layer's input and output. None for one that holds floats."""
    params, name = problem.call.parameters, problem.layer.name

    def of(tensor: Shaped, prefix: str = "") -> Quantization:
        parameters = params[f"{prefix}scale"], params[f"{prefix}zero_point"]
        axis_and_block = params.get("axis"), params.get("block_size")
        return quantization_of(TensorInfo(tensor.shape, tensor.dtype, *parameters, *axis_and_block))

    if name == "requantize":
        return of(problem.source, "src_"), of(problem.result)
    return (None, of(problem.result)) if name == "quantize" else (of(problem.source), None)


def pieces(quantization: Quantization, shape: Shape) -> list[Piece]:
    return [  # The copy turns a view of the scales into a dense array.
        (index, view_shape, scales.copy(), zeros.astype(np.float32) if zeros.any() else None)
        for index, view_shape, scales, zeros in pieces_of(quantization, shape)
    ]


def as_matrix(shape: Shape, row_axes: int = 1) -> tuple[int, int]:
    """(rows, row length), where the last `row_axes` axes make up a row."""
    return math.prod(shape[:-row_axes]), math.prod(shape[-row_axes:])


def weight_parameters(problem: Problem) -> tuple[Array, Array | None]:
    """A fully connected layer's float32 scale for each output, and its bias if it has one."""
    params, weights = problem.call.parameters, problem.call.inputs["weights"]
    scales, bias = scales_and_bias(weights, params["weight_scale"], params.get("bias"))
    return scales.copy(), None if params.get("bias") is None else bias


def integer_parameters(problem: Problem) -> Parameters:
    weights = problem.call.inputs.get("weights")
    return parameters_of(problem.call.parameters, problem.source, weights)


def elementwise_parameters(problem: Problem) -> elementwise.Parameters:
    dtype = problem.source.dtype
    return elementwise.parameters_of(problem.layer.name, dtype, problem.call.parameters)


def block_parameters(problem: Problem) -> blocks.Parameters:
    return blocks.parameters_of(problem.call.inputs["codes"], problem.call.parameters)


def levels_of(codes: Array) -> Array:
    """Codes of any type as unsigned bytes, from 0 for the lowest code."""
    return np.asarray(codes.astype(np.int16) - code_range(codes.dtype)[0], np.uint8)
