"""The attributes and inputs of ONNX operators that the reader understands."""

from collections.abc import Collection
from typing import Any, NamedTuple

import onnx

from suite.datasets.nodes.graphs import NO_LAYER, NotCoveredError
from suite.datasets.nodes.onnx_shapes import attributes_of, is_known_domain


class _Understood(NamedTuple):
    most_inputs: int
    attributes: dict[str, Collection[object] | None]  # with their values, or None for any


_LAYOUT = dict.fromkeys(("axis", "block_size", "output_dtype"))
_WINDOW = {
    **dict.fromkeys(("dilations", "group", "kernel_shape", "pads", "strides")),
    "auto_pad": (b"", b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"),
}
_FLOAT32 = onnx.TensorProto.FLOAT
_BLOCKS = dict.fromkeys(("K", "N", "bits", "block_size"))
_GEMM = {"alpha": (1,), "transA": (0,), "transB": (0, 1)}
_OPERATORS = {
    "QuantizeLinear": _Understood(3, {**_LAYOUT, "saturate": (1,), "precision": (0, _FLOAT32)}),
    "DequantizeLinear": _Understood(3, {**_LAYOUT}),
    "DynamicQuantizeLinear": _Understood(1, {}),
    "QLinearConv": _Understood(9, {**_WINDOW, "channels_last": (0,)}),
    "ConvInteger": _Understood(4, {**_WINDOW}),
    "Conv": _Understood(3, {**_WINDOW}),
    "QLinearMatMul": _Understood(8, {}),
    "MatMulInteger": _Understood(4, {}),
    "MatMulIntegerToFloat": _Understood(7, {}),
    "DynamicQuantizeMatMul": _Understood(5, {}),
    "MatMul": _Understood(2, {}),
    "QGemm": _Understood(9, {**_GEMM}),
    "Gemm": _Understood(3, {**_GEMM, "beta": (1,)}),
    "MatMulNBits": _Understood(6, _BLOCKS | {"accuracy_level": range(5), "weight_prepacked": (0,)}),
    "Relu": _Understood(1, {}),
    "Clip": _Understood(3, dict.fromkeys(("min", "max"))),
}


def why_not_understood(node: Any) -> str:
    """Why the node's operator, an attribute or an input is unknown. Empty if none is."""
    understood = _OPERATORS.get(node.op_type)
    if not understood or not is_known_domain(node):
        return NO_LAYER
    for name, value in attributes_of(node).items():
        if name not in understood.attributes:
            return f"its attribute {name} is not understood"
        if (values := understood.attributes[name]) is not None and value not in values:
            shown = value.decode(errors="replace") if isinstance(value, bytes) else value
            return f"no layer takes its {name} of {shown!s:.40}"
    if any(node.input[understood.most_inputs :]):
        return f"it has over {understood.most_inputs} inputs, and the rest is not understood"
    return ""


def require_understood(node: Any) -> None:
    if reason := why_not_understood(node):
        raise NotCoveredError(reason)
