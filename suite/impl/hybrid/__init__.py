"""hybrid_fully_connected: hybrid.cl."""

import math

import numpy as np
from numpy.typing import ArrayLike

from suite.backend.launch import Constant, Launch
from suite.errors import InputError
from suite.impl.hybrid.plans import plan_hybrid
from suite.impl.runtime.calls import Device, Input, Output, call, host_or_device, on_host
from suite.impl.runtime.design import Design, TunedLayer, inferred
from suite.impl.runtime.operator import OperatorWithWeights, configurer, validator
from suite.impl.skeletons.product import PackedBytes
from suite.impl.skeletons.product.tiling import BYTES, Sizes, tiling_of
from suite.impl.tuning import Target
from suite.reference.hybrid.operands import product_of, scales_and_bias
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.parameters import quantization_of
from suite.tensor.types import INT8


def hybrid_fully_connected(
    x: Input,
    weights: Input,
    weight_scale: Input,
    bias: Input | None = None,
    *,
    device: Device = None,
) -> Output:
    """quantize_symm8(x) times the transposed int8 weights, rescaled, plus the bias."""
    source = host_or_device(float_array, "x", x)
    matrix = host_or_device(code_array, "weights", weights, 0, [INT8])
    offsets = None if bias is None else on_host(bias)
    design = _design(source, matrix, on_host(weight_scale), offsets)
    return call(design, device, source, matrix)[0]


def _from_infos(
    x: TensorInfo,
    weights: TensorInfo,
    y: TensorInfo | None = None,
    *,
    bias: ArrayLike | None = None,
) -> Design:
    design = _design(x, weights, weights.scale, bias, y)
    by_row = weights.axis in (None, 0, -2) and weights.block_size is None
    if not by_row and np.size(np.asarray(weights.scale)) > 1:
        raise InputError(
            f"the weights' axis is {weights.axis!r} and block_size {weights.block_size!r}: "
            "their scales lie along axis 0, without blocks"
        )
    unscaled = TensorInfo(weights.shape, INT8, 1, weights.zero_point, axis=0)
    if quantization_of(unscaled, "the weights' ").zero_points.any():
        raise InputError(f"the weights' zero_point is {weights.zero_point!r}: it must be 0")
    return design


def _design(
    x: Shaped,
    weights: Shaped,
    weight_scale: ArrayLike | None,
    bias: ArrayLike | None = None,
    y: TensorInfo | None = None,
) -> Design:
    y = inferred("y", y, product_of(x, weights))
    weight_scales, offsets = scales_and_bias(weights, weight_scale, bias)
    sizes = Sizes(math.prod(x.shape[:-1]), len(offsets), x.shape[-1])

    def packed_for(target: Target) -> PackedBytes:
        return PackedBytes(sizes, tiling_of(target, BYTES, sizes), INT8)

    def prepare(target: Target) -> list[Launch]:
        return [packed_for(target).plan(target)] if sizes.rows * sizes.columns else []

    def plan(target: Target) -> list[Launch]:
        if not sizes.rows * sizes.columns:
            return []
        packed = packed_for(target)
        columns = Constant(packed.by_column(weight_scales, offsets))
        return plan_hybrid(target, x.dtype, packed, columns)

    inputs, constants = {"x": info_of(x)}, {"weights": info_of(weights)}
    return Design("hybrid_fully_connected", inputs, {"y": y}, plan, constants, prepare)


class HybridFullyConnected(OperatorWithWeights):
    """`prepare` takes the weights, once; then it runs on (x, y).

    The weights' info holds their scale: one value, or one for each row with `axis=0`.
    """

    validate = validator(_from_infos)
    configure = configurer(_from_infos)


_FOLDERS = "hybrid", "symm8", "skeletons"
LAYERS = (TunedLayer("hybrid_fully_connected", _design, _FOLDERS, has_weights=True),)
