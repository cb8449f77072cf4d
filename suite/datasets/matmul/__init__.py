"""matmul_gguf's listed cases; axes.py generates more. `product` takes x's shape, then N."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suite.datasets import shapes
from suite.datasets.case import STORED, Case, grouped
from suite.datasets.covering import cases_at
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal, refusal_maker
from suite.datasets.files import StoredTensor
from suite.datasets.matmul import axes, experts
from suite.datasets.matmul.case_type import LAYER, VIEWS, MatmulCase, product
from suite.datasets.matmul.expert_axes import EXPERTS_SPACE
from suite.datasets.matmul.expert_case import EXPERTS_LAYER, ExpertsCase
from suite.datasets.matmul.patterns import FEW_TERMS
from suite.datasets.products import square_weights
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT16, FLOAT32, INT8, UINT8, Shape

_MOST_WEIGHTS, _PROMPT_ROWS = 1 << 24, 32
_SMOKE_ROWS = (1, 2, 1, 1, 2, 2, 2, 17, 1, 17, 1, 1, 2, 2, 1)  # of x, for each of FORMATS
_BEYOND_INT32 = product("q8_0", "int8", (1, 32768), shapes.BEYOND_INT32 // 32768)
_USUAL_FORMATS = ("q4_0", "q8_0", "q4_k", "q6_k")  # of Q4_0, Q8_0 and Q4_K_M files
# The benchmark times the weights of Llama 3.2 and Llama 3, as (N, K).
_SMALL, _LARGE = "1B", "8B"
_QUERY_1B, _KEY_1B, _UP_1B, _DOWN_1B = (2048, 2048), (512, 2048), (8192, 2048), (2048, 8192)
_QUERY_8B, _KEY_8B, _UP_8B, _DOWN_8B = (4096, 4096), (1024, 4096), (14336, 4096), (4096, 14336)
_OUTPUT_1B, _OUTPUT_8B = (128256, 2048), (128256, 4096)
# One token, a few sequences at once, a short prompt, and llama.cpp's batch for a long one.
_ROWS = (1, 4, 32, 512)


def _smoke() -> Iterator[Case]:
    arithmetics = itertools.cycle(("float32", "int8"))
    for format, arithmetic, rows in zip(FORMATS.values(), arithmetics, _SMOKE_ROWS, strict=False):
        yield product(format.name, arithmetic, (rows, 3 * format.elements), 19)
    yield product("q4_0", "float32", (1, 96), 19)
    yield product("q4_0", "float16", (1, 96), 19, FEW_TERMS)
    yield from experts.smoke()


def _quick() -> Iterator[Case]:
    for arithmetic in ("float32", "int8"):
        for shape in ((96,), (0, 96), (2, 0, 96), (3, 0)):
            yield product("q4_0", arithmetic, shape, 17)
        yield product("q4_0", arithmetic, (3, 96), 0)
    for arithmetic in ARITHMETICS:
        yield product("q4_0", arithmetic, (515, 512), 512)  # past llama.cpp's batch
    yield product("q4_k", "int8", (1, 4096), 4101)  # one token, and a large, ragged N
    yield product("q4_0", "int8", (1, 4096), 4096)  # runtimes have kernels for this size alone
    yield from _batched_and_views()
    yield from experts.quick()


def _batched_and_views() -> Iterator[Case]:
    """As in attention, where a matrix serves one head of queries or several."""
    for format, arithmetic in itertools.product(FORMATS, ("float32", "int8")):
        k = max(FORMATS[format].elements, 64)
        for shape, n, matrices in (((6, 1, k), 33, 2), ((3, 33, k), 32, 3)):
            yield replace(product(format, arithmetic, shape, n), matrices=matrices)
        for rows, view in itertools.product((1, 33), VIEWS):
            if arithmetic == "int8" or format in _USUAL_FORMATS:
                yield replace(product(format, arithmetic, (rows, k), 36), view=view)
    for arithmetic, view in itertools.product(ARITHMETICS, ("", *VIEWS)):
        yield replace(product("q8_0", arithmetic, (2, 4, 3, 64), 19), matrices=4, view=view)


def _full() -> Iterator[Case]:
    for format, arithmetic in itertools.product(FORMATS, ARITHMETICS):
        yield product(format, arithmetic, (257, 256), 33, FEW_TERMS)  # a term at every position
    # These are shapes like those that ggml times.
    for format, arithmetic, rows in itertools.product(_USUAL_FORMATS, ARITHMETICS, (1, 8, 64)):
        yield product(format, arithmetic, (rows, 14336), 1024)
    yield product("q4_0", "int8", (2099, 4128), 67)  # many rows, and an odd count of blocks
    yield from experts.full()


def _of_shape(shape: Shape) -> Iterator[Case]:
    k = shape[-1]
    formats = [name for name, format in FORMATS.items() if k % format.elements == 0]
    if k > _MOST_WEIGHTS or not formats:
        return
    for arithmetic, format in itertools.product(("int8", "float16", "float32"), formats):
        yield product(format, arithmetic, shape, min(k, _MOST_WEIGHTS // k))  # square, if that fits
    ragged_case = product(formats[0], "float32", shape, min(19, _MOST_WEIGHTS // k))
    space = replace(axes.SPACE, rare_data=())  # with no data marked rare, every pattern is used
    yield from cases_at(space.within({"format": formats}), base_cases=[ragged_case])


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """Multiplies the stored weights by one row in each arithmetic, and by a prompt in int8."""
    if tensor.format and len(tensor.shape) > 1:
        n, k = math.prod(tensor.shape[:-1]), tensor.shape[-1]
        for rows, arithmetic in (*((1, name) for name in ARITHMETICS), (_PROMPT_ROWS, "int8")):
            yield replace(product(tensor.format, arithmetic, (rows, k), n, STORED), tensor=tensor)


def _timed(rows: int, weights: Shape, format: str = "q4_0", arithmetic: str = "int8") -> Case:
    return product(format, arithmetic, (rows, weights[1]), weights[0])


def _timed_quick(elements: int, *, on_large_gpu: bool = False) -> Iterator[Case]:
    yield from grouped(_SMALL, [_timed(4, _UP_1B), _timed(32, _QUERY_1B), _timed(512, _KEY_1B)])
    large = [_timed(1, _UP_8B, "q4_k"), _timed(1, _UP_8B, "q4_0", "float32")]
    if on_large_gpu:
        large += [_timed(1, _OUTPUT_8B), _timed(32, _UP_8B), _timed(512, _UP_8B)]
    yield from grouped(_LARGE, large)
    yield from experts.timed_quick(on_large_gpu=on_large_gpu)


def _timed_full(elements: int) -> Iterator[Case]:
    for model, layers, output in (
        (_SMALL, (_QUERY_1B, _KEY_1B, _UP_1B, _DOWN_1B), _OUTPUT_1B),
        (_LARGE, (_QUERY_8B, _KEY_8B, _UP_8B, _DOWN_8B), _OUTPUT_8B),
    ):
        yield from grouped(model, itertools.starmap(_timed, itertools.product(_ROWS, layers)))
        # Only the last token of each sequence goes through the output layer.
        yield from grouped(model, (_timed(rows, output) for rows in (1, 4)))
    other_formats = [_timed(1, _OUTPUT_8B, format) for format in FORMATS]
    other_formats.append(_timed(1, _OUTPUT_8B, arithmetic="float32"))
    for rows in _ROWS:
        other_formats += [_timed(rows, _UP_8B, arithmetic="float32"), _timed(rows, _UP_8B, "q4_k")]
    yield from grouped(_LARGE, other_formats)
    yield from grouped(AWKWARD_GROUP, (_timed(rows, (4099, 4128)) for rows in (1, 33)))  # ragged
    yield from experts.timed_full()


def _refusals() -> Iterator[Refusal]:
    refusal = refusal_maker(LAYER, "MatmulGguf", format="q4_0", arithmetic="float32")
    x, data = TensorInfo((2, 64), FLOAT32), TensorInfo((5, 36), UINT8)  # 2 blocks of 18 bytes
    yield refusal("ragged_row", "multiple of 32", TensorInfo((2, 48), FLOAT32), data)
    yield refusal("part_of_a_block", "multiple of 256", x, data, format="q4_k")
    yield refusal("scalar", "multiple of 32", TensorInfo((), FLOAT32), data)
    yield refusal("halves", "float16", TensorInfo((2, 64), FLOAT16), data)
    yield refusal("signed_bytes", "uint8", x, TensorInfo((5, 36), INT8))
    yield refusal("bytes_of_another_length", "[N, 36]", x, TensorInfo((5, 68), UINT8))
    yield refusal("flat_bytes", "[N, 36]", x, TensorInfo((180,), UINT8))
    batch = TensorInfo((2, 5, 36), UINT8)
    yield refusal("matrices_without_batches", "[..., M, K]", x, batch)
    yield refusal("uneven_batches", "2 matrices", TensorInfo((3, 1, 64), FLOAT32), batch)
    yield refusal("unknown_format", "format", x, data, format="q3_0")
    yield refusal("unknown_arithmetic", "arithmetic", x, data, arithmetic="int4")
    yield refusal("other_output", "(2, 5)", x, data, x)


FAMILY = Family(
    {LAYER: MatmulCase, EXPERTS_LAYER: ExpertsCase},
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: lambda: [_BEYOND_INT32]},
    sweep=lambda elements: [_timed(1, square_weights(elements))],
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    large_gpu_benchmark={QUICK: partial(_timed_quick, on_large_gpu=True)},
    of_shape=lambda shape: (*_of_shape(shape), *experts.of_shape(shape)),
    of_tensor=lambda tensor: (*_of_tensor(tensor), *experts.of_tensor(tensor)),
    refusals=[*_refusals(), *experts.refusals()],
    spaces={LAYER: axes.SPACE, EXPERTS_LAYER: EXPERTS_SPACE},
)
