"""Which tensors each layer accepts, and the outputs that follow from them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.tensor.arrays import float_array
from suite.tensor.info import Shaped, TensorInfo, require_like
from suite.tensor.parameters import Quantization, quantization_of
from suite.tensor.types import (
    CODES,
    FLOAT32,
    FLOATS,
    INT8,
    INTEGERS,
    UINT8,
    Array,
    DType,
    require_type,
)

BLOCK_RANK = 3
# So many products of a code and a weight still sum within int32.
MAX_DEPTH = 131_072


def codes_of(
    name: str, info: TensorInfo, prefix: str = "", types: Sequence[DType] = CODES
) -> Quantization:
    require_type(name, info.dtype, types)
    return quantization_of(info, prefix)


def per_tensor_codes_of(name: str, info: TensorInfo, prefix: str = "") -> Quantization:
    quantization = codes_of(name, info, prefix, INTEGERS)
    if quantization.axis is not None:
        raise InputError(
            f"{prefix}scale has {quantization.scales.size} values along axis {info.axis}: "
            "requantize takes one scale and zero point for the whole tensor"
        )
    return quantization


def pairs_of(x: Shaped) -> TensorInfo:
    """The (min, max) pairs of a float32 tensor's blocks."""
    require_type("x", x.dtype, [FLOAT32])
    pairs = _pairs_for("x", x)
    if 0 in x.shape[-BLOCK_RANK:]:
        raise InputError(f"x has shape {x.shape}: a block of no elements has no min or max")
    return pairs


def require_ranged_codes(q: Shaped, pairs: Shaped) -> None:
    require_type("q", q.dtype, [UINT8])
    require_like("pairs", pairs, _pairs_for("q", q))


def scales_of(x: Shaped) -> TensorInfo:
    """The scales of a float tensor's rows."""
    require_type("x", x.dtype, FLOATS)
    if not x.shape or x.shape[-1] == 0:
        raise InputError(f"x has shape {x.shape}: it needs a last axis of at least one element")
    return TensorInfo(x.shape[:-1], FLOAT32)


def dynamic_codes_of(x: Shaped) -> TensorInfo:
    require_type("x", x.dtype, FLOATS)
    if 0 in x.shape:
        raise InputError(f"x has shape {x.shape}: a tensor of no elements has no range")
    return TensorInfo(x.shape, UINT8)


def product_of(x: Shaped, weights: Shaped) -> TensorInfo:
    """The output of a fully connected layer."""
    scales_of(x)
    require_type("weights", weights.dtype, [INT8])
    if len(weights.shape) != 2 or weights.shape[1] != x.shape[-1]:
        raise InputError(
            f"weights has shape {weights.shape}: it must be [N, K], "
            f"with the K of {x.shape[-1]} that x of shape {x.shape} has"
        )
    if x.shape[-1] > MAX_DEPTH:
        raise InputError(
            f"K is {x.shape[-1]:,}: it must be at most {MAX_DEPTH:,}, so that sums fit in int32"
        )
    return TensorInfo((*x.shape[:-1], weights.shape[0]), FLOAT32)


def scales_and_bias(
    weights: Shaped, weight_scale: ArrayLike | None, bias: ArrayLike | None
) -> tuple[Array, Array]:
    """Checked, as float32, with one of each for every row of the weights."""
    rows = weights.shape[:1]
    info = TensorInfo(weights.shape, INT8, weight_scale, axis=0)
    scales = np.broadcast_to(quantization_of(info, "weight_").scales, rows)
    offsets = np.zeros(rows, FLOAT32) if bias is None else float_array("bias", bias)
    require_type("bias", offsets.dtype, FLOATS)
    if offsets.shape != rows:
        raise InputError(f"bias has shape {offsets.shape}: it must be {rows}, one for each output")
    return scales, offsets.astype(FLOAT32)


def _pairs_for(name: str, tensor: Shaped) -> TensorInfo:
    if len(tensor.shape) < BLOCK_RANK:
        raise InputError(f"{name} has shape {tensor.shape}: its rank must be {BLOCK_RANK} or more")
    return TensorInfo((*tensor.shape[:-BLOCK_RANK], 2), FLOAT32)
