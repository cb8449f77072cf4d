"""The products of floats and GGUF weights: ggml's MUL_MAT, and its MUL_MAT_ID for experts."""

from dataclasses import replace

import numpy as np

from suite.reference.gguf.operands import FORMATS
from suite.reference.layer import Blocks, Call, Role, product_layer
from suite.reference.matmul import allowance, expert_variants, variants
from suite.reference.matmul.functions import matmul_gguf, matmul_gguf_experts
from suite.reference.matmul.operands import ARITHMETICS


def _operations(call: Call) -> int:
    return 2 * call.inputs["x"].size * int(call.inputs["data"].shape[-2])


def _operations_of_experts(call: Call) -> int:
    k, n = call.inputs["x"].shape[-1], call.inputs["data"].shape[1]
    return 2 * call.inputs["ids"].size * int(k * n)


def _bytes_of_used_experts(call: Call) -> dict[str, int]:
    return {"data": np.unique(call.inputs["ids"]).size * call.inputs["data"][0].nbytes}


_MATMUL = product_layer(
    matmul_gguf,
    "data",  # the operand that holds the weights
    allowance.products,
    variants=variants.MATMUL,
    has_cold_constants=True,
    choices={"format": list(FORMATS), "arithmetic": ARITHMETICS},
    operations=_operations,
    arithmetic=lambda call: call.parameters.get("arithmetic", "float32"),
    is_inexact=True,
    blocks=Blocks(variants.with_lost_blocks, variants.idle_blocks),
    declarable_arithmetics=("float32", "int8", "float16"),
)
_EXPERTS = replace(
    _MATMUL,
    function=matmul_gguf_experts,
    operands={**_MATMUL.operands, "ids": Role.INDEX},
    variants=expert_variants.EXPERTS,
    output_axes=("token", "slot", "column"),
    groups=lambda call: len(call.inputs["x"]),  # the tokens
    bytes_read=_bytes_of_used_experts,
    operations=_operations_of_experts,
)
LAYERS = _MATMUL, _EXPERTS
