"""ONNX's products: the nodes that are fused into them, their attributes, and their layouts."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from suite.datasets.nodes import graphs, operations
from suite.datasets.nodes.graphs import Codes, NotCoveredError, Operation
from suite.datasets.nodes.onnx_options import attributes_of, input_of, why_not_understood
from suite.reference.integer.operands import window_of


class Wiring:
    """Finds the QDQ form: a float product between DequantizeLinear and QuantizeLinear nodes."""

    def __init__(self, graph: Any, constants: Collection[str]) -> None:
        self.nodes = [node for node in graph.node if node.op_type != "Constant"]
        self._returned = {value.name for value in graph.output}  # the whole graph's outputs
        self._consumers: dict[str, list[Any]] = defaultdict(list)
        # By output name: each DequantizeLinear, and each QuantizeLinear that reads a constant.
        self.dequantizers: dict[str, Any] = {}
        self.constant_quantizers: dict[str, Any] = {}
        for node in self.nodes:
            for name in node.input:
                self._consumers[name].append(node)
            if node.op_type == "DequantizeLinear":
                self.dequantizers |= dict.fromkeys(node.output, node)
            elif node.op_type == "QuantizeLinear" and input_of(node, 0) in constants:
                self.constant_quantizers |= dict.fromkeys(node.output, node)

    def epilogue(self, node: Any) -> list[Any]:
        """The nodes to fuse behind a product: perhaps a Relu or Clip, then a QuantizeLinear."""
        epilogue = [self._sole_reader(node)]  # an item is None where there is no sole reader
        if epilogue[0] and epilogue[0].op_type in ("Relu", "Clip"):
            epilogue.append(self._sole_reader(epilogue[0]))
        return epilogue if epilogue[-1] and epilogue[-1].op_type == "QuantizeLinear" else []

    def fused_into(self, products: Sequence[Any], with_epilogue: Sequence[Any]) -> set[int]:
        """The `id`s of the nodes whose whole work is done by the cases of these products."""
        fused = set(map(id, products))
        fused |= {id(node) for product in with_epilogue for node in self.epilogue(product)}
        for node in reversed(self.nodes):  # so that a node's consumers are decided before it
            output = next(iter(node.output), "")
            if output in self.dequantizers or output in self.constant_quantizers:
                # Fuse the node if its output has readers, all of them fused, and is not returned.
                readers = self._consumers[output]
                if readers and output not in self._returned and fused.issuperset(map(id, readers)):
                    fused.add(id(node))
        return fused - set(map(id, products))

    def _sole_reader(self, node: Any) -> Any:
        """The only reader of a node's output, if there is just one and it is understood."""
        readers = self._consumers[node.output[0]]
        is_only = len(readers) == 1 and node.output[0] not in self._returned
        return readers[0] if is_only and not why_not_understood(readers[0]) else None


def operation_of(node: Any, product: graphs.QuantizedProduct) -> Operation:
    read = _convolution if "Conv" in node.op_type else _matrix_product
    return read(attributes_of(node), product)


def _convolution(attributes: dict[str, Any], product: graphs.QuantizedProduct) -> Operation:
    """Reorders NCHW to NHWC. A one-dimensional convolution gets an image of one row."""
    x, weights = product.x, product.weights
    axes = len(x.tensor.shape) - 2
    if axes not in (1, 2):
        raise NotCoveredError("its input is neither NCHW nor NCW")
    if tuple(attributes.get("kernel_shape", weights.tensor.shape[2:])) != weights.tensor.shape[2:]:
        raise NotCoveredError("its kernel_shape is not that of its weights")
    if attributes.get("auto_pad") == b"VALID" and any(attributes.get("pads", ())):
        raise NotCoveredError("it has pads, although its auto_pad is VALID")
    strides = list(attributes.get("strides", [1] * axes))
    dilations = list(attributes.get("dilations", [1] * axes))
    pads = attributes.get("pads", [0] * 2 * axes)  # the start of each axis, then the end of each
    if axes == 1:
        x, weights = _with_one_row(x), _with_one_row(weights)
        strides, dilations, padding = [1, *strides], [1, *dilations], [0, 0, *pads]
    else:
        padding = [*pads[0::2], *pads[1::2]]  # top and bottom, then left and right
    x, weights = x.transposed(0, 2, 3, 1), weights.transposed(0, 2, 3, 1)
    window = window_of(strides, padding, dilations, attributes.get("group", 1))
    if (mode := attributes.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        shapes = x.tensor.shape, weights.tensor.shape
        window = operations.same_padding(*shapes, window, extra_at_start=mode == b"SAME_LOWER")
    return operations.convolution(product._replace(x=x, weights=weights), window)


def _with_one_row(codes: Codes) -> Codes:
    shape = codes.tensor.shape
    axis = None if codes.axis is None else codes.axis % len(shape)
    return replace(codes, tensor=codes.tensor.reshaped((*shape[:2], 1, *shape[2:])), axis=axis)


def _matrix_product(attributes: dict[str, Any], product: graphs.QuantizedProduct) -> Operation:
    return operations.fully_connected(
        product._replace(weights=as_rows(attributes, product.weights))
    )


def as_rows(attributes: dict[str, Any], weights: Codes) -> Codes:
    """A Gemm's or a MatMul's weights as [N, K]."""
    shape = weights.tensor.shape
    if len(shape) < 2 or math.prod(shape[:-2]) > 1:
        raise NotCoveredError("its second input is not one matrix")
    # The batch axes are dropped, so the scales' axis must count from the end.
    axis_from_end = None if weights.axis is None else weights.axis % len(shape) - len(shape)
    weights = replace(weights, tensor=weights.tensor.reshaped(shape[-2:]), axis=axis_from_end)
    order = (0, 1) if attributes.get("transB") else (1, 0)
    return weights.transposed(*order)
