"""LiteRT's interpreter, on a model of one layer."""

from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from suite.adapters.host import changed_input
from suite.adapters.interface import Implementation, Observed, Prepared, Problem
from suite.adapters.peers.litert_models import BUILDERS, Model
from suite.adapters.peers.offers import CORES, require_offered
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors

_TYPES = ("float32", "int8", "uint8", "int16")
_KERNELS = {
    "default": OpResolverType.AUTO,  # XNNPACK, where that takes the operator
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}
_INPUT, _OUTPUT = 0, 1


class Peer(Implementation):
    layers = tuple(BUILDERS)

    def __init__(self, kernels: str = "default") -> None:
        self._kernels = kernels

    def prepare(self, problem: Problem) -> Prepared:
        require_offered("litert", problem, BUILDERS, _TYPES)
        if not next(iter(problem.outputs.values())).size:
            raise UnsupportedError("litert allocates no empty tensor")
        return _LiteRTCase(problem, self._kernels)


class _LiteRTCase(Prepared):
    _originals: Tensors
    _interpreter: Any

    def __init__(self, problem: Problem, kernels: str) -> None:
        self._problem, self._kernels = problem, kernels
        self._input_name, self._output_name = problem.layer.source, problem.layer.result
        self._open(problem.call.inputs)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        if any(inputs[name] is not self._originals[name] for name in self._problem.layer.constants):
            self._open(inputs)
        self._originals = inputs
        for index, array in (
            (_INPUT, inputs[self._input_name]),
            (_OUTPUT, poison[self._output_name]),
        ):
            shape = self._interpreter.tensor(index)().shape
            self._interpreter.set_tensor(index, array.reshape(shape))

    def run(self) -> float | None:
        self._interpreter.invoke()
        return None

    def read(self) -> Observed:
        source, target = (np.asarray(self._interpreter.get_tensor(n)) for n in (_INPUT, _OUTPUT))
        original, shape = self._originals[self._input_name], self._problem.tensors[-1].shape
        faults = changed_input(self._input_name, original, source.reshape(original.shape))
        return Observed({self._output_name: target.reshape(shape)}, faults)

    def _open(self, inputs: Tensors) -> None:
        """Weights are constants of the model, so the interpreter packs them once."""
        self._originals, model = inputs, Model()
        BUILDERS[self._problem.layer.name](model, self._problem, inputs)
        self.form, self.is_chain = ", ".join(model.operators), len(model.operators) > 1
        try:
            self._interpreter = Interpreter(
                model_content=model.serialized(),
                num_threads=CORES,
                experimental_op_resolver_type=_KERNELS[self._kernels],
            )
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(f"litert refuses the model: {error}") from None
