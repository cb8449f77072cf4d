"""Cases of packed types, float codes, int32 and blocks. A number after a pattern is a scale."""

import itertools
import math
from collections.abc import Iterator

from suite.datasets import shapes
from suite.datasets.affine import sweeps
from suite.datasets.affine.cases import RARE_ROUNDINGS, corner_cases, dequantize, per_axis, quantize
from suite.datasets.case import Case
from suite.datasets.shapes import BEYOND_TILES, EVERY_VALUE, RAGGED, REGULAR
from suite.datasets.values import ORDINARY_SCALE
from suite.tensor import types
from suite.tensor.types import BFLOAT16, FLOAT16, FLOAT32, INT4, INT8, INT32, UINT2, DType, Shape

_SMALL_CODES = types.NARROW_INTEGERS + types.FLOAT_CODES
# An odd count in rows of odd length: bytes straddle rows, and the last one is not full.
_ODD: Shape = (5, 11, 27)

# A shape, an axis, and block sizes along it: whole blocks, short last ones, and oversized ones.
Layout = tuple[Shape, int, tuple[int, ...]]
_BLOCKS: list[Layout] = [
    ((5, 67), -1, (32,)),
    ((3, 35, 16), 1, (32,)),
    (_ODD, 1, (3,)),
    (_ODD, 2, (2, 3)),
    ((6, 256), 1, (32,)),
]
_MORE_BLOCKS: list[Layout] = [
    ((5, 67), 1, (1, 2, 3, 16, 128)),
    ((3, 35, 16), -2, (1, 2, 3, 128)),
    (_ODD, 1, (1, 2, 32)),
    ((71, 3), 0, (1, 2, 3, 32, 128)),
    ((17, 17), 0, (3,)),
    ((17, 17), 1, (3,)),
    ((6, 256), 1, (2, 16, 64, 128)),
    ((77,), 0, (32, 128)),
    ((3, 0, 5), 1, (2,)),
    (RAGGED, 1, (32,)),
    ((256, 96), 0, (128,)),
]
_LARGE_BLOCKS: list[Layout] = [(BEYOND_TILES, 0, (32,)), (BEYOND_TILES, 1, (32,))]
_AXES: list[tuple[Shape, tuple[int, ...]]] = [
    (_ODD, (0, 1, -1)),
    ((71, 3), (0, 1)),
    ((6, 256), (1,)),
]


def blocked(floats: DType, codes: DType, layouts: list[Layout]) -> Iterator[Case]:
    can_quantize = codes in types.CODES  # int32 can only be dequantized
    exact_scale, inexact_scale = 0.25, 0.7  # only a power of two gives exact ties
    for shape, axis, block_sizes in layouts:
        for size in block_sizes:
            layout = {"axis": axis, "block_size": size}
            if can_quantize:
                yield quantize(shape, "ties", exact_scale, floats, codes, **layout)
            yield dequantize(shape, ORDINARY_SCALE, codes, floats, **layout)
    shape, axis, block_sizes = layouts[0]
    symmetric = {"axis": axis, "block_size": block_sizes[0], "zero_point": 0}
    if can_quantize:
        yield quantize(shape, "ties", inexact_scale, floats, codes, **symmetric)
    yield dequantize(shape, ORDINARY_SCALE, codes, floats, **symmetric)


def _quantize_cases(floats: DType, codes: DType) -> Iterator[Case]:
    yield from corner_cases(_ODD, floats, codes)
    yield quantize(_ODD, "nan", 0.5, floats, codes)
    yield quantize(_ODD, "subnormal", 2.0**-24 if floats == FLOAT16 else 2.0**-126, floats, codes)
    yield quantize(REGULAR, "ties", 1, floats, codes, zero_point=0)
    if floats != FLOAT32:  # a 16-bit type can be tested on all its values instead
        yield quantize(EVERY_VALUE, "every_value", 0.1, floats, codes)
        return
    for scale in (0.25, 1.2345678e-06, 7.654321e30):  # a power of two, a tiny and a huge scale
        yield quantize(RAGGED, "ties", scale, floats, codes)
    if codes in types.NARROW_INTEGERS:
        for end in types.code_range(codes):  # the lowest and the highest code
            yield quantize(_ODD, "edges", 0.125, floats, codes, zero_point=end)


def _dequantize_cases(floats: DType, codes: DType) -> Iterator[Case]:
    # The results are ordinary, subnormal in float16, too large for it, tiny, and infinite.
    for scale in (ORDINARY_SCALE, 1.2345678e-07, 30000.7, 1.5e-38, 7e37):
        yield dequantize(_ODD, scale, codes, floats)
    for zero_point in (0, *types.code_range(codes)) if codes in types.NARROW_INTEGERS else (0,):
        yield dequantize(REGULAR, 0.7, codes, floats, zero_point=zero_point)


def _of_sizes(floats: DType, codes: DType, sizes: list[Shape]) -> Iterator[Case]:
    for shape in sizes:
        if codes in types.CODES:
            pattern = "ties" if math.prod(shape) < 1 << 16 else "random"  # quicker to draw
            yield quantize(shape, pattern, 0.25, floats, codes)
        yield dequantize(shape, ORDINARY_SCALE, codes, floats)


def _counts(tiles: tuple[int, ...]) -> list[Shape]:
    return [(count,) for count in shapes.around(tiles)]


def quick() -> Iterator[Case]:
    """Every pair of types and kind of layout costs a build, so 16-bit floats get few pairs."""
    pairs = [
        *((FLOAT32, codes) for codes in _SMALL_CODES),
        *((FLOAT16, codes) for codes in (INT4, types.UINT4, types.FLOAT8_E4M3FN)),
        *((BFLOAT16, codes) for codes in (UINT2, types.FLOAT8_E5M2, types.FLOAT4_E2M1FN)),
    ]
    for pair in pairs:
        yield from _quantize_cases(*pair)
    for pair in (*pairs, (FLOAT32, INT32), (FLOAT16, INT32)):
        yield from _dequantize_cases(*pair)
    for codes in (*_SMALL_CODES, INT32):
        yield from _of_sizes(FLOAT32, codes, [(), (0,), (2,), (3,), (31,), (257,), BEYOND_TILES])
        yield from blocked(FLOAT32, codes, _BLOCKS)
        yield from _along_axes(FLOAT32, codes)
    for codes in (INT4, UINT2):
        yield from _of_sizes(FLOAT32, codes, _counts(shapes.QUICK_TILES))
    for codes in (INT4, INT8):
        yield from blocked(FLOAT32, codes, _BLOCKS + _MORE_BLOCKS)
    yield from blocked(FLOAT32, UINT2, _MORE_BLOCKS[:4])  # those with blocks of one element
    yield from blocked(FLOAT32, INT4, _LARGE_BLOCKS)
    for codes in (INT4, types.UINT16):
        yield from blocked(FLOAT16, codes, _BLOCKS)
    yield from _of_sizes(FLOAT32, INT4, [(shapes.LARGE_COUNT,)])
    for codes, rounding in zip((INT4, UINT2), RARE_ROUNDINGS, strict=True):
        yield from corner_cases(_ODD, FLOAT32, codes, rounding=rounding)


def _along_axes(floats: DType, codes: DType) -> list[Case]:
    """int32 codes can only be dequantized, so their cases must have them as the input type."""
    return [
        case for case in per_axis(floats, codes, _AXES) if codes != INT32 or case.dtype == INT32
    ]


def full() -> Iterator[Case]:
    for floats, codes in itertools.product(types.FLOATS, types.READABLE_CODES):
        yield from blocked(floats, codes, _BLOCKS + _MORE_BLOCKS + _LARGE_BLOCKS)
        if codes in types.INTEGERS:  # tiers.py has their other cases
            continue
        yield from _dequantize_cases(floats, codes)
        yield from _along_axes(floats, codes)
        yield from _of_sizes(floats, codes, [*_counts(shapes.tiles_up_to(1 << 14)), BEYOND_TILES])
    for floats, codes in itertools.product(types.FLOATS, _SMALL_CODES):
        yield from _quantize_cases(floats, codes)
        for scale in (2.0**-149, 1e-39, 2.0**127, 3e38):  # 1 / scale overflows or is subnormal
            yield quantize(_ODD, "ties", scale, floats, codes)
            yield dequantize(_ODD, scale, codes, floats)
    for floats, codes, rounding in itertools.product(
        types.FLOATS, types.NARROW_INTEGERS, RARE_ROUNDINGS
    ):
        yield from corner_cases(_ODD, floats, codes, rounding=rounding)
        yield quantize(_ODD, "ties", 0.25, floats, codes, rounding=rounding, axis=1, block_size=3)
    for codes in (*_SMALL_CODES, INT32):
        yield from _of_sizes(FLOAT32, codes, [(shapes.LARGE_COUNT,)])


def exhaustive() -> Iterator[Case]:
    for codes, scale, pattern in itertools.product(
        _SMALL_CODES, (0.25, ORDINARY_SCALE), sweeps.PATTERNS
    ):
        yield quantize(sweeps.SHAPE, pattern, scale, FLOAT32, codes)
    yield quantize((shapes.BEYOND_INT32,), "random", ORDINARY_SCALE, FLOAT32, INT4)
