"""The layers as a NumPy user writes them: a few whole-array operations into ready buffers.

A layer's *binder* takes the problem and the tensors by name, and returns the work to be timed.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.peers import gguf
from suite.adapters.peers.offers import (
    as_matrix,
    integer_parameters,
    pieces,
    quantizations,
    require_offered,
    weight_parameters,
)
from suite.reference.integer.functions import window_in
from suite.reference.integer.operands import Parameters
from suite.reference.integer.stages import multipliers_of
from suite.reference.layer import Tensors
from suite.tensor.parameters import Quantization
from suite.tensor.types import FLOAT32, FLOAT_CODES, INT8, Array, code_range

Work = Callable[[], None]

_BLOCK = (-3, -2, -1)
# BLAS multiplies only floats. This many products of two codes sum exactly in float32.
_EXACT_DEPTH = 1024


class Peer(Implementation):
    def prepare(self, problem: Problem) -> Prepared:
        if problem.layer.name in gguf.FUNCTIONS:
            prepared = gguf.Peer().prepare(problem)  # that package is these layers in NumPy
        else:
            require_offered("numpy", problem, _BINDERS)
            prepared = _NumPyCase(problem)
        prepared.is_chain = True
        return prepared


class _NumPyCase(HostCase):
    def __init__(self, problem: Problem) -> None:
        def bind(inputs: Tensors, outputs: Tensors) -> Work:
            if not outputs[problem.layer.result].size:
                return lambda: None
            work = _BINDERS[problem.layer.name](problem, **inputs, **outputs)
            return np.errstate(all="ignore")(work)

        self._is_hybrid = problem.layer.name == "hybrid_fully_connected"
        call = replace(problem.call, inputs=self._as_held(problem.call.inputs))
        super().__init__(replace(problem, call=call), bind)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(self._as_held(inputs), poison)

    def _as_held(self, inputs: Tensors) -> Tensors:
        """The hybrid layer's weights are widened for BLAS beforehand, which is not timed."""
        if not self._is_hybrid:
            return inputs
        return {**inputs, "weights": inputs["weights"].astype(FLOAT32)}


def _affine(problem: Problem, **tensors: Array) -> Work:
    source, target = tensors[problem.layer.source], tensors[problem.layer.result]
    before, after = quantizations(problem)
    scratch = target if target.dtype == FLOAT32 else np.empty(source.shape, FLOAT32)
    decoding = _views(before, source, scratch)
    encoding = _views(after, scratch if before else source, scratch)

    def work() -> None:
        for q, x, scales, zero_points in decoding:
            steps = q if zero_points is None else np.subtract(q, zero_points, out=x)
            np.multiply(steps, scales, out=x, dtype=FLOAT32)
        for x, q, scales, zero_points in encoding:
            np.divide(x, scales, out=q)
            if target.dtype not in FLOAT_CODES:
                np.rint(q, out=q)
            if zero_points is not None:
                np.add(q, zero_points, out=q)
        if after:
            np.clip(scratch, *code_range(target.dtype), out=target, casting="unsafe")
        elif scratch is not target:
            np.copyto(target, scratch, casting="unsafe")

    return work


def _views(
    quantization: Quantization | None, source: Array, target: Array
) -> list[tuple[Array, Array, Array, Array | None]]:
    """For each piece: views of the source and of the target, its scales and its zero points."""
    if not quantization:
        return []
    return [
        (source[index].reshape(shape), target[index].reshape(shape), scales, zero_points)
        for index, shape, scales, zero_points in pieces(quantization, source.shape)
    ]


def _min_max(problem: Problem, x: Array, pairs: Array) -> Work:
    def work() -> None:
        np.min(x, _BLOCK, out=pairs[..., 0])
        np.max(x, _BLOCK, out=pairs[..., 1])

    return work


def _bounds(pairs: Array) -> tuple[Array, Array]:
    return np.expand_dims(pairs[..., 0], _BLOCK), np.expand_dims(pairs[..., 1], _BLOCK)


def _range_quantize(problem: Problem, x: Array, q: Array, pairs: Array) -> Work:
    scratch = np.empty(x.shape, FLOAT32)
    find_range, (low, high) = _min_max(problem, x, pairs), _bounds(pairs)

    def work() -> None:
        find_range()
        np.divide(np.subtract(x, low, out=scratch), high - low, out=scratch)
        np.clip(np.multiply(scratch, 256, out=scratch), 0, 255, out=q, casting="unsafe")

    return work


def _range_dequantize(problem: Problem, q: Array, pairs: Array, x: Array) -> Work:
    low, high = _bounds(pairs)

    def work() -> None:
        np.add(np.multiply(q, (high - low) / 255, out=x), low, out=x)

    return work


def _scale_factor(problem: Problem, x: Array, scales: Array, scratch: Array | None = None) -> Work:
    magnitudes = np.empty(x.shape, FLOAT32) if scratch is None else scratch

    def work() -> None:
        np.divide(np.abs(x, out=magnitudes).max(axis=-1), np.float32(127), out=scales)

    return work


def _quantize_symm8(problem: Problem, x: Array, q: Array, scales: Array) -> Work:
    scratch = np.empty(x.shape, FLOAT32)
    find_scales = _scale_factor(problem, x, scales, scratch)

    def work() -> None:
        find_scales()
        np.rint(np.divide(x, scales[..., None], out=scratch), out=scratch)
        np.clip(scratch, -127, 127, out=q, casting="unsafe")

    return work


def _dynamic_quantize(
    problem: Problem, x: Array, q: Array, scale: Array, zero_point: Array
) -> Work:
    scratch = np.empty(x.shape, FLOAT32)

    def work() -> None:
        low, high = np.float32(np.minimum(x.min(), 0)), np.float32(np.maximum(x.max(), 0))
        scale[...] = (high - low) / 255 if high != low else 1
        zero_point[...] = np.rint(np.clip(np.nan_to_num(-low / scale), 0, 255))
        np.rint(np.divide(x, scale, out=scratch), out=scratch)
        np.clip(np.add(scratch, zero_point, out=scratch), 0, 255, out=q, casting="unsafe")

    return work


def _hybrid(problem: Problem, x: Array, weights: Array, y: Array) -> Work:
    rows, depth = as_matrix(x.shape)
    q, scales = np.empty((rows, depth), INT8), np.empty(rows, FLOAT32)
    quantize = _quantize_symm8(problem, x.reshape(q.shape), q, scales)
    weight_scales, bias = weight_parameters(problem)
    y = y.reshape(rows, len(weights))
    parts = [slice(start, start + _EXACT_DEPTH) for start in range(0, depth, _EXACT_DEPTH)]

    def work() -> None:
        quantize()
        sums = np.zeros(y.shape, np.int32)
        for part in parts:
            sums += (q[:, part].astype(FLOAT32) @ weights[:, part].T).astype(np.int32)
        np.multiply(sums, scales[:, None] * weight_scales, out=y, dtype=FLOAT32)
        if bias is not None:
            np.add(y, bias, out=y)

    return work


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
    dequantize, kind = gguf.FUNCTIONS["dequantize_gguf"], gguf.type_of(problem)

    def work() -> None:
        # The package cannot decode a row without a block.
        np.matmul(x, (dequantize(data, kind) if data.size else data).T, out=y)

    return work


_BINDERS: dict[str, Callable[..., Work]] = {
    "quantize": _affine,
    "dequantize": _affine,
    "requantize": _affine,
    "min_max": _min_max,
    "range_quantize": _range_quantize,
    "range_dequantize": _range_dequantize,
    "scale_factor_symm8": _scale_factor,
    "quantize_symm8": _quantize_symm8,
    "dynamic_quantize": _dynamic_quantize,
    "hybrid_fully_connected": _hybrid,
    "matmul_gguf": _block_product,
    "quantized_fully_connected": _fully_connected,
    "quantized_conv2d": _convolution,
    "rescale": _rescale,
}
