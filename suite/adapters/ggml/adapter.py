"""Runs the GGUF layers on a back end of ggml. The suite enters through `survey` and `load`."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from suite.adapters.ggml.backend import GgmlBackend
from suite.adapters.ggml.graph import GUARD_BYTES, GUARD_NAME, OPERATIONS, GgmlGraph, GgmlWeights
from suite.adapters.ggml_options import GgmlOptions, libraries, options_of
from suite.adapters.host import changed_inputs
from suite.adapters.interface import WROTE_PAST, Fault, Implementation, Observed, Prepared, Problem
from suite.adapters.isolated import Isolated
from suite.adapters.offer import Offer, Started, StartFailure, builtin_digest, offer_from_child
from suite.adapters.peers.offers import require_elements, require_offered
from suite.adapters.rules import flushes_in_float16, judged_arithmetics
from suite.adapters.spec import Spec
from suite.backend.interface import Backend
from suite.digests import digest_of, file_digest
from suite.errors import UnsupportedError
from suite.libraries import library_digests, loaded_libraries, with_dependencies
from suite.reference.layer import Rules, Tensors
from suite.runs.record import Verdict
from suite.tensor.types import Array

_GUARD_PATTERN = np.full(GUARD_BYTES, 0xA5, np.uint8)
# ggml exits with these words where GGML_OPENCL_PLATFORM or GGML_OPENCL_DEVICE names another device.
_WANTS_ANOTHER_DEVICE = re.compile(r"ggml_opencl: no (platform|device) matching.*")


class Ggml(Implementation):
    """Loads the user's build into this process, so it belongs within an `Isolated`."""

    layers = tuple(OPERATIONS)

    def __init__(self, options: GgmlOptions, flushes_float16: bool = False) -> None:
        self._backend = GgmlBackend(options)
        # ggml builds its GPU kernels with fast math. `flushes_float16` describes the run's device.
        on_gpu = Rules(relaxed_math=True, finite_only=True, flushes_float16=flushes_float16)
        self._rules = Rules() if self._backend.family in ("cpu", "blas") else on_gpu
        self._latest_case: _Case | None = None

    def prepare(self, problem: Problem) -> Prepared:
        backend, rules = self._backend, self._rules
        require_offered("ggml", problem, OPERATIONS, ("float32", "uint8"))
        require_elements("ggml", problem)
        largest = max(tensor.nbytes for tensor in problem.tensors.values())
        if largest > backend.ggml.backend_buft_get_max_size(backend.buffer_type):
            raise UnsupportedError(f"too large for one buffer of ggml's {backend.name}")
        if problem.layer.constants:  # only the product has constants: its weights
            rules = replace(rules, arithmetics=judged_arithmetics(backend.arithmetics, problem))
        for weights in self._weights_to_try(problem):
            if (graph := GgmlGraph(backend, problem, weights)).is_supported:
                self._latest_case = _Case(backend, problem, graph)
                self._latest_case.rules = rules
                return self._latest_case
        operation = OPERATIONS[problem.layer.name]
        raise UnsupportedError(f"ggml's {backend.name} has no {operation} for this type and shape")

    def _weights_to_try(self, problem: Problem) -> Iterable[GgmlWeights | None]:
        """The weights in each buffer type that may hold them, the preferred type first."""
        if problem.keeps_weights and self._latest_case:  # that case loaded the same weights
            return [self._latest_case.graph.weights]
        self._latest_case = None  # frees its tensors first
        if not problem.layer.constants:
            return [None]
        types = self._backend.weight_buffer_types
        return (GgmlWeights(self._backend, problem, buffer_type) for buffer_type in types)


class _Case(Prepared):
    def __init__(self, backend: GgmlBackend, problem: Problem, graph: GgmlGraph) -> None:
        self._backend, self._problem, self.graph = backend, problem, graph
        self._buffer_type = graph.weights.buffer_type if graph.weights else backend.buffer_type
        buffer_type_name = backend.ggml.backend_buft_name(self._buffer_type).decode()
        self.form = f"{OPERATIONS[problem.layer.name]} on {buffer_type_name}"

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        backend, problem, constants = self._backend, self._problem, self._problem.layer.constants
        self._activations = {name: array for name, array in inputs.items() if name not in constants}
        if problem.keeps_weights:  # the previous case left the same weights in the graph's buffer
            inputs = self._activations
        else:
            # A back end may have repacked the weights, which then cannot be written again.
            del self.graph
            weights = GgmlWeights(backend, problem, self._buffer_type) if constants else None
            self.graph = GgmlGraph(backend, problem, weights)
        for name, array in {**inputs, **poison, GUARD_NAME: _GUARD_PATTERN}.items():
            self.graph.write(name, array)

    def overwrite_start(self, name: str, values: Array) -> bool:
        if values.dtype != np.float32:  # these are GGUF blocks, which a back end may have repacked
            return False
        self.graph.write(name, values)
        return True

    def run(self) -> None:
        self._backend.compute(self.graph.handle)

    def read(self) -> Observed:
        self._backend.stop_threads()  # the runs are over, and idle threads would keep spinning
        graph, name = self.graph, self._problem.layer.result
        inputs = {key: graph.read(key, like=array) for key, array in self._activations.items()}
        faults = changed_inputs(self._activations, inputs)
        guard = graph.read(GUARD_NAME, like=_GUARD_PATTERN)
        if touched := np.count_nonzero(guard != _GUARD_PATTERN):
            faults.append(Fault(WROTE_PAST, f"{name}: {WROTE_PAST}, {touched:,} bytes"))
        return Observed({name: graph.read(name, self._problem.result)}, faults)


def load(spec: Spec, context: Backend) -> Implementation:
    flushes = flushes_in_float16(context.info)
    return Isolated(functools.partial(Ggml, options_of(spec.options), flushes))


def survey(spec: Spec, environment: Mapping[str, str], timeout: float) -> Offer:
    """Starts ggml in a child process, to learn its layers and digest, or why it cannot run."""
    # The first option is the build's folder, whose path is left out of the digest.
    digest = builtin_digest(replace(spec, options=spec.options[1:]))
    offer = offer_from_child(f"{__name__}:_start", spec, environment, timeout, to_digest=digest)
    failure = offer.refusal
    if failure is None:
        return offer
    if match := _WANTS_ANOTHER_DEVICE.search(failure.detail):
        failure = StartFailure(Verdict.UNSUPPORTED, detail=match.group())
    # The child failed before it reported its libraries, so the digest covers all in the build.
    build = options_of(spec.options).folder
    folders = build, *sorted(build.glob("ggml-*"))
    files = [file_digest(file) for folder in folders for file in libraries(folder, "ggml*")]
    return Offer(digest_of([digest, *files]), Ggml.layers, failure)


def _start(spec: Spec) -> Started:
    options = options_of(spec.options)
    layers = Ggml(options).layers
    loaded = {file for file in loaded_libraries() if file.name.startswith(("libggml", "ggml"))}
    files = loaded or libraries(options.folder, "ggml*")  # macOS lists none as loaded
    return Started(layers, libraries=library_digests(with_dependencies(files)))
