"""min_max, range_quantize and range_dequantize: ranged.cl."""

import math

from suite.backend.launch import Launch, Tensor
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import Operator, methods_for
from suite.impl.skeletons.map import plan_map
from suite.impl.skeletons.planning import Kernel
from suite.impl.skeletons.rows import Reduction, channels_by_row
from suite.impl.tuning import Target
from suite.reference.ranged.operands import BLOCK_RANK, pairs_of, require_ranged_codes
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.types import FLOAT32, UINT8

_X, _Q, _PAIRS = Tensor("x"), Tensor("q"), Tensor("pairs")


def min_max(x: Input, *, device: Device = None) -> Output:
    """One (min, max) for each block of the last three axes."""
    source = on_device_or(float_array, "x", x)
    return call(min_max_design(source), device, source)[0]


def range_quantize(x: Input, *, device: Device = None) -> tuple[Output, Output]:
    """uint8 codes over each block's own range, and the (min, max) pairs."""
    source = on_device_or(float_array, "x", x)
    return call(quantize_design(source), device, source)


def range_dequantize(q: Input, pairs: Input, *, device: Device = None) -> Output:
    """float32(q) * ((max - min) / 255) + min."""
    codes = on_device_or(code_array, "q", q, types=[UINT8])
    ranges = on_device_or(float_array, "pairs", pairs)
    return call(dequantize_design(codes, ranges), device, codes, ranges)[0]


def min_max_design(x: Shaped, pairs: TensorInfo | None = None) -> Design:
    outputs = {"pairs": inferred("pairs", pairs, pairs_of(x))}
    kernel = Kernel("ranged/ranged.cl", "min_max")
    reduction = Reduction(kernel, *_block_count_and_size(x), table=_PAIRS)  # a block is a row
    return Design("min_max", {"x": info_of(x)}, outputs, reduction.plan)


def quantize_design(
    x: Shaped, q: TensorInfo | None = None, pairs: TensorInfo | None = None
) -> Design:
    pairs = inferred("pairs", pairs, pairs_of(x))
    outputs = {"q": inferred("q", q, TensorInfo(x.shape, UINT8)), "pairs": pairs}
    kernel = Kernel("ranged/ranged.cl", "range_quantize", FLOAT32, UINT8)
    reduction = Reduction(kernel, *_block_count_and_size(x), table=_PAIRS, codes=_Q)
    return Design("range_quantize", {"x": info_of(x)}, outputs, reduction.plan)


def dequantize_design(q: Shaped, pairs: Shaped, x: TensorInfo | None = None) -> Design:
    require_ranged_codes(q, pairs)
    outputs = {"x": inferred("x", x, TensorInfo(q.shape, FLOAT32))}
    kernel = Kernel("ranged/ranged.cl", "range_dequantize", UINT8, FLOAT32)
    rows, length = _block_count_and_size(q)

    def plan(target: Target) -> list[Launch]:
        channels = channels_by_row(_PAIRS, rows, length)
        return plan_map(target, kernel, _Q, _X, channels, rows * length)

    return Design("range_dequantize", {"q": info_of(q), "pairs": info_of(pairs)}, outputs, plan)


def _block_count_and_size(tensor: Shaped) -> tuple[int, int]:
    return math.prod(tensor.shape[:-BLOCK_RANK]), math.prod(tensor.shape[-BLOCK_RANK:])


class MinMax(Operator):
    """Runs on (x, pairs)."""

    validate, configure = methods_for(min_max_design)


class RangeQuantize(Operator):
    """Runs on (x, q, pairs)."""

    validate, configure = methods_for(quantize_design)


class RangeDequantize(Operator):
    """Runs on (q, pairs, x)."""

    validate, configure = methods_for(dequantize_design)
