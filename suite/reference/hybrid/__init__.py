"""The fully connected layer with float inputs and int8 weights."""

from suite.reference.hybrid import allowance, variants
from suite.reference.hybrid.functions import hybrid_fully_connected
from suite.reference.layer import Blocks, product_layer

LAYERS = (
    product_layer(
        hybrid_fully_connected,
        "weights",
        allowance.products,
        variants=variants.FULLY_CONNECTED,
        blocks=Blocks(variants.with_lost_blocks, variants.idle_blocks),
    ),
)
