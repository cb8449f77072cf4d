"""The multiply-adds of a .tflite node. Taps on the padding count too."""

import math
from collections.abc import Sequence

from suite.tensor.types import Shape

_LSTM_MATRICES = (*range(1, 9), 16)
# The inputs that hold a recurrent operator's matrices. Each step multiplies by each of them once.
_MATRICES = {
    "LSTM": _LSTM_MATRICES,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM_MATRICES,
    "BIDIRECTIONAL_SEQUENCE_LSTM": (*_LSTM_MATRICES, *range(18, 26), 33, *range(40, 48)),
    "RNN": (1, 2),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (1, 2),
    "BIDIRECTIONAL_SEQUENCE_RNN": (1, 2, 5, 6, 10, 11),
    "SVDF": (1, 2),
}
_BASIC_LSTM_INPUTS = 5
PRODUCTS = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"),
    *("FULLY_CONNECTED", "BATCH_MATMUL", *_MATRICES),
}
# These operators may hold products, whose sizes do not follow from the shapes of their inputs.
OPAQUE = {"CUSTOM", "DELEGATE"}
OPAQUE |= {"STABLEHLO_CONVOLUTION", "STABLEHLO_DOT_GENERAL", "STABLEHLO_CUSTOM_CALL"}


def multiplications_of(kind: str, inputs: Sequence[Shape | None], output: Shape) -> int | None:
    """The multiply-adds of one of PRODUCTS. An omitted input's shape is None."""
    sizes = {at: math.prod(shape) for at, shape in enumerate(inputs) if shape is not None}
    outputs = math.prod(output)
    match kind, inputs:  # `tuple()` matches any input that is not omitted
        case "CONV_2D", [_x, (_out_channels, *window), *_]:  # input 1 is the weights
            return outputs * math.prod(window)
        case "DEPTHWISE_CONV_2D" | "CONV_3D", [_x, (*window, _out_channels), *_]:
            return outputs * math.prod(window)
        case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE", [_, (*window, _in_channels), tuple(), *_]:
            return sizes[2] * math.prod(window)  # input 2 is the data
        case "FULLY_CONNECTED", [tuple(), (units, _), *_]:
            return sizes[0] * units
        case "BATCH_MATMUL", [(*_, rows, columns), _] if len(output) > 1 and output[-2]:
            # Whether or not it is transposed, the input has the output's rows and the depth.
            return outputs * (rows * columns // output[-2])
        case _, [(*steps, _features), *_] if kind in _MATRICES:
            is_basic = kind == "LSTM" and len(inputs) == _BASIC_LSTM_INPUTS
            matrices = (2,) if is_basic else _MATRICES[kind]  # a basic LSTM joins all in input 2
            return math.prod(steps) * sum(sizes.get(position, 0) for position in matrices)
    return None
