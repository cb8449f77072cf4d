"""The integer fully connected and convolution layers, and their output stage."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from suite.reference.integer import allowance, functions, variants, wrong_sums
from suite.reference.integer.operands import FLOAT, OUTPUT_STAGES
from suite.reference.integer.stages import multipliers_of
from suite.reference.layer import Blocks, Call, DerivedNames, Layer, Role, product_layer
from suite.tensor.info import TensorInfo


def _convolution_operations(call: Call) -> int:
    """Taps that meet the padding count too, as is usual."""
    pixels = math.prod(functions.operands_in(call.inputs, call.parameters).shape[:-1])
    return 2 * pixels * call.inputs["weights"].size


def _rows_and_channels(values: Mapping[str, Any]) -> tuple[object, ...]:
    shape = values["sums"].shape
    return math.prod(shape[:-1]), shape[-1]


def _convolution_sizes(values: Mapping[str, Any]) -> tuple[object, ...]:
    x, weights, y = (values[name].shape for name in ("x", "weights", "y"))
    window = functions.window_in(values)
    steps = window.stride, window.padding, window.dilation
    return math.prod(weights[1:]), *x, *y[1:3], *weights[1:3], *map(list, steps)


def _output_stage(values: Mapping[str, Any]) -> tuple[object, ...]:
    """The values of _STAGE_NAMES. With a scale for each channel, the last three are lists."""
    tensors = (values[name] for name in ("sums", "x", "weights") if name in values)
    infos = (TensorInfo(tensor.shape, tensor.dtype) for tensor in tensors)
    given = functions.parameters_of(values, *infos)
    per_channel = isinstance(values["weight_scale"], list)
    if given.output_stage is None:
        return per_channel, *given.clamp, 0, 0, 0.0
    fixed, real = multipliers_of(given), multipliers_of(given, np.float32).real
    if given.output_stage == FLOAT:
        arrays = real, np.zeros_like(fixed.shift), real
    else:
        arrays = fixed.multiplier, fixed.shift, real
    lists = [array.tolist() for array in arrays]
    if not per_channel:  # all channels are equal, so `max` just picks one; there may be none
        lists = [max(equal, default=0) for equal in lists]
    return per_channel, *given.clamp, *lists


# What manifests may name, besides the layers' arguments.
_RESCALE_NAMES = DerivedNames("m n", _rows_and_channels)
_CONVOLUTION_NAMES = DerivedNames(
    "k batch height width channels out_height out_width kernel_height kernel_width "
    "stride padding dilation",
    _convolution_sizes,
)
_STAGE_NAMES = DerivedNames(
    "per_channel lowest highest multiplier shift float_multiplier", _output_stage
)

# The fields of `Layer` that all three have in common.
_STAGE_FIELDS: dict[str, Any] = {
    "choices": {"output_stage": OUTPUT_STAGES},
    "declarable_arithmetics": allowance.ARITHMETICS,
    "legal_twins": allowance.in_other_stages,
}
_product = partial(
    product_layer,
    weights="weights",
    allowance=allowance.outputs,
    explain=allowance.explanation,
    blocks=Blocks(wrong_sums.with_lost_blocks, wrong_sums.idle_blocks),
    **_STAGE_FIELDS,
)
LAYERS = (
    _product(
        function=functions.quantized_fully_connected,
        variants=variants.FULLY_CONNECTED,
        derived_names=[_STAGE_NAMES],
    ),
    _product(
        function=functions.quantized_conv2d,
        variants=variants.CONVOLUTION,
        derived_names=[_CONVOLUTION_NAMES, _STAGE_NAMES],
        operations=_convolution_operations,
        groups=lambda call: len(call.inputs["x"]),
        output_axes=("row", "column", "channel"),
    ),
    Layer(
        functions.rescale,
        {"sums": Role.ACTIVATION},
        ("y",),
        {"y": allowance.outputs},
        variants=variants.RESCALE,
        derived_names=[_RESCALE_NAMES, _STAGE_NAMES],
        # It has no blocks to lose, but the harness still checks that an output of zeros would fail.
        blocks=Blocks(lambda outcome, index: np.empty((0, index.size)), lambda call: np.empty(0)),
        output_axes=("row", "channel"),
        **_STAGE_FIELDS,
    ),
)
