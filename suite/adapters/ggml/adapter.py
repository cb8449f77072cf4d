"""Runs the GGUF layers on a back end of ggml. It loads the user's code: use it in an `Isolated`."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from suite.adapters.arithmetics import held_to
from suite.adapters.ggml.backend import Backend
from suite.adapters.ggml.graph import GUARD, GUARD_BYTES, OPERATIONS, Graph, Weights
from suite.adapters.ggml.options import GgmlOptions
from suite.adapters.host import changed_input
from suite.adapters.interface import (
    WROTE_PAST,
    Fault,
    Implementation,
    Observed,
    Prepared,
    Problem,
)
from suite.adapters.peers.offers import require_offered
from suite.errors import UnsupportedError
from suite.reference.layer import Rules, Tensors
from suite.tensor.types import Array

_GUARD = np.full(GUARD_BYTES, 0xA5, np.uint8)
# ggml builds its GPU kernels with fast math.
_GPU_RULES = Rules(relaxed_math=True, finite_only=True)


class Ggml(Implementation):
    """`flushes_float16` describes the run's device. It applies only to a back end on a GPU."""

    layers = tuple(OPERATIONS)

    def __init__(self, options: GgmlOptions, flushes_float16: bool = False) -> None:
        self._backend = Backend(options)
        is_on_host = self._backend.family in ("cpu", "blas")
        self._rules = (
            Rules() if is_on_host else replace(_GPU_RULES, flushes_float16=flushes_float16)
        )
        self._latest: _Case | None = None

    def prepare(self, problem: Problem) -> Prepared:
        backend, rules = self._backend, self._rules
        require_offered("ggml", problem, OPERATIONS, ("float32", "uint8"))
        if any(0 in tensor.shape for tensor in problem.tensors):
            raise UnsupportedError("ggml allocates no empty tensors")
        largest = max(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in problem.tensors)
        if largest > backend.ggml.backend_buft_get_max_size(backend.buffer_type):
            raise UnsupportedError(f"too large for one buffer of ggml's {backend.name}")
        if problem.layer.constants:
            rules = replace(rules, arithmetics=held_to(backend.arithmetics, problem))
        for weights in self._weights_for(problem):
            if (graph := Graph(backend, problem, weights)).is_supported:
                self._latest = _Case(backend, problem, graph, rules)
                return self._latest
        operation = OPERATIONS[problem.layer.name]
        raise UnsupportedError(f"ggml's {backend.name} has no {operation} for this type and shape")

    def _weights_for(self, problem: Problem) -> Iterable[Weights | None]:
        """The weights in each buffer type that may hold them, the preferred type first."""
        if problem.keeps_weights and self._latest:
            return [self._latest.graph.weights]
        self._latest = None  # frees its tensors first
        if not problem.layer.constants:
            return [None]
        types = self._backend.weight_buffer_types
        return (Weights(self._backend, problem, buffer_type) for buffer_type in types)


class _Case(Prepared):
    def __init__(self, backend: Backend, problem: Problem, graph: Graph, rules: Rules) -> None:
        self._backend, self._problem, self.graph, self.rules = backend, problem, graph, rules
        self._buffer_type = graph.weights.buffer_type if graph.weights else backend.buffer_type
        buffers = backend.ggml.backend_buft_name(self._buffer_type).decode()
        self.form = f"{OPERATIONS[problem.layer.name]} on {buffers}"

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        backend, problem, constants = self._backend, self._problem, self._problem.layer.constants
        self._originals = {name: array for name, array in inputs.items() if name not in constants}
        if problem.keeps_weights:
            inputs = self._originals
        else:
            # A tensor that a back end has repacked cannot be written again.
            del self.graph
            weights = Weights(backend, problem, self._buffer_type) if constants else None
            self.graph = Graph(backend, problem, weights)
        for name, array in {**inputs, **poison, GUARD: _GUARD}.items():
            self.graph.write(name, array)

    def overwrite_start(self, name: str, values: Array) -> bool:
        """Only floats can be overwritten, since a back end may have repacked the blocks."""
        if values.dtype == np.float32:
            self.graph.write(name, values)
        return values.dtype == np.float32

    def run(self) -> float | None:
        self.graph.compute()
        return None

    def read(self) -> Observed:
        self._backend.stop_threads()
        graph, faults = self.graph, []
        for name, original in self._originals.items():
            faults += changed_input(name, original, graph.read(name, original))
        ((name, info),) = self._problem.outputs.items()
        if touched := np.count_nonzero(graph.read(GUARD, _GUARD) != _GUARD):
            faults.append(Fault(WROTE_PAST, f"{name}: {WROTE_PAST}, {touched:,} bytes"))
        return Observed({name: graph.read(name, info)}, faults)
