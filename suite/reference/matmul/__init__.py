"""The product of floats and GGUF weights: ggml's MUL_MAT."""

from suite.reference.gguf.operands import FORMATS
from suite.reference.layer import Blocks, product_layer
from suite.reference.matmul import allowance, variants
from suite.reference.matmul.functions import matmul_gguf
from suite.reference.matmul.operands import ARITHMETICS

LAYERS = (
    product_layer(
        matmul_gguf,
        "data",  # the operand that holds the weights
        allowance.products,
        variants=variants.MATMUL,
        has_cold_constants=True,
        choices={"format": list(FORMATS), "arithmetic": ARITHMETICS},
        arithmetic=lambda call: call.parameters.get("arithmetic", "float32"),
        is_inexact=True,
        blocks=Blocks(variants.with_lost_blocks, variants.idle_blocks),
        declarable_arithmetics=("float32", "int8", "float16"),
    ),
)
