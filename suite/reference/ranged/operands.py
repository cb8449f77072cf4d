"""The tensors that the range layers accept, and the outputs that follow from them."""

from suite.errors import InputError
from suite.tensor.info import Shaped, TensorInfo, require_like
from suite.tensor.types import FLOAT32, UINT8, require_type

BLOCK_RANK = 3  # a block is the last three axes, and has one (min, max) pair


def pairs_of(x: Shaped) -> TensorInfo:
    require_type("x", x.dtype, [FLOAT32])
    pairs = pairs_for("x", x)
    if 0 in x.shape[-BLOCK_RANK:]:
        raise InputError(f"x has shape {x.shape}: a block of no elements has no min or max")
    return pairs


def require_ranged_codes(q: Shaped, pairs: Shaped) -> None:
    require_type("q", q.dtype, [UINT8])
    require_like("pairs", pairs, pairs_for("q", q))


def pairs_for(name: str, tensor: Shaped) -> TensorInfo:
    if len(tensor.shape) < BLOCK_RANK:
        raise InputError(f"{name} has shape {tensor.shape}: its rank must be {BLOCK_RANK} or more")
    return TensorInfo((*tensor.shape[:-BLOCK_RANK], 2), FLOAT32)
