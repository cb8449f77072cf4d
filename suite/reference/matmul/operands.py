"""The tensors and options that the GGUF products accept, and the output that follows from them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.reference.gguf.operands import bytes_for, format_of
from suite.tensor.arrays import code_array
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import require_choice
from suite.tensor.types import FLOAT32, INT32, UINT8, Array, require_type

ARITHMETICS = ("float32", "float16", "int8")  # the least precision that a caller accepts


def product_of(x: Shaped, data: Shaped, format: str, arithmetic: str = "float32") -> TensorInfo:
    _require_matrices(x, data, format, arithmetic, forms={2: "N", 3: "B, N"})
    if len(data.shape) == 3:
        matrices, batches = data.shape[0], math.prod(x.shape[:-2])
        if len(x.shape) < 3 or not matrices or batches % matrices:
            raise InputError(
                f"x has shape {x.shape}: it must be [..., M, K], with equally many batches "
                f"for each of the {matrices} matrices in data"
            )
    return TensorInfo((*x.shape[:-1], data.shape[-2]), FLOAT32)


def experts_product_of(
    x: Shaped, data: Shaped, ids: Shaped, format: str, arithmetic: str = "float32"
) -> TensorInfo:
    if len(x.shape) != 3:
        raise InputError(f"x has shape {x.shape}: it must be [T, R, K], R rows for each token")
    _require_matrices(x, data, format, arithmetic, forms={3: "E, N"})
    if not data.shape[0]:
        raise InputError(f"data has shape {data.shape}: it must hold at least one expert")
    require_type("ids", ids.dtype, [INT32])
    tokens, rows, _ = x.shape
    if len(ids.shape) != 2 or ids.shape[0] != tokens:
        raise InputError(f"ids has shape {ids.shape}: it must be [{tokens}, U], for x's tokens")
    if not rows or ids.shape[1] % rows:
        raise InputError(
            f"x has {rows} rows for each token: that must divide the {ids.shape[1]} ids of a token"
        )
    return TensorInfo((*ids.shape, data.shape[1]), FLOAT32)


def id_array(name: str, value: ArrayLike) -> Array:
    return code_array(name, value, types=[INT32])


def require_known_experts(ids: Array, experts: int) -> None:
    if (is_unknown := (ids < 0) | (ids >= experts)).any():
        place = np.argwhere(is_unknown)[0].tolist()
        raise InputError(
            f"ids{place} is {ids[tuple(place)]}: data holds the experts 0 to {experts - 1}"
        )


def _require_matrices(
    x: Shaped, data: Shaped, format: str, arithmetic: str, forms: dict[int, str]
) -> None:
    """`forms` names the leading axes of `data`, for each rank that it may have."""
    chosen = format_of(format)
    require_choice("arithmetic", arithmetic, ARITHMETICS)
    require_type("x", x.dtype, [FLOAT32])
    require_type("data", data.dtype, [UINT8])
    row_bytes = bytes_for(x, chosen).shape[-1]
    if len(data.shape) not in forms or data.shape[-1] != row_bytes:
        shapes = " or ".join(f"[{axes}, {row_bytes}]" for axes in forms.values())
        raise InputError(
            f"data has shape {data.shape}: it must be {shapes}, "
            f"the bytes of {chosen.name} for the K of {x.shape[-1]} that x has"
        )
