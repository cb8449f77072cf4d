"""From the attributes and layouts of ONNX's products to those of the layers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from suite.datasets.nodes import operations
from suite.datasets.nodes.graphs import (
    Codes,
    ModelTensor,
    NotCoveredError,
    Operation,
    QuantizedProduct,
)
from suite.reference.integer.operands import window_of
from suite.tensor.types import UINT8, Array

NOT_Q4_0 = "its blocks are not those of q4_0: 4 bits, and no zero points"


def convolution(given: dict[str, Any], product: QuantizedProduct) -> Operation:
    """Reorders NCHW to NHWC. A one-dimensional convolution gets an image of one row."""
    x, weights = product.x, product.weights
    axes = len(x.tensor.shape) - 2
    if axes not in (1, 2):
        raise NotCoveredError("its input is neither NCHW nor NCW")
    if tuple(given.get("kernel_shape", weights.tensor.shape[2:])) != weights.tensor.shape[2:]:
        raise NotCoveredError("its kernel_shape is not that of its weights")
    if given.get("auto_pad") == b"VALID" and any(given.get("pads", ())):
        raise NotCoveredError("it has pads, although its auto_pad is VALID")
    row = [1] * (2 - axes)  # the height that a 1-D convolution lacks

    def channels_last(codes: Codes) -> Codes:
        shape = codes.tensor.shape
        tensor = codes.tensor.reshaped((*shape[:2], *row, *shape[2:]))
        axis = None if codes.axis is None else codes.axis % len(shape)
        return replace(codes, tensor=tensor, axis=axis).transposed(0, 2, 3, 1)

    x, weights, pads = channels_last(x), channels_last(weights), given.get("pads", [0] * 2 * axes)
    window = window_of(
        [*row, *given.get("strides", [1] * axes)],
        [0, 0] * len(row) + [size for axis in range(axes) for size in pads[axis::axes]],
        [*row, *given.get("dilations", [1] * axes)],
        given.get("group", 1),
    )
    if (mode := given.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        shapes = x.tensor.shape, weights.tensor.shape
        window = operations.same_padding(*shapes, window, odd_first=mode == b"SAME_LOWER")
    return operations.convolution(product._replace(x=x, weights=weights), window)


def matrix_product(given: dict[str, Any], product: QuantizedProduct) -> Operation:
    weights = product.weights
    shape = weights.tensor.shape
    if len(shape) < 2 or math.prod(shape[:-2]) > 1:
        raise NotCoveredError("its second input is not one matrix")
    axis = None if weights.axis is None else weights.axis % len(shape) - len(shape)
    weights = replace(weights, tensor=weights.tensor.reshaped(shape[-2:]), axis=axis)
    weights = weights.transposed(0, 1) if given.get("transB") else weights.transposed(1, 0)
    return operations.fully_connected(product._replace(weights=weights))


def blocked_product(
    given: dict[str, Any], x: ModelTensor, codes: ModelTensor, scales: ModelTensor
) -> Operation:
    """MatMulNBits has q4_0's codes, in another order within a block."""
    rows, depth, block = given["N"], given["K"], given["block_size"]
    if given.get("bits", 4) != 4 or block < 32 or block % 32 or depth % block:
        raise NotCoveredError(NOT_Q4_0)
    if codes.dtype != UINT8:
        raise NotCoveredError(f"its weights are stored as {codes.dtype}")
    sizes = math.prod(codes.shape), math.prod(scales.shape)
    if sizes != (rows * depth // 2, rows * depth // block):
        raise ValueError("its weights or its scales do not fit its N and K")
    if not (codes.read and scales.read):
        raise NotCoveredError("its weights are only known while the model runs")

    def read() -> Array:
        # ONNX packs neighbours into a byte. q4_0 packs elements i and i + 16, after the scale.
        pairs = codes.values("weights").reshape(-1, 16)
        halves = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(-1, 2, 16)
        block_scales = np.repeat(scales.values("scale").astype("<f2").ravel(), block // 32)
        blocks = block_scales.view(UINT8).reshape(-1, 2), halves[:, 0] | halves[:, 1] << 4
        return np.concatenate(blocks, axis=1).reshape(rows, -1)

    # Level 4 allows int8. A block of q4_0 holds 32 weights in 18 bytes.
    arithmetic = "int8" if given.get("accuracy_level") == 4 else "float32"
    data = ModelTensor((rows, depth // 32 * 18), UINT8, read)
    return operations.matmul_gguf(x.shape, data, "q4_0", arithmetic)
