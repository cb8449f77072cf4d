"""matmul_blocks, as a function and as an operator."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.impl.blocks.plans import BlocksProduct
from suite.impl.runtime.calls import Device, Input, Output, call, code_info, on_device_or, on_host
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import OperatorWithWeights, methods_for
from suite.reference.blocks.operands import (
    CODE_TYPES,
    INT8_ARITHMETICS,
    LAYER,
    default_zero_point,
    parameters_of,
    product_of,
)
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of


def matmul_blocks(
    x: Input,
    codes: Input,
    scale: Input,
    zero_point: Input | None = None,
    bias: Input | None = None,
    *,
    block_size: int,
    offset: Input | None = None,
    arithmetic: str = "float32",
    device: Device = None,
) -> Output:
    """x @ ((codes - zero_point) * scale + offset).T + bias, with parameters for blocks along K."""
    source = on_device_or(float_array, "x", x)
    matrix = on_device_or(code_array, "codes", codes, types=CODE_TYPES[:2])
    tables = {"scale": scale, "zero_point": zero_point, "bias": bias, "offset": offset}
    options = {name: on_host(value) for name, value in tables.items()}
    options |= {"block_size": block_size, "arithmetic": arithmetic}
    return call(design(source, code_info(matrix), **options), device, source, matrix)[0]


def design(x: Shaped, codes: Shaped, **options: Any) -> Design:
    """Takes the reference function's arguments."""
    y, params = product_of(x, codes), parameters_of(codes, options)
    product = BlocksProduct(math.prod(x.shape[:-1]), x.dtype, info_of(codes), params)
    inputs, weights = {"x": info_of(x)}, {"codes": info_of(codes)}
    kernel = kernel_for(params.arithmetic)
    return Design(LAYER, inputs, {"y": y}, product.plan, weights, product.prepare, kernel)


def kernel_for(arithmetic: str = "float32", **others: object) -> str:
    return "int8" if arithmetic in INT8_ARITHMETICS else "float"


def _from_infos(
    x: TensorInfo,
    codes: TensorInfo,
    y: TensorInfo | None = None,
    *,
    bias: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    arithmetic: str = "float32",
) -> Design:
    inferred("y", y, product_of(x, codes))  # raises if a given y does not fit
    if codes.axis not in (None, 1, -1):
        raise InputError(f"the codes' axis is {codes.axis!r}: their blocks lie along axis 1")
    is_middle = np.array_equal(codes.zero_point, default_zero_point(codes.dtype))
    blocks = {"scale": codes.scale, "block_size": codes.block_size}
    options = {"zero_point": None if is_middle else codes.zero_point, "offset": offset}
    return design(x, codes, bias=bias, arithmetic=arithmetic, **blocks, **options)


class MatmulBlocks(OperatorWithWeights):
    """`prepare` takes the codes, once; then it runs on (x, y). They stay quantized.

    The codes' info holds their scale, zero point and block size. Its zero point is 0 unless given,
    also for unsigned codes. With `offset`, it must be the middle code.
    """

    validate, configure = methods_for(_from_infos)
