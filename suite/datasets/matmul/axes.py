"""The axes of matmul_gguf. Its path is the format, the arithmetic, the rows and the size.

A *level* here is one value of an axis. Each *demand* lists levels that must occur in all
combinations (see covering.py). M counts the rows of x. ODD is a K of an odd count of blocks.
ORDER_FREE data have exact sums in any order.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from random import Random
from typing import TypeVar

from suite.datasets import products
from suite.datasets.covering import DATA, Demand, Levels, Space
from suite.datasets.matmul import patterns
from suite.datasets.matmul.case_type import MatmulCase, product
from suite.datasets.matmul.patterns import FAR_SCALES
from suite.datasets.products import ALIGNED, HUGE_N, LARGE, LARGE_M, LARGE_N, ODD, SIDES, SMALL
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS

AnyCase = TypeVar("AnyCase", bound=MatmulCase)
# K by size and alignment, for each length of block. A repeated value is drawn more often.
DEPTHS: dict[tuple[str, str], dict[int, tuple[int, ...]]] = {
    (SMALL, ALIGNED): {32: (64, 256), 64: (128, 256), 128: (256,), 256: (512,)},
    (SMALL, ODD): {32: (32, 96, 160, 288), 64: (64, 192), 128: (128, 384), 256: (256, 256, 768)},
    (LARGE, ALIGNED): {32: (512,), 64: (512,), 128: (512,), 256: (512,)},
    (LARGE, ODD): {32: (544,), 64: (576,), 128: (640,), 256: (768,)},
}
_LONGEST_K = 14336  # as in an 8B model
_LONGEST_BLOCK = 256  # as K, this is whole blocks in every format
_CHEAP_ROW_COUNTS = 7  # cases that are not small draw M from the first 7 values of its class
_HUGE_M_ELEMENTS = 70001 * 32  # M * K. With one block of 32, M is 70,001: too many for a ushort
_AXES = {
    "format": tuple(FORMATS),
    "arithmetic": ARITHMETICS,
    "rows": tuple(products.ROW_COUNTS),
    "size": (SMALL, LARGE),
    "K": (ALIGNED, ODD),
    "N": products.ALIGNMENTS,
    "batch": products.BATCHES,
    DATA: patterns.patterns_for("float32", "q4_0"),
}
# `quick` does not run these on every path: the other patterns find the same faults there.
_RARE_DATA = (patterns.MODEL, patterns.LARGE_ACTIVATIONS, patterns.FEW_TERMS)


def _sizes(levels: Levels, rng: Random) -> MatmulCase:
    """Draws M (the rows), K and N. SIDES lists the values of N by size and alignment."""
    size, block = levels["size"], FORMATS[levels["format"]].elements
    # A level of "rows" is either a class of counts, such as "2 to 8 rows", or one count.
    row_counts = products.ROW_COUNTS.get(levels["rows"], (levels["rows"],))
    fewest_rows, tile_sides = row_counts[0], SIDES[products.TILE][levels["N"]]
    drawn_rows = rng.choice(row_counts if size == SMALL else row_counts[:_CHEAP_ROW_COUNTS])
    if size in (SMALL, LARGE):
        rows, k = drawn_rows, rng.choice(DEPTHS[size, levels["K"]][block])
        n = rng.choice(SIDES[size][levels["N"]])
    elif size == HUGE_N:
        rows, k, n = fewest_rows, block, rng.choice(SIDES[HUGE_N][levels["N"]])
    elif size == LARGE_N:
        rows, k, n = fewest_rows, _LONGEST_BLOCK, rng.choice(SIDES[LARGE_N][levels["N"]])
    elif size == LARGE_M:
        rows, k, n = products.FIXED_ROWS[LARGE_M], _LONGEST_BLOCK, rng.choice(tile_sides)
    elif size == products.LONG_K:
        rows, k = fewest_rows, _LONGEST_K + (block if levels["K"] == ODD else 0)
        # Kernels for over 8 rows split a long K only if N fills a tile, so they get such an N.
        n = tile_sides[0] if rows > 8 else rng.choice((5, 8, 16))
    else:  # HUGE_M and TINY_N both have one block of K, and an N of 1 to 3
        rows = _HUGE_M_ELEMENTS // block if size == products.HUGE_M else drawn_rows
        k, n = block, rng.choice(SIDES[products.TINY][ODD])
    shape = products.x_shape(rows, k, levels["batch"], rng)
    return product(levels["format"], levels["arithmetic"], shape, n)


def with_options(base_case: AnyCase, levels: Levels) -> AnyCase | None:
    format, arithmetic, pattern = levels["format"], levels["arithmetic"], levels[DATA]
    has_whole_blocks = base_case.k % FORMATS[format].elements == 0
    if not has_whole_blocks or pattern not in patterns.patterns_for(arithmetic, format):
        return None
    return replace(base_case, format=format, arithmetic=arithmetic, pattern=pattern)


def _at_size(size: str, **levels: Sequence[Hashable]) -> Demand:
    """A demand for one size. Extreme sizes take long, so it has no batch and one pattern."""
    return {"size": (size,), "batch": (products.FLAT,), DATA: (patterns.ORDER_FREE,), **levels}


_FORMATS, _ROWS, _NO_FLOAT16 = tuple(FORMATS), tuple(products.ROW_COUNTS), ("float32", "int8")
_ONE_ROW, _2_TO_8, _PROMPT = (products.ONE_ROW,), (2, 3, 4, 5, 6, 7, 8), (products.PROMPT,)
SPACE = Space(
    _AXES,
    path=("format", "arithmetic", "rows", "size"),
    size_axes=("rows", "size", "K", "N", "batch"),
    sizes=_sizes,
    options=with_options,
    fixed_by=lambda case: {  # the levels that suit a case on a user's weights
        "format": (case.format,),
        "arithmetic": (case.arithmetic,),
        DATA: (patterns.ORDER_FREE, patterns.HUGE_ACTIVATIONS),
    },
    rare_data=_RARE_DATA,
    further_demands=[
        {"format": _FORMATS, "arithmetic": ARITHMETICS, DATA: _RARE_DATA},
        # Runtimes have a kernel for each count of rows up to 8.
        _at_size(SMALL, format=_FORMATS, arithmetic=("int8",), rows=_2_TO_8),
        _at_size(SMALL, format=("q4_0",), arithmetic=ARITHMETICS, rows=_2_TO_8),
        # A kernel may split a long K into parts, and must then add them all up.
        _at_size(products.LONG_K, format=_FORMATS, arithmetic=_NO_FLOAT16, rows=_ONE_ROW),
        _at_size(products.LONG_K, format=_FORMATS, rows=_ROWS, arithmetic=("int8",)),
        _at_size(products.LONG_K, arithmetic=ARITHMETICS, rows=_ROWS[1:]),  # all but ONE_ROW
        # N is below one vector (TINY_N), past 65,535 (HUGE_N) or past 4,096 (LARGE_N).
        _at_size(products.TINY_N, format=_FORMATS, rows=_ROWS),
        _at_size(products.TINY_N, arithmetic=ARITHMETICS, rows=_ROWS),
        _at_size(HUGE_N, format=("q4_0",), arithmetic=ARITHMETICS, rows=_ROWS),
        _at_size(HUGE_N, format=_FORMATS, arithmetic=("int8",), rows=_ONE_ROW),
        _at_size(LARGE_N, format=_FORMATS, arithmetic=("int8",), rows=(products.MANY_ROWS,)),
        _at_size(LARGE_N, format=("q4_0",), arithmetic=ARITHMETICS, rows=_ROWS),
        # M is past 2,048 (LARGE_M), which a runtime may take in several passes.
        _at_size(LARGE_M, format=_FORMATS, arithmetic=("int8",), rows=_PROMPT),
        _at_size(LARGE_M, format=("q4_0", "q8_0"), arithmetic=ARITHMETICS, rows=_PROMPT),
        {"format": ("mxfp4",), "arithmetic": _NO_FLOAT16, "rows": _ROWS, DATA: (FAR_SCALES,)},
        _at_size(products.HUGE_M, format=("q4_0",), arithmetic=_NO_FLOAT16, rows=_PROMPT),
    ],
)
