"""Cases of quantize, dequantize and requantize."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from suite.datasets import shapes, sweeps, values
from suite.datasets.affine_values import PATTERNS, Aim
from suite.datasets.calibration import calibrated_call
from suite.datasets.case import Case, Draw, Family, register
from suite.datasets.shapes import AIMED, REGULAR
from suite.datasets.tensor_files import StoredTensor
from suite.reference.layer import Call
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import ROUNDINGS, quantization_of
from suite.tensor.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT8,
    INT16,
    INTEGERS,
    UINT8,
    UINT16,
    DType,
    Shape,
    code_range,
)

# Odd, so that adding one before rounding moves every tie.
ZERO_POINTS = {INT8: 3, UINT8: 101, INT16: -1001, UINT16: 40001}
ORDINARY_SCALE = 0.012345678  # uses all of a float's digits
EVERY_VALUE: Shape = (4, 128, 128)
# Equal sizes hide a wrong axis; short runs make one vector span several channels.
PER_AXIS: list[tuple[Shape, tuple[int, ...]]] = [
    (AIMED, (0, 1, -2, -1)),
    ((17, 17), (0, 1, -1, -2)),
    ((8, 8, 8, 8), (1, 2)),
    ((301, 5, 3), (0, 1, 2)),
    ((3, 1000), (0, 1)),
    ((70001, 2), (0,)),
    ((5, 3, 20011), (1,)),
]


def _quantize(shape: Shape, pattern: str, scale: float, *types: DType, **more: Any) -> Case:
    src, dst = types or (FLOAT32, INT8)
    more.setdefault("zero_point", ZERO_POINTS[dst])
    return Case("quantize", shape, src, pattern, dst, scale, **more)


def _dequantize(shape: Shape, scale: float, *types: DType, **more: Any) -> Case:
    src, dst = types or (INT8, FLOAT32)
    more.setdefault("zero_point", ZERO_POINTS[src])
    return Case("dequantize", shape, src, _code_pattern(shape, src), dst, scale, **more)


def _requantize(shape: Shape, scales: tuple[float, float], *types: DType, **more: Any) -> Case:
    src, dst = types or (UINT8, INT8)
    more = {"zero_point": ZERO_POINTS[dst], "src_zero_point": ZERO_POINTS[src], **more}
    pattern = _code_pattern(shape, src)
    return Case("requantize", shape, src, pattern, dst, scales[1], src_scale=scales[0], **more)


def _code_pattern(shape: Shape, dtype: DType) -> str:
    return "every_value" if math.prod(shape) >= 256**dtype.itemsize else "random"


def _plain(shape: Shape) -> list[Case]:
    return [
        _quantize(shape, "random", ORDINARY_SCALE),
        _dequantize(shape, ORDINARY_SCALE),
        _requantize(shape, (ORDINARY_SCALE, 0.017)),
    ]


def _aimed_floats(shape: Shape, *types: DType, **more: Any) -> Iterator[Case]:
    yield _quantize(shape, "ties", 0.25, *types, **more)
    yield _quantize(shape, "ties", 0.7, *types, **more)
    yield _quantize(shape, "edges", 0.5, *types, **more)
    yield _quantize(shape, "huge", 0.5, *types, **more)


def _quantize_cases(src: DType, dst: DType) -> Iterator[Case]:
    yield from _aimed_floats(AIMED, src, dst)
    yield _quantize(AIMED, "nan", 0.5, src, dst)
    yield _quantize(REGULAR, "ties", 1, src, dst, zero_point=0)
    yield _quantize(AIMED, "subnormal", 2.0**-24 if src == FLOAT16 else 2.0**-126, src, dst)
    for zero_point in code_range(dst):
        yield _quantize(REGULAR, "edges", 0.125, src, dst, zero_point=zero_point)
    if src == FLOAT32:
        for scale in (1.2345678e-06, 1.2345678e-36, 7.654321e32):
            yield _quantize(AIMED, "ties", scale, src, dst)
    else:
        yield _quantize(EVERY_VALUE, "every_value", 0.1, src, dst)


def _dequantize_cases(src: DType, dst: DType) -> Iterator[Case]:
    shape = AIMED if src.itemsize == 1 else EVERY_VALUE
    # Ordinary; ties when narrowed; subnormal in float16; overflowing it; tiny; overflowing all.
    for scale in (ORDINARY_SCALE, 2.0**-11, 1.2345678e-07, 300.7, 1.5e-38, 3e36):
        yield _dequantize(shape, scale, src, dst)
    for zero_point in (0, *code_range(src)):
        yield _dequantize(REGULAR, 0.7, src, dst, zero_point=zero_point)


def _requantize_cases(src: DType, dst: DType, **more: Any) -> Iterator[Case]:
    shape = AIMED if src.itemsize == 1 else EVERY_VALUE
    fit = 256.0 ** (src.itemsize - dst.itemsize)
    # Ties; near-ties; the whole range mapped; a copy; beyond int32.
    for scales in ((0.25, 1), (0.5, 1), (0.3, 0.6), (ORDINARY_SCALE, 0.017 * fit), (0.1, 0.1)):
        yield _requantize(shape, scales, src, dst, **more)
    yield _requantize(shape, (1e4, 1.2345678e-06), src, dst, **more)
    yield _requantize(REGULAR, (0.75, 0.5), src, dst, zero_point=0, src_zero_point=0, **more)


def _per_axis(
    src: DType, dst: DType, layouts: list[tuple[Shape, tuple[int, ...]]]
) -> Iterator[Case]:
    for shape, axes in layouts:
        for axis in axes:
            yield _quantize(shape, "ties", 0.25, src, dst, axis=axis)
            yield _dequantize(shape, ORDINARY_SCALE, dst, src, axis=axis)
    shape, axes = layouts[0]
    for axis in axes:
        yield _quantize(shape, "random", ORDINARY_SCALE, src, dst, axis=axis, zero_point=0)
        yield _quantize(shape, "huge", 0.5, src, dst, axis=axis)
        yield _dequantize(shape, ORDINARY_SCALE, dst, src, axis=axis, zero_point=0)


def _quick() -> Iterator[Case]:
    for floats, codes in itertools.product(FLOATS, INTEGERS):
        yield from _quantize_cases(floats, codes)
        yield from _dequantize_cases(codes, floats)
    for pair in itertools.product(INTEGERS, INTEGERS):
        yield from _requantize_cases(*pair)
    for rounding in ROUNDINGS[1:]:
        for types in ((FLOAT32, INT8), (FLOAT16, UINT16)):
            yield from _aimed_floats(AIMED, *types, rounding=rounding)
        yield _quantize(AIMED, "ties", 0.25, axis=1, rounding=rounding)
        yield from _requantize_cases(UINT8, INT8, rounding=rounding)
    yield from _per_axis(FLOAT32, INT8, PER_AXIS)
    yield from _per_axis(FLOAT32, UINT8, [(AIMED, (1,))])
    yield from _per_axis(FLOAT16, UINT16, [(AIMED, (1, 3))])
    yield from _per_axis(BFLOAT16, INT16, [(AIMED, (0,))])
    sizes = [(count,) for count in shapes.around(shapes.QUICK_TILES)]
    odd: list[Shape] = [(), (0,), (3, 0, 5), (2, 1, 3, 2, 5, 7), (70001, 3), (shapes.LARGE_COUNT,)]
    for shape in (*shapes.ACL_SMALL, *sizes, *odd):
        yield from _plain(shape)
    # Tensors that are all tail, or nearly, for a tail that rounds or saturates in its own way.
    for shape, dst in itertools.product(((3,), (7,), (15,), (31,), (63,), (64, 3)), (INT8, UINT8)):
        yield from _aimed_floats(shape, FLOAT32, dst)
        yield _requantize(shape, (0.5, 1), UINT8, dst)


def _full() -> Iterator[Case]:
    for floats, codes in itertools.product(FLOATS, INTEGERS):
        for rounding in ROUNDINGS[1:]:
            yield from _aimed_floats(AIMED, floats, codes, rounding=rounding)
        yield from _per_axis(floats, codes, PER_AXIS)
        # Scales that have no normal reciprocal.
        for scale in (2.0**-149, 1e-39, 2.0**127, 3e38):
            yield _quantize(AIMED, "ties", scale, floats, codes)
            yield _dequantize(AIMED, scale, codes, floats)
        for count in shapes.around(shapes.ALL_TILES[:14]):
            yield _quantize((count,), "ties", 0.25, floats, codes)
            yield _dequantize((count,), ORDINARY_SCALE, codes, floats)
    for pair in itertools.product(INTEGERS, INTEGERS):
        for rounding in ROUNDINGS[1:]:
            yield from _requantize_cases(*pair, rounding=rounding)
        for scales in ((1e-41, 3e-41), (3e36, 7e36)):
            yield _requantize(EVERY_VALUE, scales, *pair)
    for shape in (*shapes.ACL_LARGE, *((count,) for count in shapes.around(shapes.ALL_TILES))):
        yield from _plain(shape)
    yield from _per_axis(FLOAT32, INT8, [((3, 2051, 1367), (0, 1, 2))])


def _exhaustive() -> Iterator[Case]:
    # A power of two, an ordinary scale, a subnormal one and a huge one.
    scales = (0.25, ORDINARY_SCALE, 1.2345678e-40, 7.654321e37)
    for dst, rounding, scale, pattern in itertools.product(
        INTEGERS, ROUNDINGS, scales, sweeps.PATTERNS
    ):
        yield _quantize(
            sweeps.SHAPE, pattern, scale, FLOAT32, dst, rounding=rounding, parts=sweeps.PARTS
        )
    yield _quantize((3, shapes.BEYOND_INT32 // 3), "random", ORDINARY_SCALE, axis=0)
    yield _requantize((shapes.BEYOND_INT32,), (ORDINARY_SCALE, 0.017))


def _of_shape(shape: Shape) -> Iterator[Case]:
    yield from _plain(shape)
    for types in ((FLOAT32, INT8), (FLOAT32, UINT8), (FLOAT16, INT8)):
        yield from _aimed_floats(shape, *types)
        yield _dequantize(shape, ORDINARY_SCALE, *types[::-1])
    yield from _per_axis(FLOAT32, INT8, [(shape, tuple(range(len(shape))))])


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    def case(layer: str, src: DType, dst: DType, axis: int | None = None) -> Case:
        return Case(layer, tensor.shape, src, "calibrated", dst, axis=axis, tensor=tensor)

    codes = tensor.dtype
    if tensor.dtype in FLOATS:
        codes = INT8
        yield case("quantize", tensor.dtype, codes)
        if len(tensor.shape) > 1:
            yield case("quantize", tensor.dtype, codes, axis=0)
    yield case("dequantize", codes, tensor.dtype if tensor.dtype in FLOATS else FLOAT32)
    yield case("requantize", codes, UINT8 if codes == INT8 else INT8)


def _large(count: int) -> list[Case]:
    matrix, small = (count // 4096, 4096), (count // 64,)
    return [
        _quantize((count,), "random", ORDINARY_SCALE, FLOAT16, INT8),
        _quantize(matrix, "random", ORDINARY_SCALE, axis=0),
        _dequantize((count,), ORDINARY_SCALE, INT8, FLOAT16),
        _requantize((count,), (ORDINARY_SCALE, 4.3), INT16, INT8),
        # Small, so that a kernel for just one type of code is timed without slowing every run.
        *(_quantize(small, "random", ORDINARY_SCALE, FLOAT32, codes) for codes in INTEGERS[1:]),
        *(_dequantize(small, ORDINARY_SCALE, codes, FLOAT32) for codes in INTEGERS[1:]),
    ]


def _call(case: Case, draw: Draw) -> Call:
    if case.tensor:
        return calibrated_call(case, draw)
    assert case.out_dtype is not None
    codes = case.dtype if case.layer == "dequantize" else case.out_dtype
    parameters = {**_channels(case, draw, codes), "dtype": case.out_dtype.name}
    if case.rounding != "half_even":
        parameters["rounding"] = case.rounding
    if case.layer == "requantize":
        parameters |= {"src_scale": _float(case.src_scale), "src_zero_point": case.src_zero_point}
    if case.layer != "quantize":
        return Call({"q": values.codes(draw.data_generator(), case.dtype, case.shape)}, parameters)
    if case.parts:
        return Call({"x": sweeps.floats(case.pattern, draw.number)}, parameters)
    info = TensorInfo(case.shape, codes, parameters["scale"], parameters["zero_point"], case.axis)
    scale, zero_point = quantization_of(info).broadcastable(case.shape)
    aim = Aim(draw.data_generator(), case.shape, case.dtype, scale, zero_point, code_range(codes))
    with np.errstate(all="ignore"):
        return Call({"x": np.asarray(PATTERNS[case.pattern](aim))}, parameters)


def _channels(case: Case, draw: Draw, codes: DType) -> dict[str, Any]:
    """Powers of two stay so, to keep their ties exact; a zero point of 0 stays symmetric."""
    scale = _float(case.scale)
    if case.axis is None:
        return {"scale": scale, "zero_point": case.zero_point}
    rng, count = draw.parameter_generator(), case.shape[case.axis]
    exponents = np.cumsum(rng.integers(1, 7, count)) % 7 - 3.0
    if math.frexp(scale)[0] != 0.5:
        exponents += rng.random(count)
    spread = rng.integers(-20, 21, count) * (case.zero_point != 0)
    return {
        "scale": (scale * 2**exponents).astype(np.float32),
        "zero_point": (case.zero_point + spread).astype(codes),
        "axis": case.axis,
    }


def _float(value: float | None) -> float:
    return float(np.float32(value))


register(
    Family(
        layers=("quantize", "dequantize", "requantize"),
        call=_call,
        tiers={"quick": _quick, "full": _full, "exhaustive": _exhaustive},
        of_shape=_of_shape,
        of_tensor=_of_tensor,
        sweep=lambda count: _plain((count,)),
        large=_large,
    )
)
