"""The integer layers and the GGUF product, as a NumPy user writes them."""

from collections.abc import Callable

import gguf
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from suite.adapters.interface import Problem
from suite.adapters.peers.offers import integer_parameters
from suite.reference.integer.functions import window_in
from suite.reference.integer.operands import Parameters
from suite.reference.integer.stages import multipliers_of
from suite.tensor.types import Array

Work = Callable[[], None]


def _store(sums: Array, given: Parameters, y: Array) -> None:
    """Adds the bias and applies the float output stage, whichever one the case names."""
    sums = sums.astype(np.int32).reshape(y.shape) + given.bias
    if given.output_stage:
        multipliers = multipliers_of(given, np.float32).real
        codes = np.rint(sums.astype(np.float32) * multipliers) + given.zero_point
        sums = codes.clip(*given.clamp)
    y[...] = sums


def _steps(codes: Array, zero_point: int) -> Array:
    return np.subtract(codes, zero_point, dtype=np.float64)


def _rescale(problem: Problem, sums: Array, y: Array) -> Work:
    given = integer_parameters(problem)
    return lambda: _store(sums, given, y)


def _fully_connected(problem: Problem, x: Array, weights: Array, y: Array) -> Work:
    given = integer_parameters(problem)

    def work() -> None:
        sums = _steps(x, given.src_zero_point) @ _steps(weights, given.weight_zero_point).T
        _store(sums, given, y)

    return work


def _convolution(problem: Problem, x: Array, weights: Array, y: Array) -> Work:
    given, window = integer_parameters(problem), window_in(problem.call.parameters)
    (down, across), (rows, columns) = window.stride, window.dilation
    span = (weights.shape[1] - 1) * rows + 1, (weights.shape[2] - 1) * columns + 1
    sides = (0, 0), window.padding[:2], window.padding[2:], (0, 0)

    def work() -> None:
        padded = np.pad(_steps(x, given.src_zero_point), sides)
        padded = padded.reshape(*padded.shape[:-1], window.groups, weights.shape[-1])
        windows = sliding_window_view(padded, span, (1, 2))
        windows = windows[:, ::down, ::across, ..., ::rows, ::columns]
        taps = _steps(weights, given.weight_zero_point)
        taps = taps.reshape(window.groups, -1, *weights.shape[1:])
        _store(np.einsum("nhwgcij,goijc->nhwgo", windows, taps, optimize=True), given, y)

    return work


def _block_product(problem: Problem, x: Array, data: Array, y: Array) -> Work:
    kind = gguf.GGMLQuantizationType[problem.call.parameters["format"].upper()]

    def work() -> None:
        # The package cannot decode a row without a block.
        np.matmul(x, (gguf.quants.dequantize(data, kind) if data.size else data).T, out=y)

    return work


BINDERS: dict[str, Callable[..., Work]] = {
    "matmul_gguf": _block_product,
    "quantized_fully_connected": _fully_connected,
    "quantized_conv2d": _convolution,
    "rescale": _rescale,
}
