"""The fully connected layer with float inputs and int8 weights."""

from suite.reference.hybrid import allowance, variants
from suite.reference.hybrid.functions import hybrid_fully_connected
from suite.reference.layer import Blocks, product_layer

LAYERS = (
    product_layer(
        hybrid_fully_connected,
        weights="weights",  # the operand's name
        allowance=allowance.products,
        variants=variants.FULLY_CONNECTED,
        # The harness checks that a kernel which skipped 32 terms of a sum (a block) would fail.
        blocks=Blocks(lost=variants.with_lost_blocks, idle=variants.idle_blocks),
    ),
)
