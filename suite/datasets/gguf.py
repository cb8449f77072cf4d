"""Cases of quantize_gguf and dequantize_gguf. A case's shape is that of the floats."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from suite import reference
from suite.datasets import models, shapes, values
from suite.datasets.calibration import stored_values
from suite.datasets.case import Case, Draw, Family, grouped, register
from suite.datasets.gguf_values import bytes_for, patterns_for
from suite.datasets.rows import AIMED_PATTERNS, rows_for
from suite.datasets.tensor_files import StoredTensor
from suite.reference.layer import Call
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.gguf import FORMATS
from suite.tensor.types import BFLOAT16, FLOAT16, FLOAT32, FLOATS, UINT8, DType, Shape

_WRITABLE = [name for name, format in FORMATS.items() if format.writable]
_SMALL: Shape = (47, 96)


def _written(format: str, shape: Shape, pattern: str, dtype: DType = FLOAT32) -> Case:
    return Case("quantize_gguf", shape, dtype, pattern, format=format)


def _read(format: str, shape: Shape, pattern: str = "random") -> Case:
    return Case("dequantize_gguf", shape, UINT8, pattern, format=format)


def _aimed(format: str, shape: Shape, dtype: DType = FLOAT32) -> Iterator[Case]:
    for pattern in (*AIMED_PATTERNS, *patterns_for(format)):
        yield _written(format, shape, pattern, dtype)


def _of_blocks(format: str, counts: Iterable[Shape]) -> Iterator[Case]:
    """The last axis of each shape counts blocks."""
    for *leading, blocks in counts:
        shape = (*leading, blocks * FORMATS[format].elements)
        if format in _WRITABLE:
            yield _written(format, shape, "planted")
        yield _read(format, shape)


def _quick() -> Iterator[Case]:
    for format in _WRITABLE:
        yield from _aimed(format, _SMALL)
        yield from _aimed(format, _SMALL, FLOAT16)
        yield from (_written(format, (211, 352), pattern) for pattern in patterns_for(format))
        yield _written(format, (64, 1024), "every_value", FLOAT16)
    yield from _aimed("q4_0", _SMALL, BFLOAT16)
    for format, facts in FORMATS.items():
        yield from (_read(format, shape, "any_bytes") for shape in ((9, 512), (131, 768)))
        counts = [(count,) for count in (*shapes.around((2, 8, 64, 256)), 0)]
        past_2_19 = (1031, 544 // facts.elements | 1)
        yield from _of_blocks(format, [*counts, (0, 2), (2, 3, 5), (32, 1), past_2_19])
    yield from _of_blocks("q4_0", [((1 << 19) + 3, 1)])


def _full() -> Iterator[Case]:
    for format in _WRITABLE:
        for dtype in FLOATS:
            for shape in ((32,), _SMALL, (1031, 544)):
                yield from _aimed(format, shape, dtype)
        yield from (_written(format, (64, 1024), "every_value", dtype) for dtype in FLOATS[1:])
    for format, facts in FORMATS.items():
        yield _read(format, (1 << 16, facts.elements), "any_bytes")
        counts = [(count,) for count in shapes.around(shapes.ALL_TILES[:13])]
        yield from _of_blocks(format, [*counts, (shapes.LARGE_COUNT // facts.elements + 1,)])


def _formats_for(shape: Shape) -> list[str]:
    return [name for name, each in FORMATS.items() if shape and shape[-1] % each.elements == 0]


def _of_shape(shape: Shape) -> Iterator[Case]:
    for format in _formats_for(shape):
        if format in _WRITABLE:
            yield from _aimed(format, shape)
        yield from (_read(format, shape, pattern) for pattern in ("random", "any_bytes"))


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    if tensor.format:
        yield replace(_read(tensor.format, tensor.shape, "stored"), tensor=tensor)
    for format in _formats_for(tensor.shape) if tensor.dtype in FLOATS else ():
        if format in _WRITABLE:
            written = _written(format, tensor.shape, "calibrated", tensor.dtype)
            for case in (written, _read(format, tensor.shape, "calibrated")):
                yield replace(case, tensor=tensor)


def _timed(count: int, formats: Iterable[str], dtype: DType = FLOAT32) -> Iterator[Case]:
    length = min(count, 4096)
    for format in formats:
        if format in _WRITABLE:
            yield _written(format, (count // length, length), values.REPEATED, dtype)
        if dtype == FLOAT32:
            yield _read(format, (count // length, length))


def _large(count: int) -> list[Case]:
    of_a_model = [
        _written("q8_0", models.PROMPT_7B, values.REPEATED),
        _written("q4_0", models.ATTENTION_7B, values.REPEATED, FLOAT16),
        _read("q4_k", models.ATTENTION_7B),
    ]
    return grouped(models.LANGUAGE_7B, of_a_model) + grouped(REGULAR_GROUP, _timed(count, FORMATS))


def _wider(count: int) -> Iterator[Case]:
    for dtype in FLOATS[1:]:
        yield from grouped(AWKWARD_GROUP, _timed(count, _WRITABLE, dtype))


def _call(case: Case, draw: Draw) -> Call:
    format, parameters = FORMATS[case.format], {"format": case.format}
    blocks = math.prod(case.shape) // format.elements
    if case.layer == "quantize_gguf":
        if case.tensor:
            return Call({"x": stored_values(case, draw)}, parameters)
        pattern = patterns_for(case.format).get(case.pattern, case.pattern)
        x = rows_for(pattern, draw, blocks, format.elements, case.dtype)
        return Call({"x": x.reshape(case.shape)}, parameters)
    if not case.tensor:
        data = bytes_for(case.pattern, draw.data_generator(), format, blocks)
    elif case.tensor.format:
        data = np.roll(case.tensor.load(), draw.number * format.nbytes)
    else:
        data = reference.quantize_gguf(stored_values(case, draw), case.format)
    length = case.shape[-1] // format.elements * format.nbytes
    return Call({"data": data.reshape(*case.shape[:-1], length)}, parameters)


register(
    Family(
        layers=("quantize_gguf", "dequantize_gguf"),
        call=_call,
        tiers={
            "quick": _quick,
            "full": _full,
            "exhaustive": lambda: _of_blocks("q4_0", [(shapes.BEYOND_INT32 // 32,)]),
        },
        of_shape=_of_shape,
        of_tensor=_of_tensor,
        sweep=lambda count: list(_timed(count, ["q8_0"])),
        large=_large,
        wider=_wider,
    )
)
