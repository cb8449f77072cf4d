"""The constants of an ONNX model. Those in external files are read only when they are needed."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from suite.datasets.files.paths import file_beside
from suite.datasets.nodes.operations import Tensor
from suite.tensor.types import Array, DType, bit_width


def dtype_of(number: int) -> DType:
    try:
        dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(number)
    except KeyError:
        raise ValueError(f"a tensor has type {number}, which this onnx package lacks") from None
    return dtype


def external_file(model: Path, stored: Any) -> Path | None:
    """Raises ValueError unless all of the tensor's bytes are there."""
    if stored.data_location != onnx.TensorProto.EXTERNAL:
        is_raw = stored.HasField("raw_data")
        _require_whole(stored, len(stored.raw_data) if is_raw else _nbytes(stored))
        return None
    name, offset = _place_of(stored)
    file = file_beside(model, name, "external data")
    _require_whole(stored, max(file.stat().st_size - offset, 0))
    return file


def tensor_of(stored: Any, file: Path | None) -> Tensor:
    def read() -> Array:
        whole = stored
        if file:
            whole = onnx.TensorProto(dims=stored.dims, data_type=stored.data_type)
            with file.open("rb") as data:
                data.seek(_place_of(stored)[1])
                whole.raw_data = data.read(_nbytes(stored))
        return np.asarray(onnx.numpy_helper.to_array(whole))

    if not (file or stored.HasField("raw_data")):
        read()  # a list of numbers shows its length only so
    return Tensor(tuple(stored.dims), dtype_of(stored.data_type), read)


def _place_of(stored: Any) -> tuple[str, int]:
    entries = {each.key: each.value for each in stored.external_data}
    if not (offset := entries.get("offset") or "0").isdecimal():
        raise ValueError(f"{stored.name!r} has the offset {offset!r} in its external data")
    return str(entries.get("location", "")), int(offset)


def _nbytes(stored: Any) -> int:
    return -(-math.prod(map(int, stored.dims)) * bit_width(dtype_of(stored.data_type)) // 8)


def _require_whole(stored: Any, found: int) -> None:
    if found < (nbytes := _nbytes(stored)):
        raise ValueError(f"{stored.name!r} is truncated: {found:,} of {nbytes:,} bytes")
