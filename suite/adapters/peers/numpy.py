"""The layers as a NumPy user writes them: a few whole-array operations into ready buffers."""

from collections.abc import Callable

import numpy as np

from suite.adapters.host import HostCase
from suite.adapters.interface import Prepared, Problem
from suite.adapters.peers.offers import quantizations, require_offered
from suite.reference.layer import Tensors
from suite.tensor.types import C_TYPES, Array, code_range

Work = Callable[[], None]
_BLOCK = (-3, -2, -1)


class Peer:
    def prepare(self, problem: Problem) -> Prepared:
        require_offered("numpy", problem, _BINDERS, C_TYPES)

        def bind(inputs: Tensors, outputs: Tensors) -> Work:
            scratch = np.empty(inputs[problem.layer.inputs[0]].shape, np.float32)
            work = _BINDERS[problem.layer.name](
                problem, scratch, *inputs.values(), *outputs.values()
            )
            return np.errstate(all="ignore")(work)

        return HostCase(problem, bind)


def _affine(problem: Problem, scratch: Array, source: Array, target: Array) -> Work:
    before, after = (
        each and [part.astype(np.float32) for part in each.broadcastable(source.shape)]
        for each in quantizations(problem)
    )

    def work() -> None:
        x = source
        if before:
            x = np.subtract(source, before[1], out=scratch)
            np.multiply(x, before[0], out=scratch if after else target, casting="unsafe")
        if after:
            np.rint(np.divide(x, after[0], out=scratch), out=scratch)
            np.add(scratch, after[1], out=scratch)
            np.clip(scratch, *code_range(target.dtype), out=target, casting="unsafe")

    return work


def _min_max(problem: Problem, scratch: Array, x: Array, pairs: Array) -> Work:
    def work() -> None:
        np.min(x, _BLOCK, out=pairs[..., 0])
        np.max(x, _BLOCK, out=pairs[..., 1])

    return work


def _bounds(pairs: Array) -> tuple[Array, Array]:
    return np.expand_dims(pairs[..., 0], _BLOCK), np.expand_dims(pairs[..., 1], _BLOCK)


def _range_quantize(problem: Problem, scratch: Array, x: Array, q: Array, pairs: Array) -> Work:
    find_range, (low, high) = _min_max(problem, scratch, x, pairs), _bounds(pairs)

    def work() -> None:
        find_range()
        np.divide(np.subtract(x, low, out=scratch), high - low, out=scratch)
        np.clip(np.multiply(scratch, 256, out=scratch), 0, 255, out=q, casting="unsafe")

    return work


def _range_dequantize(problem: Problem, scratch: Array, q: Array, pairs: Array, x: Array) -> Work:
    low, high = _bounds(pairs)

    def work() -> None:
        np.add(np.multiply(q, (high - low) / 255, out=x), low, out=x)

    return work


def _scale_factor(problem: Problem, scratch: Array, x: Array, scales: Array) -> Work:
    def work() -> None:
        np.divide(np.abs(x, out=scratch).max(axis=-1), np.float32(127), out=scales)

    return work


def _quantize_symm8(problem: Problem, scratch: Array, x: Array, q: Array, scales: Array) -> Work:
    find_scales = _scale_factor(problem, scratch, x, scales)

    def work() -> None:
        find_scales()
        np.rint(np.divide(x, scales[..., None], out=scratch), out=scratch)
        np.clip(scratch, -127, 127, out=q, casting="unsafe")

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
}
