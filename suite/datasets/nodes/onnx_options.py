"""Reads an ONNX node's inputs and attributes, and says whether the reader understands them."""

from collections.abc import Collection, Mapping
from typing import Any

from onnx import TensorProto
from onnx.helper import get_attribute_value

from suite.datasets.nodes.graphs import NO_LAYER

# Each table maps attributes to their understood values. None, as from `fromkeys`, allows any.
_LAYOUT = dict.fromkeys(("axis", "block_size", "output_dtype"))
_WINDOW = {
    **dict.fromkeys(("dilations", "group", "kernel_shape", "pads", "strides")),
    "auto_pad": (b"", b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"),
}
_BLOCKS = dict.fromkeys(("K", "N", "bits", "block_size"))
_GEMM = {"alpha": (1,), "transA": (0,), "transB": (0, 1)}
# By operator: the most inputs that it may have, and its attributes. A precision of 0 is unset.
_OPERATORS: dict[str, tuple[int, Mapping[str, Collection[object] | None]]] = {
    "QuantizeLinear": (3, {**_LAYOUT, "saturate": (1,), "precision": (0, TensorProto.FLOAT)}),
    "DequantizeLinear": (3, _LAYOUT),
    "DynamicQuantizeLinear": (1, {}),
    "QLinearConv": (9, {**_WINDOW, "channels_last": (0,)}),
    "ConvInteger": (4, _WINDOW),
    "Conv": (3, _WINDOW),
    "QLinearMatMul": (8, {}),
    "MatMulInteger": (4, {}),
    "MatMulIntegerToFloat": (7, {}),
    "DynamicQuantizeMatMul": (5, {}),
    "MatMul": (2, {}),
    "QGemm": (9, _GEMM),
    "Gemm": (3, {**_GEMM, "beta": (1,)}),
    "MatMulNBits": (6, _BLOCKS | {"accuracy_level": range(5), "weight_prepacked": (0,)}),
    **dict.fromkeys(("Add", "Mul"), (2, {})),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), (8, {})),
    "Relu": (1, {}),
    "Clip": (3, dict.fromkeys(("min", "max"))),
}


def why_not_understood(node: Any) -> str:
    """Why the node's operator, an attribute or an input is unknown. Empty if none is."""
    if node.op_type not in _OPERATORS or not is_known_domain(node):
        return NO_LAYER
    most_inputs, understood = _OPERATORS[node.op_type]
    for name, value in attributes_of(node).items():
        if name not in understood:
            return f"its attribute {name} is not understood"
        if (values := understood[name]) is not None and value not in values:
            shown = value.decode(errors="replace") if isinstance(value, bytes) else value
            return f"no layer takes its {name} of {shown!s:.40}"
    if any(node.input[most_inputs:]):
        return f"it has over {most_inputs} inputs, and the rest is not understood"
    return ""


def is_standard(node: Any) -> bool:
    return node.domain in ("", "ai.onnx")


def is_known_domain(node: Any) -> bool:
    """Whether the operator is a standard one, or one of ONNX Runtime's own."""
    return is_standard(node) or node.domain == "com.microsoft"


def input_of(node: Any, position: int) -> str:
    """The name of a node's input, or "" if it is omitted."""
    return str(node.input[position]) if 0 <= position < len(node.input) else ""


def attributes_of(node: Any) -> dict[str, Any]:
    return {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
