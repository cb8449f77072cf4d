"""The listed cases of matmul_blocks. `product` takes x's shape, N and the block size."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suite.datasets import models, shapes
from suite.datasets.blocks.axes import LITERT, MNN, SCHEMES, SPACE
from suite.datasets.blocks.case_type import (
    FLOAT_ZERO_POINTS,
    OFFSETS,
    ONE_ZERO_POINT,
    ZERO_FORMS,
    ZERO_POINTS,
    BlocksCase,
    product,
)
from suite.datasets.case import Case, grouped
from suite.datasets.covering import cases_at
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal, refusal_maker
from suite.datasets.matmul.patterns import FEW_TERMS
from suite.datasets.products import square_weights
from suite.reference.blocks.operands import ARITHMETICS, CODE_TYPES, LAYER, MAX_DEPTH, X_TYPES
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT2,
    INT4,
    INT8,
    INT16,
    UINT2,
    UINT4,
    UINT8,
    Shape,
)

_MOST_WEIGHTS = 1 << 24
# The benchmark times the weights of Llama 3 and of MiniLM, as (N, K).
_LANGUAGE_8B, _MINILM = "8B", "MiniLM"
_UP_8B, _DOWN_8B, _OUTPUT_8B, _UP_MINILM = (14336, 4096), (4096, 14336), (128256, 4096), (1536, 384)
# What ONNX Runtime's quantizer writes by default, but for the arithmetic.
_DEFAULT_BLOCKS: dict[str, Any] = {"block_size": 128, "zero_form": ZERO_POINTS}


def _smoke() -> Iterator[Case]:
    yield product((1, 96), 19)
    yield product((17, 77), 19, 16, zero_form=ZERO_POINTS, bias=True, arithmetic="int8")
    yield product((2, 53), 19, 24, **MNN._asdict())
    yield product((1, 160), 19, 64, code_dtype=UINT2, arithmetic="int8")
    yield product((2, 64), 7, code_dtype=UINT8)


def _quick() -> Iterator[Case]:
    for arithmetic in ("float32", "int8"):
        for shape in ((96,), (0, 96), (3, 0)):
            yield product(shape, 17, bias=True, arithmetic=arithmetic)
        yield product((3, 96), 0, arithmetic=arithmetic)
        yield product((3, 96), 19, zero_form=ONE_ZERO_POINT, arithmetic=arithmetic)
    for rows, pattern in itertools.product((1, 17), ("order_free", FEW_TERMS)):
        yield product((rows, 96), 19, zero_form=ZERO_POINTS, arithmetic="bfloat16", pattern=pattern)
    for code_dtype in (INT8, INT4, INT2):  # with one scale for each row
        yield product((3, 96), 19, 96, code_dtype=code_dtype, arithmetic="int8_rows")
    yield from (product((3, 96), 19, zero_form=form) for form in (FLOAT_ZERO_POINTS, OFFSETS))


def _full() -> Iterator[Case]:
    sizes = itertools.cycle([((1, 288), 19, 64), ((4, 150), 33, 32), ((33, 256), 67, 128)])
    every_scheme = itertools.product(X_TYPES, CODE_TYPES, ARITHMETICS, ("", *ZERO_FORMS))
    for (dtype, code_dtype, arithmetic, form), size in zip(every_scheme, sizes, strict=False):
        types: dict[str, Any] = {
            "dtype": dtype,
            "code_dtype": code_dtype,
            "half_scales": dtype == FLOAT16,
        }
        yield product(*size, zero_form=form, bias=True, arithmetic=arithmetic, **types)
    for scheme, rows in itertools.product(SCHEMES, (1, 8, 64)):
        yield product((rows, 14336), 1024, 128, **scheme._asdict())


def _of_shape(shape: Shape) -> Iterator[Case]:
    if (k := shape[-1]) <= MAX_DEPTH:
        n = min(k, _MOST_WEIGHTS // k)  # square, if that fits
        yield from (product(shape, n, **scheme._asdict()) for scheme in SCHEMES)
        yield from cases_at(
            SPACE.within({"scheme": (None, *SCHEMES[:3])}), [product(shape, min(19, n))]
        )


def _timed(rows: int, weights: Shape, arithmetic: str = "int8", **options: Any) -> Case:
    return product((rows, weights[1]), weights[0], arithmetic=arithmetic, **options)


def _timed_quick(elements: int, *, on_large_gpu: bool = False) -> Iterator[Case]:
    yield from grouped(_MINILM, [_timed(128, _UP_MINILM, "float32", **_DEFAULT_BLOCKS)])
    large = [_timed(1, _UP_8B, name, **_DEFAULT_BLOCKS) for name in ("int8", "float32")]
    large.append(_timed(1, _UP_8B, **LITERT._asdict()))
    if on_large_gpu:
        large += [_timed(1, _OUTPUT_8B, **_DEFAULT_BLOCKS), _timed(512, _UP_8B, **_DEFAULT_BLOCKS)]
    yield from grouped(_LANGUAGE_8B, large)


def _timed_full(elements: int) -> Iterator[Case]:
    for rows, weights in itertools.product((1, 4, 32, 512), (_UP_8B, _DOWN_8B)):
        yield from grouped(_LANGUAGE_8B, [_timed(rows, weights, **_DEFAULT_BLOCKS)])
    yield from grouped(
        _LANGUAGE_8B, (_timed(1, _OUTPUT_8B, **scheme._asdict()) for scheme in SCHEMES)
    )
    yield from grouped(models.BERT, [_timed(128, models.BERT_WEIGHTS, code_dtype=UINT8)])
    yield from grouped(AWKWARD_GROUP, (_timed(rows, (4099, 4101)) for rows in (1, 33)))


def _refusals() -> Iterator[Refusal]:
    refusal = refusal_maker(LAYER, "MatmulBlocks")
    x = TensorInfo((2, 80), FLOAT32)
    codes = TensorInfo((5, 80), UINT4, np.ones((5, 3)), zero_point=8, axis=1, block_size=32)
    deep = TensorInfo((1, MAX_DEPTH + 1), FLOAT32)
    yield refusal("scalar", "last axis", TensorInfo((), FLOAT32), codes)
    yield refusal("bfloats", "bfloat16", TensorInfo((2, 80), BFLOAT16), codes)
    yield refusal("wide_codes", "int16", x, replace(codes, dtype=INT16))
    yield refusal("transposed_codes", "[N, K]", x, replace(codes, shape=(80, 5)))
    yield refusal("depth_past_the_limit", "1,048,576", deep, replace(codes, shape=deep.shape))
    yield refusal("no_block_size", "block_size", x, replace(codes, block_size=None))
    yield refusal("blocks_across_rows", "axis", x, replace(codes, axis=0))
    yield refusal("no_scale", "scale", x, replace(codes, scale=None))
    yield refusal(
        "no_scale_for_the_short_block", "(5, 3)", x, replace(codes, scale=np.ones((5, 2)))
    )
    yield refusal("infinite_scale", "finite", x, replace(codes, scale=np.inf))
    yield refusal("zero_point_outside", "uint4", x, replace(codes, zero_point=16))
    yield refusal("zero_point_and_offset", "exclude", x, replace(codes, zero_point=3), offset=1.0)
    yield refusal("short_bias", "bias", x, codes, bias=[1.0])
    yield refusal("unknown_arithmetic", "arithmetic", x, codes, arithmetic="int4")
    yield refusal("other_output", "(2, 5)", x, codes, x)


_BEYOND_INT32 = product((1, 32768), shapes.BEYOND_INT32 // 32768, 128, arithmetic="int8")
FAMILY = Family(
    {LAYER: BlocksCase},
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: lambda: [_BEYOND_INT32]},
    sweep=lambda elements: [_timed(1, square_weights(elements))],
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    large_gpu_benchmark={QUICK: partial(_timed_quick, on_large_gpu=True)},
    of_shape=_of_shape,
    refusals=list(_refusals()),
    spaces={LAYER: SPACE},
)
