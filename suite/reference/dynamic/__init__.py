"""The layer that finds one scale and zero point for the whole tensor."""

from suite.reference.affine.functions import values_for
from suite.reference.dynamic import allowance, variants
from suite.reference.dynamic.functions import dynamic_quantize
from suite.reference.layer import Layer, Role

LAYERS = (
    Layer(
        dynamic_quantize,
        {"x": Role.ACTIVATION},
        ("q", "scale", "zero_point"),
        {"q": allowance.codes, "scale": allowance.scale, "zero_point": allowance.zero_point},
        variants=variants.QUANTIZE,
        restore=lambda call, outputs: values_for(**outputs),  # for the round-trip error
        groups=lambda call: 1,  # the whole tensor is reduced as one group
        reduction="scale",  # the output that the reduction gives
    ),
)
