"""The table of tensors in a .gguf file, read through the gguf package."""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from suite.datasets.files.header import STORED_TYPES, Header, require_at_most, require_bytes
from suite.reference.gguf.operands import FORMATS
from suite.tensor.types import Array, Shape, dtype_of

MAX_KEYS = 10_000  # of the file's metadata
MAX_STRINGS = 1 << 21  # several times the largest vocabulary and its merges


class Table(NamedTuple):
    headers: list[Header]
    hyperparameters: dict[str, int]  # such as "expert_used_count"


def table_of(path: Path) -> Table:
    """Raises ValueError for a damaged file."""
    status = path.stat()
    return _cached_table(path, version=(status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=16)
def _cached_table(path: Path, version: tuple[int, int]) -> Table:
    """`version` only keeps the cache from serving a file that has changed."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError("it is truncated, or no GGUF file")
    try:
        reader = _TableReader(path)
    except KeyError as error:
        raise ValueError(f"its metadata are damaged: {error}") from None
    hyperparameters = {  # the sizes and counts that we need are all stored as UINT32
        name.partition(".")[2]: int(field.contents())  # without the architecture, as in "llama."
        for name, field in reader.fields.items()
        if field.types == [gguf.GGUFValueType.UINT32]
    }
    return Table(list(reader.headers.values()), hyperparameters)


def _load(path: Path, offset: int, nbytes: int, type_name: str, shape: Shape, order: str) -> Array:
    data = np.fromfile(path, np.uint8, nbytes, offset=offset)
    if type_name in FORMATS:
        return data
    dtype = dtype_of(type_name)
    # The bytes are swapped as unsigned integers, because bfloat16 has no byte order.
    bits = data.view(f"{order}u{dtype.itemsize}")
    return bits.astype(f"u{dtype.itemsize}", copy=False).view(dtype).reshape(shape)


class _TableReader(gguf.GGUFReader):
    """Reads only the table, and checks each count first.

    The package's own reader trusts the counts, and makes an array of each word in a vocabulary.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._strings = path, 0
        self.headers: dict[str, Header] = {}
        super().__init__(path)

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        if offset + int(count) * np.dtype(dtype).itemsize > self.data.size:
            raise ValueError("its header is truncated or damaged")
        return super()._get(offset, dtype, count, override_order)

    def _build_fields(self, offs: int, count: int) -> int:
        require_at_most("tensors", int(self.fields["GGUF.tensor_count"].contents()))
        require_at_most("keys", count, MAX_KEYS)
        return super()._build_fields(offs, count)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """Skips over the items of an array, which no caller needs."""
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        # An array starts with a 4-byte type and an 8-byte count; a string with an 8-byte length.
        item_type = gguf.GGUFValueType(self._get(orig_offs, np.uint32)[0])
        count, end = int(self._get(orig_offs + 4, np.uint64)[0]), orig_offs + 12
        if item_type in self.gguf_scalar_to_np:
            end += self._get(end, self.gguf_scalar_to_np[item_type], count).nbytes
        elif item_type == gguf.GGUFValueType.STRING:
            self._strings += count
            require_at_most("strings", self._strings, MAX_STRINGS)
            data, order = self.data.data, self.endianess.name.lower()
            for _ in range(count):
                end += 8 + int.from_bytes(data[end : end + 8], order)  # type: ignore[arg-type]
        else:
            raise ValueError("its metadata hold nested arrays, which llama.cpp does not read")
        return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]  # size, parts, indices, types

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        order = ">" if self.endianess == gguf.GGUFEndian.BIG else "<"
        for field in fields:
            if (name := field.name) in self.headers:
                raise ValueError(f"it holds {name!r} twice")
            *_name_and_rank, sizes, (type_id,), (offset,) = (part.tolist() for part in field.parts)
            shape = tuple(reversed(sizes))
            type_name, nbytes = _stored_type(name, type_id, shape)
            # Writers disagree on swapping a block's scales, so such a tensor must be skipped.
            if order == ">" and type_name in FORMATS:
                type_name += ", big-endian"  # no layer knows a type of this name
            start = int(start_offs) + offset
            load = functools.partial(_load, self._path, start, nbytes, type_name, shape, order)
            require_bytes(name, max(self.data.size - start, 0), nbytes)
            is_block_format = type_name in FORMATS
            self.headers[name] = Header(name, shape, type_name, nbytes, load, is_block_format)


def _stored_type(name: str, type_id: int, shape: Shape) -> tuple[str, int]:
    if type_id not in gguf.GGML_QUANT_SIZES:
        return f"number {type_id}", 0  # the name and the bytes of an unknown type
    stored = gguf.GGMLQuantizationType(type_id)
    elements, nbytes = gguf.GGML_QUANT_SIZES[stored]
    if math.prod(shape[-1:]) % elements:
        raise ValueError(f"{name!r} has shape {shape}, and {stored.name} needs rows of {elements}")
    type_name = STORED_TYPES.get(stored.name, stored.name)
    type_name = type_name.lower() if type_name.lower() in FORMATS else type_name
    return type_name, math.prod(shape) // elements * nbytes
