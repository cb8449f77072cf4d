"""The layers that work over each block's own (min, max)."""

import math

from suite.reference.layer import Call, Layer, Role
from suite.reference.ranged import allowance, variants
from suite.reference.ranged.functions import min_max, range_dequantize, range_quantize
from suite.reference.ranged.operands import BLOCK_RANK

__all__ = ["min_max", "range_dequantize", "range_quantize"]


def _blocks(call: Call) -> int:
    return math.prod(next(iter(call.inputs.values())).shape[:-BLOCK_RANK])


LAYERS = (
    Layer(
        min_max,
        {"x": Role.ACTIVATION},
        ("pairs",),
        {"pairs": allowance.pairs},
        variants=variants.MIN_MAX,
        groups=_blocks,
        reduction="pairs",
    ),
    Layer(
        range_quantize,
        {"x": Role.ACTIVATION},
        ("q", "pairs"),
        {"q": allowance.codes, "pairs": allowance.pairs_with_codes},
        variants=variants.RANGE_QUANTIZE,
        reads_twice=True,
        restore=lambda call, outputs: range_dequantize(**outputs),
        groups=_blocks,
        reduction="pairs",
    ),
    Layer(
        range_dequantize,
        {"q": Role.ACTIVATION, "pairs": Role.PARAMETER},
        ("x",),
        {"x": allowance.values},
        variants=variants.RANGE_DEQUANTIZE,
        groups=_blocks,
    ),
)
