"""Which tensors each layer accepts, and the outputs that follow from them."""

from suite.errors import InputError
from suite.tensor.info import Shaped, TensorInfo, require_like
from suite.tensor.parameters import Quantization, quantization_of
from suite.tensor.types import FLOAT32, FLOATS, INTEGERS, UINT8, require_type

BLOCK_RANK = 3


def codes_of(name: str, info: TensorInfo, prefix: str = "") -> Quantization:
    require_type(name, info.dtype, INTEGERS)
    return quantization_of(info, prefix)


def per_tensor_codes_of(name: str, info: TensorInfo, prefix: str = "") -> Quantization:
    quantization = codes_of(name, info, prefix)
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


def _pairs_for(name: str, tensor: Shaped) -> TensorInfo:
    if len(tensor.shape) < BLOCK_RANK:
        raise InputError(f"{name} has shape {tensor.shape}: its rank must be {BLOCK_RANK} or more")
    return TensorInfo((*tensor.shape[:-BLOCK_RANK], 2), FLOAT32)
