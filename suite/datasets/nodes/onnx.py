"""The nodes of an .onnx file: in operator form, in QDQ form, or dynamically quantized."""

import math
from collections import defaultdict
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
from suite.datasets.nodes import onnx_products, onnx_weights, operations
from suite.datasets.nodes.dimensions import Dimensions, Signature
from suite.datasets.nodes.onnx_multiplications import has_no_product, is_counted, multiplications_of
from suite.datasets.nodes.onnx_options import require_understood, why_not_understood
from suite.datasets.nodes.onnx_shapes import Shapes, attributes_of, input_of
from suite.datasets.nodes.operations import (
    MAX_NODES,
    Codes,
    Graph,
    Node,
    NotCoveredError,
    Operation,
    Stage,
    Tensor,
    constant,
)
from suite.datasets.nodes.real_run import RealRun, real_run
from suite.reference.integer.operands import FLOAT
from suite.tensor.types import FLOAT32, INT32, READABLE_CODES, UINT8, code_range

_MAX_FILE_BYTES = 2 << 30  # Protocol Buffers' own limit
_FUSED = "it is part of the Conv, Gemm or MatMul beside it"
_ONE = constant(np.ones((), FLOAT32))
_QDQ_PRODUCTS = "Conv", "Gemm", "MatMul"
_OPSET_OF_PRECISION = 23  # from it on, QuantizeLinear divides in its scale's type


def graph_of(path: Path, dimensions: Dimensions) -> Graph:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError("it is past the 2 GiB that an .onnx file can hold")
    try:
        model = onnx.load_model(path, "protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError("it is truncated, or no ONNX model") from None
    # A file that is cut off between two fields still parses. The opsets come after the graph.
    if not (model.graph.node and model.opset_import):
        raise ValueError("it is truncated, or no ONNX model")
    require_at_most(MAX_NODES, len(model.graph.node), "nodes")
    try:
        return _Reader(path, model).graph(dimensions)
    except (TypeError, IndexError, KeyError, AttributeError) as error:
        raise ValueError(f"it is damaged: a node is malformed ({error!r})") from None


class _Reader:
    def __init__(self, path: Path, model: Any) -> None:
        self._path, self._model, graph = path, model, model.graph
        self._nodes = [node for node in graph.node if node.op_type != "Constant"]
        self._stored = onnx_weights.Constants(path, graph)
        self._constants = self._stored.tensors
        self._producers = {name: node for node in self._nodes for name in node.output}
        self._consumers: dict[str, list[Any]] = defaultdict(list)
        for node in self._nodes:
            for name in node.input:
                self._consumers[name].append(node)
        self._results = {each.name for each in graph.output}

    def graph(self, dimensions: Dimensions) -> Graph:
        stored = {*self._constants, *self._stored.unread}
        inputs = [value for value in self._model.graph.input if value.name not in stored]
        sizes = dimensions.filled({value.name: _signature(value) for value in inputs})
        shapes = partial(Shapes, self._model, self._constants, sizes, dimensions.sizes)
        self._shapes, run = shapes({}), None
        if any(self._shapes.problems) or any(map(self._lacks_shapes, self._nodes)):
            run = real_run("onnx", self._path, sizes)
            self._shapes = shapes(run.tensors)
        nodes: list[Node] = []
        for node, problem in zip(self._nodes, self._shapes.problems, strict=True):
            name, count = _name_of(node, len(nodes)), self._multiplications(node)
            make = partial(self._of, node, problem, run if sizes else None)
            nodes.append(operations.node_of(name, str(node.op_type), make, count))
        fused = self._fused(nodes)
        for position, node in enumerate(self._nodes):
            if id(node) in fused:
                nodes[position] = nodes[position]._replace(operation=None, why_left_out=_FUSED)
        for inner in _inner_nodes(self._model.graph):
            name, count = _name_of(inner, len(nodes)), 0 if has_no_product(inner) else None
            nodes.append(Node(name, str(inner.op_type), None, operations.IN_SUBGRAPH, count))
        has_codes = any(
            tensor.dtype in READABLE_CODES and len(tensor.shape) > 1
            for tensor in self._constants.values()
        )
        return Graph(nodes, sizes, self._stored.files, has_codes, run.note if run else "")

    def _lacks_shapes(self, node: Any) -> bool:
        """Of those that its case or its multiplications need."""
        if is_counted(node):
            names = [*node.input, *node.output[:1]] if self._multiplications(node) is None else []
        else:
            names = node.input[:1] if node.op_type in _READERS else []
        return any(name and not self._shapes.activation(name) for name in names)

    def _multiplications(self, node: Any) -> int | None:
        return multiplications_of(node, lambda name: self._tensor(name).shape)

    def _of(self, node: Any, problem: str, run: RealRun | None) -> Operation:
        """A reader's own refusal is clearer than the inference's `problem`, so it goes first."""
        try:
            if node.op_type not in _READERS:
                raise NotCoveredError(operations.NO_LAYER)
            require_understood(node)
            return _READERS[node.op_type](self, node)
        except NotCoveredError:
            if not problem:
                raise
        # The inference alone may be wrong: it refuses some nodes that runtimes take.
        if run and run.has_started and node.op_type in run.failure:
            raise ValueError(f"its inputs do not fit, so check any --shape: {problem}")
        raise NotCoveredError(f"the onnx package finds that its inputs do not fit: {problem}")

    def quantize(self, node: Any) -> Operation:
        target = self._target_of(node)
        divides_in_float32 = attributes_of(node).get("precision") or target.scale.dtype == FLOAT32
        if self._shapes.opset >= _OPSET_OF_PRECISION and not divides_in_float32:
            raise NotCoveredError(f"it divides in {target.scale.dtype}, the type of its scale")
        return operations.quantize(self._input(node, 0), target)

    def dequantize(self, node: Any) -> Operation:
        return operations.dequantize(self._source_of(node), self._tensor(node.output[0]).dtype)

    def dynamic_quantize(self, node: Any) -> Operation:
        return operations.dynamic_quantize(self._input(node, 0))

    def linear_product(self, node: Any) -> Operation:
        """QLinearConv and QLinearMatMul."""
        x, weights = self._codes(node, 0, 1, 2), self._codes(node, 3, 4, 5)
        return self._product(node, x, weights, self._optional(node, 8), self._stage(node, 6))

    def linear_gemm(self, node: Any) -> Operation:
        x, weights = self._codes(node, 0, 1, 2), self._codes(node, 3, 4, 5)
        return self._product(node, x, weights, self._optional(node, 6), self._stage(node, 7))

    def integer_product(self, node: Any, zero_points: tuple[int, int] = (2, 3)) -> Operation:
        """Sums alone, since the scales of dynamic quantization come later."""
        x = self._input(node, 0)
        if node.op_type == "DynamicQuantizeMatMul":
            x = replace(x, dtype=UINT8)
        tensors = zip((x, self._input(node, 1)), zero_points, strict=True)
        x_codes, weights = (
            Codes(each, _ONE, self._zero_point(node, at, each)) for each, at in tensors
        )
        return self._product(node, x_codes, weights, None, None)

    def qdq_product(self, node: Any) -> Operation:
        """A float operator between DequantizeLinear and QuantizeLinear, as a runtime fuses them."""
        sources = [self._dequantizer(name) for name in node.input[:2]]
        if not all(sources):
            raise NotCoveredError(operations.ONLY_WEIGHTS if sources[1] else operations.ON_FLOATS)
        x, weights = map(self._source_of, sources)
        stage = None
        if tail := self._tail(node):
            stage = Stage(FLOAT, self._target_of(tail[-1]), self._bounds(tail[0]))
        return self._product(node, x, weights, self._qdq_bias(node, x, weights), stage)

    def blocked_product(self, node: Any) -> Operation:
        if any(node.input[3:5]):
            raise NotCoveredError(onnx_products.NOT_Q4_0)
        x, codes, scales = (self._input(node, at) for at in range(3))
        return onnx_products.blocked_product(attributes_of(node), x, codes, scales)

    def _product(
        self, node: Any, x: Codes, weights: Codes, bias: Tensor | None, stage: Stage | None
    ) -> Operation:
        read = onnx_products.convolution if "Conv" in node.op_type else onnx_products.matrix_product
        return read(attributes_of(node), x, weights, bias, stage)

    def _qdq_bias(self, node: Any, x: Codes, weights: Codes) -> Tensor | None:
        """In steps of the sums. A quantizer's bias has that scale already, and stays as it is."""
        if not input_of(node, 2):
            return None
        source = self._dequantizer(node.input[2])
        bias = self._source_of(source) if source else Codes(self._input(node, 2), _ONE)
        own, of_x, of_weights = (each.parameters()["scale"] for each in (bias, x, weights))
        values = bias.tensor.values("bias").astype(np.float64) - bias.parameters()["zero_point"]
        if len({values.size, np.size(own), np.size(of_x), np.size(of_weights)} - {1}) > 1:
            raise NotCoveredError("its bias and scales are not one for each output channel")
        with np.errstate(all="ignore"):
            ratio = np.float64(own) / (np.float32(of_x) * np.float32(of_weights))
            values = values * np.where(np.isclose(ratio, 1, rtol=1e-5), 1, ratio)
            return constant(np.clip(np.rint(values), *code_range(INT32)).astype(INT32))

    def _tail(self, node: Any) -> list[Any]:
        """The QuantizeLinear that alone takes a node's output, after any Relu or Clip."""
        tail = []
        for allowed in (("Relu", "Clip", "QuantizeLinear"), ("QuantizeLinear",)):
            users = self._consumers[node.output[0]]
            if len(users) != 1 or node.output[0] in self._results:
                break
            if (node := users[0]).op_type not in allowed or why_not_understood(node):
                break
            tail.append(node)
            if node.op_type == "QuantizeLinear":
                return tail
        return []

    def _bounds(self, node: Any) -> tuple[float, float]:
        if node.op_type != "Clip":
            return 0 if node.op_type == "Relu" else -math.inf, math.inf
        given = {"min": -math.inf, "max": math.inf} | attributes_of(node)
        for at, name in enumerate(("min", "max"), 1):
            if bound := self._optional(node, at):
                given[name] = bound.values("clamp").item()
        return given["min"], given["max"]

    def _fused(self, nodes: list[Node]) -> set[int]:
        """The ids of the nodes whose whole work a product's case does."""
        products = [
            node
            for node, found in zip(self._nodes, nodes, strict=True)
            if found.operation and node.op_type in _QDQ_PRODUCTS
        ]
        fused = {id(each) for node in products for each in self._tail(node)}
        covered = fused | set(map(id, products))
        for node in reversed(self._nodes):
            is_source = node.op_type == "DequantizeLinear" or self._quantizes_a_constant(node)
            if is_source and node.output[0] not in self._results:
                users = self._consumers[node.output[0]]
                if users and all(id(user) in covered for user in users):
                    fused.add(id(node))
                    covered.add(id(node))
        return fused

    def _dequantizer(self, name: str) -> Any:
        node = self._producers.get(name)
        return node if node and node.op_type == "DequantizeLinear" else None

    def _source_of(self, node: Any) -> Codes:
        """What a DequantizeLinear reads. Training leaves weights as floats, before their own Q."""
        if reason := why_not_understood(node):
            raise NotCoveredError(f"of the DequantizeLinear before it, {reason}")
        tensor, producer = self._input(node, 0), self._producers.get(node.input[0])
        if producer and self._quantizes_a_constant(producer):
            require_understood(producer)
            floats, call = self._input(producer, 0), self.quantize(producer).parameters
            tensor = replace(tensor, read=lambda: reference.quantize(floats.values("x"), **call()))
        return self._laid_out(node, tensor)

    def _target_of(self, node: Any) -> Codes:
        """What a QuantizeLinear writes, without its shape."""
        zero_point, number = self._optional(node, 2), attributes_of(node).get("output_dtype")
        dtype = (
            zero_point.dtype if zero_point else onnx_weights.dtype_of(number) if number else UINT8
        )
        return self._laid_out(node, Tensor((), dtype))

    def _laid_out(self, node: Any, tensor: Tensor) -> Codes:
        given = attributes_of(node)
        layout = given.get("axis", 1), given.get("block_size") or None
        return Codes(tensor, self._input(node, 1), self._optional(node, 2), *layout)

    def _quantizes_a_constant(self, node: Any) -> bool:
        return node.op_type == "QuantizeLinear" and input_of(node, 0) in self._constants

    def _codes(self, node: Any, codes: int, scale: int, zero_point: int) -> Codes:
        tensor = self._input(node, codes)
        return Codes(tensor, self._input(node, scale), self._optional(node, zero_point))

    def _stage(self, node: Any, scale: int) -> Stage | None:
        if not input_of(node, scale):
            return None
        zero_point = self._input(node, scale + 1)
        return Stage(FLOAT, Codes(zero_point, self._input(node, scale), zero_point))

    def _zero_point(self, node: Any, position: int, codes: Tensor) -> Tensor | None:
        """One that is found while the model runs gets a usual value: a little below the middle."""
        name = input_of(node, position)
        if name in self._constants or not (name or position < 0):
            return self._constants.get(name)
        if codes.dtype.kind not in "iu":
            raise NotCoveredError(operations.ON_FLOATS)
        if (found := self._shapes.activation(name)) and math.prod(found.shape) > 1:
            raise NotCoveredError("it finds a zero point for each row or column as it runs")
        return constant(np.array(code_range(codes.dtype)[0] + 101))

    def _optional(self, node: Any, position: int) -> Tensor | None:
        return self._input(node, position) if input_of(node, position) else None

    def _input(self, node: Any, position: int) -> Tensor:
        if not (name := input_of(node, position)):
            raise ValueError(f"it lacks input {position + 1}")
        return self._tensor(name)

    def _tensor(self, name: str) -> Tensor:
        if name in self._stored.unread:
            raise NotCoveredError(self._stored.unread[name])
        if found := self._constants.get(name) or self._shapes.activation(name):
            return found
        raise NotCoveredError(operations.UNKNOWN_SHAPE)


_READERS: dict[str, Callable[[_Reader, Any], Operation]] = {
    "QuantizeLinear": _Reader.quantize,
    "DequantizeLinear": _Reader.dequantize,
    "DynamicQuantizeLinear": _Reader.dynamic_quantize,
    "QLinearConv": _Reader.linear_product,
    "QLinearMatMul": _Reader.linear_product,
    "QGemm": _Reader.linear_gemm,
    "ConvInteger": _Reader.integer_product,
    "MatMulInteger": _Reader.integer_product,
    "MatMulIntegerToFloat": partial(_Reader.integer_product, zero_points=(4, 5)),
    "DynamicQuantizeMatMul": partial(_Reader.integer_product, zero_points=(-1, 3)),
    "MatMulNBits": _Reader.blocked_product,
    **dict.fromkeys(_QDQ_PRODUCTS, _Reader.qdq_product),
}


def _inner_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            yield from (each for each in inner.node if each.op_type != "Constant")
            yield from _inner_nodes(inner)


def _name_of(node: Any, position: int) -> str:
    return str(node.name or next(iter(node.output), "") or f"#{position}")


def _signature(declared: Any) -> Signature:
    dimensions = declared.type.tensor_type.shape.dim
    return tuple(
        each.dim_value if each.dim_value > 0 else str(each.dim_param) for each in dimensions
    )
