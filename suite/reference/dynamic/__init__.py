"""The layer that finds one scale and zero point for the whole tensor."""

from suite.reference.dynamic import allowance, variants
from suite.reference.dynamic.functions import dynamic_quantize, restored
from suite.reference.layer import Layer, Role

__all__ = ["dynamic_quantize"]

LAYERS = (
    Layer(
        dynamic_quantize,
        {"x": Role.ACTIVATION},
        ("q", "scale", "zero_point"),
        {"q": allowance.codes, "scale": allowance.scale, "zero_point": allowance.zero_point},
        variants=variants.QUANTIZE,
        reads_twice=True,
        restore=lambda call, outputs: restored(**outputs),
        groups=lambda call: 1,
        reduction="scale",
    ),
)
