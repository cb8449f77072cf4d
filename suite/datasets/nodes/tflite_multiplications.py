"""The multiply-adds of a .tflite node. Taps on the padding count too."""

import math
from collections.abc import Sequence

from suite.tensor.types import Shape

_LSTM_MATRICES = (*range(1, 9), 16)
# The positions of the inputs that hold a recurrent operator's weight matrices.
_RECURRENT_MATRICES = {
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
    *("FULLY_CONNECTED", "BATCH_MATMUL", *_RECURRENT_MATRICES),
}
# These operators may hold products, whose sizes do not follow from the shapes of their inputs.
OPAQUE = {"CUSTOM", "DELEGATE"}
OPAQUE |= {"STABLEHLO_CONVOLUTION", "STABLEHLO_DOT_GENERAL", "STABLEHLO_CUSTOM_CALL"}


def multiplications_of(kind: str, inputs: Sequence[Shape | None], output: Shape) -> int | None:
    """The multiply-adds of one of PRODUCTS. An omitted input's shape is None."""
    sizes = {at: math.prod(shape) for at, shape in enumerate(inputs) if shape is not None}
    outputs = math.prod(output)
    # Input 1 is the weights. Their layouts name the Output and Input channels, and the kernel's
    # Depth, Height and Width. The pattern `tuple()` matches any input that is not omitted.
    match kind, inputs:
        case "CONV_2D", [_x, (_out_channels, *window), *_]:
            return outputs * math.prod(window)  # the layout is OHWI, so `window` is H, W and I
        case "DEPTHWISE_CONV_2D" | "CONV_3D", [_x, (*window, _out_channels), *_]:
            return outputs * math.prod(window)  # 1HWO or DHWIO: `window` is all axes but O
        case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE", [_, (*window, _in_channels), tuple(), *_]:
            return sizes[2] * math.prod(window)  # OHWI or DHWOI, without I. Input 2 is the data
        case "FULLY_CONNECTED", [tuple(), (units, _), *_]:
            return sizes[0] * units
        case "BATCH_MATMUL", [(*_, rows, columns), _] if len(output) > 1 and output[-2]:
            # Whether or not it is transposed, the input has the output's rows and the depth.
            return outputs * (rows * columns // output[-2])
        case _, [(*steps, _features), *_] if kind in _RECURRENT_MATRICES:  # a step uses each matrix
            is_basic = kind == "LSTM" and len(inputs) == _BASIC_LSTM_INPUTS
            matrices = (2,) if is_basic else _RECURRENT_MATRICES[kind]  # basic: all are in input 2
            return math.prod(steps) * sum(sizes.get(position, 0) for position in matrices)
    return None
