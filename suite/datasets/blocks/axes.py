"""The axes of matmul_blocks. Its path is the scheme and the rows of x.

A *scheme* is the types, the form of the zero points and the arithmetic. `quick` has those for which
runtimes have kernels of their own, since each one costs builds. `full` lists all the others.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from suite.datasets import products
from suite.datasets.blocks.case_type import (
    FLOAT_ZERO_POINTS,
    OFFSETS,
    ZERO_POINTS,
    BlocksCase,
    product,
)
from suite.datasets.covering import DATA, Demand, Levels, Space
from suite.datasets.matmul import patterns
from suite.datasets.products import HUGE_N, LARGE, LARGE_M, LONG_K, SIDES, SMALL, TINY, TINY_N
from suite.tensor.types import FLOAT16, FLOAT32, INT4, UINT2, UINT4, UINT8, DType


class Scheme(NamedTuple):  # fields of a case
    code_dtype: DType
    zero_form: str = ""
    arithmetic: str = "float32"
    dtype: DType = FLOAT32
    half_scales: bool = False


_OWN = None  # the level that keeps a base case's scheme, which by default is Scheme(UINT4)
_ASYMMETRIC_INT8 = Scheme(UINT4, ZERO_POINTS, "int8")
LITERT = Scheme(INT4, arithmetic="int8_rows", half_scales=True)
MNN = Scheme(INT4, OFFSETS, "float16", FLOAT16, half_scales=True)
SCHEMES = (
    Scheme(UINT4, ZERO_POINTS),
    Scheme(UINT4, arithmetic="int8"),
    _ASYMMETRIC_INT8,
    Scheme(UINT8),
    Scheme(UINT8, ZERO_POINTS, "int8"),
    Scheme(UINT2, ZERO_POINTS),
    Scheme(UINT2, arithmetic="int8"),
    Scheme(UINT4, FLOAT_ZERO_POINTS, "int8", FLOAT16, half_scales=True),
    LITERT,
    MNN,
)
_WHOLE_BLOCKS, _SHORT_BLOCK = "whole blocks", "a short last block"
_WHOLE_ROW = 0  # as a level of "block": one block for each row
_RARE_DATA = (
    patterns.EXTREMES,
    patterns.FEW_TERMS,
    patterns.SUBNORMAL_SCALES,
    patterns.HUGE_SCALES,
    patterns.HUGE_ACTIVATIONS,
)
_AXES = {
    "scheme": (_OWN, *SCHEMES),
    "rows": tuple(products.ROW_COUNTS),
    "size": (SMALL, LARGE),
    "block": (32, 128),
    "K": (_WHOLE_BLOCKS, _SHORT_BLOCK),
    "N": (products.ALIGNED, products.ODD),
    "batch": (products.FLAT, products.BATCHED),
    "bias": (False, True),
    DATA: (patterns.ORDER_FREE, patterns.MODEL, *_RARE_DATA),
}
_LEAST_DEPTHS = {LARGE: products.LARGE_SIDE, LONG_K: 8192}
_WIDTHS = {LARGE: LARGE, HUGE_N: HUGE_N, TINY_N: TINY}  # by size, the key of SIDES for N


def _sizes(levels: Levels, rng: Random) -> BlocksCase:
    size, block = levels["size"], levels["block"] or 96
    blocks = (
        math.ceil(_LEAST_DEPTHS[size] / block) if size in _LEAST_DEPTHS else rng.choice((2, 3, 5))
    )
    k = blocks * block
    if levels["K"] == _SHORT_BLOCK:
        k += rng.choice([rest for rest in (3, 7, 16, 21, 32, 77) if rest < block])
    n = rng.choice(SIDES[_WIDTHS.get(size, SMALL)][products.ODD if size == TINY_N else levels["N"]])
    row_counts = products.ROW_COUNTS[levels["rows"]]
    rows = products.FIXED_ROWS.get(size) or rng.choice(
        row_counts if size == SMALL else row_counts[:3]
    )
    shape = products.x_shape(rows, k, levels["batch"], rng)
    return product(shape, n, block_size=levels["block"] or k)


def _options(base_case: BlocksCase, levels: Levels) -> BlocksCase | None:
    scheme = levels["scheme"]._asdict() if levels["scheme"] else {}
    case = replace(base_case, pattern=levels[DATA], bias=levels["bias"], **scheme)
    return case if case.pattern in case.patterns() else None


def _on_exact_data(**levels: Sequence[Hashable]) -> Demand:
    return {"batch": (products.FLAT,), DATA: (patterns.ORDER_FREE,), **levels}


_FLOAT_AND_INT8, _ONE_AND_MANY = (_OWN, _ASYMMETRIC_INT8), (products.ONE_ROW, products.MANY_ROWS)
SPACE = Space(
    _AXES,
    path=("scheme", "rows"),
    size_axes=("rows", "size", "block", "K", "N", "batch"),
    sizes=_sizes,
    options=_options,
    fixed_by=lambda case: {  # the levels that suit a case on a user's weights
        "scheme": (_OWN,),
        "bias": (case.bias,),
        DATA: (patterns.ORDER_FREE, patterns.EXTREMES),
    },
    # Only exact data are sure to show a small fault, and a batch changes the count of rows.
    usual={"batch": (products.FLAT,), DATA: (patterns.ORDER_FREE,)},
    rare_data=_RARE_DATA,
    further_demands=[
        {"scheme": (_OWN, *SCHEMES), "size": (SMALL,), DATA: _RARE_DATA},
        {"scheme": (LITERT,), "K": (_WHOLE_BLOCKS,), DATA: (patterns.MODEL, *_RARE_DATA)},
        _on_exact_data(
            scheme=_FLOAT_AND_INT8, rows=_ONE_AND_MANY, block=(16, 64, 256, _WHOLE_ROW, 48, 5)
        ),
        _on_exact_data(
            scheme=(LITERT,),
            rows=tuple(products.ROW_COUNTS),
            bias=(False, True),
            block=(32, 64, _WHOLE_ROW),
            K=(_WHOLE_BLOCKS,),
        ),
        _on_exact_data(scheme=_FLOAT_AND_INT8, rows=_ONE_AND_MANY, size=(LONG_K, TINY_N)),
        _on_exact_data(
            scheme=_FLOAT_AND_INT8, rows=(products.ONE_ROW,), size=(HUGE_N,), block=(32,)
        ),
        _on_exact_data(
            scheme=_FLOAT_AND_INT8, rows=(products.PROMPT,), size=(LARGE_M,), block=(32,)
        ),
    ],
)
