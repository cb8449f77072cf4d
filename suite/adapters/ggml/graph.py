"""A ggml graph of one operation, with its tensors in a back end's buffers."""

import contextlib
import weakref

import numpy as np

from suite.adapters.ggml.backend import Backend
from suite.adapters.ggml.library import InitParameters, Library
from suite.adapters.interface import Problem
from suite.adapters.peers.offers import as_matrix
from suite.reference.gguf.operands import FORMATS
from suite.tensor.info import Shaped
from suite.tensor.types import Array

OPERATIONS = {"matmul_gguf": "MUL_MAT", "dequantize_gguf": "GET_ROWS", "quantize_gguf": "SET_ROWS"}
GUARD, GUARD_BYTES = "guard", 4096
# The numbers of enum ggml_type. They are stored in files, so they never change.
_TYPES = {"float32": 0, "int8": 24, "int32": 26, "int64": 27}
_TYPES |= {format.name: format.ggml_type for format in FORMATS.values()}
_CONTEXT_BYTES = 1 << 20  # for a few tensors' descriptions, and a graph
_WEIGHTS_USAGE = 1


class _Arena:
    """A ggml context, and the one buffer of its tensors. Both are freed with it."""

    def __init__(self, ggml: Library) -> None:
        self._ggml, self._resources = ggml, contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)
        self.context: int = ggml.init(InitParameters(_CONTEXT_BYTES, None, True))
        self._resources.callback(ggml.free, self.context)

    def tensor(self, type: str, rows: int, length: int) -> int:
        return int(self._ggml.new_tensor_2d(self.context, _TYPES[type], length, rows))

    def allocate(self, buffer_type: int) -> int:
        buffer: int = self._ggml.backend_alloc_ctx_tensors_from_buft(self.context, buffer_type)
        if not buffer:
            raise MemoryError(f"ggml has no memory for a buffer. {self._ggml.last_error}")
        self._resources.callback(self._ggml.backend_buffer_free, buffer)
        return buffer


class Weights:
    """A product's weights, in a buffer of their own that several graphs may use."""

    def __init__(self, backend: Backend, problem: Problem, buffer_type: int) -> None:
        inputs, format = problem.call.inputs, problem.call.parameters["format"]
        self.buffer_type, self._arena = buffer_type, _Arena(backend.ggml)
        self.tensor = self._arena.tensor(format, len(inputs["data"]), inputs["x"].shape[-1])
        backend.ggml.backend_buffer_set_usage(self._arena.allocate(buffer_type), _WEIGHTS_USAGE)


class Graph:
    """`tensors` has the layer's inputs and its output by name, and a guard after the output."""

    def __init__(self, backend: Backend, problem: Problem, weights: Weights | None) -> None:
        self._backend, self._ggml = backend, backend.ggml
        self.weights, self._arena = weights, _Arena(backend.ggml)
        self.tensors: dict[str, int] = {}
        self._row_numbers: Array | None = None
        self._operation = self._build(problem)
        self._tensor(GUARD, "int8", 1, GUARD_BYTES)
        self._arena.allocate(backend.buffer_type)
        self._graph = self._ggml.new_graph(self._arena.context)
        self._ggml.build_forward_expand(self._graph, self._operation)
        if self._row_numbers is not None:
            self.write("rows", self._row_numbers)

    @property
    def is_supported(self) -> bool:
        return bool(self._ggml.backend_dev_supports_op(self._backend.device, self._operation))

    def write(self, name: str, array: Array) -> None:
        array = np.ascontiguousarray(array)
        self._ggml.backend_tensor_set(self.tensors[name], array.ctypes.data, 0, array.nbytes)

    def read(self, name: str, like: Shaped) -> Array:
        array = np.empty(like.shape, like.dtype)
        self._ggml.backend_tensor_get(self.tensors[name], array.ctypes.data, 0, array.nbytes)
        return array

    def compute(self) -> None:
        self._backend.compute(self._graph)

    def _build(self, problem: Problem) -> int:
        ggml, context = self._ggml, self._arena.context
        infos: dict[str, Shaped] = {**problem.call.inputs, **problem.outputs}
        rows, k = as_matrix(infos["x"].shape)
        format = problem.call.parameters["format"]
        if self.weights:
            data = self.tensors["data"] = self.weights.tensor
            self.tensors["y"] = ggml.mul_mat(context, data, self._tensor("x", "float32", rows, k))
            return self.tensors["y"]

        is_reading = problem.layer.name == "dequantize_gguf"
        self._row_numbers = np.arange(rows, dtype="int32" if is_reading else "int64")
        numbers = self._tensor("rows", self._row_numbers.dtype.name, 1, rows)
        if is_reading:
            data = self._tensor("data", format, rows, k)
            self.tensors["x"] = ggml.get_rows(context, data, numbers)
            return self.tensors["x"]
        # As llama.cpp writes its cache of keys and values.
        x = self._tensor("x", "float32", rows, k)
        return int(ggml.set_rows(context, self._tensor("data", format, rows, k), x, numbers))

    def _tensor(self, name: str, type: str, rows: int, length: int) -> int:
        self.tensors[name] = self._arena.tensor(type, rows, length)
        return self.tensors[name]
