"""The products and the convolution as ONNX models. Weights are initializers, packed once."""

from typing import Any

import numpy as np

from suite.adapters.peers.offers import (
    as_matrix,
    block_parameters,
    levels_of,
    require_format,
    weight_parameters,
)
from suite.adapters.peers.onnx_graphs import MICROSOFT, Builder, OnnxGraph
from suite.errors import UnsupportedError
from suite.reference.gguf.operands import format_of
from suite.reference.gguf.reading import READERS
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import Parameters, Window
from suite.tensor.packing import packed
from suite.tensor.types import Array, bit_width, code_range, dtype_of

# MatMulNBits' accuracy_level: 1 keeps x in float32, which float16 cases also get; 4 allows int8.
_ACCURACY_LEVELS = {"float32": 1, "float16": 1, "int8": 4}
_BLOCK_LEVELS = {"float32": 1, "float16": 2, "bfloat16": 3, "int8": 4, "int8_rows": 4}
_BLOCK_SIZES = (16, 32, 64, 128, 256)


def _dynamic_product(graph: OnnxGraph) -> None:
    weights, shape = graph.arrays["weights"], as_matrix(graph.arrays["x"].shape)
    scales, bias = weight_parameters(graph.problem)
    operands = [weights.T, scales, np.int8(0)]  # the weights' zero point is 0
    if bias is not None:
        operands.append(bias)
    y = graph.node("DynamicQuantizeMatMul", graph.floats("x", shape), *operands, domain=MICROSOFT)
    graph.output("y", y, (shape[0], len(weights)))


def _gguf_product(graph: OnnxGraph) -> None:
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


def _matmul_nbits(graph: OnnxGraph) -> None:
    """Signed codes become unsigned ones, and their zero points move with them."""
    given, params = graph.problem.call.parameters, block_parameters(graph.problem)
    x, codes, block_size = graph.arrays["x"], graph.arrays["codes"], int(given["block_size"])
    if given.get("offset") is not None or block_size not in _BLOCK_SIZES:
        raise UnsupportedError("MatMulNBits takes no offsets, and blocks of 16, 32, 64, 128 or 256")
    if params.scales.dtype.itemsize > x.dtype.itemsize:
        raise UnsupportedError("MatMulNBits takes its scales in the type of x")
    (rows, depth), (n, blocks), bits = (
        as_matrix(x.shape),
        params.scales.shape,
        bit_width(codes.dtype),
    )
    zero_points: Array | str = ""  # an omitted input
    if given.get("zero_point") is not None:
        levels = params.zero_points - code_range(codes.dtype)[0]
        are_codes = np.asarray(given["zero_point"]).dtype.kind != "f"
        zero_points = _packed_rows(levels, bits, 8 // bits) if are_codes else levels.astype(x.dtype)
    y = graph.node(
        "MatMulNBits",
        graph.input("x", (rows, depth)),
        _packed_rows(levels_of(codes), bits, block_size).reshape(n, blocks, -1),
        params.scales.astype(x.dtype),
        zero_points,
        "",  # no g_idx
        "" if given.get("bias") is None else params.bias.astype(x.dtype),
        domain=MICROSOFT,
        K=depth,
        N=n,
        bits=bits,
        block_size=block_size,
        accuracy_level=_BLOCK_LEVELS[params.arithmetic],
    )
    graph.output("y", y, (rows, n))


def _packed_rows(levels: Array, bits: int, multiple: int) -> Array:
    """The bytes of each row, once it is padded with zeros to a multiple of so many codes."""
    padded = np.pad(levels.astype(np.uint8), ((0, 0), (0, -levels.shape[1] % multiple)))
    return packed(padded.view(dtype_of(f"uint{bits}"))).reshape(len(levels), -1)


def _integer_product(graph: OnnxGraph) -> None:
    """A fully connected layer or a convolution, then any bias or clamp that its operator lacks."""
    operands = operands_in(graph.arrays, graph.problem.call.parameters)
    params, window = operands.parameters, operands.window
    y = _convolution(graph, params, window) if window else _fully_connected(graph, params)
    if not params.output_stage and params.bias.any():
        y = graph.node("Add", y, params.bias)
    if params.clamp != code_range(params.dtype):
        y = graph.node("Clip", y, *(np.array(end, params.dtype) for end in params.clamp))
    graph.output("y", y, operands.shape if window else as_matrix(operands.shape))


def _fully_connected(graph: OnnxGraph, params: Parameters) -> str:
    x, weights = graph.input("x", as_matrix(graph.arrays["x"].shape)), graph.arrays["weights"].T
    if not params.output_stage:
        return graph.node("MatMulInteger", x, weights, *_zero_points(graph, params))
    *factors, scale, zero_point = _qlinear_operands(graph, x, weights, params)
    if params.bias.any():  # the standard operator has no bias
        return graph.node("QGemm", *factors, params.bias, scale, zero_point, domain=MICROSOFT)
    return graph.node("QLinearMatMul", *factors, scale, zero_point)


def _convolution(graph: OnnxGraph, params: Parameters, window: Window) -> str:
    x, weights = graph.input("x"), graph.arrays["weights"].transpose(0, 3, 1, 2)
    top, bottom, left, right = window.padding
    attributes: dict[str, Any] = {
        "strides": window.stride,
        "pads": (top, left, bottom, right),
        "dilations": window.dilation,
        "group": window.groups,
    }
    if params.output_stage:
        # The runtime's optimizer turns the standard operator into this channels-last one.
        operands = *_qlinear_operands(graph, x, weights, params), params.bias
        return graph.node("QLinearConv", *operands, domain=MICROSOFT, channels_last=1, **attributes)
    x = graph.node("Transpose", x, perm=(0, 3, 1, 2))  # ConvInteger takes only NCHW
    y = graph.node("ConvInteger", x, weights, *_zero_points(graph, params), **attributes)
    return graph.node("Transpose", y, perm=(0, 2, 3, 1))


def _zero_points(graph: OnnxGraph, params: Parameters) -> tuple[Array, Array]:
    x_zero_point = np.array(params.src_zero_point, graph.arrays["x"].dtype)
    return x_zero_point, np.array(params.weight_zero_point, graph.arrays["weights"].dtype)


def _qlinear_operands(graph: OnnxGraph, x: str, weights: Array, params: Parameters) -> list[Any]:
    """The inputs of ONNX's QLinearMatMul and QLinearConv, in their order, without a bias."""
    x_zero_point, weight_zero_point = _zero_points(graph, params)
    scales = params.weight_scales
    if np.size(graph.problem.call.parameters["weight_scale"]) == 1:
        scales = scales[0]
    return [
        *(x, params.src_scale, x_zero_point),
        *(weights, scales, np.broadcast_to(weight_zero_point, scales.shape)),
        *(params.scale, np.array(params.zero_point, params.dtype)),  # of the output
    ]


BUILDERS: dict[str, Builder] = {
    "hybrid_fully_connected": _dynamic_product,
    "matmul_gguf": _gguf_product,
    "matmul_blocks": _matmul_nbits,
    "quantized_fully_connected": _integer_product,
    "quantized_conv2d": _integer_product,
}
