"""LiteRT's interpreter, on a model of one layer: one operator, or PAD and a convolution."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from suite.adapters.cache import CORES
from suite.adapters.interface import Problem
from suite.adapters.peers.case import Form, PeerCase, Runtime
from suite.adapters.peers.offers import (
    as_matrix,
    block_parameters,
    elementwise_parameters,
    quantizations,
    require_offered,
)
from suite.errors import UnsupportedError
from suite.reference.elementwise import operands as elementwise
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import Parameters, same_padding
from suite.reference.layer import Role, Tensors
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.packing import packed
from suite.tensor.parameters import Quantization
from suite.tensor.types import FLOAT16, FLOAT32, INT8, INT32, UINT8, Array, code_range

_SCHEMA_VERSION = 3
INPUT, OUTPUT = 0, 1  # the indices of the first two tensors that are added to a model
_MOST_AXES = 6  # of a sum or a product that broadcasts
_TYPES = ("float32", "int8", "uint8", "int16")
_BLOCK_TYPES = ("float32", "int8", "int4", "int2")
_BLOCK_MULTIPLE = 32
_NO_TENSOR = -1
_KERNELS = {
    "default": OpResolverType.AUTO,  # XNNPACK, where that takes the operator
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}


class LiteRTModel:
    def __init__(self) -> None:
        self.operators: list[str] = []
        self.inputs = [INPUT]
        self._graph, self._buffers = schema.SubGraphT(), [schema.BufferT()]
        self._graph.inputs, self._graph.outputs = self.inputs, [OUTPUT]
        self._graph.tensors, self._graph.operators = [], []

    def tensor(self, array_or_info: Shaped, quantization: Quantization | None = None) -> int:
        """Adds a tensor and returns its index. An array becomes a constant."""
        tensor = schema.TensorT()
        tensor.shape = list(array_or_info.shape)
        tensor.type = getattr(schema.TensorType, array_or_info.dtype.name.upper())
        if quantization:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = quantization.scales.tolist()
            tensor.quantization.zeroPoint = quantization.zero_points.tolist()
            tensor.quantization.quantizedDimension = quantization.axis or 0
        if isinstance(array_or_info, np.ndarray):
            tensor.buffer = len(self._buffers)
            self._buffers.append(schema.BufferT())
            self._buffers[-1].data = packed(array_or_info)
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def blockwise_tensor(self, codes: Array, scales: Array, block_size: int) -> int:
        details = schema.BlockwiseQuantizationT(self.tensor(scales), _NO_TENSOR, block_size)
        index = self.tensor(codes)
        self._graph.tensors[index].quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
        )
        return index

    def second_input(self, info: TensorInfo, quantization: Quantization) -> int:
        self.inputs.append(index := self.tensor(info, quantization))
        return index

    def operator(self, name: str, inputs: Sequence[int], output: int, options: Any = None) -> None:
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.operators)
        operator.inputs, operator.outputs = list(inputs), [output]
        if options:
            kind = type(options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = options
        self.operators.append(name)
        self._graph.operators.append(operator)

    def serialized(self) -> bytes:
        model = schema.ModelT()
        model.version = _SCHEMA_VERSION
        model.subgraphs, model.buffers = [self._graph], self._buffers
        model.operatorCodes = [schema.OperatorCodeT() for _ in self.operators]
        for code, name in zip(model.operatorCodes, self.operators, strict=True):
            code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _affine(model: LiteRTModel, problem: Problem, inputs: Tensors) -> None:
    input_quant, output_quant = quantizations(problem)  # each is None for a float tensor
    for tensor, quantization in ((problem.source, input_quant), (problem.result, output_quant)):
        if quantization and quantization.block_size:
            raise UnsupportedError("litert's QUANTIZE and DEQUANTIZE take no blocks")
        if quantization and tensor.dtype.name == "int16" and quantization.zero_points.any():
            raise UnsupportedError("litert's int16 is symmetric: its zero point is 0")
        model.tensor(TensorInfo(tensor.shape, tensor.dtype), quantization)  # INPUT, then OUTPUT
    model.operator("QUANTIZE" if output_quant else "DEQUANTIZE", [INPUT], OUTPUT)


def _product(model: LiteRTModel, problem: Problem, inputs: Tensors) -> None:
    """FULLY_CONNECTED or a convolution, with the weights and the bias as constants."""
    operands, weights = operands_in(inputs, problem.call.parameters), inputs["weights"]
    params, window = operands.parameters, operands.window
    scale_count = np.size(problem.call.parameters["weight_scale"])  # 1, or one for each channel
    scales = params.weight_scales[:scale_count]
    if weights.dtype != operands.x.dtype:
        raise UnsupportedError("litert's weights have the type of x")
    if weights.dtype == INT8 and params.weight_zero_point:
        raise UnsupportedError("litert's int8 weights are symmetric: their zero point is 0")
    if weights.dtype == UINT8 and len(scales) > 1:
        raise UnsupportedError("litert's uint8 weights have one scale")

    shape, y_shape = operands.x.shape, operands.shape
    if not window:
        shape, y_shape = as_matrix(shape), as_matrix(y_shape)
    x_quantization = _quantization(params.src_scale, params.src_zero_point)
    y_quantization = _quantization(params.scale, params.zero_point)
    # `model.tensor` adds a tensor and returns its index. The first two are INPUT and OUTPUT.
    x = model.tensor(TensorInfo(shape, params.dtype), x_quantization)
    model.tensor(TensorInfo(y_shape, params.dtype), y_quantization)

    name, options, scale_axis = "FULLY_CONNECTED", schema.FullyConnectedOptionsT(), 0
    if window:
        name, options = "CONV_2D", schema.Conv2DOptionsT()
        is_same = window.padding == same_padding(shape, weights.shape[1:3], window)
        # LiteRT pads only as SAME or VALID (not at all). Other padding needs a PAD in front.
        if any(window.padding) and not is_same:
            pads = np.array([0, 0, *window.padding, 0, 0], INT32).reshape(4, 2)  # for N, H, W, C
            x = model.tensor(TensorInfo(np.add(shape, pads.sum(1)), params.dtype), x_quantization)
            model.operator("PAD", [INPUT, model.tensor(pads)], x)  # x is now the padded tensor
        if window.groups > 1 and weights.shape[-1] == 1:
            name, options, scale_axis = "DEPTHWISE_CONV_2D", schema.DepthwiseConv2DOptionsT(), 3
            options.depthMultiplier = len(weights) // window.groups
            weights = weights.transpose(3, 1, 2, 0)  # OHW1 to 1HWO, so scales run along axis 3
        options.padding = schema.Padding.SAME if is_same else schema.Padding.VALID
        options.strideH, options.strideW = window.stride
        options.dilationHFactor, options.dilationWFactor = window.dilation
    options.fusedActivationFunction = _activation(params)
    filters = model.tensor(weights, _quantization(scales, params.weight_zero_point, scale_axis))
    bias = model.tensor(params.bias, _quantization(scales * params.src_scale, zero_point=0))
    model.operator(name, [x, filters, bias], OUTPUT, options)


def _block_product(model: LiteRTModel, problem: Problem, inputs: Tensors) -> None:
    """FULLY_CONNECTED on floats, with a scale for each block of the weights or for each row."""
    params, codes = block_parameters(problem), inputs["codes"]
    if params.arithmetic != "int8_rows":
        raise UnsupportedError("litert quantizes whole rows of x, which is int8_rows")
    if params.zero_points.any() or params.offsets.any() or not codes.size:
        raise UnsupportedError("litert's weights are symmetric, and not empty")
    for tensor in (problem.source, problem.result):  # INPUT, then OUTPUT
        model.tensor(TensorInfo(as_matrix(tensor.shape), tensor.dtype))
    if params.scales.shape[1] == 1 and (params.scales > 0).all():
        weights = model.tensor(codes, _quantization(params.scales, zero_point=0))
    elif params.block_size % _BLOCK_MULTIPLE or codes.shape[1] % params.block_size:
        raise UnsupportedError(f"litert's blocks are whole, and multiples of {_BLOCK_MULTIPLE}")
    elif params.scales.dtype != FLOAT16 or not (params.scales > 0).all():
        raise UnsupportedError("litert's blocks have scales of float16, above zero")
    else:
        weights = model.blockwise_tensor(codes, params.scales, params.block_size)
    bias = model.tensor(params.bias.astype(FLOAT32)) if params.bias.any() else _NO_TENSOR
    options = schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=True)
    model.operator("FULLY_CONNECTED", [INPUT, weights, bias], OUTPUT, options)


def _elementwise(model: LiteRTModel, problem: Problem, inputs: Tensors) -> None:
    params, (a, b, y) = elementwise_parameters(problem), problem.tensors.values()
    if len(y.shape) > _MOST_AXES:
        raise UnsupportedError(f"litert's ADD and MUL take at most {_MOST_AXES} axes")
    model.tensor(info_of(a), _quantization(params.a_scale, params.a_zero_point))  # INPUT
    model.tensor(info_of(y), _quantization(params.scale, params.zero_point))  # OUTPUT
    second = model.second_input(info_of(b), _quantization(params.b_scale, params.b_zero_point))
    name, options = "MUL", schema.MulOptionsT()
    if params.layer == elementwise.ADD:  # the option would select a sum of int16 by shifts alone
        name, options = "ADD", schema.AddOptionsT(potScaleInt16=False)
    options.fusedActivationFunction = _activation(params)
    model.operator(name, [INPUT, second], OUTPUT, options)


def _quantization(scales: Any, zero_point: int, axis: int = 0) -> Quantization:
    return Quantization(np.ravel(scales), np.full(np.size(scales), zero_point), axis)


def _activation(params: Parameters | elementwise.Parameters) -> int:
    kinds, (low, high) = schema.ActivationFunctionType, code_range(params.dtype)
    code_of_6 = min(params.zero_point + np.floor(6 / params.scale + 0.5), high)  # ReLU6's limit
    if params.clamp == (low, high):
        return int(kinds.NONE)
    if params.clamp in ((params.zero_point, high), (params.zero_point, code_of_6)):
        return int(kinds.RELU if params.clamp[1] == high else kinds.RELU6)
    raise UnsupportedError("litert fuses no clamp but those of ReLU and ReLU6")


BUILDERS: dict[str, Callable[[LiteRTModel, Problem, Tensors], None]] = {
    "quantize": _affine,
    "dequantize": _affine,
    "requantize": _affine,
    "quantized_fully_connected": _product,
    "quantized_conv2d": _product,
    "matmul_blocks": _block_product,
    "quantized_add": _elementwise,
    "quantized_mul": _elementwise,
}


class LiteRT(Runtime):
    layers = tuple(BUILDERS)

    def __init__(self, kernels: str = "default") -> None:
        super().__init__()
        self._kernels = kernels

    def forms(self, problem: Problem) -> list[Form]:
        types = _BLOCK_TYPES if problem.layer.name == "matmul_blocks" else _TYPES
        require_offered("litert", problem, BUILDERS, types)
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
        arrays = {index: inputs[name] for name, index in self._input_indices.items()}
        arrays[OUTPUT] = poison[self._layer.result]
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
        indices = self._input_indices.items()
        return {name: packed(self._interpreter.tensor(index)()) for name, index in indices}

    def _bytes_of_outputs(self) -> Tensors:
        return {self._layer.result: packed(self._interpreter.get_tensor(OUTPUT))}

    def _open(self, inputs: Tensors) -> None:
        """Weights are constants of the model, so the interpreter packs them once."""
        model = LiteRTModel()
        BUILDERS[self._layer.name](model, self._problem, inputs)
        activations = self._layer.with_role(Role.ACTIVATION)
        self._input_indices = dict(zip(activations, model.inputs, strict=True))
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
