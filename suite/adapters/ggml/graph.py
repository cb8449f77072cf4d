"""A ggml graph of one operation. Its pointers are ints, and `data` is a tensor of GGUF blocks."""

import contextlib
import weakref

import numpy as np

from suite.adapters.ggml.backend import GgmlBackend, InitParameters
from suite.adapters.interface import Problem
from suite.adapters.peers.offers import as_matrix
from suite.reference.gguf.operands import FORMATS
from suite.tensor.info import Shaped
from suite.tensor.types import Array

OPERATIONS = {"matmul_gguf": "MUL_MAT", "dequantize_gguf": "GET_ROWS", "quantize_gguf": "SET_ROWS"}
GUARD_NAME, GUARD_BYTES = "guard", 4096
# The numbers of enum ggml_type. They are stored in files, so they never change.
_TYPES = {"float32": 0, "int8": 24, "int32": 26, "int64": 27}
_TYPES |= {format.name: format.ggml_type for format in FORMATS.values()}
_CONTEXT_BYTES = 1 << 20  # for a few tensors' descriptions, and a graph
_WEIGHTS_USAGE = 1  # GGML_BACKEND_BUFFER_USAGE_WEIGHTS


class _Tensors:
    """A ggml context, and its named tensors in one buffer. Both are freed with this object."""

    def __init__(self, backend: GgmlBackend) -> None:
        self._ggml, self._resources = backend.ggml, contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)
        self._context = self._ggml.init(InitParameters(mem_size=_CONTEXT_BYTES, no_alloc=True))
        self._resources.callback(self._ggml.free, self._context)
        self.tensors: dict[str, int] = {}  # a pointer to each ggml_tensor

    def _add(self, name: str, type: str, rows: int, length: int) -> int:
        self.tensors[name] = self._ggml.new_tensor_2d(self._context, _TYPES[type], length, rows)
        return self.tensors[name]

    def _allocate(self, buffer_type: int) -> int:
        buffer: int = self._ggml.backend_alloc_ctx_tensors_from_buft(self._context, buffer_type)
        if not buffer:
            raise MemoryError(f"ggml has no memory for a buffer. {self._ggml.last_error}")
        self._resources.callback(self._ggml.backend_buffer_free, buffer)
        return buffer


class GgmlWeights(_Tensors):
    """A product's weights, in a buffer of their own that several graphs may use."""

    def __init__(self, backend: GgmlBackend, problem: Problem, buffer_type: int) -> None:
        super().__init__(backend)
        self.buffer_type, format = buffer_type, problem.call.parameters["format"]
        self._add("data", format, len(problem.call.inputs["data"]), problem.source.shape[-1])
        backend.ggml.backend_buffer_set_usage(self._allocate(buffer_type), _WEIGHTS_USAGE)


class GgmlGraph(_Tensors):
    """`tensors` has the layer's inputs and its output by name, and a guard after the output."""

    def __init__(self, backend: GgmlBackend, problem: Problem, weights: GgmlWeights | None) -> None:
        super().__init__(backend)
        self.weights, ggml, context = weights, backend.ggml, self._context
        rows, k = as_matrix(problem.tensors["x"].shape)
        layer, format = problem.layer.name, problem.call.parameters["format"]
        # GET_ROWS and SET_ROWS convert the rows that a tensor of indices lists: here, every row.
        index_type = "int32" if layer == "dequantize_gguf" else "int64"
        if layer == "matmul_gguf":
            assert weights is not None
            data = self.tensors["data"] = weights.tensors["data"]
            x = self._add("x", "float32", rows, k)
            operation = self.tensors["y"] = ggml.mul_mat(context, data, x)
        elif layer == "dequantize_gguf":
            indices = self._add("row_indices", index_type, 1, rows)
            data = self._add("data", format, rows, k)
            operation = self.tensors["x"] = ggml.get_rows(context, data, indices)
        else:  # quantize_gguf, done as llama.cpp quantizes its cache of keys and values
            indices = self._add("row_indices", index_type, 1, rows)
            x = self._add("x", "float32", rows, k)
            operation = ggml.set_rows(context, self._add("data", format, rows, k), x, indices)
        self._add(GUARD_NAME, "int8", 1, GUARD_BYTES)  # ggml lays tensors out in order of creation
        self._allocate(backend.buffer_type)
        self.handle: int = ggml.new_graph(context)
        ggml.build_forward_expand(self.handle, operation)
        if "row_indices" in self.tensors:
            self.write("row_indices", np.arange(rows, dtype=index_type))
        self.is_supported: bool = ggml.backend_dev_supports_op(backend.device, operation)

    def write(self, name: str, array: Array) -> None:
        array = np.ascontiguousarray(array)
        self._ggml.backend_tensor_set(self.tensors[name], array.ctypes.data, 0, array.nbytes)

    def read(self, name: str, like: Shaped) -> Array:
        array = np.empty(like.shape, like.dtype)
        self._ggml.backend_tensor_get(self.tensors[name], array.ctypes.data, 0, array.nbytes)
        return array
