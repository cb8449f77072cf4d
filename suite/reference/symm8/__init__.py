"""The layers that give each row a symmetric int8 scale."""

from suite.reference.layer import Layer, Role, rows_in
from suite.reference.symm8 import allowance, variants
from suite.reference.symm8.functions import quantize_symm8, scale_factor_symm8

LAYERS = (
    Layer(
        scale_factor_symm8,
        {"x": Role.ACTIVATION},
        ("scales",),
        {"scales": allowance.scales},
        variants=variants.SCALE_FACTOR,
        groups=rows_in,  # each row is reduced on its own
        reduction="scales",  # the output that the reduction gives
    ),
    Layer(
        quantize_symm8,
        {"x": Role.ACTIVATION},
        ("q", "scales"),
        {"q": allowance.codes, "scales": allowance.quantize_scales},
        variants=variants.QUANTIZE,
        restore=lambda call, outputs: outputs["q"] * outputs["scales"][..., None],  # dequantizes
        groups=rows_in,
        reduction="scales",
    ),
)
