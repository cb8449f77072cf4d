"""The benchmark cases of matmul_gguf: the layers of two language models, on data with exact sums.

`elements` is a size from the sweep. Only `sweep` needs it, as the models' sizes are fixed.
"""

import itertools
from collections.abc import Iterator

from suite.datasets.case import Case, grouped
from suite.datasets.matmul.case_type import product
from suite.datasets.products import square_weights
from suite.reference.gguf.operands import FORMATS
from suite.runs.record import AWKWARD_GROUP
from suite.tensor.types import Shape

# Llama 3.2's and Llama 3's weights, as (N, K).
_SMALL, _LARGE = "1B", "8B"
_QUERY_1B, _KEY_1B, _UP_1B, _DOWN_1B = (2048, 2048), (512, 2048), (8192, 2048), (2048, 8192)
_QUERY_8B, _KEY_8B, _UP_8B, _DOWN_8B = (4096, 4096), (1024, 4096), (14336, 4096), (4096, 14336)
_OUTPUT_1B, _OUTPUT_8B = (128256, 2048), (128256, 4096)
# One token, a few sequences at once, a short prompt, and llama.cpp's batch for a long one.
_ROWS = (1, 4, 32, 512)


def _timed(rows: int, weights: Shape, format: str = "q4_0", arithmetic: str = "int8") -> Case:
    return product(format, arithmetic, (rows, weights[1]), weights[0])


def sweep(elements: int) -> list[Case]:
    return [_timed(1, square_weights(elements))]


def quick(elements: int, *, on_large_gpu: bool = False) -> Iterator[Case]:
    yield from grouped(_SMALL, [_timed(4, _UP_1B), _timed(32, _QUERY_1B), _timed(512, _KEY_1B)])
    large = [_timed(1, _UP_8B, "q4_k"), _timed(1, _UP_8B, "q4_0", "float32")]
    if on_large_gpu:
        large += [_timed(1, _OUTPUT_8B), _timed(32, _UP_8B), _timed(512, _UP_8B)]
    yield from grouped(_LARGE, large)


def full(elements: int) -> Iterator[Case]:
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
