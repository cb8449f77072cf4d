"""The fully connected layer with float inputs and int8 weights."""

from suite.reference.hybrid import allowance, blocks, variants
from suite.reference.hybrid.functions import hybrid_fully_connected
from suite.reference.layer import Blocks, Layer, product_operations, register, rows_in

__all__ = ["hybrid_fully_connected"]

register(
    Layer(
        hybrid_fully_connected,
        ("x", "weights"),
        ("y",),
        {"y": allowance.products},
        variants.FULLY_CONNECTED,
        constants=("weights",),
        operations=product_operations,
        arithmetic=lambda call: "int8",
        groups=rows_in,
        reduction="y",
        blocks=Blocks(blocks.lost, blocks.idle),
        output_axes=("row", "column"),
    )
)
