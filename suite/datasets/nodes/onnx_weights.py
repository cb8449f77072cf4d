"""The constants of an ONNX model. Those in external files are read only when they are needed."""

import math
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx

from suite.datasets.files.header import require_bytes
from suite.datasets.files.paths import file_beside
from suite.datasets.nodes.graphs import ModelTensor, NotCoveredError
from suite.tensor.types import Array, DType, bit_width


def dtype_of(number: int) -> DType:
    try:
        return cast(DType, onnx.helper.tensor_dtype_to_np_dtype(number))
    except KeyError:
        reason = f"a tensor has type {number}, which this onnx package lacks"
        raise NotCoveredError(reason) from None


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
        self.files: list[Path] = []  # that hold external data
        for name, tensor in stored.items():
            try:
                external = tensor.data_location == onnx.TensorProto.EXTERNAL
                self.tensors[name] = self._external(path, tensor) if external else _inline(tensor)
            except NotCoveredError as reason:
                self.unread[name] = str(reason)

    def _external(self, model: Path, stored: Any) -> ModelTensor:
        entries = {entry.key: entry.value for entry in stored.external_data}
        if not (offset := entries.get("offset") or "0").isdecimal():
            raise ValueError(f"{stored.name!r} has the offset {offset!r} in its external data")
        file = file_beside(model, str(entries.get("location", "")), "external data")
        require_bytes(stored.name, max(file.stat().st_size - int(offset), 0), _nbytes(stored))
        if file not in self.files:
            self.files.append(file)

        def read() -> Array:
            whole = onnx.TensorProto(dims=stored.dims, data_type=stored.data_type)
            with file.open("rb") as data:
                data.seek(int(offset))
                whole.raw_data = data.read(_nbytes(stored))
            return array_of(whole)

        return ModelTensor(tuple(stored.dims), dtype_of(stored.data_type), read)


def _stored_in(node: Any) -> Any:  # a Constant's value, if it is a tensor or numbers
    for attribute in node.attribute:
        name, value = attribute.name, onnx.helper.get_attribute_value(attribute)
        if name == "value":
            return value
        if name.startswith(("value_int", "value_float")):
            return onnx.numpy_helper.from_array(np.array(value, "i8" if "int" in name else "f4"))
    return None


def _inline(stored: Any) -> ModelTensor:
    dtype = dtype_of(stored.data_type)
    if stored.HasField("raw_data"):
        require_bytes(stored.name, len(stored.raw_data), _nbytes(stored))
    else:
        array_of(stored)  # only reading reveals that a list of numbers is truncated
    return ModelTensor(tuple(stored.dims), dtype, lambda: array_of(stored))


def array_of(stored: Any) -> Array:
    if stored.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("only initializers are read from other files")
    return np.asarray(onnx.numpy_helper.to_array(stored))


def _nbytes(stored: Any) -> int:
    return (math.prod(map(int, stored.dims)) * bit_width(dtype_of(stored.data_type)) + 7) // 8
