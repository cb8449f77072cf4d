"""The constants of an ONNX model. Those in external files are read only when they are needed."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from suite.datasets.files.header import require_bytes
from suite.datasets.files.paths import file_beside
from suite.datasets.nodes.graphs import ModelTensor, NotCoveredError
from suite.tensor.types import Array, DType, bit_width


def dtype_of(number: int) -> DType:
    try:
        dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(number)
    except KeyError:
        reason = f"a tensor has type {number}, which this onnx package lacks"
        raise NotCoveredError(reason) from None
    return dtype


class Constants:
    """All that a graph stores: its initializers, and the values of its Constant nodes."""

    def __init__(self, path: Path, graph: Any) -> None:
        stored = {tensor.name: tensor for tensor in graph.initializer}
        sparse = [tensor.values.name for tensor in graph.sparse_initializer]
        for node in (node for node in graph.node if node.op_type == "Constant"):
            if value := _stored_in(node):
                stored[node.output[0]] = value
            else:
                sparse.append(node.output[0])
        self.tensors: dict[str, ModelTensor] = {}
        # Constants that cannot be read, with the reason. They must not pass for activations.
        self.unread = dict.fromkeys(sparse, "its weights are sparse, or no numbers")
        self.files: list[Path] = []
        for name, tensor in stored.items():
            try:
                file = _external_file(path, tensor)
                self.tensors[name] = _tensor_of(tensor, file)
            except NotCoveredError as reason:
                self.unread[name] = str(reason)
                continue
            if file and file not in self.files:
                self.files.append(file)


def _stored_in(node: Any) -> Any:
    """A Constant's value, if it is a tensor or numbers."""
    for attribute in node.attribute:
        name, value = attribute.name, onnx.helper.get_attribute_value(attribute)
        if name == "value":
            return value
        if name.startswith(("value_int", "value_float")):
            return onnx.numpy_helper.from_array(np.array(value, "i8" if "int" in name else "f4"))
    return None


def _external_file(model: Path, stored: Any) -> Path | None:
    """The file that holds a tensor, if it is external. Raises ValueError if it is truncated."""
    if stored.data_location != onnx.TensorProto.EXTERNAL:
        if stored.HasField("raw_data"):
            require_bytes(stored.name, len(stored.raw_data), _nbytes(stored))
        return None
    name, offset = _place_of(stored)
    file = file_beside(model, name, "external data")
    require_bytes(stored.name, max(file.stat().st_size - offset, 0), _nbytes(stored))
    return file


def _tensor_of(stored: Any, file: Path | None) -> ModelTensor:
    dtype = dtype_of(stored.data_type)

    def read() -> Array:
        whole = stored
        if file:
            whole = onnx.TensorProto(dims=stored.dims, data_type=stored.data_type)
            with file.open("rb") as data:
                data.seek(_place_of(stored)[1])
                whole.raw_data = data.read(_nbytes(stored))
        return np.asarray(onnx.numpy_helper.to_array(whole))

    if not (file or stored.HasField("raw_data")):
        read()  # only reading reveals that a list of numbers is truncated
    return ModelTensor(tuple(stored.dims), dtype, read)


def _place_of(stored: Any) -> tuple[str, int]:
    entries = {entry.key: entry.value for entry in stored.external_data}
    if not (offset := entries.get("offset") or "0").isdecimal():
        raise ValueError(f"{stored.name!r} has the offset {offset!r} in its external data")
    return str(entries.get("location", "")), int(offset)


def _nbytes(stored: Any) -> int:
    return -(-math.prod(map(int, stored.dims)) * bit_width(dtype_of(stored.data_type)) // 8)
