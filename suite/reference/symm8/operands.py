"""The tensors that the symm8 layers accept, and the scales that follow from them."""

from suite.errors import InputError
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.types import FLOAT32, FLOATS, require_type


def scales_of(x: Shaped) -> TensorInfo:
    require_type("x", x.dtype, FLOATS)
    if not x.shape or x.shape[-1] == 0:
        raise InputError(f"x has shape {x.shape}: it needs a last axis of at least one element")
    return TensorInfo(x.shape[:-1], FLOAT32)
