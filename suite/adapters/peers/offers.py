"""What a case asks of a peer. What the peer does not offer is `unsupported`, with the reason."""

import math
import os
from collections.abc import Collection
from typing import Any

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

ALL_TYPES = frozenset(dtype.name for dtype in (*FLOATS, *READABLE_CODES))
# Runtimes count physical cores unless told, where OpenCL drivers use every logical one.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def require_offered(
    peer: str, problem: Problem, layers: Collection[str], types: Collection[str] = ALL_TYPES
) -> None:
    if problem.layer.name not in layers:
        raise UnsupportedError(f"{peer} has no {problem.layer.name}")
    for tensor in problem.tensors:
        if tensor.dtype.name not in types:
            raise UnsupportedError(f"{peer}'s {problem.layer.name} takes no {tensor.dtype.name}")
    if rounding := problem.call.parameters.get("rounding"):
        raise UnsupportedError(f"{peer} offers no choice of rounding, such as {rounding}")


def require_format(operator: str, problem: Problem, format: str) -> None:
    if (given := problem.call.parameters["format"]) != format:
        raise UnsupportedError(f"{operator} takes no {given}, only {format}")


def require_elements(operator: str, problem: Problem) -> None:
    if not all(math.prod(tensor.shape) for tensor in problem.tensors):
        raise UnsupportedError(f"{operator} takes no empty tensor")


def source_of(problem: Problem) -> Shaped:
    return problem.call.inputs[problem.layer.source]


def result_of(problem: Problem) -> TensorInfo:
    return problem.outputs[problem.layer.result]


def quantizations(problem: Problem) -> tuple[Quantization | None, Quantization | None]:
    """The parameters of an affine layer's input and output. None for a side that holds floats."""
    given, name = problem.call.parameters, problem.layer.name
    source, target = source_of(problem), result_of(problem)

    def of(side: Shaped, prefix: str = "") -> Quantization:
        parameters = given[f"{prefix}scale"], given[f"{prefix}zero_point"]
        spread = given.get("axis"), given.get("block_size")
        return quantization_of(TensorInfo(side.shape, side.dtype, *parameters, *spread))

    if name == "requantize":
        return of(source, "src_"), of(target)
    return (None, of(target)) if name == "quantize" else (of(source), None)


def pieces(
    quantization: Quantization, shape: Shape
) -> list[tuple[Any, Shape, Array, Array | None]]:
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
    return parameters_of(
        problem.call.parameters, source_of(problem), problem.call.inputs.get("weights")
    )
