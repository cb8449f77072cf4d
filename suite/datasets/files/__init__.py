"""Users' tensor files. Listing one reads only headers; a tensor is loaded when its case runs."""

import contextlib
import functools
import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

from safetensors import SafetensorError

from suite.datasets.files import arrays
from suite.datasets.files.header import MAX_FILE_BYTES, MAX_TENSOR_BYTES, TENSOR_LIMIT, Header
from suite.datasets.files.paths import distinct_names, files_of
from suite.datasets.shapes import MAX_RANK
from suite.errors import InputError
from suite.tensor import types
from suite.tensor.arrays import float_array
from suite.tensor.types import FLOAT32, FLOATS, INT32, INTEGERS, UINT8, Array, DType, Shape


def _gguf_headers(path: Path) -> list[Header]:
    # Imported late: every run and worker would otherwise load the gguf package.
    from suite.datasets.files.gguf import table_of

    return table_of(path).headers


_READERS: dict[str, Callable[[Path], list[Header]]] = {
    ".npy": arrays.npy_headers,
    ".npz": arrays.npz_headers,
    ".safetensors": arrays.safetensors_headers,
    ".gguf": _gguf_headers,
}
_FLOAT8 = types.FLOAT8_E4M3FN, types.FLOAT8_E5M2
_USABLE_TYPES = {dtype.name: dtype for dtype in (*FLOATS, *INTEGERS, INT32, *_FLOAT8)}
_USABLE_TYPES["float64"] = FLOAT32
_MOST_EXAMPLES = 3
# What the libraries raise for a damaged file. RuntimeError is for an encrypted or unusual archive.
_DAMAGE = ValueError, EOFError, TokenError, RuntimeError, BadZipFile, zlib.error, SafetensorError


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    shape: Shape
    dtype: DType  # as it is used: float64 is narrowed
    format: str  # a GGUF block format, or "". Blocks load as bytes, but `shape` is of the floats
    read: Callable[[], Array] = field(compare=False)
    file_label: str = ""  # replaces the file's stem in `label`, where two files share a stem

    @property
    def label(self) -> str:
        stem = self.file_label or self.path.stem
        return label_of(stem if self.path.suffix.lower() == ".npy" else f"{stem}.{self.name}")

    @functools.lru_cache(maxsize=1)  # noqa: B019  (the next case mostly needs the same tensor)
    def load(self) -> Array:
        with reading(self.path):
            return float_array(self.name, self.read())  # narrows float64; other types stay


class TensorFiles:  # all that --tensors names: files, folders, and indexes of shards
    def __init__(self, given: Sequence[Path]) -> None:
        self.paths = files_of(given, _READERS)
        self._skipped: dict[str, list[str]] = defaultdict(list)  # names, by reason
        self.tensors = _with_unique_labels([t for path in self.paths for t in self._usable(path)])

    def check(self) -> list[str]:
        """Refuses damaged files. Returns one note for each reason why tensors were skipped."""
        notes = [_skipping_note(reason, names) for reason, names in self._skipped.items()]
        if self.paths and not self.tensors:
            raise InputError(" ".join(["--tensors holds no tensor of a usable type.", *notes[:5]]))
        for path in self.paths:
            if path.suffix.lower() == ".npz":  # damage in an archive shows only on reading it all
                with reading(path), ZipFile(path) as archive:
                    if damaged := archive.testzip():
                        raise ValueError(f"{damaged!r} is damaged")
        return notes

    def _usable(self, path: Path) -> Iterator[StoredTensor]:
        """The tensors of one file. Those that no layer takes are recorded as skipped."""
        if path.suffix.lower() not in _READERS:
            raise InputError(f"{path}: a tensor file ends in {', '.join(_READERS)}")
        with reading(path):
            headers = _READERS[path.suffix.lower()](path)
        if sum(header.nbytes for header in headers) > MAX_FILE_BYTES:
            raise InputError(f"{path} declares more than the limit of {MAX_FILE_BYTES >> 30} GiB")
        for header in headers:
            name, shape, type_name = header.name, header.shape, header.type_name
            if type_name not in _USABLE_TYPES and not header.is_block_format:
                self._skipped[f"of type {type_name}"].append(name)
            elif len(shape) > MAX_RANK:
                self._skipped[f"of over {MAX_RANK} axes"].append(name)
            elif header.nbytes > MAX_TENSOR_BYTES:
                self._skipped[f"of too many bytes ({TENSOR_LIMIT})"].append(name)
            elif 0 in shape:
                self._skipped["without elements"].append(name)
            elif header.is_block_format:
                yield StoredTensor(path, name, shape, UINT8, type_name, header.load)
            else:
                yield StoredTensor(path, name, shape, _USABLE_TYPES[type_name], "", header.load)


def label_of(text: str) -> str:
    """A name made safe for a case id. A changed name gets a digest, so that it stays unique."""
    safe = re.sub(r"[^\w.]", "_", text, flags=re.ASCII)[:120]
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
    return safe if safe == text else f"{safe}_{digest}"


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the errors of a missing or damaged file into an InputError that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise InputError(f"cannot use {path}: {error}") from None


def _with_unique_labels(tensors: list[StoredTensor]) -> list[StoredTensor]:
    """Adds folder names to the labels that would collide."""
    counts = Counter(tensor.label for tensor in tensors)
    paths = list(dict.fromkeys(tensor.path for tensor in tensors if counts[tensor.label] > 1))
    names = {path: name.replace("/", ".") for path, name in distinct_names(paths).items()}
    tensors = [replace(tensor, file_label=names.get(tensor.path, "")) for tensor in tensors]
    firsts: dict[str, Path] = {}
    for tensor in tensors:
        if (first := firsts.setdefault(tensor.label, tensor.path)) != tensor.path:
            raise InputError(f"{first} and {tensor.path} both give {tensor.label}: rename one")
    return tensors


def _skipping_note(reason: str, names: list[str]) -> str:
    examples = ", ".join(map(repr, names[:_MOST_EXAMPLES]))
    if len(names) > _MOST_EXAMPLES:
        examples += f" and {len(names) - _MOST_EXAMPLES:,} more"
    count = "1 tensor" if len(names) == 1 else f"{len(names):,} tensors"
    return f"Skipped {count} {reason}: {examples}."
