"""What a case asks of a peer. What the peer does not offer is `unsupported`, with the reason."""

import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.adapters.interface import Problem
from suite.errors import UnsupportedError
from suite.reference.hybrid.operands import scales_and_bias
from suite.reference.integer.functions import parameters_of
from suite.reference.integer.operands import Parameters
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import Quantization, blocks_shape, quantization_of
from suite.tensor.types import FLOATS, READABLE_CODES, Array, Shape

ALL_TYPES = frozenset(dtype.name for dtype in (*FLOATS, *READABLE_CODES))
# Runtimes count physical cores unless told, where OpenCL drivers use every logical one.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass(frozen=True)
class Piece:
    """`tensor[index].reshape(shape)` is a view, over which the float32 parameters broadcast."""

    index: Any
    shape: Shape
    scales: Array
    zero_points: Array | None  # None where all are 0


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


def require_outputs(operator: str, problem: Problem) -> None:
    if not all(math.prod(each.shape) for each in problem.tensors):
        raise UnsupportedError(f"{operator} takes no empty tensor")


def quantizations(problem: Problem) -> tuple[Quantization | None, Quantization | None]:
    """Of the input and of the output; None for a side that holds floats."""
    given, name = problem.call.parameters, problem.layer.name
    source, target = problem.tensors

    def of(side: Shaped, prefix: str = "") -> Quantization:
        parameters = given[f"{prefix}scale"], given[f"{prefix}zero_point"]
        spread = given.get("axis"), given.get("block_size")
        return quantization_of(TensorInfo(side.shape, side.dtype, *parameters, *spread))

    if name == "requantize":
        return of(source, "src_"), of(target)
    return (None, of(target)) if name == "quantize" else (of(source), None)


def pieces(quantization: Quantization, shape: Shape) -> list[Piece]:
    """The whole tensor; or its full blocks and its short last ones, each block an axis."""
    axis, size = quantization.axis, quantization.block_size

    def piece(index: Any, shape: Shape, scales: Array, zero_points: Array) -> Piece:
        offsets = zero_points.astype(np.float32) if zero_points.any() else None
        return Piece(index, shape, scales.copy(), offsets)

    if axis is None or size is None:
        return [piece(..., shape, *quantization.broadcastable(shape))]
    scales, zero_points = (
        np.expand_dims(each.reshape(blocks_shape(shape, axis, size)), axis + 1)
        for each in (quantization.scales, quantization.zero_points)
    )
    outer, (full, rest) = (slice(None),) * axis, divmod(shape[axis], size)
    found = []
    for first, count, length in [(0, full, size), (full, 1, rest)][: 2 if rest else 1]:
        elements = (*outer, slice(first * size, first * size + count * length))
        blocks = (*outer, slice(first, first + count))
        split = (*shape[:axis], count, length, *shape[axis + 1 :])
        found.append(piece(elements, split, scales[blocks], zero_points[blocks]))
    return found


def as_matrix(shape: Shape, row_axes: int = 1) -> tuple[int, int]:
    """The rows, and the elements in each, where the last so many axes make a row."""
    return math.prod(shape[:-row_axes]), math.prod(shape[-row_axes:])


def weight_parameters(problem: Problem) -> tuple[Array, Array | None]:
    """A fully connected layer's float32 scale for each output, and its bias if it has one."""
    given, weights = problem.call.parameters, problem.call.inputs["weights"]
    scales, bias = scales_and_bias(weights, given["weight_scale"], given.get("bias"))
    return scales.copy(), None if given.get("bias") is None else bias


def integer_parameters(problem: Problem) -> Parameters:
    return parameters_of(problem.call.parameters, *problem.call.inputs.values())


def float_multipliers(given: Parameters) -> Array:
    """For each channel, as the float stage has them."""
    return np.asarray(given.src_scale * given.weight_scales / given.scale)
