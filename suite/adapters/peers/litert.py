"""LiteRT's interpreter, on a model of one layer."""

import math
from typing import Self

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from suite.adapters.cache import CORES
from suite.adapters.interface import Problem
from suite.adapters.peers.case import Form, PeerCase, Runtime
from suite.adapters.peers.litert_models import BUILDERS, INPUT, OUTPUT, LiteRTModel
from suite.adapters.peers.offers import require_offered
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.packing import packed

_TYPES = ("float32", "int8", "uint8", "int16")
_KERNELS = {
    "default": OpResolverType.AUTO,  # XNNPACK, where that takes the operator
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}


class LiteRT(Runtime):
    layers = tuple(BUILDERS)

    def __init__(self, kernels: str = "default") -> None:
        super().__init__()
        self._kernels = kernels

    def forms(self, problem: Problem) -> list[Form]:
        require_offered("litert", problem, BUILDERS, _TYPES)
        if not problem.result.size:
            raise UnsupportedError("litert allocates no empty tensor")
        return [lambda: _LiteRTCase(problem, self._kernels)]


class _LiteRTCase(PeerCase):
    def __init__(self, problem: Problem, kernels: str) -> None:
        super().__init__(problem)
        self._kernels, self._layer = kernels, problem.layer
        self._open(problem.call.inputs)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        if self._has_new_constants(inputs):
            self._open(inputs)
        self._loaded_inputs = inputs
        arrays = {INPUT: inputs[self._layer.source], OUTPUT: poison[self._layer.result]}
        for index, array in arrays.items():
            shape = self._interpreter.tensor(index)().shape
            self._interpreter.set_tensor(index, array.reshape(shape))

    def with_rows_of(self, problem: Problem) -> Self:
        _, *row = self._interpreter.tensor(INPUT)().shape
        rows = problem.source.size // math.prod(row)
        self._interpreter.resize_tensor_input(INPUT, [rows, *row])
        self._interpreter.allocate_tensors()
        return super().with_rows_of(problem)

    def run(self) -> None:
        self._interpreter.invoke()

    def _bytes_of_inputs(self) -> Tensors:
        return {self._layer.source: packed(self._interpreter.tensor(INPUT)())}

    def _bytes_of_outputs(self) -> Tensors:
        return {self._layer.result: packed(self._interpreter.get_tensor(OUTPUT))}

    def _open(self, inputs: Tensors) -> None:
        """Weights are constants of the model, so the interpreter packs them once."""
        model = LiteRTModel()
        BUILDERS[self._layer.name](model, self._problem, inputs)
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
