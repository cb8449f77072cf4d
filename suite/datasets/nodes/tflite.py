"""The nodes of a .tflite file."""

import math
import mmap
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from suite.datasets.files.header import require_at_most, require_bytes
from suite.datasets.nodes import graphs, operations, tflite_multiplications
from suite.datasets.nodes.dimensions import DeclaredShape, Dimensions
from suite.datasets.nodes.graphs import Codes, ModelNode, ModelTensor, NotCoveredError, Operation
from suite.datasets.nodes.real_run import real_run
from suite.datasets.nodes.tflite_options import DAMAGED, OTHER_QUANTIZATION, options_of, understood
from suite.reference.elementwise.operands import ADD, MUL
from suite.reference.integer.operands import DOUBLE_ROUNDING, Window
from suite.tensor.info import TensorInfo
from suite.tensor.packing import stored_as, unpacked
from suite.tensor.types import FLOAT32, FLOATS, INT8, Array, Shape, dtype_of

_OPERATORS = {number: name for name, number in vars(schema.BuiltinOperator).items()}
_TYPES = {number: name.lower() for name, number in vars(schema.TensorType).items()}
_READ_TYPES = (
    "float32",
    "float16",
    "bfloat16",
    "int2",
    "int4",
    "uint4",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
)
_NONE = schema.ActivationFunctionType.NONE  # also for BATCH_MATMUL, which has no such option
_CLAMP_BOUNDS = {
    _NONE: (-math.inf, math.inf),
    schema.ActivationFunctionType.RELU: (0, math.inf),
    schema.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
    schema.ActivationFunctionType.RELU6: (0, 6),
}
_ZERO = graphs.constant(np.zeros((), INT8))
_NO_VALUES = "the file holds no values for its weights, and no node makes them"


def graph_of(path: Path, dimensions: Dimensions) -> graphs.ModelGraph:
    with path.open("rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise ValueError("it is truncated, or no TensorFlow Lite model")
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # FlatBuffers does not check offsets, so a damaged file raises any of these errors.
    try:
        return _TfliteReader(path, data).graph(dimensions)
    except (struct.error, TypeError, IndexError, AttributeError, OverflowError):
        raise ValueError(DAMAGED) from None


class _TfliteReader:
    """Reads one model. Each public method but `graph` turns one kind of node into an operation."""

    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data = path, data
        model = schema.Model.GetRootAs(data)
        self._subgraphs = _items(model, "Subgraphs")
        self._buffers = [self._bytes_of(buffer) for buffer in _items(model, "Buffers")]
        self._operator_codes = _items(model, "OperatorCodes")
        self._tensors = _items(self._subgraphs[0], "Tensors")
        operators = _items(self._subgraphs[0], "Operators")
        self._outputs = [_items(operator, "Outputs") for operator in operators]
        self._inputs = _items(self._subgraphs[0], "Inputs")
        self._activations = set(self._inputs).union(*self._outputs)
        self._dequantizers = {  # by the index of their output
            operator.Outputs(0): operator
            for operator in operators
            if self._number_of(operator) == schema.BuiltinOperator.DEQUANTIZE
        }
        self._resized: dict[int, Shape | None] = {}  # by tensor index: shapes after --shape

    def graph(self, dimensions: Dimensions) -> graphs.ModelGraph:
        inputs = {_name_of(self._tensors[at]): at for at in self._inputs}
        declared = {name: _declared_shape(self._tensors[at]) for name, at in inputs.items()}
        sizes = dimensions.filled(declared)
        note = self._find_shapes({inputs[name]: shape for name, shape in sizes.items()})
        nodes: list[ModelNode] = []
        for subgraph in self._subgraphs:
            for operator in _items(subgraph, "Operators"):
                require_at_most("nodes", len(nodes) + 1, graphs.MAX_NODES)
                outputs = _items(operator, "Outputs")
                name = _name_of(subgraph.Tensors(outputs[0])) if outputs else ""
                nodes.append(self._node(name or f"#{len(nodes)}", operator, subgraph))
        quantizations = (tensor.Quantization() for tensor in self._tensors)
        has_codes = any(
            table and (table.ScaleLength() or table.DetailsType()) for table in quantizations
        )
        return graphs.ModelGraph(nodes, has_codes=has_codes, note=note)

    def _find_shapes(self, inputs: dict[int, Shape]) -> str:
        """Asks LiteRT for all shapes if an input was resized. Returns any note for the user."""
        if all(shape == _shape(self._tensors[index]) for index, shape in inputs.items()):
            return ""
        from suite.datasets.nodes.tflite_run import planned_shapes  # it loads the runtime

        self._resized = planned_shapes(self._path, inputs, self._outputs)
        if None not in self._resized.values():  # None is a shape that only a run can tell
            return ""
        run = real_run("tflite", self._path, inputs)
        self._resized |= {index: shape for index, (_, shape) in run.tensors.items()}
        return run.note

    def _node(self, name: str, operator: Any, subgraph: Any) -> ModelNode:
        code, number = self._operator_codes[operator.OpcodeIndex()], self._number_of(operator)
        builtin = _OPERATORS.get(number, "CUSTOM")
        shown_name = _text(code.CustomCode()) or _OPERATORS.get(number, f"operator {number}")
        is_in_main_graph = subgraph is self._subgraphs[0]
        if builtin in tflite_multiplications.PRODUCTS and is_in_main_graph:
            count = self._multiplications(builtin, operator)
        elif builtin in tflite_multiplications.PRODUCTS | tflite_multiplications.OPAQUE:
            count = None  # it may multiply, but how often is unknown
        else:
            count = 0
        if not is_in_main_graph:
            return ModelNode(name, shown_name, count, graphs.IN_SUBGRAPH)
        make = partial(self._operation, builtin, operator)
        return graphs.with_operation(ModelNode(name, shown_name, count), make)

    def _number_of(self, operator: Any) -> int:
        code = self._operator_codes[operator.OpcodeIndex()]
        # Old files fill only the deprecated field, and new ones cap it at 127.
        return int(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))

    def _multiplications(self, kind: str, operator: Any) -> int | None:
        indices = [*_items(operator, "Inputs"), operator.Outputs(0)]
        shapes = {index: self._shape_of(index) for index in indices if index >= 0}  # -1: omitted
        *inputs, output = map(shapes.get, indices)
        if output is None or None in shapes.values():
            return None
        return tflite_multiplications.multiplications_of(kind, inputs, output)

    def _operation(self, kind: str, operator: Any) -> Operation:
        if kind not in _READERS:
            raise NotCoveredError(graphs.NO_LAYER)
        read, limit, options_table = _READERS[kind]
        if any(index >= 0 for index in understood(operator).inputs[limit:]):
            raise NotCoveredError(f"it has over {limit} inputs, and the rest is not understood")
        return read(self, operator, options_of(operator, options_table))

    def quantize(self, operator: Any, options: Any) -> Operation:
        x, q = self._tensor(operator.Inputs(0)), self._quantized(operator.Outputs(0))
        if x.dtype in FLOATS:
            return operations.quantize(x, q)
        return operations.requantize(self._quantized(operator.Inputs(0)), q)

    def dequantize(self, operator: Any, options: Any) -> Operation:
        q, x = self._quantized(operator.Inputs(0)), self._tensor(operator.Outputs(0))
        return operations.dequantize(q, x.dtype)

    def fully_connected(self, operator: Any, options: Any) -> Operation:
        dequantizer = self._dequantizers.get(operator.Inputs(1))  # if only the weights are codes
        weights = self._weights(dequantizer.Inputs(0) if dequantizer else operator.Inputs(1))
        x = self._tensor(operator.Inputs(0))
        depth, size = math.prod(weights.tensor.shape[1:]), math.prod(x.shape)
        # LiteRT flattens any input into rows of the weights' depth.
        if x.shape[-1:] != (depth,) and depth and not size % depth:
            x = x.reshaped((size // depth, depth))
        return self._product(operator, options, x, weights)

    def batch_matmul(self, operator: Any, options: Any) -> Operation:
        x, weights = self._tensor(operator.Inputs(0)), self._quantized(operator.Inputs(1))
        shape = weights.tensor.shape
        if math.prod(shape[:-2]) > 1 or options.adjX:
            raise NotCoveredError("it multiplies a batch of matrices, or a transposed input")
        axis = (weights.axis or 0) - len(shape)  # from the end, as the batch axes are dropped
        weights = replace(weights, tensor=weights.tensor.reshaped(shape[-2:]), axis=axis)
        order = (0, 1) if options.adjY else (1, 0)  # the layer takes [N, K]
        return self._product(operator, options, x, weights.transposed(*order))

    def _product(self, operator: Any, options: Any, x: ModelTensor, weights: Codes) -> Operation:
        """A matrix product: of integers, or of floats and quantized weights."""
        bias = self._bias(operator)
        if x.dtype not in FLOATS:
            codes = replace(self._quantized(operator.Inputs(0)), tensor=x)  # x may be flattened
            return operations.fully_connected(self._fused(operator, options, codes, weights))
        if getattr(options, "fusedActivationFunction", _NONE) != _NONE:
            raise NotCoveredError("its input is of floats, and that layer has no fused activation")
        if self._tensor(operator.Outputs(0)).dtype != FLOAT32:
            raise NotCoveredError("its input is of floats, and its output is not float32")
        if operator.Inputs(1) in self._dequantizers:
            return operations.matmul_blocks(x, weights, bias, "float32")
        if weights.block_size or weights.tensor.dtype != INT8 or options.asymmetricQuantizeInputs:
            return operations.matmul_blocks(x, weights, bias, "int8_rows")
        return operations.hybrid_fully_connected(x, weights, bias)

    def convolution(self, operator: Any, options: Any) -> Operation:
        if options.padding not in (schema.Padding.SAME, schema.Padding.VALID):
            raise NotCoveredError(f"its padding {options.padding} is not understood")
        weights = self._quantized(operator.Inputs(1))
        if self._tensor(operator.Inputs(0)).dtype in FLOATS:
            raise NotCoveredError(graphs.ONLY_WEIGHTS)
        x = self._quantized(operator.Inputs(0))
        weights.require_rank(4)
        x.require_rank(4)
        is_depthwise = isinstance(options, schema.DepthwiseConv2DOptionsT)
        order = (3, 1, 2, 0) if is_depthwise else (0, 1, 2, 3)  # depthwise: from 1HWO to OHW1
        weights = weights.transposed(*order)
        channels, depth = x.tensor.shape[3], weights.tensor.shape[3]
        if not depth or channels % depth:
            raise ValueError(f"its groups of {depth} must divide the {channels} input channels")
        window = Window(
            stride=(options.strideH, options.strideW),
            dilation=(options.dilationHFactor, options.dilationWFactor),
            groups=channels // depth,
        )
        if options.padding == schema.Padding.SAME:
            window = operations.same_padding(x.tensor.shape, weights.tensor.shape, window)
        return operations.convolution(self._fused(operator, options, x, weights), window)

    def sum_or_product(self, operator: Any, options: Any) -> Operation:
        a, b, y = map(
            self._quantized, (operator.Inputs(0), operator.Inputs(1), operator.Outputs(0))
        )
        layer = ADD if isinstance(options, schema.AddOptionsT) else MUL
        return operations.sum_or_product(layer, a, b, y, DOUBLE_ROUNDING, _bounds_of(options))

    def _fused(self, operator: Any, options: Any, x: Codes, w: Codes) -> graphs.QuantizedProduct:
        """The product of `x` and the weights `w`, with the operator's bias and output stage."""
        bounds, y = _bounds_of(options), self._quantized(operator.Outputs(0))
        return graphs.QuantizedProduct(x, w, self._bias(operator), DOUBLE_ROUNDING, y, bounds)

    def _bias(self, operator: Any) -> ModelTensor | None:
        has_bias = operator.InputsLength() > 2 and operator.Inputs(2) >= 0
        return self._tensor(operator.Inputs(2)) if has_bias else None

    def _weights(self, index: int) -> Codes:
        """A fully connected layer's weights, which may have a scale for each block of a row."""
        table = self._tensors[index].Quantization()
        if not table or table.DetailsType() != schema.QuantizationDetails.BlockwiseQuantization:
            return self._quantized(index)
        stored, blockwise = table.Details(), schema.BlockwiseQuantization()
        blockwise.Init(stored.Bytes, stored.Pos)
        details, codes = understood(blockwise), self._tensor(index)
        if details.blockSize < 1 or len(codes.shape) != 2:
            raise NotCoveredError(OTHER_QUANTIZATION)
        shape = codes.shape[0], math.ceil(codes.shape[1] / details.blockSize)
        scale = self._tensor(details.scales).reshaped(shape)
        has_zero_points = details.zeroPoints >= 0
        zero_point = self._tensor(details.zeroPoints).reshaped(shape) if has_zero_points else _ZERO
        return Codes(codes, scale, zero_point, axis=1, block_size=details.blockSize)

    def _quantized(self, index: int) -> Codes:
        tensor, table = self._tensor(index), self._tensors[index].Quantization()
        if tensor.dtype in FLOATS:
            raise NotCoveredError(graphs.ON_FLOATS)
        fields = understood(table) if table else None
        if fields is None or not table.ScaleLength():
            raise NotCoveredError("a tensor has no scale")
        zero_point = graphs.constant(fields.zeroPoint.copy()) if table.ZeroPointLength() else None
        scale = graphs.constant(fields.scale.copy())
        return Codes(tensor, scale, zero_point, fields.quantizedDimension)

    def _tensor(self, index: int) -> ModelTensor:
        stored = self._tensors[index]
        name, type_name = _name_of(stored), _TYPES.get(stored.Type(), "unknown")
        if type_name not in _READ_TYPES:
            raise NotCoveredError(f"it has a tensor of type {type_name}")
        understood(stored)  # raises if the tensor has a field that is not understood
        if (shape := self._shape_of(index)) is None:
            raise NotCoveredError(graphs.UNKNOWN_SHAPE)
        dtype, data = dtype_of(type_name), self._buffers[stored.Buffer()]
        if not data.size:
            if index not in self._activations:
                raise NotCoveredError(_NO_VALUES)
            return ModelTensor(shape, dtype)
        info = TensorInfo(shape, dtype)
        nbytes = stored_as(info).size * dtype.itemsize
        require_bytes(name, data.size, nbytes)
        return ModelTensor(shape, dtype, lambda: unpacked(data[:nbytes].copy(), info))

    def _shape_of(self, index: int) -> Shape | None:
        return self._resized.get(index, _shape(self._tensors[index]))

    def _bytes_of(self, buffer: Any) -> Array:
        """A view of the file. A model of over 2 GiB keeps its buffers after the schema's part."""
        try:
            if buffer.Offset() > 1:  # the schema says that 0 and 1 mean no offset
                return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
            return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else [], np.uint8)
        except ValueError:
            raise ValueError(DAMAGED) from None


# By operator: its reader, the most inputs that the reader understands, and its table of options.
_READERS: dict[str, tuple[Callable[[_TfliteReader, Any, Any], Operation], int, str]] = {
    "QUANTIZE": (_TfliteReader.quantize, 1, "QuantizeOptions"),
    "DEQUANTIZE": (_TfliteReader.dequantize, 1, "DequantizeOptions"),
    "FULLY_CONNECTED": (_TfliteReader.fully_connected, 3, "FullyConnectedOptions"),
    "BATCH_MATMUL": (_TfliteReader.batch_matmul, 2, "BatchMatMulOptions"),
    "CONV_2D": (_TfliteReader.convolution, 3, "Conv2DOptions"),
    "DEPTHWISE_CONV_2D": (_TfliteReader.convolution, 3, "DepthwiseConv2DOptions"),
    "ADD": (_TfliteReader.sum_or_product, 2, "AddOptions"),
    "MUL": (_TfliteReader.sum_or_product, 2, "MulOptions"),
}


def _bounds_of(options: Any) -> tuple[float, float]:
    if not (bounds := _CLAMP_BOUNDS.get(getattr(options, "fusedActivationFunction", _NONE))):
        raise NotCoveredError("its fused activation is no clamp")
    return bounds


def _items(table: Any, field: str) -> list[Any]:  # a FlatBuffers vector as a list
    count = getattr(table, f"{field}Length")()
    require_at_most(field.lower(), count, 10 * graphs.MAX_NODES)
    return [getattr(table, field)(at) for at in range(count)]


def _shape(tensor: Any) -> Shape:
    return tuple(_items(tensor, "Shape"))


def _declared_shape(tensor: Any) -> DeclaredShape:
    sizes = _items(tensor, "ShapeSignature") or _shape(tensor)
    return tuple("" if size < 0 else size for size in sizes)


def _name_of(tensor: Any) -> str:
    """The first of a tensor's names. The converter joins those of all operators that it fused."""
    return _text(tensor.Name()).partition(";")[0]


def _text(stored: bytes | None) -> str:
    return (stored or b"")[:1000].decode(errors="replace")
