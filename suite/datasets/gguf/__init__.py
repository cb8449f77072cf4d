"""Cases of quantize_gguf and dequantize_gguf. A case's shape is that of the floats."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suite import reference
from suite.datasets import models, rows, shapes, values, words
from suite.datasets.case import CALIBRATED, STORED, Case, Draw, grouped
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal, refusal_maker
from suite.datasets.files import StoredTensor
from suite.datasets.gguf.patterns import bytes_for, patterns_for
from suite.datasets.rows import AIMED_PATTERNS, rows_for
from suite.reference.gguf import operands
from suite.reference.gguf.operands import FORMATS, WRITABLE_FORMATS
from suite.reference.layer import Tensors
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import BFLOAT16, FLOAT16, FLOAT32, FLOATS, UINT8, DType, Shape, require_type

_SMALL: Shape = (47, 96)


@dataclass(frozen=True)
class GgufCase(Case):
    WORDS = (words.DTYPE, words.choice("format", "a format", FORMATS), words.SHAPE)

    format: str

    @property
    def kind(self) -> tuple[object, ...]:
        return *super().kind, self.format

    @property
    def codes_in_words(self) -> str:
        return self.format

    def parameters(self) -> dict[str, Any]:
        return {"format": self.format}

    @property
    def _blocks(self) -> int:
        return math.prod(self.shape) // FORMATS[self.format].elements


class WritingCase(GgufCase):
    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        format = operands.format_of(self.format, writing=True)
        return {"data": operands.bytes_for(self.inputs["x"], format)}

    def patterns(self) -> Collection[str]:
        return list(dict.fromkeys([*rows.patterns_for(self.dtype), *patterns_for(self.format)]))

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        if self.tensor:
            return {"x": self.stored_values(draw)}
        pattern = patterns_for(self.format).get(self.pattern, self.pattern)
        x = rows_for(pattern, draw, self._blocks, FORMATS[self.format].elements, self.dtype)
        return {"x": x.reshape(self.shape)}


class ReadingCase(GgufCase):
    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return {"data": operands.bytes_for(TensorInfo(self.shape, FLOAT32), FORMATS[self.format])}

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        require_type("data", self.dtype, [UINT8])
        return {"x": operands.floats_for(self.inputs["data"], FORMATS[self.format])}

    def patterns(self) -> Collection[str]:
        return "random", "any_bytes"

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        format = FORMATS[self.format]
        if not self.tensor:
            data = bytes_for(self.pattern, draw.data_generator(), format, self._blocks)
        elif self.tensor.format:
            data = np.roll(self.tensor.load(), draw.number * format.nbytes)
        else:
            data = reference.quantize_gguf(self.stored_values(draw), self.format)
        return {"data": data.reshape(self.inputs["data"].shape)}


def _written(format: str, shape: Shape, pattern: str, dtype: DType = FLOAT32) -> Case:
    return WritingCase("quantize_gguf", shape, dtype, pattern, format)


def _read(format: str, shape: Shape, pattern: str = "random") -> Case:
    return ReadingCase("dequantize_gguf", shape, UINT8, pattern, format)


def _aimed(format: str, shape: Shape, dtype: DType = FLOAT32) -> Iterator[Case]:
    for pattern in (*AIMED_PATTERNS, *patterns_for(format)):
        yield _written(format, shape, pattern, dtype)


def _of_blocks(format: str, counts: Iterable[Shape]) -> Iterator[Case]:
    """A case for each shape in `counts`, whose last axis counts blocks instead of elements."""
    for *leading, blocks in counts:
        shape = (*leading, blocks * FORMATS[format].elements)
        if format in WRITABLE_FORMATS:
            yield _written(format, shape, "planted")
        yield _read(format, shape)


def _smoke() -> Iterator[Case]:
    for format in WRITABLE_FORMATS:
        yield _written(format, _SMALL, "ties")
    for format in FORMATS:
        yield _read(format, (9, 512), "any_bytes")


def _quick() -> Iterator[Case]:
    for format in WRITABLE_FORMATS:
        yield from _aimed(format, _SMALL)
        yield from _aimed(format, _SMALL, FLOAT16)
        yield from (_written(format, (211, 352), pattern) for pattern in patterns_for(format))
        yield _written(format, (64, 1024), "every_value", FLOAT16)
    yield from _aimed("q4_0", _SMALL, BFLOAT16)
    for format, facts in FORMATS.items():
        yield from (_read(format, shape, "any_bytes") for shape in ((9, 512), (131, 768)))
        counts = [(count,) for count in (*shapes.around((2, 8, 64, 256)), 0)]
        past_2_19 = (1031, 544 // facts.elements | 1)  # `| 1` makes the count of blocks odd
        yield from _of_blocks(format, [*counts, (0, 2), (2, 3, 5), (32, 1), past_2_19])
    yield from _of_blocks("q4_0", [((1 << 19) + 3, 1)])
    for format in ("q8_0", "q4_0"):
        yield from _of_blocks(format, [shape for shape, _ in shapes.aimed(2)])


def _full() -> Iterator[Case]:
    for format in WRITABLE_FORMATS:
        for dtype in FLOATS:
            for shape in ((32,), _SMALL, (1031, 544)):
                yield from _aimed(format, shape, dtype)
        yield from (_written(format, (64, 1024), "every_value", dtype) for dtype in FLOATS[1:])
    for format, facts in FORMATS.items():
        yield _read(format, (1 << 16, facts.elements), "any_bytes")
        counts = [(count,) for count in shapes.around(shapes.ALL_TILES[:13])]
        yield from _of_blocks(format, [*counts, (shapes.LARGE_COUNT // facts.elements + 1,)])


def _formats_for(shape: Shape) -> list[str]:
    return [name for name in FORMATS if shape and shape[-1] % FORMATS[name].elements == 0]


def _of_shape(shape: Shape) -> Iterator[Case]:
    for format in _formats_for(shape):
        for dtype in FLOATS if format in WRITABLE_FORMATS else ():
            yield from _aimed(format, shape, dtype)
        yield from (_read(format, shape, pattern) for pattern in ("random", "any_bytes"))


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    if tensor.format:
        yield replace(_read(tensor.format, tensor.shape, STORED), tensor=tensor)
    for format in _formats_for(tensor.shape) if tensor.dtype in FLOATS else ():
        if format in WRITABLE_FORMATS:
            written = _written(format, tensor.shape, CALIBRATED, tensor.dtype)
            for case in (written, _read(format, tensor.shape, CALIBRATED)):
                yield replace(case, tensor=tensor)


def _timed(count: int, formats: Iterable[str], dtype: DType = FLOAT32) -> Iterator[Case]:
    length = min(count, 4096)
    for format in formats:
        if format in WRITABLE_FORMATS:
            yield _written(format, (count // length, length), values.REPEATED, dtype)
        if dtype == FLOAT32:
            yield _read(format, (count // length, length))


def _timed_quick(count: int) -> list[Case]:
    of_a_model = [
        _written("q8_0", models.PROMPT_7B, values.REPEATED),
        _written("q4_0", models.ATTENTION_7B, values.REPEATED, FLOAT16),
        _read("q4_k", models.ATTENTION_7B),
    ]
    return grouped(models.LANGUAGE_7B, of_a_model)


def _timed_full(count: int) -> Iterator[Case]:
    yield from grouped(REGULAR_GROUP, _timed(count, FORMATS))
    for dtype in FLOATS[1:]:
        yield from grouped(AWKWARD_GROUP, _timed(count, WRITABLE_FORMATS, dtype))


def _refusals() -> Iterator[Refusal]:
    writing = refusal_maker("quantize_gguf", "QuantizeGguf")
    reading = refusal_maker("dequantize_gguf", "DequantizeGguf")
    row, q8_0_bytes = TensorInfo((2, 64), FLOAT32), TensorInfo((2, 68), UINT8)
    yield writing("ragged_row", "multiple of 32", TensorInfo((2, 48), FLOAT32), format="q8_0")
    yield writing("scalar", "multiple of 32", TensorInfo((), FLOAT32), format="q4_0")
    yield writing("integers", "int8", TensorInfo((2, 64), "int8"), format="q4_0")
    yield writing("unknown_format", "format", row, format="q3_0")
    yield writing("format_that_is_only_read", "format", TensorInfo((256,), FLOAT32), format="q4_k")
    yield writing("other_length", "(2, 36)", row, q8_0_bytes, format="q4_0")
    yield reading("ragged_row", "multiple of 18", q8_0_bytes, format="q4_0")
    yield reading("part_of_a_block", "multiple of 210", q8_0_bytes, format="q6_k")
    yield reading("floats", "uint8", TensorInfo((2, 68), FLOAT32), format="q8_0")
    yield reading("unknown_format", "format", q8_0_bytes, format="q3_0")
    yield reading("other_length", "(2, 64)", q8_0_bytes, TensorInfo((2, 3), FLOAT32), format="q8_0")


FAMILY = Family(
    {"quantize_gguf": WritingCase, "dequantize_gguf": ReadingCase},
    validation={
        SMOKE: _smoke,
        QUICK: _quick,
        FULL: _full,
        EXHAUSTIVE: lambda: _of_blocks("q4_0", [(shapes.BEYOND_INT32 // 32,)]),
    },
    sweep=lambda count: _timed(count, ["q8_0"]),
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    of_shape=_of_shape,
    of_tensor=_of_tensor,
    refusals=list(_refusals()),
)
