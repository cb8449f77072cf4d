"""Runs the GGUF layers on a back end of ggml. It loads the user's code: use it in an `Isolated`."""

import numpy as np

from suite.adapters.ggml.backend import Backend
from suite.adapters.ggml.graph import GUARD, GUARD_BYTES, OPERATIONS, Graph
from suite.adapters.ggml.options import Options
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

_GUARD = np.full(GUARD_BYTES, 0xA5, np.uint8)
# ggml builds its GPU kernels with fast math.
_GPU_RULES = Rules(relaxed_math=True, finite_only=True)


class Ggml(Implementation):
    layers = tuple(OPERATIONS)

    def __init__(self, options: Options) -> None:
        self._backend = Backend(options)

    def prepare(self, problem: Problem) -> Prepared:
        backend = self._backend
        require_offered("ggml", problem, OPERATIONS, ("float32", "uint8"))
        if any(0 in each.shape for each in problem.tensors):
            raise UnsupportedError("ggml allocates no empty tensors")
        if problem.layer.name == "matmul_gguf":
            asked = problem.call.parameters.get("arithmetic", "float32")
            if backend.arithmetic not in ("float32", asked):
                raise UnsupportedError(
                    f"ggml's {backend.name} is judged as arithmetic={backend.arithmetic}, "
                    f"and the case asks for {asked}"
                )
        types = backend.weight_buffer_types if problem.layer.constants else [backend.buffer_type]
        for buffer_type in types:
            if Graph(backend, problem, buffer_type).is_supported:
                return _Case(backend, problem, buffer_type)
        operation = OPERATIONS[problem.layer.name]
        raise UnsupportedError(f"ggml's {backend.name} has no {operation} for this type and shape")


class _Case(Prepared):
    _graph: Graph

    def __init__(self, backend: Backend, problem: Problem, buffer_type: int) -> None:
        self._backend, self._problem, self._buffer_type = backend, problem, buffer_type
        self.rules = Rules() if backend.family in ("cpu", "blas") else _GPU_RULES
        buffers = backend.ggml.backend_buft_name(buffer_type).decode()
        self.form = f"{OPERATIONS[problem.layer.name]} on {buffers}"

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        # A tensor that a back end has repacked cannot be written again.
        vars(self).pop("_graph", None)
        self._graph = Graph(self._backend, self._problem, self._buffer_type)
        for name, array in {**inputs, **poison, GUARD: _GUARD}.items():
            self._graph.write(name, array)
        constants = self._problem.layer.constants
        self._originals = {name: each for name, each in inputs.items() if name not in constants}

    def run(self) -> float | None:
        self._graph.compute()
        return None

    def read(self) -> Observed:
        self._backend.stop_threads()
        graph, faults = self._graph, []
        for name, original in self._originals.items():
            faults += changed_input(name, original, graph.read(name, original))
        ((name, info),) = self._problem.outputs.items()
        if touched := np.count_nonzero(graph.read(GUARD, _GUARD) != _GUARD):
            faults.append(Fault(WROTE_PAST, f"{name}: {WROTE_PAST}, {touched:,} bytes"))
        return Observed({name: graph.read(name, info)}, faults)
