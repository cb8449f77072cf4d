"""The layers that are given their scale and zero point."""

import numpy as np

from suite.reference.affine import allowance, variants
from suite.reference.affine.functions import dequantize, quantize, requantize
from suite.reference.layer import Call, Layer, Role, Tensors
from suite.reference.tolerance import with_inexact_scale
from suite.tensor.parameters import ROUNDINGS
from suite.tensor.types import Array, bits_of

__all__ = ["dequantize", "quantize", "requantize"]


def _restore(call: Call, outputs: Tensors) -> Array:
    given = call.parameters
    return dequantize(outputs["q"], **{n: given[n] for n in given.keys() - {"dtype", "rounding"}})


def _block_parameters(call: Call) -> list[Array]:
    """Zero points that are all zero need not be read."""
    if "block_size" not in call.parameters:
        return []
    arrays = (np.asarray(call.parameters[name]) for name in ("scale", "zero_point"))
    return [each for each in arrays if each.size > 1 and bits_of(each).any()]


LAYERS = (
    Layer(
        quantize,
        {"x": Role.ACTIVATION},
        ("q",),
        {"q": allowance.quantized},
        variants.QUANTIZE,
        choices={"rounding": ROUNDINGS},
        restore=_restore,
        legal_twins=with_inexact_scale,
        streamed_parameters=_block_parameters,
    ),
    Layer(
        dequantize,
        {"q": Role.ACTIVATION},
        ("x",),
        {"x": allowance.dequantized},
        variants.DEQUANTIZE,
        streamed_parameters=_block_parameters,
    ),
    Layer(
        requantize,
        {"q": Role.ACTIVATION},
        ("out",),
        {"out": allowance.requantized},
        variants.REQUANTIZE,
        legal_twins=with_inexact_scale,
        choices={"rounding": ROUNDINGS},
    ),
)
