"""A ggml graph of one operation, with its tensors in a back end's buffers."""

import contextlib
import math
import weakref

import numpy as np

from suite.adapters.ggml.backend import Backend
from suite.adapters.ggml.library import InitParameters
from suite.adapters.interface import Problem
from suite.adapters.peers.offers import as_matrix
from suite.errors import UnsupportedError
from suite.tensor.info import Shaped
from suite.tensor.types import Array

OPERATIONS = {"matmul_gguf": "MUL_MAT", "dequantize_gguf": "GET_ROWS", "quantize_gguf": "SET_ROWS"}
GUARD, GUARD_BYTES = "guard", 4096
# The numbers of enum ggml_type, which files fix for good.
_TYPES = {
    **{"float32": 0, "int8": 24, "int32": 26, "int64": 27},
    **{"q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "q4_k": 12, "q5_k": 13, "q6_k": 14},
    **{"iq4_nl": 20, "iq4_xs": 23, "mxfp4": 39},
}
_CONTEXT_BYTES = 1 << 20  # for a few tensors' descriptions, and a graph
_WEIGHTS_USAGE = 1


class Graph:
    """`tensors` has the layer's inputs and its output by name, and a guard after the output."""

    def __init__(self, backend: Backend, problem: Problem, weight_buffer_type: int) -> None:
        self._backend, self._ggml = backend, backend.ggml
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)
        self._weights, self._others = self._context(), self._context()
        self.tensors: dict[str, int] = {}
        self._row_numbers: Array | None = None
        self._operation = self._build(problem)
        self._tensor(GUARD, "int8", 1, GUARD_BYTES)

        sizes = (math.prod(each.shape) * each.dtype.itemsize for each in problem.tensors)
        if max(sizes) > self._ggml.backend_buft_get_max_size(backend.buffer_type):
            raise UnsupportedError(f"too large for one buffer of ggml's {backend.name}")
        if problem.layer.constants:
            buffer = self._allocate(self._weights, weight_buffer_type)
            self._ggml.backend_buffer_set_usage(buffer, _WEIGHTS_USAGE)
        self._allocate(self._others, backend.buffer_type)
        self._graph = self._ggml.new_graph(self._others)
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
        ggml, context = self._ggml, self._others
        infos: dict[str, Shaped] = {**problem.call.inputs, **problem.outputs}
        rows, k = as_matrix(infos["x"].shape)
        format = problem.call.parameters["format"]
        if problem.layer.name == "matmul_gguf":
            data = self._tensor("data", format, infos["data"].shape[0], k, self._weights)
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

    def _tensor(self, name: str, type: str, rows: int, length: int, context: int = 0) -> int:
        context = context or self._others
        self.tensors[name] = self._ggml.new_tensor_2d(context, _TYPES[type], length, rows)
        return self.tensors[name]

    def _context(self) -> int:
        context: int = self._ggml.init(InitParameters(_CONTEXT_BYTES, None, True))
        self._resources.callback(self._ggml.free, context)
        return context

    def _allocate(self, context: int, buffer_type: int) -> int:
        buffer: int = self._ggml.backend_alloc_ctx_tensors_from_buft(context, buffer_type)
        if not buffer:
            raise MemoryError(f"ggml has no memory for a buffer. {self._ggml.last_error}")
        self._resources.callback(self._ggml.backend_buffer_free, buffer)
        return buffer
