"""The layers that work over each block's own (min, max)."""

from suite.reference.layer import Layer, Role
from suite.reference.ranged import allowance, variants
from suite.reference.ranged.functions import block_count, min_max, range_dequantize, range_quantize

LAYERS = (
    Layer(
        min_max,
        {"x": Role.ACTIVATION},
        ("pairs",),
        {"pairs": allowance.pairs},
        variants=variants.MIN_MAX,
        groups=lambda call: block_count(call.inputs["x"]),
        reduction="pairs",
    ),
    Layer(
        range_quantize,
        {"x": Role.ACTIVATION},
        ("q", "pairs"),
        {"q": allowance.codes, "pairs": allowance.range_quantize_pairs},
        variants=variants.RANGE_QUANTIZE,
        restore=lambda call, outputs: range_dequantize(**outputs),
        groups=lambda call: block_count(call.inputs["x"]),
        reduction="pairs",
    ),
    Layer(
        range_dequantize,
        {"q": Role.ACTIVATION, "pairs": Role.PARAMETER},
        ("x",),
        {"x": allowance.values},
        variants=variants.RANGE_DEQUANTIZE,
        groups=lambda call: block_count(call.inputs["q"]),
    ),
)
