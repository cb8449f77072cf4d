"""Users' tensor files. Listing one reads only headers; a tensor is loaded when its case runs."""

import contextlib
import functools
import hashlib
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError

import safetensors

from suite.datasets.files import arrays
from suite.datasets.files.header import MAX_FILE_BYTES, Header
from suite.datasets.shapes import MAX_RANK
from suite.errors import InputError
from suite.tensor.arrays import float_array
from suite.tensor.types import FLOAT32, FLOATS, INTEGERS, UINT8, Array, DType, Shape

__all__ = ["READERS", "Header", "StoredTensor", "list_tensors", "require_intact"]

# By suffix. A family adds the kind of file that holds its formats.
READERS: dict[str, Callable[[Path], list[Header]]] = {
    ".npy": arrays.npy_headers,
    ".npz": arrays.npz_headers,
    ".safetensors": arrays.safetensors_headers,
}
_USABLE_TYPES = {dtype.name: dtype for dtype in FLOATS + INTEGERS} | {"float64": FLOAT32}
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
    format: str  # of blocks, which load as uint8; the shape is that of their floats
    read: Callable[[], Array] = field(compare=False)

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


def list_tensors(path: Path) -> tuple[list[StoredTensor], list[str]]:
    """The usable tensors, and a note on each that is skipped."""
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path}: a tensor file ends in {', '.join(READERS)}")
    with _reading(path):
        headers = READERS[path.suffix.lower()](path)
    if sum(header.nbytes for header in headers) > MAX_FILE_BYTES:
        raise InputError(f"{path} declares more than the limit of {MAX_FILE_BYTES >> 30} GiB")

    tensors, notes = [], []
    for header in headers:
        name, shape, type_name = header.name, header.shape, header.type_name
        if type_name not in _USABLE_TYPES and not header.is_block_format:
            notes.append(f"{path.name}: skipped {name!r}, of type {type_name}")
        elif len(shape) > MAX_RANK:
            notes.append(f"{path.name}: skipped {name!r}, of over {MAX_RANK} axes")
        elif 0 in shape:
            notes.append(f"{path.name}: skipped {name!r}, which is empty")
        elif header.is_block_format:
            tensors.append(StoredTensor(path, name, shape, UINT8, type_name, header.load))
        else:
            tensors.append(
                StoredTensor(path, name, shape, _USABLE_TYPES[type_name], "", header.load)
            )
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
    with _reading(tensor.path):
        return float_array(tensor.name, tensor.read())
