"""The products by `torch._int_mm`, and the output stage, as tensor expressions."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from suite.adapters.interface import Problem
from suite.adapters.peers.offers import as_matrix, integer_parameters, source_of, weight_parameters
from suite.adapters.peers.torch_case import Named, Tensor
from suite.adapters.peers.torch_expressions import Expression, constant, quantize_symm8
from suite.reference.integer.operands import Parameters
from suite.reference.integer.stages import multipliers_of
from suite.tensor.info import Shaped
from suite.tensor.types import INT8

# With CUDA, _int_mm wants more than 16 rows, and other sizes that are multiples of 8.
_CUDA_ROWS, _CUDA_COLUMNS = 32, 16


def prepared_weights(problem: Problem, uploaded: Named) -> Named:
    """An expression's constants: the weights, padded, and their sums, precomputed."""
    weights = _signed(uploaded["weights"])
    operands = {"weights": _padded(weights, _CUDA_COLUMNS)}
    if problem.layer.name == "quantized_fully_connected":
        of_x, of_weights = _zero_points(problem)
        totals = weights.sum(1, dtype=torch.int32) - of_weights * weights.shape[1]
        bias = constant(integer_parameters(problem).bias, weights.device)
        operands["offsets"] = bias - of_x * totals
    return operands


def is_bare_product(problem: Problem) -> bool:
    """Whether `_int_mm` alone computes the case: no zero points, bias or output stage."""
    if problem.layer.name != "quantized_fully_connected":
        return False
    given = integer_parameters(problem)
    has_offsets = any(_zero_points(problem)) or given.bias.any()
    return source_of(problem).dtype == INT8 and not (given.output_stage or has_offsets)


def _padded(matrix: Tensor, row_multiple: int) -> Tensor:
    rows = -matrix.shape[0] % row_multiple if len(matrix) else row_multiple
    columns = -matrix.shape[1] % _CUDA_COLUMNS
    if matrix.is_cuda and (rows or columns):
        return torch.nn.functional.pad(matrix, (0, columns, 0, rows))
    return matrix


def _sums(codes: Tensor, weights: Tensor, outputs: int) -> Tensor:
    return torch._int_mm(_padded(codes, _CUDA_ROWS), weights.t())[: len(codes), :outputs]


def _signed(codes: Tensor) -> Tensor:
    """The codes as int8. uint8 codes are shifted down by 128."""
    return codes if codes.dtype == torch.int8 else (codes ^ 128).view(torch.int8)


def _zero_points(problem: Problem) -> tuple[int, int]:
    """The zero points of x and of the weights, after `_signed` has shifted their codes."""

    def moved(zero_point: int, codes: Shaped) -> int:
        return zero_point if codes.dtype == INT8 else zero_point - 128

    given, inputs = integer_parameters(problem), problem.call.inputs
    x, weights = inputs["x"], inputs["weights"]
    return moved(given.src_zero_point, x), moved(given.weight_zero_point, weights)


def _hybrid(problem: Problem, device: str) -> Expression:
    rows, depth = as_matrix(problem.call.inputs["x"].shape)
    shape = problem.outputs["y"].shape
    weight_scales, bias = (constant(array, device) for array in weight_parameters(problem))

    def expression(scratch: Tensor, x: Tensor, weights: Tensor) -> Sequence[Tensor]:
        q, scales = quantize_symm8(scratch, x)
        sums = _sums(q.to(torch.int8).view(rows, depth), weights, shape[-1])
        y = sums.float().mul_(scales.view(rows, 1) * weight_scales)
        return [(y if bias is None else y.add_(bias)).reshape(shape)]

    return expression


def _float_stage(given: Parameters, device: str) -> Callable[[Tensor], Tensor]:
    """The float output stage, as FBGEMM has it, whichever one the case names."""
    multipliers = constant(multipliers_of(given, np.float32).real, device)
    zero_point, (low, high) = given.zero_point, given.clamp
    return lambda sums: sums.float().mul_(multipliers).round_().add_(zero_point).clamp_(low, high)


def _fully_connected(problem: Problem, device: str) -> Expression:
    given, is_bare = integer_parameters(problem), is_bare_product(problem)
    matrix, shape = as_matrix(problem.call.inputs["x"].shape), problem.outputs["y"].shape
    stage = _float_stage(given, device) if given.output_stage else None
    weight_zero_point = _zero_points(problem)[1]

    def expression(scratch: Tensor, x: Tensor, weights: Tensor, offsets: Tensor) -> list[Tensor]:
        codes = _signed(x).view(matrix)
        sums = _sums(codes, weights, shape[-1])
        if weight_zero_point:
            sums = sums.sub_(codes.sum(1, keepdim=True, dtype=torch.int32) * weight_zero_point)
        if not is_bare:
            sums = sums.add_(offsets)
        return [(stage(sums) if stage else sums).reshape(shape)]

    return expression


def _rescale(problem: Problem, device: str) -> Expression:
    given = integer_parameters(problem)
    stage, bias = _float_stage(given, device), constant(given.bias, device)
    return lambda scratch, sums: [stage(sums + bias)]


EXPRESSIONS: dict[str, Callable[[Problem, str], Expression]] = {
    "hybrid_fully_connected": _hybrid,
    "quantized_fully_connected": _fully_connected,
    "rescale": _rescale,
}
