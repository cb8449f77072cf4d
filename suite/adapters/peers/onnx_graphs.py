"""Each layer without weights as an ONNX model: its operator, or the few that make it up."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from suite.adapters.interface import Problem
from suite.adapters.peers.offers import as_matrix, elementwise_parameters, quantizations
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.reference.ranged.operands import BLOCK_RANK
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import Quantization, blocks_shape
from suite.tensor.types import FLOAT16, FLOAT32, INT16, UINT8, Array, DType, Shape, code_range

# Opset 25 is the last to give the CPU provider new quantized types: int2 and uint2.
_OPSET, _IR_VERSION = 25, 13
MICROSOFT = "com.microsoft"
_AXIS_1 = np.array([1], np.int64)  # as the `axes` operand of a reduction, Squeeze or Unsqueeze


class OnnxGraph:
    """Builds an ONNX model. An operand is a value's name, or an array to store as a constant."""

    def __init__(self, problem: Problem, inputs: Tensors, build: "Builder") -> None:
        self.problem, self.arrays = problem, inputs
        # The model's inputs and outputs, under the layer's names. Some axes may be merged.
        self.inputs: dict[str, TensorInfo] = {}
        self.outputs: dict[str, TensorInfo] = {}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        build(self)
        self.operators: list[str] = [node.op_type for node in self._nodes]

    def input(self, name: str, shape: Shape | None = None) -> str:
        array = self.arrays[name]
        self.inputs[name] = TensorInfo(array.shape if shape is None else shape, array.dtype)
        return name

    def floats(self, name: str, shape: Shape | None = None) -> str:
        """Declares an input, and widens it to float32."""
        self.input(name, shape)
        return name if self.arrays[name].dtype == FLOAT32 else self.cast(name, FLOAT32)

    def output(self, name: str, value: str, shape: Shape | None = None) -> None:
        info = self.problem.outputs[name]
        self.outputs[name] = TensorInfo(info.shape if shape is None else shape, info.dtype)
        # The nodes' `value` is renamed to `name`, since an Identity node could cost a copy.
        for node in self._nodes:
            for values in (node.input, node.output):
                values[:] = [name if old == value else old for old in values]

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.nodes(1, operator, *operands, **attributes)[0]

    def nodes(self, results: int, operator: str, *operands: Any, **attributes: Any) -> list[str]:
        names = [f"value_{len(self._nodes)}_{index}" for index in range(results)]
        input_names = [self._name_of(operand) for operand in operands]
        self._nodes.append(helper.make_node(operator, input_names, names, **attributes))
        return names

    def cast(self, value: str, dtype: DType) -> str:
        return self.node("Cast", value, to=onnx_type(dtype))

    def serialized(self) -> bytes:
        inputs = [self._declared(name, info) for name, info in self.inputs.items()]
        outputs = [self._declared(name, info) for name, info in self.outputs.items()]
        graph = helper.make_graph(self._nodes, "layer", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(MICROSOFT, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _declared(self, name: str, info: TensorInfo) -> Any:
        """In validation, a product's number of rows is variable, so one session serves them all."""
        has_variable_rows = self.problem.layer.constants and not self.problem.for_timing
        shape = ("rows", *info.shape[1:]) if has_variable_rows else info.shape
        return helper.make_tensor_value_info(name, onnx_type(info.dtype), shape)

    def _name_of(self, value: str | Array) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


Builder = Callable[[OnnxGraph], object]  # fills an empty graph


def onnx_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def builders(problem: Problem) -> Sequence[Builder]:
    """The builders of all graphs that compute this case. The first has the fewest operators."""
    plain = BUILDERS[problem.layer.name]
    if plain is _affine and _is_all_float16(problem):
        return [functools.partial(_affine, precision=FLOAT16), plain]
    if plain is _quantize_symm8:
        return [plain, functools.partial(_quantize_symm8, separate_div=True)]
    return [plain]


def _is_all_float16(problem: Problem) -> bool:
    """Whether the case has a float16 tensor and scales that float16 holds, as ONNX needs."""
    if FLOAT16 not in [tensor.dtype for tensor in problem.tensors.values()]:
        return False
    (quantization,) = filter(None, quantizations(problem))  # the other tensor is the float16 one
    with np.errstate(over="ignore", under="ignore"):
        return bool((quantization.scales.astype(FLOAT16) == quantization.scales).all())


def _affine(graph: OnnxGraph, precision: DType = FLOAT32) -> None:
    """`precision` is the type of the scales, and of the floats that the operators work on."""
    problem = graph.problem
    name, source, target = problem.layer.source, problem.source, problem.result
    input_quant, output_quant = quantizations(problem)  # each is None for a float tensor

    def add_node(operator: str, value: str, quantization: Quantization, dtype: DType) -> str:
        axis, size = quantization.axis, quantization.block_size
        shape: Shape = () if axis is None else (-1,)
        if axis is not None and size:
            shape = blocks_shape(source.shape, axis, size)
        scales = quantization.scales.astype(precision).reshape(shape)
        zero_points = quantization.zero_points.astype(dtype).reshape(shape)
        # The zero points name the type that QuantizeLinear writes.
        needs_zero_points = quantization.zero_points.any() or operator == "QuantizeLinear"
        operands = (value, scales, zero_points) if needs_zero_points else (value, scales)
        return graph.node(operator, *operands, axis=axis or 0, block_size=size or 0)

    if input_quant:
        value = add_node("DequantizeLinear", graph.input(name), input_quant, source.dtype)
    else:
        value = graph.input(name) if source.dtype == precision else graph.floats(name)
    if output_quant:
        value = add_node("QuantizeLinear", value, output_quant, target.dtype)
    elif target.dtype != precision:
        value = graph.cast(value, target.dtype)
    graph.output(problem.layer.result, value)


def _ranges(graph: OnnxGraph) -> tuple[str, str, str]:
    """Adds the output `pairs`. Returns x as rows of its last 3 axes, their minima and maxima."""
    shape = as_matrix(graph.arrays["x"].shape, BLOCK_RANK)
    x = graph.input("x", shape)
    low, high = (graph.node(f"Reduce{end}", x, _AXIS_1) for end in ("Min", "Max"))
    graph.output("pairs", graph.node("Concat", low, high, axis=1), (shape[0], 2))
    return x, low, high


def _range_quantize(graph: OnnxGraph) -> None:
    x, low, high = _ranges(graph)
    fraction = graph.node("Div", graph.node("Sub", x, low), graph.node("Sub", high, low))
    bins = graph.node("Mul", fraction, np.float32(256))  # the layer defines 256 equal bins
    bins = graph.node("Clip", bins, np.float32(0), np.float32(255))
    graph.output("q", graph.cast(bins, UINT8), graph.inputs["x"].shape)


def _range_dequantize(graph: OnnxGraph) -> None:
    shape = as_matrix(graph.arrays["q"].shape, BLOCK_RANK)
    q, pairs = graph.input("q", shape), graph.input("pairs", (shape[0], 2))
    low, high = graph.nodes(2, "Split", pairs, axis=1, num_outputs=2)
    step = graph.node("Div", graph.node("Sub", high, low), np.float32(255))  # code 255 is `high`
    step = graph.node("Squeeze", step, _AXIS_1)
    distances = graph.node("DequantizeLinear", q, step, axis=0)
    graph.output("x", graph.node("Add", distances, low), shape)


def _scale_factor_symm8(graph: OnnxGraph) -> str:
    """Adds the graph's output "scales". Returns the name of x, as a float32 matrix."""
    shape = as_matrix(graph.arrays["x"].shape)
    x = graph.floats("x", shape)
    largest = graph.node("ReduceMax", graph.node("Abs", x), _AXIS_1, keepdims=0)
    graph.output("scales", graph.node("Div", largest, np.float32(127)), shape[:1])
    return x


def _quantize_symm8(graph: OnnxGraph, separate_div: bool = False) -> None:
    x, shape = _scale_factor_symm8(graph), graph.inputs["x"].shape  # this also defines "scales"
    if separate_div:  # with a scale for each row, QuantizeLinear is slow if the rows are short
        x = graph.node("Div", x, graph.node("Unsqueeze", "scales", _AXIS_1))
        q = graph.node("QuantizeLinear", x, np.float32(1), np.int8(0))
    else:
        q = graph.node("QuantizeLinear", x, "scales", np.zeros(shape[0], np.int8), axis=0)
    graph.output("q", graph.node("Clip", q, np.int8(-127)), shape)  # -127 is the minimum


def _dynamic_quantize(graph: OnnxGraph) -> None:
    results = graph.nodes(3, "DynamicQuantizeLinear", graph.floats("x"))  # a node with 3 outputs
    for name, value in zip(graph.problem.layer.outputs, results, strict=True):
        graph.output(name, value)


def _elementwise(operator: str, graph: OnnxGraph) -> None:
    params = elementwise_parameters(graph.problem)
    if params.dtype == INT16:
        raise UnsupportedError(f"onnxruntime's {operator} takes no int16")
    code = params.dtype.type
    y = graph.node(
        operator,
        *(graph.input("a"), params.a_scale, code(params.a_zero_point)),
        *(graph.input("b"), params.b_scale, code(params.b_zero_point)),
        *(params.scale, code(params.zero_point)),
        domain=MICROSOFT,
    )
    if params.clamp != code_range(params.dtype):
        y = graph.node("Clip", y, *map(code, params.clamp))
    graph.output("y", y)


BUILDERS: dict[str, Builder] = {
    "quantize": _affine,
    "dequantize": _affine,
    "requantize": _affine,
    "min_max": _ranges,
    "range_quantize": _range_quantize,
    "range_dequantize": _range_dequantize,
    "scale_factor_symm8": _scale_factor_symm8,
    "quantize_symm8": _quantize_symm8,
    "dynamic_quantize": _dynamic_quantize,
    "quantized_add": functools.partial(_elementwise, "QLinearAdd"),
    "quantized_mul": functools.partial(_elementwise, "QLinearMul"),
}
