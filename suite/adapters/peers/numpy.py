"""The layers as a NumPy user writes them: a few whole-array operations into ready buffers.

A piece is a view over which scales can be broadcast: a whole tensor, its full or its short blocks.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import gguf
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.peers import offers
from suite.adapters.peers.gguf import GGUF_LAYERS, GgufPackage, gguf_type
from suite.reference.elementwise.operands import ADD, MUL
from suite.reference.integer.functions import window_in
from suite.reference.integer.stages import multipliers_of
from suite.reference.layer import BATCHED_WEIGHTS, Tensors
from suite.tensor.types import FLOAT32, FLOAT_CODES, INT8, Array, code_range

_BLOCK_AXES = (-3, -2, -1)  # the range layers keep one (min, max) pair for these axes
_EXACT_DEPTH = 1024  # BLAS needs floats. This many products of two codes sum exactly in float32


class NumPy(Implementation):
    def takes(self, arrangement: str) -> bool:
        return arrangement == BATCHED_WEIGHTS

    def prepare(self, problem: Problem) -> Prepared:
        if problem.layer.name in GGUF_LAYERS:
            prepared = GgufPackage().prepare(problem)  # that package is written in NumPy
        else:
            offers.require_offered("numpy", problem, dir(_Layers))
            prepared = _NumPyCase(problem)
        prepared.is_chain = True  # NumPy fuses nothing
        return prepared


class _NumPyCase(HostCase):
    def __init__(self, problem: Problem) -> None:
        def bind(inputs: Tensors, outputs: Tensors) -> Callable[[], None]:
            if not problem.result.size:
                return lambda: None
            # `_Layers` has a method named after each layer. `errstate` silences its warnings.
            quiet_method = np.errstate(all="ignore")(getattr(_Layers(problem), problem.layer.name))
            return partial(quiet_method, **inputs, **outputs)

        self._is_hybrid = problem.layer.name == "hybrid_fully_connected"
        # HostCase allocates arrays of the inputs' types, and the hybrid weights must be floats.
        call = replace(problem.call, inputs=self._with_float_weights(problem.call.inputs))
        super().__init__(replace(problem, call=call), bind)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(self._with_float_weights(inputs), poison)

    def _with_float_weights(self, inputs: Tensors) -> Tensors:
        """BLAS needs floats, so the hybrid layer's weights are converted before the timed run."""
        if not self._is_hybrid:
            return inputs
        return {**inputs, "weights": inputs["weights"].astype(FLOAT32)}


class _Layers:
    """A method for each layer, which takes its input and output tensors. `__init__` is untimed."""

    def __init__(self, problem: Problem) -> None:
        self._problem, name, shape = problem, problem.layer.name, problem.source.shape
        if name in ("quantize", "dequantize", "requantize"):
            input_quant, output_quant = offers.quantizations(problem)  # None for a float tensor
            self._input_pieces = offers.pieces(input_quant, shape) if input_quant else []
            self._output_pieces = offers.pieces(output_quant, shape) if output_quant else []
        elif name == "hybrid_fully_connected":
            self._weight_scales, self._bias = offers.weight_parameters(problem)
            self._codes, self._row_scales = np.empty(shape, INT8), np.empty(shape[:-1], FLOAT32)
        elif name == "matmul_blocks":
            self._block_params = offers.block_parameters(problem)
        elif name in (ADD, MUL):
            self._pair_params = offers.elementwise_parameters(problem)
        elif "output_stage" in problem.layer.arguments.parameters:  # the integer layers
            self._params = offers.integer_parameters(problem)
            self._window = window_in(problem.call.parameters)

    @cached_property
    def _scratch(self) -> Array:
        return np.empty(self._problem.source.shape, FLOAT32)

    def quantize(self, x: Array, q: Array) -> None:
        for index, shape, scales, zero_points in self._output_pieces:
            steps = self._scratch[index].reshape(shape)
            np.divide(x[index].reshape(shape), scales, out=steps)
            if q.dtype not in FLOAT_CODES:
                np.rint(steps, out=steps)
            if zero_points is not None:
                np.add(steps, zero_points, out=steps)
        np.clip(self._scratch, *code_range(q.dtype), out=q, casting="unsafe")

    def dequantize(self, q: Array, x: Array) -> None:
        floats = x if x.dtype == FLOAT32 else self._scratch
        for index, shape, scales, zero_points in self._input_pieces:
            codes, out = q[index].reshape(shape), floats[index].reshape(shape)
            steps = codes if zero_points is None else np.subtract(codes, zero_points, out=out)
            np.multiply(steps, scales, out=out, dtype=FLOAT32)
        if floats is not x:
            np.copyto(x, floats, casting="unsafe")

    def requantize(self, q: Array, out: Array) -> None:
        self.dequantize(q, self._scratch)
        self.quantize(self._scratch, out)

    def min_max(self, x: Array, pairs: Array) -> None:
        np.min(x, _BLOCK_AXES, out=pairs[..., 0])
        np.max(x, _BLOCK_AXES, out=pairs[..., 1])

    def range_quantize(self, x: Array, q: Array, pairs: Array) -> None:
        self.min_max(x, pairs)
        (low, high), scratch = _bounds(pairs), self._scratch
        np.divide(np.subtract(x, low, out=scratch), high - low, out=scratch)
        np.clip(np.multiply(scratch, 256, out=scratch), 0, 255, out=q, casting="unsafe")

    def range_dequantize(self, q: Array, pairs: Array, x: Array) -> None:
        """The layers are defined with 256 bins to quantize, but 255 steps to dequantize."""
        low, high = _bounds(pairs)
        np.add(np.multiply(q, (high - low) / 255, out=x), low, out=x)

    def scale_factor_symm8(self, x: Array, scales: Array) -> None:
        np.divide(np.abs(x, out=self._scratch).max(axis=-1), np.float32(127), out=scales)

    def quantize_symm8(self, x: Array, q: Array, scales: Array) -> None:
        self.scale_factor_symm8(x, scales)
        np.rint(np.divide(x, scales[..., None], out=self._scratch), out=self._scratch)
        np.clip(self._scratch, -127, 127, out=q, casting="unsafe")

    def dynamic_quantize(self, x: Array, q: Array, scale: Array, zero_point: Array) -> None:
        low, high = np.float32(np.minimum(x.min(), 0)), np.float32(np.maximum(x.max(), 0))
        scale[...] = (high - low) / 255 if high != low else 1
        zero_point[...] = np.rint(np.clip(np.nan_to_num(-low / scale), 0, 255))
        steps = np.rint(np.divide(x, scale, out=self._scratch), out=self._scratch)
        np.clip(np.add(steps, zero_point, out=steps), 0, 255, out=q, casting="unsafe")

    def hybrid_fully_connected(self, x: Array, weights: Array, y: Array) -> None:
        self.quantize_symm8(x, self._codes, self._row_scales)
        q, scales = self._codes.reshape(offers.as_matrix(x.shape)), self._row_scales.reshape(-1, 1)
        sums = np.zeros((len(q), len(weights)), np.int32)
        for start in range(0, x.shape[-1], _EXACT_DEPTH):
            part = slice(start, start + _EXACT_DEPTH)
            sums += (q[:, part].astype(FLOAT32) @ weights[:, part].T).astype(np.int32)
        np.multiply(sums, scales * self._weight_scales, out=y.reshape(sums.shape), dtype=FLOAT32)
        if self._bias is not None:
            np.add(y, self._bias, out=y)

    def matmul_gguf(self, x: Array, data: Array, y: Array) -> None:
        weights = self._decoded(data)
        if data.ndim == 3:  # each matrix takes its batches as one
            rows = y.size // (len(data) * y.shape[-1])
            x, y = x.reshape(len(data), rows, x.shape[-1]), y.reshape(len(data), rows, -1)
        np.matmul(x, weights.swapaxes(-1, -2), out=y)

    def matmul_gguf_experts(self, x: Array, data: Array, ids: Array, y: Array) -> None:
        for expert in np.unique(ids):
            tokens, slots = np.nonzero(ids == expert)
            y[tokens, slots] = x[tokens, slots % x.shape[1]] @ self._decoded(data[expert]).T

    def _decoded(self, data: Array) -> Array:
        kind = gguf_type(self._problem)
        # The package cannot decode a row without a block.
        return gguf.quants.dequantize(data, kind) if data.size else data

    def matmul_blocks(self, x: Array, codes: Array, y: Array) -> None:
        params, block = self._block_params, np.arange(x.shape[-1]) // self._block_params.block_size
        weights = codes.astype(FLOAT32) - params.zero_points[:, block]
        weights = weights * params.scales[:, block] + params.offsets[:, block]
        y[...] = x.astype(FLOAT32, copy=False) @ weights.T + params.bias

    def rescale(self, sums: Array, y: Array) -> None:
        """Adds the bias and applies the float output stage, whichever stage the case names."""
        params = self._params
        sums = sums.astype(np.int32).reshape(y.shape) + params.bias
        if params.output_stage:
            multipliers = multipliers_of(params, np.float32).real  # `real` means not fixed-point
            codes = np.rint(sums.astype(np.float32) * multipliers) + params.zero_point
            sums = codes.clip(*params.clamp)  # from here on, `sums` holds the output codes
        y[...] = sums

    def quantized_add(self, a: Array, b: Array, y: Array) -> None:
        self._in_floats(np.add, a, b, y)

    def quantized_mul(self, a: Array, b: Array, y: Array) -> None:
        self._in_floats(np.multiply, a, b, y)

    def _in_floats(self, operation: np.ufunc, a: Array, b: Array, y: Array) -> None:
        """The float stage, whichever one the case names."""
        params = self._pair_params
        a_real = np.subtract(a, params.a_zero_point, dtype=FLOAT32) * params.a_scale
        b_real = np.subtract(b, params.b_zero_point, dtype=FLOAT32) * params.b_scale
        codes = np.rint(operation(a_real, b_real) / params.scale + params.zero_point)
        np.clip(codes, *params.clamp, out=y, casting="unsafe")

    def quantized_fully_connected(self, x: Array, weights: Array, y: Array) -> None:
        filters = _centered(weights, self._params.weight_zero_point)
        self.rescale(_centered(x, self._params.src_zero_point) @ filters.T, y)

    def quantized_conv2d(self, x: Array, weights: Array, y: Array) -> None:
        window = self._window
        (stride_h, stride_w), (dilation_h, dilation_w) = window.stride, window.dilation
        span = (weights.shape[1] - 1) * dilation_h + 1, (weights.shape[2] - 1) * dilation_w + 1
        sides = (0, 0), window.padding[:2], window.padding[2:], (0, 0)
        padded = np.pad(_centered(x, self._params.src_zero_point), sides)
        padded = padded.reshape(*padded.shape[:-1], window.groups, weights.shape[-1])
        # Axes: image, output row, output column, group, channel, and the window's row and column.
        windows = sliding_window_view(padded, span, (1, 2))
        windows = windows[:, ::stride_h, ::stride_w, ..., ::dilation_h, ::dilation_w]
        filters = _centered(weights, self._params.weight_zero_point)
        filters = filters.reshape(window.groups, -1, *weights.shape[1:])
        self.rescale(np.einsum("nhwgcij,goijc->nhwgo", windows, filters, optimize=True), y)


def _bounds(pairs: Array) -> tuple[Array, Array]:
    """Each block's minimum and maximum. The Nones add an axis for each of the block's 3 axes."""
    return pairs[..., None, None, None, 0], pairs[..., None, None, None, 1]


def _centered(codes: Array, zero_point: int) -> Array:
    return np.subtract(codes, zero_point, dtype=np.float64)
