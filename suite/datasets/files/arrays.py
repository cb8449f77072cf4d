"""The headers of .npy, .npz and .safetensors files. A damaged file raises ValueError."""

import json
import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors

from suite.datasets.files.header import STORED_TYPES, Header, require_at_most, require_bytes
from suite.tensor.types import Array, dtype_of


def npy_headers(path: Path) -> list[Header]:
    with path.open("rb") as file:
        return [_npy_header(file, path.stem, path.stat().st_size, partial(np.load, path))]


def npz_headers(path: Path) -> list[Header]:
    def load(name: str) -> Array:
        with np.load(path) as archive:
            return np.asarray(archive[name])

    headers = []
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise ValueError("it is truncated, or no .npz archive") from None
    with archive:
        require_at_most("tensors", len(archive.infolist()))
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename or name.startswith("__MACOSX/"):
                headers.append(Header(member.filename, (), "other file", 0, partial(load, name)))
                continue
            with archive.open(member) as file:
                headers.append(_npy_header(file, name, member.file_size, partial(load, name)))
    return headers


def _npy_header(file: IO[bytes], name: str, stored_bytes: int, load: Callable[[], Array]) -> Header:
    npy = np.lib.format
    start = file.read(npy.MAGIC_LEN)
    if start.startswith(b"\x80"):  # a pickle's first opcode
        raise ValueError("it is a pickle, which is never loaded; save it with numpy.save")
    if len(start) < npy.MAGIC_LEN or not start.startswith(npy.MAGIC_PREFIX):
        raise ValueError(f"{name!r} is truncated, or not in NumPy's format")
    major_version = start[-2]
    read = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(f"{name!r} holds pickled objects, which are never loaded")
    if min(shape, default=0) < 0:
        raise ValueError(f"{name!r} declares shape {shape}")
    nbytes = math.prod(shape) * dtype.itemsize
    require_bytes(name, stored_bytes - file.tell(), nbytes)
    return Header(name, shape, dtype_of(dtype).name, nbytes, load)


def safetensors_headers(path: Path) -> list[Header]:
    path.open("rb").close()  # the library's own errors leave out the cause
    try:
        file = safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated, or no safetensors file ({error})") from None
    with file:
        names = file.keys()
        require_at_most("tensors", len(names))
        return [_safetensors_header(path, name, file.get_slice(name)) for name in names]


def _safetensors_header(path: Path, name: str, stored: Any) -> Header:
    stored_type, shape = stored.get_dtype(), tuple(stored.get_shape())
    type_name = STORED_TYPES.get(stored_type, stored_type)
    nbytes = math.prod(shape) * dtype_of(type_name).itemsize if stored_type in STORED_TYPES else 0

    def load() -> Array:
        with safetensors.safe_open(path, "numpy") as tensors:  # this also checks the offsets
            if not stored_type.startswith("F8_"):
                return np.asarray(tensors.get_tensor(name))
        # The library cannot load float8 into NumPy. The file starts with its table's length.
        with path.open("rb") as file:
            table = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start, end = table[name]["data_offsets"]
            data = np.fromfile(file, np.uint8, end - start, offset=start)
        return data.view(type_name).reshape(shape)

    return Header(name, shape, type_name, nbytes, load)
