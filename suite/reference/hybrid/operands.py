"""The tensors that hybrid_fully_connected accepts, and the output that follows from them."""

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.reference.integer.operands import require_matrix
from suite.reference.symm8.operands import scales_of
from suite.tensor.arrays import float_array
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT32, FLOATS, INT8, Array, require_type

MAX_DEPTH = 131_072  # the largest K whose sums fit in int32


def product_of(x: Shaped, weights: Shaped) -> TensorInfo:
    scales_of(x)  # validates x
    require_type("weights", weights.dtype, [INT8])
    require_matrix(x, weights)
    if x.shape[-1] > MAX_DEPTH:
        raise InputError(
            f"K is {x.shape[-1]:,}: it must be at most {MAX_DEPTH:,}, so that sums fit in int32"
        )
    return TensorInfo((*x.shape[:-1], weights.shape[0]), FLOAT32)


def scales_and_bias(
    weights: Shaped, weight_scale: ArrayLike | None, bias: ArrayLike | None
) -> tuple[Array, Array]:
    """Validates the scale and the bias. Returns float32 arrays with a value for each output."""
    rows = weights.shape[:1]
    info = TensorInfo(weights.shape, INT8, weight_scale, axis=0)
    scales = np.broadcast_to(quantization_of(info, "weight_").scales, rows)
    offsets = np.zeros(rows, FLOAT32) if bias is None else float_array("bias", bias)
    require_type("bias", offsets.dtype, FLOATS)
    if offsets.shape != rows:
        raise InputError(f"bias has shape {offsets.shape}: it must be {rows}, one for each output")
    return scales, offsets.astype(FLOAT32)
