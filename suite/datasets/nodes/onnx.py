"""The quantized nodes of an .onnx file. An integer passed with a node is an input's position."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from suite import reference
from suite.datasets.files.header import require_at_most
from suite.datasets.nodes import graphs, onnx_blocks, onnx_products, onnx_weights, operations
from suite.datasets.nodes.dimensions import DeclaredShape, Dimensions
from suite.datasets.nodes.graphs import Codes, ModelTensor, NotCoveredError, Operation
from suite.datasets.nodes.onnx_multiplications import has_no_product, is_counted, multiplications_of
from suite.datasets.nodes.onnx_options import attributes_of, input_of, why_not_understood
from suite.datasets.nodes.onnx_shapes import Shapes, set_dimensions
from suite.datasets.nodes.real_run import RealRun, real_run
from suite.reference.elementwise.operands import ADD, MUL
from suite.reference.integer.operands import FLOAT
from suite.tensor.types import FLOAT32, FLOATS, INT32, READABLE_CODES, UINT8, Shape, code_range

_MAX_FILE_BYTES = 2 << 30  # Protocol Buffers' own limit
_FUSED = "it is part of the Conv, Gemm, MatMul, Add or Mul beside it"
_ONE = graphs.constant(np.ones((), FLOAT32))
_QDQ_PRODUCTS = "Conv", "Gemm", "MatMul"
_QDQ_PAIRS = {"Add": ADD, "Mul": MUL}
_QDQ_OPERATORS = *_QDQ_PRODUCTS, *_QDQ_PAIRS
_NO_SUCH_INPUT = -1  # the position of a zero point that the operator computes by itself
_OPSET_OF_PRECISION = 23  # from it on, QuantizeLinear divides in its scale's type


def graph_of(path: Path, dimensions: Dimensions) -> graphs.ModelGraph:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError("it is past the 2 GiB that an .onnx file can hold")
    try:
        model = onnx.load_model(path, "protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError("it is truncated, or no ONNX model") from None
    # A file that is cut off between two fields still parses. The opsets come after the graph.
    if not (model.graph.node and model.opset_import):
        raise ValueError("it is truncated, or no ONNX model")
    require_at_most("nodes", len(model.graph.node), graphs.MAX_NODES)
    try:
        return _OnnxReader(path, model).graph(dimensions)
    except (TypeError, IndexError, KeyError, AttributeError) as error:
        raise ValueError(f"it is damaged: a node is malformed ({error!r})") from None


class _OnnxReader:
    """Reads one model. Each public method but `graph` turns one kind of node into an operation."""

    def __init__(self, path: Path, model: Any) -> None:
        self._path, self._model = path, model
        self._stored = onnx_weights.Constants(path, model.graph)
        self._constants = self._stored.tensors
        self._wiring = onnx_products.Wiring(model.graph, self._constants)
        self._nodes = self._wiring.nodes
        self._runtime_failure = ""  # of ONNX Runtime's run, if --shape may be the cause

    def graph(self, dimensions: Dimensions) -> graphs.ModelGraph:
        initializers = {*self._constants, *self._stored.unread}
        inputs = [value for value in self._model.graph.input if value.name not in initializers]
        input_shapes = dimensions.filled({value.name: _declared_shape(value) for value in inputs})
        set_dimensions(self._model.graph, dimensions)
        note = self._find_shapes(input_shapes)  # this sets self._shapes
        entries: list[graphs.ModelNode] = []
        for node, inference_error in zip(self._nodes, self._shapes.problems, strict=True):
            entry = _model_node(node, len(entries), self._multiplications(node))
            make = partial(self._operation, node, inference_error)
            entries.append(graphs.with_operation(entry, make))
        fused = self._fused_nodes(entries)
        for position, node in enumerate(self._nodes):
            if id(node) in fused:
                entries[position] = entries[position]._replace(operation=None, why_left_out=_FUSED)
        for inner in _inner_nodes(self._model.graph):
            multiplications = 0 if has_no_product(inner) else None  # None means unknown
            entry = _model_node(inner, len(entries), multiplications)
            entries.append(entry._replace(why_left_out=graphs.IN_SUBGRAPH))
        matrices = (tensor for tensor in self._constants.values() if len(tensor.shape) > 1)
        has_codes = any(tensor.dtype in READABLE_CODES for tensor in matrices)
        return graphs.ModelGraph(entries, self._stored.files, has_codes, note)

    def _fused_nodes(self, entries: list[graphs.ModelNode]) -> set[int]:
        """A float operator's case includes the nodes around it, which get no case of their own."""
        layers = [entry.operation and entry.operation.layer for entry in entries]
        pairs = zip(self._nodes, layers, strict=True)
        judged = [
            (node, layer) for node, layer in pairs if layer and node.op_type in _QDQ_OPERATORS
        ]
        writing_codes = [node for node, layer in judged if layer != "matmul_blocks"]
        return self._wiring.fused_into([node for node, _ in judged], writing_codes)

    def _find_shapes(self, input_shapes: dict[str, Shape]) -> str:
        """Infers all shapes, or else has ONNX Runtime run the model. Returns any note on that."""
        self._shapes = Shapes(self._model, self._constants, RealRun())  # nothing is measured yet
        if any(self._shapes.problems) or any(map(self._lacks_shapes, self._nodes)):
            run = real_run("onnx", self._path, input_shapes)
            self._shapes = Shapes(self._model, self._constants, run)
            # If the model loaded, a failure may be due to the sizes chosen for its dynamic inputs.
            if input_shapes and run.has_started:
                self._runtime_failure = run.failure
            return run.note
        return ""

    def _lacks_shapes(self, node: Any) -> bool:
        """Whether a shape is unknown that the node's case or its multiply-add count needs."""
        names = []  # of the tensors whose shapes are needed. `is_counted` is true of products
        if is_counted(node) and self._multiplications(node) is None:  # a product without a count
            names = [*node.input, *node.output[:1]]
        elif node.op_type in _QDQ_PAIRS:  # its dequantizers have their own shapes checked
            names = []
        elif node.op_type in ("QLinearAdd", "QLinearMul"):
            names = [input_of(node, 0), input_of(node, 3)]
        elif not is_counted(node) and node.op_type in _READERS:  # a quantizer or dequantizer
            names = node.input[:1]
        return any(name and not self._shapes.activation(name) for name in names)

    def _multiplications(self, node: Any) -> int | None:
        return multiplications_of(node, lambda name: self._tensor(name).shape)

    def _operation(self, node: Any, inference_error: str) -> Operation:
        try:
            reason = why_not_understood(node) if node.op_type in _READERS else graphs.NO_LAYER
            if reason:
                raise NotCoveredError(reason)
            return _READERS[node.op_type](self, node)
        except NotCoveredError:
            if inference_error:  # shape inference gives the more useful reason
                raise self._misfit_error(node, inference_error) from None
            raise

    def _misfit_error(self, node: Any, detail: str) -> Exception:
        """Shape inference is too strict, so a node is an error only if ONNX Runtime fails on it."""
        if self._runtime_failure and node.op_type in self._runtime_failure:
            return ValueError(f"its inputs do not fit, so check any --shape: {detail}")
        return NotCoveredError(f"the onnx package finds that its inputs do not fit: {detail}")

    def quantize(self, node: Any) -> Operation:
        target = self._target_of(node)
        asks_for_float32 = attributes_of(node).get("precision") == onnx.TensorProto.FLOAT
        divides_in_float32 = asks_for_float32 or target.scale.dtype == FLOAT32
        # The layer divides in float32. Older opsets name no precision, so their nodes all pass.
        if self._shapes.opset >= _OPSET_OF_PRECISION and not divides_in_float32:
            raise NotCoveredError(f"it divides in {target.scale.dtype}, the type of its scale")
        return operations.quantize(self._input(node, 0), target)

    def dequantize(self, node: Any) -> Operation:
        return operations.dequantize(self._source_of(node), self._tensor(node.output[0]).dtype)

    def dynamic_quantize(self, node: Any) -> Operation:
        return operations.dynamic_quantize(self._input(node, 0))

    def linear_product(self, node: Any, bias_at: int = 8, y_scale_at: int = 6) -> Operation:
        """The default input positions are those of QLinearConv and QLinearMatMul."""
        product = graphs.QuantizedProduct(x=self._codes(node, 0), weights=self._codes(node, 3))
        if input_of(node, y_scale_at):  # without it, the output is the int32 sums
            zero_point, scale = self._input(node, y_scale_at + 1), self._input(node, y_scale_at)
            # The zero point stands in for the output tensor, of which only the type matters.
            y = Codes(tensor=zero_point, scale=scale, zero_point=zero_point)
            product = product._replace(output_stage=FLOAT, y=y)
        bias = self._optional(node, bias_at)
        return onnx_products.operation_of(node, product._replace(bias=bias))

    def integer_product(self, node: Any, zero_points: tuple[int, int] = (2, 3)) -> Operation:
        """A product's int32 sums. `zero_points` are the input positions of x's and the weights'."""
        x = self._input(node, 0)
        if node.op_type == "DynamicQuantizeMatMul":
            x = replace(x, dtype=UINT8)  # the operator itself quantizes its floats to uint8
        w, (x_at, w_at) = self._input(node, 1), zero_points
        x_codes = Codes(x, _ONE, self._zero_point(node, x_at, x))
        weights = Codes(w, _ONE, self._zero_point(node, w_at, w))
        return onnx_products.operation_of(node, graphs.QuantizedProduct(x_codes, weights))

    def qdq_product(self, node: Any) -> Operation:
        """A float operator between DequantizeLinear and QuantizeLinear, as a runtime fuses them."""
        dequantizers = [self._wiring.dequantizers.get(name) for name in node.input[:2]]
        if dequantizers[1] and not dequantizers[0] and node.op_type != "Conv":
            floats, codes = self._input(node, 0), self._source_of(dequantizers[1])
            return onnx_blocks.qdq_product(node, floats, codes, self._optional(node, 2))
        if not all(dequantizers):
            has_weight_codes = dequantizers[1] is not None
            raise NotCoveredError(graphs.ONLY_WEIGHTS if has_weight_codes else graphs.ON_FLOATS)
        x, weights = map(self._source_of, dequantizers)
        product = graphs.QuantizedProduct(x, weights)
        if epilogue := self._wiring.epilogue(node):  # perhaps a Relu or Clip, then a QuantizeLinear
            y, bounds = self._target_of(epilogue[-1]), self._bounds(epilogue[0])
            product = product._replace(output_stage=FLOAT, y=y, bounds=bounds)
        bias = self._qdq_bias(node, x, weights)
        return onnx_products.operation_of(node, product._replace(bias=bias))

    def linear_pair(self, node: Any, layer: str) -> Operation:
        a, b = self._codes(node, 0), self._codes(node, 3)
        y = Codes(a.tensor, self._input(node, 6), self._optional(node, 7))  # it has the type of a
        return operations.sum_or_product(layer, a, b, y, FLOAT, (-math.inf, math.inf))

    def qdq_pair(self, node: Any) -> Operation:
        """An Add or a Mul between two DequantizeLinear nodes and a QuantizeLinear."""
        dequantizers = [self._wiring.dequantizers.get(name) for name in node.input[:2]]
        if not (all(dequantizers) and (epilogue := self._wiring.epilogue(node))):
            output = self._shapes.activation(node.output[0])
            is_on_integers = output and output.dtype not in FLOATS  # as in a shape's arithmetic
            raise NotCoveredError(graphs.NO_LAYER if is_on_integers else graphs.ON_FLOATS)
        a, b = map(self._source_of, dequantizers)
        y, bounds = self._target_of(epilogue[-1]), self._bounds(epilogue[0])
        return operations.sum_or_product(_QDQ_PAIRS[node.op_type], a, b, y, FLOAT, bounds)

    def matmul_nbits(self, node: Any) -> Operation:
        return onnx_blocks.matmul_nbits(node, partial(self._optional, node))

    def _qdq_bias(self, node: Any, x: Codes, weights: Codes) -> ModelTensor | None:
        """The bias as int32, in the units of the sums: x's scale times the weights' scale."""
        if not input_of(node, 2):
            return None
        dequantizer = self._wiring.dequantizers.get(node.input[2])  # a float bias gets scale 1
        bias = self._source_of(dequantizer) if dequantizer else Codes(self._input(node, 2), _ONE)
        bias_scale, x_scale, weight_scale = (q.parameters()["scale"] for q in (bias, x, weights))
        values = bias.tensor.values("bias").astype(np.float64) - bias.parameters()["zero_point"]
        lengths = {np.size(array) for array in (values, bias_scale, x_scale, weight_scale)}
        if len(lengths - {1}) > 1:  # all arrays longer than 1 must have the same length
            raise NotCoveredError("its bias and scales are not one for each output channel")
        with np.errstate(all="ignore"):
            sum_scale = np.float32(x_scale) * np.float32(weight_scale)
            ratio = np.float64(bias_scale) / sum_scale
            is_same_scale = np.isclose(ratio, 1, rtol=1e-5)  # allows for rounded scales
            rescaled = np.rint(values * np.where(is_same_scale, 1, ratio))
            return graphs.constant(np.clip(rescaled, *code_range(INT32)).astype(INT32))

    def _bounds(self, node: Any) -> tuple[float, float]:
        if node.op_type != "Clip":
            return (0, math.inf) if node.op_type == "Relu" else (-math.inf, math.inf)
        bounds = {"min": -math.inf, "max": math.inf} | attributes_of(node)
        for at, name in enumerate(("min", "max"), 1):
            if bound := self._optional(node, at):
                bounds[name] = bound.values(what="clamp").item()
        return bounds["min"], bounds["max"]

    def _source_of(self, node: Any) -> Codes:  # the codes that a DequantizeLinear reads
        if reason := why_not_understood(node):
            raise NotCoveredError(f"of the DequantizeLinear before it, {reason}")
        tensor = self._input(node, 0)
        # Where a QuantizeLinear makes the codes from a float constant, the reference does its work.
        if quantizer := self._wiring.constant_quantizers.get(node.input[0]):
            if reason := why_not_understood(quantizer):
                raise NotCoveredError(reason)
            read_floats = partial(self._input(quantizer, 0).values, what="x")
            get_params = self.quantize(quantizer).parameters
            tensor = replace(tensor, read=lambda: reference.quantize(read_floats(), **get_params()))
        return self._with_layout(node, tensor)

    def _target_of(self, node: Any) -> Codes:  # what a QuantizeLinear writes, without its shape
        zero_point = self._optional(node, 2)  # the inputs are x, scale and zero point
        type_id = attributes_of(node).get("output_dtype") or onnx.TensorProto.UINT8
        dtype = zero_point.dtype if zero_point else onnx_weights.dtype_of(type_id)
        return self._with_layout(node, ModelTensor((), dtype))

    def _with_layout(self, node: Any, tensor: ModelTensor) -> Codes:
        attributes = attributes_of(node)
        axis, block_size = attributes.get("axis", 1), attributes.get("block_size") or None
        return Codes(tensor, self._input(node, 1), self._optional(node, 2), axis, block_size)

    def _codes(self, node: Any, at: int) -> Codes:
        """Reads three inputs from position `at` on: codes, their scale and their zero point."""
        return Codes(self._input(node, at), self._input(node, at + 1), self._optional(node, at + 2))

    def _zero_point(self, node: Any, position: int, codes: ModelTensor) -> ModelTensor | None:
        """The zero point of `codes`. One that is only known at run time gets a made-up value.

        `position` is _NO_SUCH_INPUT for an operator that computes the zero point by itself.
        """
        name = input_of(node, position)
        if name in self._constants:
            return self._constants[name]
        if name == "" and position != _NO_SUCH_INPUT:  # the node omits this optional input
            return None
        if codes.dtype.kind not in "iu":
            raise NotCoveredError(graphs.ON_FLOATS)
        if (tensor := self._shapes.activation(name)) and math.prod(tensor.shape) > 1:
            raise NotCoveredError("it finds a zero point for each row or column as it runs")
        lowest_code, _ = code_range(codes.dtype)
        return graphs.constant(np.array(lowest_code + 101))  # arbitrary, but near the middle

    def _optional(self, node: Any, position: int) -> ModelTensor | None:
        return self._input(node, position) if input_of(node, position) else None

    def _input(self, node: Any, position: int) -> ModelTensor:
        if not (name := input_of(node, position)):
            raise ValueError(f"it lacks input {position + 1}")
        return self._tensor(name)

    def _tensor(self, name: str) -> ModelTensor:
        if name in self._stored.unread:
            raise NotCoveredError(self._stored.unread[name])  # why this constant cannot be read
        if tensor := self._constants.get(name) or self._shapes.activation(name):
            return tensor
        raise NotCoveredError(graphs.UNKNOWN_SHAPE)


_READERS: dict[str, Callable[[_OnnxReader, Any], Operation]] = {
    "QuantizeLinear": _OnnxReader.quantize,
    "DequantizeLinear": _OnnxReader.dequantize,
    "DynamicQuantizeLinear": _OnnxReader.dynamic_quantize,
    "QLinearConv": _OnnxReader.linear_product,
    "QLinearMatMul": _OnnxReader.linear_product,
    "QGemm": partial(_OnnxReader.linear_product, bias_at=6, y_scale_at=7),
    "ConvInteger": _OnnxReader.integer_product,
    "MatMulInteger": _OnnxReader.integer_product,
    "MatMulIntegerToFloat": partial(_OnnxReader.integer_product, zero_points=(4, 5)),
    "DynamicQuantizeMatMul": partial(_OnnxReader.integer_product, zero_points=(_NO_SUCH_INPUT, 3)),
    "MatMulNBits": _OnnxReader.matmul_nbits,
    **dict.fromkeys(_QDQ_PRODUCTS, _OnnxReader.qdq_product),
    "QLinearAdd": partial(_OnnxReader.linear_pair, layer=ADD),
    "QLinearMul": partial(_OnnxReader.linear_pair, layer=MUL),
    **dict.fromkeys(_QDQ_PAIRS, _OnnxReader.qdq_pair),
}


def _inner_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from (child for child in inner.node if child.op_type != "Constant")
            yield from _inner_nodes(inner)


def _model_node(node: Any, position: int, multiplications: int | None) -> graphs.ModelNode:
    name = node.name or next(iter(node.output), "") or f"#{position}"
    return graphs.ModelNode(str(name), str(node.op_type), multiplications)


def _declared_shape(declared: Any) -> DeclaredShape:
    dims = declared.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.dim_value > 0 else str(dim.dim_param) for dim in dims)
