"""The tensors and options that matmul_gguf accepts, and the output that follows from them."""

from suite.errors import InputError
from suite.reference.gguf.operands import bytes_for, format_of
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import require_choice
from suite.tensor.types import FLOAT32, UINT8, require_type

ARITHMETICS = ("float32", "float16", "int8")  # the least precision that a caller accepts


def product_of(x: Shaped, data: Shaped, format: str, arithmetic: str = "float32") -> TensorInfo:
    chosen = format_of(format)
    require_choice("arithmetic", arithmetic, ARITHMETICS)
    require_type("x", x.dtype, [FLOAT32])
    require_type("data", data.dtype, [UINT8])
    row_bytes = bytes_for(x, chosen).shape[-1]
    if len(data.shape) != 2 or data.shape[1] != row_bytes:
        raise InputError(
            f"data has shape {data.shape}: it must be [N, {row_bytes}], "
            f"the bytes of {chosen.name} for the K of {x.shape[-1]} that x has"
        )
    return TensorInfo((*x.shape[:-1], data.shape[0]), FLOAT32)
