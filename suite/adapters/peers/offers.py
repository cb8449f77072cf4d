"""Turns what a peer does not offer into `unsupported`, with the reason."""

from collections.abc import Collection

from suite.adapters.interface import Problem
from suite.errors import UnsupportedError
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import Quantization, quantization_of


def require_offered(
    peer: str, problem: Problem, layers: Collection[str], types: Collection[str]
) -> None:
    if problem.layer.name not in layers:
        raise UnsupportedError(f"{peer} has no {problem.layer.name}")
    tensors: list[Shaped] = [*problem.call.inputs.values(), *problem.outputs.values()]
    for tensor in tensors:
        if tensor.dtype.name not in types:
            raise UnsupportedError(f"{peer}'s {problem.layer.name} takes no {tensor.dtype.name}")
    if rounding := problem.call.parameters.get("rounding"):
        raise UnsupportedError(f"{peer} offers no choice of rounding, such as {rounding}")


def quantizations(problem: Problem) -> tuple[Quantization | None, Quantization | None]:
    """Of the input and of the output; None for a side that holds floats."""
    given, name = problem.call.parameters, problem.layer.name
    (source,), (target,) = problem.call.inputs.values(), problem.outputs.values()

    def of(side: TensorInfo, prefix: str = "") -> Quantization:
        parameters = given[f"{prefix}scale"], given[f"{prefix}zero_point"], given.get("axis")
        return quantization_of(TensorInfo(side.shape, side.dtype, *parameters))

    source_info = TensorInfo(source.shape, source.dtype)
    if name == "requantize":
        return of(source_info, "src_"), of(target)
    return (None, of(target)) if name == "quantize" else (of(source_info), None)
