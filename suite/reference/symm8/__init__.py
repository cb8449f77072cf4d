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
        groups=rows_in,
        reduction="scales",
    ),
    Layer(
        quantize_symm8,
        {"x": Role.ACTIVATION},
        ("q", "scales"),
        {"q": allowance.codes, "scales": allowance.scales_with_codes},
        variants=variants.QUANTIZE,
        restore=lambda call, outputs: outputs["q"] * outputs["scales"][..., None],
        groups=rows_in,
        reduction="scales",
    ),
)
