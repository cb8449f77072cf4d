"""Cases of matmul_gguf."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suite.datasets.case import STORED, Case
from suite.datasets.covering import cases_at
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal, refusal_maker
from suite.datasets.files import StoredTensor
from suite.datasets.matmul import axes, benchmark, tiers
from suite.datasets.matmul.case_type import LAYER, MatmulCase, product
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT16, FLOAT32, INT8, UINT8, Shape

_MOST_WEIGHTS, _PROMPT_ROWS = 1 << 24, 32


def _of_shape(shape: Shape) -> Iterator[Case]:
    k = shape[-1]
    formats = [name for name, format in FORMATS.items() if k % format.elements == 0]
    if k > _MOST_WEIGHTS or not formats:
        return
    for arithmetic, format in itertools.product(reversed(ARITHMETICS), formats):
        yield product(format, arithmetic, shape, min(k, _MOST_WEIGHTS // k))
    ragged = product(formats[0], "float32", shape, min(19, _MOST_WEIGHTS // k))
    yield from cases_at(replace(axes.SPACE, rare_data=()).within({"format": formats}), [ragged])


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """The stored weights times one row in each arithmetic, and times a prompt's rows."""
    if tensor.format and len(tensor.shape) > 1:
        n, k = math.prod(tensor.shape[:-1]), tensor.shape[-1]
        for rows, arithmetic in (*((1, name) for name in ARITHMETICS), (_PROMPT_ROWS, "int8")):
            yield replace(product(tensor.format, arithmetic, (rows, k), n, STORED), tensor=tensor)


def _refusals() -> Iterator[Refusal]:
    refusal = refusal_maker(LAYER, "MatmulGguf", format="q4_0", arithmetic="float32")
    x, data = TensorInfo((2, 64), FLOAT32), TensorInfo((5, 36), UINT8)
    yield refusal("ragged_row", "multiple of 32", TensorInfo((2, 48), FLOAT32), data)
    yield refusal("part_of_a_block", "multiple of 256", x, data, format="q4_k")
    yield refusal("scalar", "multiple of 32", TensorInfo((), FLOAT32), data)
    yield refusal("halves", "float16", TensorInfo((2, 64), FLOAT16), data)
    yield refusal("signed_bytes", "uint8", x, TensorInfo((5, 36), INT8))
    yield refusal("bytes_of_another_length", "[N, 36]", x, TensorInfo((5, 68), UINT8))
    yield refusal("flat_bytes", "[N, 36]", x, TensorInfo((180,), UINT8))
    yield refusal("unknown_format", "format", x, data, format="q3_0")
    yield refusal("unknown_arithmetic", "arithmetic", x, data, arithmetic="int4")
    yield refusal("other_output", "(2, 5)", x, data, x)


FAMILY = Family(
    {LAYER: MatmulCase},
    validation={
        SMOKE: tiers.smoke,
        QUICK: tiers.quick,
        FULL: tiers.full,
        EXHAUSTIVE: tiers.exhaustive,
    },
    sweep=benchmark.sweep,
    benchmark={QUICK: benchmark.quick, FULL: benchmark.full},
    large_gpu_benchmark={QUICK: partial(benchmark.quick, on_large_gpu=True)},
    of_shape=_of_shape,
    of_tensor=_of_tensor,
    refusals=list(_refusals()),
    spaces={LAYER: axes.SPACE},
)
