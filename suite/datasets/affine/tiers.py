"""The cases of 8- and 16-bit integer codes, per tensor and per axis. Odd sizes are arbitrary.

`quantize` takes a shape, a pattern, a scale, and the input's and the output's type. `dequantize`
takes the same without a pattern. `per_axis` takes a list of (shape, the axes to try).
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from suite.datasets import shapes
from suite.datasets.affine import cases, sweeps
from suite.datasets.affine.cases import corner_cases, dequantize, per_axis, quantize, requantize
from suite.datasets.case import Case
from suite.datasets.shapes import EVERY_VALUE, RAGGED, REGULAR
from suite.datasets.values import ORDINARY_SCALE
from suite.tensor import types
from suite.tensor.parameters import ROUNDINGS
from suite.tensor.types import FLOAT16, FLOAT32, INT8, INT16, INTEGERS, UINT8, DType, Shape

# With equal sizes a wrong axis raises no error. With short rows a vector spans several channels.
PER_AXIS: list[tuple[Shape, tuple[int, ...]]] = [
    (RAGGED, (0, 1, -2, -1)),
    ((17, 17), (0, 1, -1, -2)),
    ((8, 8, 8, 8), (1, 2)),
    ((301, 5, 3), (0, 1, 2)),
    ((3, 1000), (0, 1)),
    ((70001, 2), (0,)),
    ((5, 3, 20011), (1,)),
]


def _quantize_cases(src: DType, dst: DType) -> Iterator[Case]:
    yield from corner_cases(RAGGED, src, dst)
    yield quantize(RAGGED, "nan", 0.5, src, dst)
    yield quantize(REGULAR, "ties", 1, src, dst, zero_point=0)
    # The scale is tiny, so that subnormal inputs still give codes other than the zero point.
    yield quantize(RAGGED, "subnormal", 2.0**-24 if src == FLOAT16 else 2.0**-126, src, dst)
    for zero_point in types.code_range(dst):
        yield quantize(REGULAR, "edges", 0.125, src, dst, zero_point=zero_point)
    if src == FLOAT32:
        for scale in (1.2345678e-06, 1.2345678e-36, 7.654321e32):  # small, tiny and huge
            yield quantize(RAGGED, "ties", scale, src, dst)
    else:  # a 16-bit type can be tested on all its values
        yield quantize(EVERY_VALUE, "every_value", 0.1, src, dst)


def _dequantize_cases(src: DType, dst: DType) -> Iterator[Case]:
    shape = RAGGED if src.itemsize == 1 else EVERY_VALUE  # either holds every code of src
    # The results are ordinary, ties of a 16-bit float (2^-11), subnormal in float16 (1.2e-07),
    # too large for float16 (300.7), tiny (1.5e-38) and huge (3e36).
    for scale in (ORDINARY_SCALE, 2.0**-11, 1.2345678e-07, 300.7, 1.5e-38, 3e36):
        yield dequantize(shape, scale, src, dst)
    for zero_point in (0, *types.code_range(src)):
        yield dequantize(REGULAR, 0.7, src, dst, zero_point=zero_point)


def _requantize_cases(src: DType, dst: DType, **more: Any) -> Iterator[Case]:
    shape = RAGGED if src.itemsize == 1 else EVERY_VALUE  # either holds every code of src
    ratio = 256.0 ** (src.itemsize - dst.itemsize)  # the ratio of the two types' ranges
    # (input scale, output scale). In order: ties, ties, near-ties, all output codes, and a copy.
    for scales in ((0.25, 1), (0.5, 1), (0.3, 0.6), (ORDINARY_SCALE, 0.017 * ratio), (0.1, 0.1)):
        yield requantize(shape, scales, src, dst, **more)
    yield requantize(shape, (1e4, 1.2345678e-06), src, dst, **more)  # quotients beyond int32
    yield requantize(REGULAR, (0.75, 0.5), src, dst, zero_point=0, src_zero_point=0, **more)


def _around_powers_of_two(src: DType, dst: DType, exponents: Iterable[int]) -> Iterator[Case]:
    """Just below a power of two, a fixed-point multiplier rounds up and may overflow."""
    # Off by one float32 ulp, and by less than a multiplier of 16 or 8 bits can hold.
    factors = (1, 1 - 2**-24, 1 + 2**-23, 1 - 2**-18, 1 + 2**-18, 1 - 2**-10)
    for exponent, factor in itertools.product(exponents, factors):
        yield requantize(REGULAR, (2.0**exponent * factor, 1), src, dst)


def smoke() -> Iterator[Case]:
    odd = (5, 11, 27)
    yield from cases.ordinary_cases((5, 7, 7))
    yield from corner_cases((63,), FLOAT32, INT8)
    yield from per_axis(FLOAT32, INT8, layouts=[((17, 17), (0, 1)), ((301, 5, 3), (1,))])
    yield quantize(REGULAR, "ties", 1, FLOAT16, types.UINT16, zero_point=0)
    yield dequantize(REGULAR, 0.7, INT16, types.BFLOAT16, zero_point=0)
    yield quantize(odd, "ties", 0.25, FLOAT32, types.INT4, rounding="half_away")
    yield quantize(odd, "ties", 0.25, FLOAT32, types.UINT2, rounding="toward_zero")
    yield quantize(odd, "ties", 0.25, types.BFLOAT16, types.FLOAT8_E5M2)
    yield dequantize(odd, ORDINARY_SCALE, types.INT32, FLOAT16)
    for codes, shape, axis in (
        (types.INT4, (6, 256), 1),
        (types.FLOAT8_E4M3FN, (3, 35, 16), 1),
        (types.FLOAT4_E2M1FN, (5, 67), -1),
    ):
        yield quantize(shape, "ties", 0.25, FLOAT32, codes, axis=axis, block_size=32)
        yield dequantize(shape, ORDINARY_SCALE, codes, FLOAT32, axis=axis, block_size=32)
    yield dequantize(odd, ORDINARY_SCALE, types.UINT2, FLOAT32, axis=1, block_size=3)


def quick() -> Iterator[Case]:
    for floats, codes in itertools.product(types.FLOATS, INTEGERS):
        yield from _quantize_cases(floats, codes)
        yield from _dequantize_cases(codes, floats)
    for pair in itertools.product(INTEGERS, INTEGERS):
        yield from _requantize_cases(*pair)
        yield from _around_powers_of_two(*pair, exponents=[-2])
    for pair in ((INT8, INT8), (UINT8, INT8), (INT16, INT16), (INT16, INT8)):
        yield from _around_powers_of_two(*pair, exponents=[-3, 0])
    for zero_point in (-5, -77):  # int8's usual one is positive, and most models' are not
        yield quantize(RAGGED, "random", ORDINARY_SCALE, zero_point=zero_point)
        yield dequantize(RAGGED, ORDINARY_SCALE, zero_point=zero_point)
        yield requantize(RAGGED, cases.ORDINARY_SCALES, zero_point=zero_point)
    for rounding in cases.RARE_ROUNDINGS:
        for pair in ((FLOAT32, INT8), (FLOAT16, types.UINT16)):
            yield from corner_cases(RAGGED, *pair, rounding=rounding)
        yield quantize(RAGGED, "ties", 0.25, axis=1, rounding=rounding)
        yield from _requantize_cases(UINT8, INT8, rounding=rounding)
    yield from per_axis(FLOAT32, INT8, PER_AXIS)
    yield from per_axis(FLOAT32, UINT8, [(RAGGED, (1,))])
    yield from per_axis(FLOAT16, types.UINT16, [(RAGGED, (1, 3))])
    yield from per_axis(types.BFLOAT16, INT16, [(RAGGED, (0,))])
    sizes = [(count,) for count in shapes.around(shapes.QUICK_TILES)]
    odd: list[Shape] = [(), (0,), (3, 0, 5), (2, 1, 3, 2, 5, 7), (70001, 3), (shapes.LARGE_COUNT,)]
    for shape in (*shapes.ACL_SMALL, *sizes, *odd):
        yield from cases.ordinary_cases(shape)
    # Shorter than a vector, or nearly: a kernel's scalar tail may round or saturate differently.
    for shape, dst in itertools.product(((3,), (7,), (15,), (31,), (63,), (64, 3)), (INT8, UINT8)):
        yield from corner_cases(shape, FLOAT32, dst)
        yield requantize(shape, (0.5, 1), UINT8, dst)
    for shape, _ in (*shapes.varying_each_axis(rank=2), *shapes.varying_each_axis(rank=4)):
        yield from cases.ordinary_cases(shape)
    for shape, axis in shapes.varying_each_axis(rank=3):
        yield from _symmetric(shape, axis)
    for shape, axes in PER_AXIS:
        for axis in axes:
            yield from _symmetric(shape, axis)


def _symmetric(shape: Shape, axis: int) -> Iterator[Case]:
    """Per axis and with zero points of 0, as a model's weights are quantized."""
    pattern = "ties" if math.prod(shape) < 1 << 16 else "random"  # quicker to draw
    yield quantize(shape, pattern, 0.25, axis=axis, zero_point=0)
    yield dequantize(shape, ORDINARY_SCALE, axis=axis, zero_point=0)


def full() -> Iterator[Case]:
    for floats, codes in itertools.product(types.FLOATS, INTEGERS):
        for rounding in cases.RARE_ROUNDINGS:
            yield from corner_cases(RAGGED, floats, codes, rounding=rounding)
        yield from per_axis(floats, codes, PER_AXIS)
        for scale in (2.0**-149, 1e-39, 2.0**127, 3e38):  # 1 / scale overflows or is subnormal
            yield quantize(RAGGED, "ties", scale, floats, codes)
            yield dequantize(RAGGED, scale, codes, floats)
        for count in shapes.around(shapes.tiles_up_to(1 << 14)):
            yield quantize((count,), "ties", 0.25, floats, codes)
            yield dequantize((count,), ORDINARY_SCALE, codes, floats)
    for pair in itertools.product(INTEGERS, INTEGERS):
        for rounding in cases.RARE_ROUNDINGS:
            yield from _requantize_cases(*pair, rounding=rounding)
        yield from _around_powers_of_two(*pair, exponents=range(-9, 9, 2))
        for scales in ((1e-41, 3e-41), (3e36, 7e36)):  # both subnormal, and both huge
            yield requantize(EVERY_VALUE, scales, *pair)
    for shape in (*shapes.ACL_LARGE, *((count,) for count in shapes.around(shapes.ALL_TILES))):
        yield from cases.ordinary_cases(shape)
    yield from per_axis(FLOAT32, INT8, [((3, 2051, 1367), (0, 1, 2))])


def exhaustive() -> Iterator[Case]:
    scales = (0.25, ORDINARY_SCALE, 1.2345678e-40, 7.654321e37)  # the last two: subnormal, huge
    for dst, rounding, scale, pattern in itertools.product(
        INTEGERS, ROUNDINGS, scales, sweeps.PATTERNS
    ):
        yield quantize(sweeps.SHAPE, pattern, scale, FLOAT32, dst, rounding=rounding)
    yield quantize((3, shapes.BEYOND_INT32 // 3), "random", ORDINARY_SCALE, axis=0)
    yield requantize((shapes.BEYOND_INT32,), cases.ORDINARY_SCALES)
