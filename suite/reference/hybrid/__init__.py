"""The fully connected layer with float inputs and int8 weights."""

from suite.reference.hybrid import allowance, blocks, variants
from suite.reference.hybrid.functions import hybrid_fully_connected
from suite.reference.layer import Blocks, Layer, Role, product_operations, rows_in

__all__ = ["hybrid_fully_connected"]

LAYERS = (
    Layer(
        hybrid_fully_connected,
        {"x": Role.ACTIVATION, "weights": Role.CONSTANT},
        ("y",),
        {"y": allowance.products},
        variants=variants.FULLY_CONNECTED,
        operations=product_operations,
        arithmetic=lambda call: "int8",
        groups=rows_in,
        reduction="y",
        blocks=Blocks(blocks.lost, blocks.idle),
        output_axes=("row", "column"),
    ),
)
