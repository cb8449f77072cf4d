"""The product of floats and GGUF weights: ggml's MUL_MAT."""

from suite.reference.gguf.operands import FORMATS
from suite.reference.layer import Blocks, Layer, Role, product_operations, rows_in
from suite.reference.matmul import allowance, blocks, variants
from suite.reference.matmul.functions import matmul_gguf
from suite.reference.matmul.operands import ARITHMETICS

__all__ = ["matmul_gguf"]

LAYERS = (
    Layer(
        matmul_gguf,
        {"x": Role.ACTIVATION, "data": Role.CONSTANT},
        ("y",),
        {"y": allowance.products},
        variants=variants.MATMUL,
        has_cold_constants=True,
        choices={"format": list(FORMATS), "arithmetic": ARITHMETICS},
        operations=product_operations,
        arithmetic=lambda call: call.parameters.get("arithmetic", "float32"),
        is_inexact=True,
        groups=rows_in,
        reduction="y",
        blocks=Blocks(blocks.lost, blocks.idle),
        output_axes=("row", "column"),
        declarable_arithmetics=("float32", "int8", "float16"),
    ),
)
