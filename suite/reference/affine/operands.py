"""The quantized tensors that the affine layers accept."""

from collections.abc import Sequence

from suite.errors import InputError
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import Quantization, quantization_of
from suite.tensor.types import CODES, INTEGERS, DType, require_type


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
