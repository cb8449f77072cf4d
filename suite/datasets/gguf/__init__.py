"""Cases of quantize_gguf and dequantize_gguf. A shape counts floats; rows are whole blocks."""

import itertools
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
from suite.datasets.rows import ANY_SHAPE_PATTERNS, rows_for
from suite.errors import InputError
from suite.reference.gguf import operands
from suite.reference.gguf.operands import FORMATS, WRITABLE_FORMATS
from suite.reference.layer import Tensors
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import BFLOAT16, FLOAT16, FLOAT32, FLOATS, UINT8, DType, Shape, require_type

_SMALL: Shape = (47, 96)
_INDEX_TYPES = {"rows32": "int32", "rows64": "int64"}


@dataclass(frozen=True)
class GgufCase(Case):
    WORDS = (
        words.DTYPE,
        words.choice("format", "a format", FORMATS),
        words.SHAPE,
        words.choice("indices", "scattered rows", _INDEX_TYPES),
        words.flag("restored"),
    )

    format: str
    indices: str = ""  # if set, the rows of blocks lie scattered in a larger table
    restored: bool = False  # the runtime has loaded that table, as when it restores a saved cache

    @property
    def kind(self) -> tuple[object, ...]:
        return *super().kind, self.format, *self.traits

    @property
    def traits(self) -> tuple[str, ...]:
        if not self.indices:
            return ()
        restored = ("a restored table",) if self.restored else ()
        return "scattered rows", f"{_INDEX_TYPES[self.indices]} indices", *restored

    @property
    def arrangement(self) -> Mapping[str, Any]:
        if not self.indices:
            return {}
        count = math.prod(self.shape[:-1])
        table_rows = 2 * count + 3
        arrangement = {
            "scattered_rows": self.parameter_generator().choice(table_rows, count, replace=False),
            "rows_type": _INDEX_TYPES[self.indices],
            "table_rows": table_rows,
        }
        return arrangement | {"restored": 1} if self.restored else arrangement

    def check(self) -> None:
        if self.restored and not self.indices:
            raise InputError(f"restored needs {' or '.join(_INDEX_TYPES)} before it")
        super().check()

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
        # rows_for treats each block as a row, and looks up the names of general patterns itself.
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
        elif self.tensor.format:  # the second draw moves the user's blocks along by one
            data = np.roll(self.tensor.load(), draw.number * format.nbytes)
        else:
            data = reference.quantize_gguf(self.stored_values(draw), self.format)
        return {"data": data.reshape(self.inputs["data"].shape)}


def _quantize_case(format: str, shape: Shape, pattern: str, dtype: DType = FLOAT32) -> GgufCase:
    return WritingCase("quantize_gguf", shape, dtype, pattern, format)


def _dequantize_case(format: str, shape: Shape, pattern: str = "random") -> GgufCase:
    return ReadingCase("dequantize_gguf", shape, UINT8, pattern, format)


def _on_each_pattern(format: str, shape: Shape, dtype: DType = FLOAT32) -> Iterator[Case]:
    for pattern in (*ANY_SHAPE_PATTERNS, *patterns_for(format)):
        yield _quantize_case(format, shape, pattern, dtype)


def _of_blocks(format: str, counts: Iterable[Shape]) -> Iterator[Case]:
    """A case for each shape in `counts`, whose last axis counts blocks instead of elements."""
    for *leading, blocks in counts:
        shape = (*leading, blocks * FORMATS[format].elements)
        if format in WRITABLE_FORMATS:
            yield _quantize_case(format, shape, "planted")  # each block's extremes lie elsewhere
        yield _dequantize_case(format, shape)


def _smoke() -> Iterator[Case]:
    for format in WRITABLE_FORMATS:
        yield _quantize_case(format, _SMALL, "ties")
    for format in FORMATS:
        yield _dequantize_case(format, (9, 512), "any_bytes")


def _quick() -> Iterator[Case]:
    for format in WRITABLE_FORMATS:
        yield from _on_each_pattern(format, _SMALL)
        yield from _on_each_pattern(format, _SMALL, FLOAT16)
        for pattern in patterns_for(format):  # more blocks, to meet more of each pattern's values
            yield _quantize_case(format, (211, 352), pattern)
        yield _quantize_case(format, (64, 1024), "every_value", FLOAT16)
    yield from _on_each_pattern("q4_0", _SMALL, BFLOAT16)
    for format, layout in FORMATS.items():
        for shape in ((9, 512), (131, 768)):
            yield _dequantize_case(format, shape, "any_bytes")
        counts = [(blocks,) for blocks in (*shapes.around((2, 8, 64, 256)), 0)]
        odd_blocks = (544 // layout.elements) | 1  # an odd count that holds 544 elements or more
        beyond_tiles = (1031, odd_blocks)  # 1031 * 544 exceeds the largest tile, 2^19
        yield from _of_blocks(format, [*counts, (0, 2), (2, 3, 5), (32, 1), beyond_tiles])
    yield from _of_blocks("q4_0", [((1 << 19) + 3, 1)])  # more blocks than the largest tile
    for format in ("q8_0", "q4_0"):
        yield from _of_blocks(format, [shape for shape, _ in shapes.varying_each_axis(rank=2)])
    yield from _scattered()


def _scattered() -> Iterator[Case]:
    """As tokens pick their embeddings, and as new keys go into free places of a cache."""
    for format in FORMATS:
        yield replace(_dequantize_case(format, (37, 512)), indices="rows32")
    for format, indices in itertools.product(WRITABLE_FORMATS, _INDEX_TYPES):
        case = replace(_quantize_case(format, (37, 160), "planted"), indices=indices)
        yield from (case, replace(case, restored=True))
    # Indices past 16 bits.
    yield replace(_dequantize_case("q4_0", (40009, 32)), indices="rows32")
    yield replace(_quantize_case("q4_0", (40009, 32), "planted"), indices="rows64")


def _full() -> Iterator[Case]:
    for format in WRITABLE_FORMATS:
        for dtype in FLOATS:
            for shape in ((32,), _SMALL, (1031, 544)):
                yield from _on_each_pattern(format, shape, dtype)
        for dtype in values.FLOATS_OF_16_BITS:
            yield _quantize_case(format, (64, 1024), "every_value", dtype)
    for format, layout in FORMATS.items():
        yield _dequantize_case(format, (1 << 16, layout.elements), "any_bytes")
        counts = [(blocks,) for blocks in shapes.around(shapes.tiles_up_to(1 << 13))]
        yield from _of_blocks(format, [*counts, (shapes.LARGE_COUNT // layout.elements + 1,)])


def _formats_for(shape: Shape) -> list[str]:
    return [name for name in FORMATS if shape and shape[-1] % FORMATS[name].elements == 0]


def _of_shape(shape: Shape) -> Iterator[Case]:
    for format in _formats_for(shape):
        for dtype in FLOATS if format in WRITABLE_FORMATS else ():
            yield from _on_each_pattern(format, shape, dtype)
        yield from (_dequantize_case(format, shape, pattern) for pattern in ("random", "any_bytes"))


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    if tensor.format:
        yield replace(_dequantize_case(tensor.format, tensor.shape, STORED), tensor=tensor)
    for format in _formats_for(tensor.shape) if tensor.dtype in FLOATS else ():
        if format in WRITABLE_FORMATS:
            quantizing = _quantize_case(format, tensor.shape, CALIBRATED, tensor.dtype)
            for case in (quantizing, _dequantize_case(format, tensor.shape, CALIBRATED)):
                yield replace(case, tensor=tensor)


def _timed(elements: int, formats: Iterable[str], dtype: DType = FLOAT32) -> Iterator[Case]:
    length = min(elements, 4096)
    for format in formats:
        if format in WRITABLE_FORMATS:
            yield _quantize_case(format, (elements // length, length), values.REPEATED, dtype)
        if dtype == FLOAT32:  # dequantize_gguf writes only float32
            yield _dequantize_case(format, (elements // length, length))


def _timed_quick(elements: int) -> list[Case]:
    of_a_model = [
        _quantize_case("q8_0", models.PROMPT_7B, values.REPEATED),
        _quantize_case("q4_0", models.ATTENTION_7B, values.REPEATED, FLOAT16),
        _dequantize_case("q4_k", models.ATTENTION_7B),
    ]
    return grouped(models.LANGUAGE_7B, of_a_model)


def _timed_full(elements: int) -> Iterator[Case]:
    yield from grouped(REGULAR_GROUP, _timed(elements, FORMATS))
    for dtype in values.FLOATS_OF_16_BITS:
        yield from grouped(AWKWARD_GROUP, _timed(elements, WRITABLE_FORMATS, dtype))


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
    sweep=lambda elements: _timed(elements, ["q8_0"]),
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    of_shape=_of_shape,
    of_tensor=_of_tensor,
    refusals=list(_refusals()),
)
