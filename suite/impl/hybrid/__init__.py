"""hybrid_fully_connected: hybrid.cl."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from suite.backend.launch import Constant, Launch, Scratch, Tensor
from suite.errors import InputError
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or, on_host
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import OperatorWithWeights, methods_for
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.planning import CHUNK_BYTES, Kernel, Memory, values
from suite.impl.skeletons.product import PackedBytes, plan_product
from suite.impl.skeletons.product.tiling import Sizes
from suite.impl.skeletons.rows import Reduction
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.reference.hybrid.operands import product_of, scales_and_bias
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT32, INT8, Array, DType


class HybridParameters(LaunchParameters, skeleton="hybrid"):
    # Up to this many elements of x per compute unit, the product's kernel quantizes x itself. With
    # 0, a separate kernel always quantizes. The first value is the default.
    own_codes: int = parameter(gpu=(32768, 0, 8192, 131072), any=(0,))


def hybrid_fully_connected(
    x: Input,
    weights: Input,
    weight_scale: Input,
    bias: Input | None = None,
    *,
    device: Device = None,
) -> Output:
    """quantize_symm8(x) times the transposed int8 weights, rescaled, plus the bias."""
    source = on_device_or(float_array, "x", x)
    matrix = on_device_or(code_array, "weights", weights, types=[INT8])
    layer_design = design(source, matrix, on_host(weight_scale), on_host(bias))
    return call(layer_design, device, source, matrix)[0]


def _from_infos(
    x: TensorInfo,
    weights: TensorInfo,
    y: TensorInfo | None = None,
    *,
    bias: ArrayLike | None = None,
) -> Design:
    inferred("y", y, product_of(x, weights))  # raises if a given y does not fit
    layer_design = design(x, weights, weights.scale, bias)
    is_by_row = weights.axis in (None, 0, -2) and weights.block_size is None  # -2 is axis 0 too
    has_several_scales = np.size(np.asarray(weights.scale)) > 1  # a single scale suits any axis
    if has_several_scales and not is_by_row:
        raise InputError(
            f"the weights' axis is {weights.axis!r} and block_size {weights.block_size!r}: "
            "their scales lie along axis 0, without blocks"
        )
    zero_point_only = TensorInfo(weights.shape, INT8, 1, weights.zero_point, axis=0)  # scale 1
    if quantization_of(zero_point_only, "the weights' ").zero_points.any():
        raise InputError(f"the weights' zero_point is {weights.zero_point!r}: it must be 0")
    return layer_design


def design(
    x: Shaped, weights: Shaped, weight_scale: ArrayLike | None, bias: ArrayLike | None = None
) -> Design:
    y, depth = product_of(x, weights), x.shape[-1]
    weight_scales, biases = scales_and_bias(weights, weight_scale, bias)
    sizes = Sizes(math.prod(x.shape[:-1]), len(biases), depth, tap_bytes=depth)

    def prepare(target: Target) -> list[Launch]:
        return PackedBytes(target, sizes).plan(INT8)

    plan = functools.partial(_plan, sizes, x.dtype, weight_scales, biases)
    inputs, constants = {"x": info_of(x)}, {"weights": info_of(weights)}
    return Design("hybrid_fully_connected", inputs, {"y": y}, plan, constants, prepare)


def _plan(
    sizes: Sizes, x_type: DType, weight_scales: Array, bias: Array, target: Target
) -> list[Launch]:
    packed = PackedBytes(target, sizes)
    tiling, column_table = packed.tiling, Constant(packed.by_column(weight_scales, bias))
    # If x is one short row, each work-group can quantize its own copy, which saves a launch. Each
    # copy is then a row of `codes`, padded so that the next one is aligned.
    elements_per_unit = sizes.depth * ceil_div(tiling.work_groups, target.device.compute_units)
    element_limit = target.parameters(HybridParameters).own_codes
    is_one_launch = sizes.rows == 1 and 0 < elements_per_unit <= element_limit
    code_rows = tiling.work_groups if is_one_launch else sizes.rows
    codes = Scratch("codes", code_rows * round_up(sizes.depth, CHUNK_BYTES if is_one_launch else 1))
    scales = Scratch("scales", code_rows * FLOAT32.itemsize)
    (code_offset,) = values(np.uint32, packed.offset_of(INT8))
    more_arguments = packed.sums, column_table, codes, scales, code_offset
    macros = {"X_SIGNED": 1, "OWN_CODES": int(is_one_launch)}

    def product(x: Memory, dtype: DType) -> Launch:
        kernel = Kernel("hybrid/hybrid.cl", "hybrid_product", dtype, FLOAT32, macros)
        return plan_product(target, kernel, tiling, x, packed.weights, *more_arguments)

    if is_one_launch:
        return [product(Tensor("x"), x_type)]
    quantizer = Kernel("symm8/symm8.cl", "quantize_symm8", x_type, INT8)
    quantizing = Reduction(quantizer, code_rows, sizes.depth, scales, codes)
    return [*quantizing.plan(target), product(codes, INT8)]


class HybridFullyConnected(OperatorWithWeights):
    """`prepare` takes the weights, once; then it runs on (x, y).

    The weights' info holds their scale: one value, or one for each row with `axis=0`.
    """

    validate, configure = methods_for(_from_infos)
