"""The layers that are given their scale and zero point."""

import numpy as np

from suite.reference.affine import allowance, variants
from suite.reference.affine.functions import dequantize, quantize, requantize
from suite.reference.layer import Call, Layer, Role, Tensors
from suite.reference.tolerance import with_inexact_scale
from suite.tensor.packing import stored_as
from suite.tensor.parameters import ROUNDINGS
from suite.tensor.types import Array, bits_of


def _dequantized(call: Call, outputs: Tensors) -> Array:
    names = call.parameters.keys() - {"dtype", "rounding"}  # these two are quantize's own
    return dequantize(outputs["q"], **{name: call.parameters[name] for name in names})


def _block_parameter_bytes(call: Call) -> dict[str, int]:
    """The bytes of blockwise scales and zero points that a kernel must read."""
    if "block_size" not in call.parameters:
        return {}
    arrays = {name: np.asarray(call.parameters[name]) for name in ("scale", "zero_point")}
    return {
        name: stored_as(array).nbytes
        for name, array in arrays.items()
        if array.size > 1 and bits_of(array).any()  # one value, or all zeros, need not be read
    }


LAYERS = (
    Layer(
        quantize,
        {"x": Role.ACTIVATION},
        ("q",),
        {"q": allowance.quantized},
        variants=variants.QUANTIZE,
        choices={"rounding": ROUNDINGS},
        restore=_dequantized,  # for the round-trip error
        legal_twins=with_inexact_scale,  # lets a diagnosis combine a variant with inexact division
        bytes_read=_block_parameter_bytes,
    ),
    Layer(
        dequantize,
        {"q": Role.ACTIVATION},
        ("x",),
        {"x": allowance.dequantized},
        variants=variants.DEQUANTIZE,
        bytes_read=_block_parameter_bytes,
    ),
    Layer(
        requantize,
        {"q": Role.ACTIVATION},
        ("out",),
        {"out": allowance.requantized},
        variants=variants.REQUANTIZE,
        legal_twins=with_inexact_scale,
        choices={"rounding": ROUNDINGS},
    ),
)
