"""The axes of matmul_gguf_experts. Its path is the format and the tokens: see covering.py."""

from dataclasses import replace
from random import Random

from suite.datasets.covering import DATA, Levels, Space
from suite.datasets.matmul import axes, patterns
from suite.datasets.matmul.expert_case import CROWDED, ROUTINGS, ExpertsCase, experts_product
from suite.datasets.matmul.patterns import ORDER_FREE
from suite.datasets.products import ALIGNED, ODD, SMALL
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS

_MANY = "many tokens"
_TOKENS = {"one token": (1,), "a few tokens": (2, 3, 4, 7, 8), _MANY: (33, 40, 65, 70)}
_EXPERTS = {"a few experts": (4, 5, 8), "dozens of experts": (32, 60), "256 experts": (256,)}
# Runtimes keep their fastest kernels for an N that is a multiple of 32, and take 64 at a time.
_COLUMNS = {ALIGNED: (64, 128), "in 32s": (32, 96), ODD: (5, 17, 33, 67)}
# The first product of a token's experts shares one row of x. The second has a row for each.
_SHARED_ROW, _OWN_ROWS = "a shared row", "a row for each"
_AXES = {
    "format": tuple(FORMATS),
    "tokens": tuple(_TOKENS),
    "arithmetic": ARITHMETICS,
    "experts": tuple(_EXPERTS),
    "x": (_SHARED_ROW, _OWN_ROWS),
    "K": (ALIGNED, ODD),
    "N": tuple(_COLUMNS),
    "routing": ROUTINGS,
    DATA: patterns.patterns_for("float32", "q4_0"),
}
_RARE_DATA = (patterns.MODEL, patterns.LARGE_ACTIVATIONS, patterns.FEW_TERMS, patterns.EXTREMES)


def _sizes(levels: Levels, rng: Random) -> ExpertsCase:
    depths = axes.DEPTHS[SMALL, levels["K"]][FORMATS[levels["format"]].elements]
    tokens, k = rng.choice(_TOKENS[levels["tokens"]]), rng.choice(depths)
    experts = rng.choice(_EXPERTS[levels["experts"]])
    used = rng.choice((2, 3) if experts <= 8 else (4, 6, 8))
    n = rng.choice([n for n in _COLUMNS[levels["N"]] if experts <= 8 or n <= 64])
    shape = tokens, used if levels["x"] == _OWN_ROWS else 1, k
    return experts_product(levels["format"], levels["arithmetic"], shape, n, experts, used)


def _options(base_case: ExpertsCase, levels: Levels) -> ExpertsCase | None:
    case = axes.with_options(base_case, levels)
    return case and replace(case, routing=levels["routing"])


_PATHS = {"format": tuple(FORMATS), "tokens": tuple(_TOKENS)}
EXPERTS_SPACE = Space(
    _AXES,
    path=tuple(_PATHS),
    size_axes=("tokens", "experts", "x", "K", "N"),
    sizes=_sizes,
    options=_options,
    fixed_by=axes.SPACE.fixed_by,
    rare_data=_RARE_DATA,
    further_demands=[
        # Most runtimes take only int8, so it gets exact data on each path's fastest kernel.
        {**_PATHS, "arithmetic": ("int8",), "N": (ALIGNED,), DATA: (ORDER_FREE,)},
        {"tokens": tuple(_TOKENS), "arithmetic": ARITHMETICS, DATA: _RARE_DATA},
        {"tokens": (_MANY,), "arithmetic": ARITHMETICS, "routing": (CROWDED,), DATA: (ORDER_FREE,)},
    ],
)
