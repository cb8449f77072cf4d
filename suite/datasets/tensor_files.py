"""Users' tensor files. Listing one reads only headers; a tensor is loaded when its case runs."""

import contextlib
import functools
import hashlib
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, TYPE_CHECKING

import numpy as np
import safetensors

from suite.datasets.file_rules import (
    MAX_FILE_BYTES,
    MAX_TENSOR_BYTES,
    MAX_TENSORS,
    STORED_TYPES,
    require_at_most,
)
from suite.datasets.shapes import MAX_RANK
from suite.errors import InputError
from suite.tensor.arrays import float_array
from suite.tensor.gguf import FORMATS
from suite.tensor.types import FLOAT32, FLOATS, INTEGERS, UINT8, Array, DType, Shape, dtype_of

if TYPE_CHECKING:
    from suite.datasets.gguf_files import Entry

_DAMAGE = (
    ValueError,
    EOFError,
    TokenError,
    NotImplementedError,
    RuntimeError,  # an encrypted archive
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
)


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    shape: Shape
    dtype: DType  # as it is used: float64 is narrowed
    format: str = ""  # of GGUF blocks. They load as uint8, and the shape is that of their floats

    @property
    def label(self) -> str:
        """The names, made safe for a case id. A digest keeps apart what that would merge."""
        single = self.path.suffix.lower() == ".npy"
        text = self.path.stem if single else f"{self.path.stem}.{self.name}"
        safe = re.sub(r"[^\w.]", "_", text, flags=re.ASCII)[:120]
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
        return safe if safe == text else f"{safe}_{digest}"

    def load(self) -> Array:
        return _load(self)


@dataclass(frozen=True)
class _Header:
    name: str
    shape: Shape
    type_name: str
    nbytes: int


def list_tensors(path: Path) -> tuple[list[StoredTensor], list[str]]:
    """The usable tensors, and a note on each that is skipped."""
    readers = {
        ".npy": _npy_headers,
        ".npz": _npz_headers,
        ".safetensors": _safetensors_headers,
        ".gguf": _gguf_headers,
    }
    if path.suffix.lower() not in readers:
        raise InputError(f"{path}: a tensor file ends in {', '.join(readers)}")
    with _reading(path):
        headers = readers[path.suffix.lower()](path)
    if sum(header.nbytes for header in headers) > MAX_FILE_BYTES:
        raise InputError(f"{path} declares more than the limit of {MAX_FILE_BYTES >> 30} GiB")

    usable = {dtype.name: dtype for dtype in FLOATS + INTEGERS} | {"float64": FLOAT32}
    usable |= dict.fromkeys(FORMATS, UINT8)
    tensors, notes = [], []
    for header in headers:
        if header.type_name not in usable:
            notes.append(f"{path.name}: skipped {header.name!r}, of type {header.type_name}")
        elif len(header.shape) > MAX_RANK:
            notes.append(f"{path.name}: skipped {header.name!r}, of over {MAX_RANK} axes")
        elif 0 in header.shape:
            notes.append(f"{path.name}: skipped {header.name!r}, which is empty")
        else:
            dtype, format = (
                usable[header.type_name],
                header.type_name * (header.type_name in FORMATS),
            )
            tensors.append(StoredTensor(path, header.name, header.shape, dtype, format))
    return tensors, notes


def require_intact(path: Path) -> None:
    """Damage inside an archive shows only on reading it through."""
    if path.suffix.lower() == ".npz":
        with _reading(path), zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged!r} is damaged")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise InputError(f"cannot use {path}: {error}") from None


@functools.lru_cache(maxsize=1)
def _load(tensor: StoredTensor) -> Array:
    suffix = tensor.path.suffix.lower()
    with _reading(tensor.path):
        if suffix == ".safetensors":
            with safetensors.safe_open(tensor.path, "numpy") as file:
                data = file.get_tensor(tensor.name)
        elif suffix == ".gguf":
            data = _gguf_entries(tensor.path)[tensor.name].load()
        elif suffix == ".npz":
            with np.load(tensor.path, allow_pickle=False) as archive:
                data = archive[tensor.name]
        else:
            data = np.load(tensor.path, allow_pickle=False)
    return float_array(tensor.name, data)


def _npy_headers(path: Path) -> list[_Header]:
    with path.open("rb") as file:
        return [_npy_header(file, path.stem, path.stat().st_size)]


def _npz_headers(path: Path) -> list[_Header]:
    headers = []
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise ValueError("it is truncated, or no .npz archive") from None
    with archive:
        require_at_most(MAX_TENSORS, len(archive.infolist()), "tensors")
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename or name.startswith("__MACOSX/"):
                headers.append(_Header(member.filename, (), "other file", 0))
                continue
            with archive.open(member) as file:
                headers.append(_npy_header(file, name, member.file_size))
    return headers


def _npy_header(file: IO[bytes], name: str, stored_bytes: int) -> _Header:
    start = file.read(np.lib.format.MAGIC_LEN)
    if start.startswith(b"\x80"):
        raise ValueError("it is a pickle, which is never loaded; save it with numpy.save")
    if len(start) < np.lib.format.MAGIC_LEN or not start.startswith(np.lib.format.MAGIC_PREFIX):
        raise ValueError(f"{name!r} is truncated, or not in NumPy's format")
    first_version = start[-2] == 1
    read = (
        np.lib.format.read_array_header_1_0
        if first_version
        else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(f"{name!r} holds pickled objects, which are never loaded")
    header = _checked_header(name, shape, dtype_of(dtype).name, math.prod(shape) * dtype.itemsize)
    _require_whole(header, stored_bytes - file.tell())
    return header


def _safetensors_headers(path: Path) -> list[_Header]:
    headers = []
    path.open("rb").close()  # the library's own errors leave out the cause
    try:
        file = safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated, or no safetensors file ({error})") from None
    with file:
        names = file.keys()
        require_at_most(MAX_TENSORS, len(names), "tensors")
        for name in names:
            part = file.get_slice(name)
            known = STORED_TYPES.get(part.get_dtype())
            itemsize = dtype_of(known).itemsize if known else 0
            shape = tuple(part.get_shape())
            nbytes = math.prod(shape) * itemsize
            headers.append(_checked_header(name, shape, known or part.get_dtype(), nbytes))
    return headers


def _gguf_entries(path: Path) -> dict[str, "Entry"]:
    # Imported late: every run and worker would otherwise load the gguf package.
    from suite.datasets.gguf_files import entries_of

    return entries_of(path)


def _gguf_headers(path: Path) -> list[_Header]:
    headers = []
    for name, entry in _gguf_entries(path).items():
        headers.append(_checked_header(name, entry.shape, entry.type_name, entry.nbytes))
        _require_whole(headers[-1], max(path.stat().st_size - entry.offset, 0))
    return headers


def _require_whole(header: _Header, found: int) -> None:
    if found < header.nbytes:
        raise ValueError(f"{header.name!r} is truncated: {found:,} of {header.nbytes:,} bytes")


def _checked_header(name: str, shape: Shape, type_name: str, nbytes: int) -> _Header:
    if nbytes > MAX_TENSOR_BYTES or min(shape, default=0) < 0:
        raise ValueError(
            f"{name!r} declares shape {shape}, {nbytes:,} bytes: "
            f"the limit for a tensor is {MAX_TENSOR_BYTES >> 30} GiB"
        )
    return _Header(name, shape, type_name, nbytes)
