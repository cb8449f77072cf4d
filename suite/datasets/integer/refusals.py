"""Configurations that the integer operators must refuse.

`refusal` takes a name, a word that the reason for refusing must hold, and the operands.
"""

from collections.abc import Iterator

from suite.datasets.family import Refusal, refusal_maker
from suite.datasets.integer.staged import CONVOLUTION, FULLY_CONNECTED, RESCALE
from suite.reference.integer.operands import MAX_TERMS
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, INT8, INT16, INT32, UINT8


def _codes(*shape: int) -> TensorInfo:
    return TensorInfo(shape, INT8, 0.5)


def refusals() -> Iterator[Refusal]:
    refusal = refusal_maker(FULLY_CONNECTED, "QuantizedFullyConnected")
    x, weights, y = _codes(2, 3), _codes(4, 3), _codes(2, 4)
    deep = _codes(1, MAX_TERMS + 1)
    yield refusal("scalar", "last axis", _codes(), weights, y)
    yield refusal("floats", "float32", TensorInfo((2, 3), FLOAT32), weights, y)
    yield refusal("wide_weights", "int16", x, TensorInfo((4, 3), INT16, 1), y)
    yield refusal("transposed_weights", "[N, K]", x, _codes(3, 4), y)
    yield refusal("terms_past_the_limit", "32,768", deep, deep, _codes(1, 1))
    yield refusal("no_scale", "src_scale", TensorInfo((2, 3), INT8), weights, y)
    yield refusal("zero_point_outside", "zero_point", TensorInfo((2, 3), INT8, 1, 128), weights, y)
    yield refusal("too_few_scales", "scale", x, TensorInfo((4, 3), INT8, [1, 2, 3], axis=0), y)
    yield refusal("multiplier_past_the_limit", "256", x, TensorInfo((4, 3), INT8, 256), y)
    yield refusal("other_output", "(2, 4)", x, weights, x)
    yield refusal("other_output_type", "uint8", x, weights, TensorInfo((2, 4), UINT8, 1))
    yield refusal("short_bias", "bias", x, weights, y, bias=[1, 2])
    yield refusal("float_bias", "int32", x, weights, y, bias=[0.5] * 4)
    yield refusal("reversed_clamp", "clamp", x, weights, y, clamp=(5, -5))
    yield refusal("unknown_stage", "output_stage", x, weights, y, output_stage="nearest")

    refusal = refusal_maker(CONVOLUTION, "QuantizedConv2d")
    x, weights, y = _codes(1, 5, 5, 6), _codes(4, 3, 3, 6), _codes(1, 3, 3, 4)
    deep = _codes(1, 4, 4, MAX_TERMS // 16 + 1)
    yield refusal("three_axes", "NHWC", _codes(5, 5, 6), weights, y)
    yield refusal("other_channels", "C / groups", x, _codes(4, 6, 3, 3), y)
    yield refusal("groups_not_dividing", "divide", x, _codes(4, 3, 3, 2), y, groups=3)
    yield refusal("window_past_the_input", "larger", x, weights, y, dilation=(3, 1))
    yield refusal("terms_past_the_limit", "32,768", deep, deep, _codes(1, 1, 1, 1))
    yield refusal("zero_stride", "stride", x, weights, y, stride=(1, 0))
    yield refusal("negative_padding", "padding", x, weights, y, padding=(0, -1, 0, 0))
    yield refusal("two_paddings", "padding", x, weights, y, padding=(1, 1))
    yield refusal("other_output", "(1, 2, 2, 4)", x, weights, y, stride=(2, 2))

    refusal = refusal_maker(RESCALE, "Rescale")
    sums, y = TensorInfo((2, 3), INT32, 0.5), _codes(2, 3)
    yield refusal("bytes", "int32", y, y, weight_scale=1)
    yield refusal("wide_output", "int16", sums, TensorInfo((2, 3), INT16, 1), weight_scale=1)
    yield refusal("too_few_scales", "weight_scale", sums, y, weight_scale=[1, 2])
    yield refusal("multiplier_past_the_limit", "256", sums, y, weight_scale=256)
    yield refusal("clamp_outside", "clamp", sums, y, weight_scale=1, clamp=(0, 255))
    yield refusal("no_stage", "output_stage", sums, y, weight_scale=1, output_stage=None)
