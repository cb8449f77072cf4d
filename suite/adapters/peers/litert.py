"""LiteRT's QUANTIZE and DEQUANTIZE, in a model of one operator."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from suite.adapters.host import changed_input
from suite.adapters.interface import Implementation, Observed, Prepared, Problem
from suite.adapters.peers.offers import CORES, quantizations, require_offered
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.info import Shaped
from suite.tensor.parameters import Quantization

_LAYERS = ("quantize", "dequantize", "requantize")
_TYPES = ("float32", "int8", "uint8", "int16")
_KERNELS = {
    "default": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}
_SCHEMA_VERSION = 3


class Peer(Implementation):
    layers = _LAYERS

    def __init__(self, kernels: str = "default") -> None:
        self._kernels = _KERNELS[kernels]

    def prepare(self, problem: Problem) -> Prepared:
        require_offered("litert", problem, _LAYERS, _TYPES)
        if not next(iter(problem.outputs.values())).size:
            raise UnsupportedError("litert allocates no empty tensor")
        try:
            interpreter = Interpreter(
                model_content=_model(problem),
                num_threads=CORES,
                experimental_op_resolver_type=self._kernels,
            )
            interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(f"litert refuses the model: {error}") from None
        return _LiteRTCase(interpreter)


class _LiteRTCase(Prepared):
    def __init__(self, interpreter: Any) -> None:
        self._interpreter = interpreter

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        ((self._input_name, self._original),) = inputs.items()
        ((self._output_name, filling),) = poison.items()
        self._interpreter.set_tensor(0, self._original)
        self._interpreter.set_tensor(1, filling)

    def run(self) -> float | None:
        self._interpreter.invoke()
        return None

    def read(self) -> Observed:
        source, target = (np.asarray(self._interpreter.get_tensor(index)) for index in (0, 1))
        faults = changed_input(self._input_name, self._original, source)
        return Observed({self._output_name: target}, faults)


def _model(problem: Problem) -> bytes:
    sides = problem.tensors
    before, after = quantizations(problem)
    code = schema.OperatorCodeT()
    code.builtinCode = (
        schema.BuiltinOperator.QUANTIZE if after else schema.BuiltinOperator.DEQUANTIZE
    )
    code.deprecatedBuiltinCode = code.builtinCode
    operator, graph, model = schema.OperatorT(), schema.SubGraphT(), schema.ModelT()
    operator.inputs = graph.inputs = [0]
    operator.outputs = graph.outputs = [1]
    graph.tensors, graph.operators = (
        [_tensor(sides[0], before), _tensor(sides[1], after)],
        [operator],
    )
    model.version, model.operatorCodes, model.subgraphs = _SCHEMA_VERSION, [code], [graph]
    model.buffers = [schema.BufferT()]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _tensor(side: Shaped, quantization: Quantization | None) -> Any:
    tensor = schema.TensorT()
    tensor.shape, tensor.type = (
        list(side.shape),
        getattr(schema.TensorType, side.dtype.name.upper()),
    )
    if quantization:
        if quantization.block_size:
            raise UnsupportedError("litert's QUANTIZE and DEQUANTIZE take no blocks")
        if side.dtype.name == "int16" and quantization.zero_points.any():
            raise UnsupportedError("litert's int16 is symmetric: its zero point is 0")
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = quantization.scales.tolist()
        tensor.quantization.zeroPoint = quantization.zero_points.tolist()
        tensor.quantization.quantizedDimension = quantization.axis or 0
    return tensor
