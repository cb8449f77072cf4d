"""The tensors that dynamic_quantize accepts, and the codes that follow from them."""

from suite.errors import InputError
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.types import FLOATS, UINT8, require_type


def dynamic_codes_of(x: Shaped) -> TensorInfo:
    require_type("x", x.dtype, FLOATS)
    if 0 in x.shape:
        raise InputError(f"x has shape {x.shape}: a tensor of no elements has no range")
    return TensorInfo(x.shape, UINT8)
