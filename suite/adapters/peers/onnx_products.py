"""The products and the convolution as ONNX models. Weights are initializers, packed once."""

from typing import Any

import numpy as np

from suite.adapters.peers.offers import as_matrix, require_format, weight_parameters
from suite.adapters.peers.onnx_graphs import MICROSOFT, Builder, OnnxGraph
from suite.reference.gguf.operands import format_of
from suite.reference.gguf.reading import READERS
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import Parameters, Window
from suite.tensor.types import Array, code_range

# MatMulNBits computes in the least precision that its accuracy level names.
_ACCURACY_LEVELS = {"float32": 1, "float16": 1, "int8": 4}


def _dynamic_product(graph: OnnxGraph) -> None:
    weights, shape = graph.arrays["weights"], as_matrix(graph.arrays["x"].shape)
    scales, bias = weight_parameters(graph.problem)
    operands = [weights.T, scales, np.int8(0)]  # the weights' zero point is 0
    if bias is not None:
        operands.append(bias)
    y = graph.node("DynamicQuantizeMatMul", graph.floats("x", shape), *operands, domain=MICROSOFT)
    graph.output("y", y, (shape[0], len(weights)))


def _block_product(graph: OnnxGraph) -> None:
    """q4_0 is MatMulNBits' own format, but for the order of the codes within a block."""
    require_format("onnxruntime's MatMulNBits", graph.problem, "q4_0")
    data, q4_0 = graph.arrays["data"], format_of("q4_0")
    rows, depth = as_matrix(graph.arrays["x"].shape)
    fields = READERS[q4_0.name].fields(data.reshape(-1, q4_0.nbytes))
    codes = fields.codes.reshape(len(data), -1, q4_0.elements)
    y = graph.node(
        "MatMulNBits",
        graph.input("x", (rows, depth)),
        codes[..., ::2] | codes[..., 1::2] << 4,  # two neighbours in each byte
        fields.scales.reshape(len(data), -1),
        domain=MICROSOFT,
        K=depth,
        N=len(data),
        bits=4,
        block_size=q4_0.elements,
        accuracy_level=_ACCURACY_LEVELS[graph.problem.call.parameters.get("arithmetic", "float32")],
    )
    graph.output("y", y, (rows, len(data)))


def _integer_product(graph: OnnxGraph) -> None:
    """A fully connected layer or a convolution, then any bias or clamp that its operator lacks."""
    operands = operands_in(graph.arrays, graph.problem.call.parameters)
    given, window = operands.parameters, operands.window
    y = _convolution(graph, given, window) if window else _fully_connected(graph, given)
    if not given.output_stage and given.bias.any():
        y = graph.node("Add", y, given.bias)
    if given.clamp != code_range(given.dtype):
        y = graph.node("Clip", y, *(np.array(end, given.dtype) for end in given.clamp))
    graph.output("y", y, operands.shape if window else as_matrix(operands.shape))


def _fully_connected(graph: OnnxGraph, given: Parameters) -> str:
    x, weights = graph.input("x", as_matrix(graph.arrays["x"].shape)), graph.arrays["weights"].T
    if not given.output_stage:
        return graph.node("MatMulInteger", x, weights, *_zero_points(graph, given))
    *factors, scale, zero_point = _linear_operands(graph, x, weights, given)
    if given.bias.any():  # the standard operator has no bias
        return graph.node("QGemm", *factors, given.bias, scale, zero_point, domain=MICROSOFT)
    return graph.node("QLinearMatMul", *factors, scale, zero_point)


def _convolution(graph: OnnxGraph, given: Parameters, window: Window) -> str:
    x, weights = graph.input("x"), graph.arrays["weights"].transpose(0, 3, 1, 2)
    top, bottom, left, right = window.padding
    attributes: dict[str, Any] = {
        "strides": window.stride,
        "pads": (top, left, bottom, right),
        "dilations": window.dilation,
        "group": window.groups,
    }
    if given.output_stage:
        # The runtime's optimizer turns the standard operator into this channels-last one.
        operands = *_linear_operands(graph, x, weights, given), given.bias
        return graph.node("QLinearConv", *operands, domain=MICROSOFT, channels_last=1, **attributes)
    x = graph.node("Transpose", x, perm=(0, 3, 1, 2))
    y = graph.node("ConvInteger", x, weights, *_zero_points(graph, given), **attributes)
    return graph.node("Transpose", y, perm=(0, 2, 3, 1))


def _zero_points(graph: OnnxGraph, given: Parameters) -> tuple[Array, Array]:
    of_x = np.array(given.src_zero_point, graph.arrays["x"].dtype)
    return of_x, np.array(given.weight_zero_point, graph.arrays["weights"].dtype)


def _linear_operands(graph: OnnxGraph, x: str, weights: Array, given: Parameters) -> list[Any]:
    """x, the weights and the output, each with its scale and zero point."""
    of_x, of_weights = _zero_points(graph, given)
    scales = given.weight_scales
    if np.size(graph.problem.call.parameters["weight_scale"]) == 1:
        scales = scales[0]
    return [
        *(x, given.src_scale, of_x),
        *(weights, scales, np.broadcast_to(of_weights, scales.shape)),
        *(given.scale, np.array(given.zero_point, given.dtype)),
    ]


BUILDERS: dict[str, Builder] = {
    "hybrid_fully_connected": _dynamic_product,
    "matmul_gguf": _block_product,
    "quantized_fully_connected": _integer_product,
    "quantized_conv2d": _integer_product,
}
