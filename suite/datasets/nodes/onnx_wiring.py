"""Finds ONNX's QDQ form: a float product between DequantizeLinear and QuantizeLinear nodes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from suite.datasets.nodes.onnx_options import why_not_understood
from suite.datasets.nodes.onnx_shapes import input_of


class Wiring:
    """Which node writes each tensor of a graph, and which nodes read it."""

    def __init__(self, graph: Any, constants: Collection[str]) -> None:
        self.nodes = [node for node in graph.node if node.op_type != "Constant"]
        self._constants = constants
        self._results = {value.name for value in graph.output}
        self._producers = {name: node for node in self.nodes for name in node.output}
        self._consumers: dict[str, list[Any]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self._consumers[name].append(node)

    def dequantizer(self, name: str) -> Any:
        """The DequantizeLinear that writes this tensor, if one does."""
        node = self._producers.get(name)
        return node if node and node.op_type == "DequantizeLinear" else None

    def constant_quantizer(self, name: str) -> Any:
        """The QuantizeLinear that makes this tensor from a constant, if one does."""
        node = self._producers.get(name)
        is_quantizer = node and node.op_type == "QuantizeLinear"
        return node if is_quantizer and input_of(node, 0) in self._constants else None

    def tail(self, node: Any) -> list[Any]:
        """Any Relu or Clip, and then the QuantizeLinear, that alone read a node's output."""
        tail = []
        for allowed in (("Relu", "Clip", "QuantizeLinear"), ("QuantizeLinear",)):
            users = self._consumers[node.output[0]]
            if len(users) != 1 or node.output[0] in self._results:
                break
            (node,) = users
            if node.op_type not in allowed or why_not_understood(node):
                break
            tail.append(node)
            if node.op_type == "QuantizeLinear":
                return tail
        return []

    def fused_into(self, products: Sequence[Any]) -> set[int]:
        """The `id`s of the nodes whose whole work is done by the cases of these products."""
        fused = {id(follower) for node in products for follower in self.tail(node)}
        covered = fused | set(map(id, products))
        for node in reversed(self.nodes):
            output = next(iter(node.output), "")
            is_source = self.dequantizer(output) or self.constant_quantizer(output)
            if is_source and output not in self._results:
                users = self._consumers[output]
                if users and all(id(user) in covered for user in users):
                    fused.add(id(node))
                    covered.add(id(node))
        return fused
