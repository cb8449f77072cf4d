"""The layers that work over each block's own (min, max)."""

import math

from suite.reference.layer import Call, Layer, register
from suite.reference.ranged import allowance, variants
from suite.reference.ranged.functions import min_max, range_dequantize, range_quantize
from suite.reference.ranged.operands import BLOCK_RANK

__all__ = ["min_max", "range_dequantize", "range_quantize"]


def _blocks(call: Call) -> int:
    return math.prod(next(iter(call.inputs.values())).shape[:-BLOCK_RANK])


register(
    Layer(
        min_max,
        ("x",),
        ("pairs",),
        {"pairs": allowance.pairs},
        variants.MIN_MAX,
        groups=_blocks,
        reduction="pairs",
    ),
    Layer(
        range_quantize,
        ("x",),
        ("q", "pairs"),
        {"q": allowance.codes, "pairs": allowance.pairs_with_codes},
        variants.RANGE_QUANTIZE,
        reads_twice=True,
        restore=lambda call, outputs: range_dequantize(**outputs),
        groups=_blocks,
        reduction="pairs",
    ),
    Layer(
        range_dequantize,
        ("q", "pairs"),
        ("x",),
        {"x": allowance.values},
        variants.RANGE_DEQUANTIZE,
        groups=_blocks,
    ),
)
