"""The headers of .npy, .npz and .safetensors files. A damaged file raises ValueError."""

import json
import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import safetensors

from suite.datasets.files.header import MAX_TENSORS, STORED_TYPES, Header, require_at_most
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
        require_at_most(MAX_TENSORS, len(archive.infolist()), "tensors")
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
    header = Header(name, shape, dtype_of(dtype).name, math.prod(shape) * dtype.itemsize, load)
    header.require_whole(stored_bytes - file.tell())
    return header


def safetensors_headers(path: Path) -> list[Header]:
    def load(name: str) -> Array:
        with safetensors.safe_open(path, "numpy") as file:
            part = file.get_slice(name)
            if not part.get_dtype().startswith("F8_"):
                return np.asarray(file.get_tensor(name))
            codes = _stored_bytes(path, name).view(STORED_TYPES[part.get_dtype()])
            return codes.reshape(part.get_shape())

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
            known, shape = STORED_TYPES.get(part.get_dtype()), tuple(part.get_shape())
            nbytes = math.prod(shape) * dtype_of(known).itemsize if known else 0
            headers.append(
                Header(name, shape, known or part.get_dtype(), nbytes, partial(load, name))
            )
    return headers


def _stored_bytes(path: Path, name: str) -> Array:
    """The library has checked the offsets, but cannot load float8 into NumPy."""
    with path.open("rb") as file:
        table = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start, end = table[name]["data_offsets"]
        return np.fromfile(file, np.uint8, end - start, offset=start)
