"""The integer layers, and the `DerivedNames` that a manifest's expressions may use for them."""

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
    *batch, channels = values["sums"].shape
    return math.prod(batch), channels


def _convolution_sizes(values: Mapping[str, Any]) -> tuple[object, ...]:
    """Returns the values of `_CONVOLUTION_NAMES`, in that order."""
    _, kernel_height, kernel_width, group_channels = values["weights"].shape
    _, out_height, out_width, _ = values["y"].shape
    k = kernel_height * kernel_width * group_channels
    sizes = k, *values["x"].shape, out_height, out_width, kernel_height, kernel_width
    window = functions.window_in(values)
    return *sizes, list(window.stride), list(window.padding), list(window.dilation)


def _output_stage(values: Mapping[str, Any]) -> tuple[object, ...]:
    """Returns per_channel, lowest, highest (the clamp), multiplier, shift and float_multiplier."""
    tensors = (values[name] for name in ("sums", "x", "weights") if name in values)
    infos = (TensorInfo(tensor.shape, tensor.dtype) for tensor in tensors)
    parameters = functions.parameters_of(values, *infos)
    per_channel = isinstance(values["weight_scale"], list)
    if parameters.output_stage is None:
        return per_channel, *parameters.clamp, 0, 0, 0.0  # there is no multiplier or shift
    fixed_point = multipliers_of(parameters)
    multipliers, shifts = fixed_point.multiplier.tolist(), fixed_point.shift.tolist()
    floats = multipliers_of(parameters, np.float32).real.tolist()  # the multipliers as floats
    if parameters.output_stage == FLOAT:  # its multiplier is the float itself, with no shift
        multipliers, shifts = floats, [0] * len(floats)
    if per_channel:
        return True, *parameters.clamp, multipliers, shifts, floats
    first_channel = (multipliers[0], shifts[0], floats[0]) if floats else (0, 0, 0)  # no channels
    return False, *parameters.clamp, *first_channel


_CONVOLUTION_NAMES = DerivedNames(
    "k batch height width channels out_height out_width kernel_height kernel_width "
    "stride padding dilation",
    _convolution_sizes,
)
_STAGE_NAMES = DerivedNames(
    "per_channel lowest highest multiplier shift float_multiplier", _output_stage
)

_STAGE_FIELDS: dict[str, Any] = {  # the fields of `Layer` that all three have in common
    "choices": {"output_stage": OUTPUT_STAGES},
    "declarable_arithmetics": allowance.ARITHMETICS,
    "legal_twins": allowance.calls_with_other_stages,  # a diagnosis tries variants on these too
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
        groups=lambda call: len(call.inputs["x"]),  # independent images, not channel groups
        output_axes=("row", "column", "channel"),
    ),
    Layer(
        functions.rescale,
        operands={"sums": Role.ACTIVATION},
        outputs=("y",),
        allowances={"y": allowance.outputs},
        variants=variants.RESCALE,
        derived_names=[DerivedNames("m n", _rows_and_channels), _STAGE_NAMES],
        # `Blocks` describes a kernel that skips a block of K, and rescale has no K. Giving empty
        # arrays still makes the harness check that all-zero outputs would fail.
        blocks=Blocks(lost=lambda _, index: np.empty((0, index.size)), idle=lambda _: np.empty(0)),
        output_axes=("row", "channel"),
        **_STAGE_FIELDS,
    ),
)
