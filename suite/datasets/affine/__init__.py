"""Cases of quantize, dequantize and requantize."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from suite.datasets.affine import benchmark, cases, formats, tiers
from suite.datasets.affine.case_types import DequantizeCase, QuantizeCase, RequantizeCase
from suite.datasets.affine.cases import RARE_ROUNDINGS, dequantize, quantize, requantize
from suite.datasets.affine.refusals import REFUSALS
from suite.datasets.case import CALIBRATED, Case
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family
from suite.datasets.files import StoredTensor
from suite.datasets.values import ORDINARY_SCALE
from suite.tensor import types
from suite.tensor.parameters import ROUNDINGS
from suite.tensor.types import DType, Shape

_CASE_TYPES = {"quantize": QuantizeCase, "dequantize": DequantizeCase, "requantize": RequantizeCase}
_USUAL_BLOCK = 32


def _of_shape(shape: Shape) -> Iterator[Case]:
    yield from cases.ordinary_cases(shape)
    layouts: list[dict[str, Any]] = [{}, *({"axis": axis} for axis in range(len(shape)))]
    layouts += [{"axis": axis, "block_size": _USUAL_BLOCK} for axis in (-1, 0)]
    for layout, floats, codes in itertools.product(layouts, types.FLOATS, types.READABLE_CODES):
        for options in (layout, layout | {"zero_point": 0}):
            yield dequantize(shape, ORDINARY_SCALE, codes, floats, **options)
            if codes in types.CODES:  # int32 codes can only be dequantized
                yield quantize(shape, "random", ORDINARY_SCALE, floats, codes, **options)
                yield quantize(shape, "ties", 0.25, floats, codes, **options)
        if codes in types.CODES and not layout:
            yield from cases.corner_cases(shape, floats, codes)
    for rounding, floats, codes in itertools.product(RARE_ROUNDINGS, types.FLOATS, types.CODES):
        if codes not in types.FLOAT_CODES:
            yield quantize(shape, "ties", 0.25, floats, codes, rounding=rounding)
    for rounding, source, codes in itertools.product(ROUNDINGS, types.INTEGERS, types.INTEGERS):
        yield requantize(shape, cases.ORDINARY_SCALES, source, codes, rounding=rounding)


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """Cases on a user's tensor. Floats are quantized first; other types serve as codes."""

    def case(layer: str, src: DType, dst: DType, **layout: Any) -> Case:
        made: Case = _CASE_TYPES[layer](layer, tensor.shape, src, CALIBRATED, dst, **layout)
        return replace(made, tensor=tensor)

    if tensor.format:
        return  # GGUF blocks have layers of their own
    codes = tensor.dtype
    if tensor.dtype in types.FLOATS:
        codes = types.INT8
        yield case("quantize", tensor.dtype, codes)
        if len(tensor.shape) > 1:
            yield case("quantize", tensor.dtype, codes, axis=0)
            yield case("quantize", tensor.dtype, types.INT4, axis=-1, block_size=_USUAL_BLOCK)
        yield case("quantize", tensor.dtype, types.FLOAT8_E4M3FN)
    yield case("dequantize", codes, tensor.dtype if tensor.dtype in types.FLOATS else types.FLOAT32)
    if codes in types.INTEGERS:
        yield case("requantize", codes, types.UINT8 if codes == types.INT8 else types.INT8)


FAMILY = Family(
    _CASE_TYPES,
    validation={
        SMOKE: tiers.smoke,
        QUICK: lambda: [*tiers.quick(), *formats.quick()],
        FULL: lambda: [*tiers.full(), *formats.full()],
        EXHAUSTIVE: lambda: [*tiers.exhaustive(), *formats.exhaustive()],
    },
    sweep=lambda elements: cases.ordinary_cases((elements,)),
    benchmark={QUICK: benchmark.quick, FULL: benchmark.full},
    of_shape=_of_shape,
    of_tensor=_of_tensor,
    refusals=REFUSALS,
)
