"""min_max, range_quantize and range_dequantize: ranged.cl."""

import math

from suite.backend.launch import Launch, Tensor
from suite.impl.runtime.calls import DESIGNS, Device, Input, Output, call, host_or_device
from suite.impl.runtime.context import Context
from suite.impl.runtime.operator import Design, Operator, inferred, status_of
from suite.impl.skeletons.map import plan_map
from suite.impl.skeletons.planning import Kernel
from suite.impl.skeletons.rows import channels_by_row, plan_reduce, plan_reduce_and_map
from suite.impl.tuning import Target
from suite.reference.ranged.operands import BLOCK_RANK, pairs_of, require_ranged_codes
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import Shaped, Status, TensorInfo, info_of
from suite.tensor.types import FLOAT32, UINT8

_X, _Q, _PAIRS = Tensor("x"), Tensor("q"), Tensor("pairs")


class MinMax(Operator):
    """Runs on (x, pairs)."""

    @staticmethod
    def validate(x: TensorInfo, pairs: TensorInfo | None = None) -> Status:
        return status_of(_min_max, x, pairs)

    def configure(self, context: Context, x: TensorInfo, pairs: TensorInfo | None = None) -> None:
        self._configure(context, _min_max(x, pairs))


class RangeQuantize(Operator):
    """Runs on (x, q, pairs)."""

    @staticmethod
    def validate(
        x: TensorInfo, q: TensorInfo | None = None, pairs: TensorInfo | None = None
    ) -> Status:
        return status_of(_range_quantize, x, q, pairs)

    def configure(
        self,
        context: Context,
        x: TensorInfo,
        q: TensorInfo | None = None,
        pairs: TensorInfo | None = None,
    ) -> None:
        self._configure(context, _range_quantize(x, q, pairs))


class RangeDequantize(Operator):
    """Runs on (q, pairs, x)."""

    @staticmethod
    def validate(q: TensorInfo, pairs: TensorInfo, x: TensorInfo | None = None) -> Status:
        return status_of(_range_dequantize, q, pairs, x)

    def configure(
        self, context: Context, q: TensorInfo, pairs: TensorInfo, x: TensorInfo | None = None
    ) -> None:
        self._configure(context, _range_dequantize(q, pairs, x))


def min_max(x: Input, *, device: Device = None) -> Output:
    """One (min, max) for each block of the last three axes."""
    source = host_or_device(float_array, "x", x)
    return call("min_max", _min_max(source), device, source)[0]


def range_quantize(x: Input, *, device: Device = None) -> tuple[Output, Output]:
    """uint8 codes over each block's own range, and the (min, max) pairs."""
    source = host_or_device(float_array, "x", x)
    q, pairs = call("range_quantize", _range_quantize(source), device, source)
    return q, pairs


def range_dequantize(q: Input, pairs: Input, *, device: Device = None) -> Output:
    """float32(q) * ((max - min) / 255) + min."""
    codes = host_or_device(code_array, "q", q, 0, [UINT8])
    ranges = host_or_device(float_array, "pairs", pairs)
    return call("range_dequantize", _range_dequantize(codes, ranges), device, codes, ranges)[0]


def _min_max(x: Shaped, pairs: TensorInfo | None = None) -> Design:
    outputs = {"pairs": inferred("pairs", pairs, pairs_of(x))}
    kernel, (rows, length) = Kernel("ranged/ranged.cl", "min_max", FLOAT32), _blocks(x)

    def plan(target: Target) -> list[Launch]:
        return plan_reduce(target, kernel, _X, _PAIRS, rows=rows, length=length)

    return Design({"x": info_of(x)}, outputs, plan, layer="min_max")


def _range_quantize(
    x: Shaped, q: TensorInfo | None = None, pairs: TensorInfo | None = None
) -> Design:
    pairs = inferred("pairs", pairs, pairs_of(x))
    outputs = {"q": inferred("q", q, TensorInfo(x.shape, UINT8)), "pairs": pairs}
    kernel, (rows, length) = (
        Kernel("ranged/ranged.cl", "range_quantize", FLOAT32, UINT8),
        _blocks(x),
    )

    def plan(target: Target) -> list[Launch]:
        return plan_reduce_and_map(target, kernel, _X, _Q, _PAIRS, rows=rows, length=length)

    return Design({"x": info_of(x)}, outputs, plan, layer="range_quantize")


def _range_dequantize(q: Shaped, pairs: Shaped, x: TensorInfo | None = None) -> Design:
    require_ranged_codes(q, pairs)
    outputs = {"x": inferred("x", x, TensorInfo(q.shape, FLOAT32))}
    kernel, (rows, length) = (
        Kernel("ranged/ranged.cl", "range_dequantize", UINT8, FLOAT32),
        _blocks(q),
    )

    def plan(target: Target) -> list[Launch]:
        channels = channels_by_row(_PAIRS, rows, length)
        return plan_map(target, kernel, _Q, _X, channels, rows * length)

    return Design(
        {"q": info_of(q), "pairs": info_of(pairs)}, outputs, plan, layer="range_dequantize"
    )


def _blocks(tensor: Shaped) -> tuple[int, int]:
    return math.prod(tensor.shape[:-BLOCK_RANK]), math.prod(tensor.shape[-BLOCK_RANK:])


DESIGNS.update(min_max=_min_max, range_quantize=_range_quantize, range_dequantize=_range_dequantize)
