"""What manifests of the integer layers may name, besides the layers' arguments."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from suite.reference.integer.functions import parameters_of, window_in
from suite.reference.integer.operands import FLOAT
from suite.reference.integer.stages import multipliers_of
from suite.reference.layer import DerivedNames
from suite.tensor.info import TensorInfo


def _rows_and_channels(values: Mapping[str, Any]) -> tuple[object, ...]:
    shape = values["sums"].shape
    return math.prod(shape[:-1]), shape[-1]


def _convolution_sizes(values: Mapping[str, Any]) -> tuple[object, ...]:
    x, weights, y = (values[name].shape for name in ("x", "weights", "y"))
    window = window_in(values)
    steps = window.stride, window.padding, window.dilation
    return math.prod(weights[1:]), *x, *y[1:3], *weights[1:3], *map(list, steps)


def _output_stage(values: Mapping[str, Any]) -> tuple[object, ...]:
    """The values of OF_STAGE's names. With a scale for each channel, the last three are lists."""
    tensors = (values[name] for name in ("sums", "x", "weights") if name in values)
    given = parameters_of(values, *(TensorInfo(tensor.shape, tensor.dtype) for tensor in tensors))
    per_channel = isinstance(values["weight_scale"], list)
    if given.output_stage is None:
        return per_channel, *given.clamp, 0, 0, 0.0
    fixed, real = multipliers_of(given), multipliers_of(given, np.float32).real
    if given.output_stage == FLOAT:
        arrays = real, np.zeros_like(fixed.shift), real
    else:
        arrays = fixed.multiplier, fixed.shift, real
    lists = [array.tolist() for array in arrays]
    if per_channel:
        return True, *given.clamp, *lists
    # All channels are equal, so `max` just picks one; there may be none.
    return False, *given.clamp, *(max(equal, default=0) for equal in lists)


OF_RESCALE = DerivedNames("m n", _rows_and_channels)
OF_CONVOLUTION = DerivedNames(
    "k batch height width channels out_height out_width kernel_height kernel_width "
    "stride padding dilation",
    _convolution_sizes,
)
OF_STAGE = DerivedNames(
    "per_channel lowest highest multiplier shift float_multiplier", _output_stage
)
