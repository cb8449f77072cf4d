"""The axes of matmul_gguf. Its path is the format, the arithmetic, the rows and the size."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from random import Random

from suite.datasets import products
from suite.datasets.covering import DATA, Demand, Levels, Space
from suite.datasets.matmul import patterns
from suite.datasets.matmul.case_type import MatmulCase, product
from suite.datasets.products import ALIGNED, BROAD, LARGE, LONG, ODD, SIDES, SMALL, TILE, WIDE
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS

# K by size and alignment, in blocks of 32 and in blocks of 256.
_DEPTHS: dict[tuple[str, str], dict[int, tuple[int, ...]]] = {
    (SMALL, ALIGNED): {32: (64, 256), 256: (512,)},
    (SMALL, ODD): {32: (32, 96, 160, 288), 256: (256, 256, 768)},
    (LARGE, ALIGNED): {32: (512,), 256: (512,)},
    (LARGE, ODD): {32: (544,), 256: (768,)},
}
_LONGEST = 14336  # as in an 8B model
_TALL_ELEMENTS = 70001 * 32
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
    size, block = levels["size"], FORMATS[levels["format"]].elements
    # A level of "rows" names a class of counts or, in some further demands, is one count.
    counts = products.ROW_COUNTS.get(levels["rows"], (levels["rows"],))
    rows = rng.choice(counts if size == SMALL else counts[:7])
    if size in (SMALL, LARGE):
        k, n = rng.choice(_DEPTHS[size, levels["K"]][block]), rng.choice(SIDES[size][levels["N"]])
    elif size == WIDE:
        rows, k, n = counts[0], block, rng.choice(SIDES[WIDE][levels["N"]])
    elif size == products.DEEP:
        rows, k = counts[0], _LONGEST + (block if levels["K"] == ODD else 0)
        # A kernel for many rows splits K only where N fills its tile.
        n = rng.choice((5, 8, 16)) if rows <= _FEW[-1] else SIDES[TILE][levels["N"]][0]
    elif size in (BROAD, LONG):
        rows, k = products.ROWS_OF_SKEWED.get(size, counts[0]), 256
        n = rng.choice(SIDES[TILE if size == LONG else BROAD][levels["N"]])
    else:
        rows = _TALL_ELEMENTS // block if size == products.TALL else rows
        k, n = block, rng.choice(SIDES[products.NARROW][ODD])
    shape = products.x_shape(rows, k, levels["batch"], rng)
    return product(levels["format"], levels["arithmetic"], shape, n)


def _options(form: MatmulCase, levels: Levels) -> MatmulCase | None:
    format, arithmetic, pattern = levels["format"], levels["arithmetic"], levels[DATA]
    has_whole_blocks = form.k % FORMATS[format].elements == 0
    if not has_whole_blocks or pattern not in patterns.patterns_for(arithmetic, format):
        return None
    return replace(form, format=format, arithmetic=arithmetic, pattern=pattern)


def _skewed(size: str, **levels: Sequence[Hashable]) -> Demand:
    """A demand for a skewed size. Such cases take long, so they have no batch and one pattern."""
    return {"size": (size,), "batch": (products.FLAT,), DATA: (patterns.ORDER_FREE,), **levels}


_FORMATS, _ROWS, _EXACT = tuple(FORMATS), tuple(products.ROW_COUNTS), ("float32", "int8")
_FEW = products.ROW_COUNTS[products.FEW_ROWS]
SPACE = Space(
    _AXES,
    path=("format", "arithmetic", "rows", "size"),
    size_axes=("rows", "size", "K", "N", "batch"),
    sizes=_sizes,
    options=_options,
    fixed_by=lambda case: {
        "format": (case.format,),
        "arithmetic": (case.arithmetic,),
        DATA: (patterns.ORDER_FREE, patterns.HUGE_ACTIVATIONS),
    },
    rare_data=_RARE_DATA,
    further_demands=[
        {"format": _FORMATS, "arithmetic": ARITHMETICS, DATA: _RARE_DATA},
        # Runtimes have a kernel for each count of rows up to 8.
        _skewed(SMALL, format=_FORMATS, arithmetic=("int8",), rows=_FEW),
        _skewed(SMALL, format=("q4_0",), arithmetic=ARITHMETICS, rows=_FEW),
        _skewed(products.DEEP, format=_FORMATS, arithmetic=_EXACT, rows=(products.ONE_ROW,)),
        _skewed(products.DEEP, format=_FORMATS, rows=_ROWS, arithmetic=("int8",)),
        _skewed(products.DEEP, arithmetic=ARITHMETICS, rows=_ROWS[1:]),
        _skewed(products.NARROW, format=_FORMATS, rows=_ROWS),
        _skewed(products.NARROW, arithmetic=ARITHMETICS, rows=_ROWS),
        _skewed(WIDE, format=("q4_0",), arithmetic=ARITHMETICS, rows=_ROWS),
        _skewed(WIDE, format=_FORMATS, arithmetic=("int8",), rows=(products.ONE_ROW,)),
        _skewed(BROAD, format=_FORMATS, arithmetic=("int8",), rows=(products.MANY_ROWS,)),
        _skewed(BROAD, format=("q4_0",), arithmetic=ARITHMETICS, rows=_ROWS),
        _skewed(LONG, format=_FORMATS, arithmetic=("int8",), rows=(products.PROMPT,)),
        _skewed(LONG, format=("q4_0", "q8_0"), arithmetic=ARITHMETICS, rows=(products.PROMPT,)),
        {"format": ("mxfp4",), "arithmetic": _EXACT, "rows": _ROWS, DATA: (patterns.FAR_SCALES,)},
        _skewed(products.TALL, format=("q4_0",), arithmetic=_EXACT, rows=(products.PROMPT,)),
    ],
)
