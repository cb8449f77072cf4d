"""The integer fully connected and convolution layers, and their output stage."""

import math

import numpy as np

from suite.reference.integer import allowance, blocks, names, variants
from suite.reference.integer.floats import ARITHMETICS
from suite.reference.integer.functions import (
    operands_in,
    quantized_conv2d,
    quantized_fully_connected,
    rescale,
)
from suite.reference.integer.operands import OUTPUT_STAGES
from suite.reference.layer import Blocks, Call, Layer, Role, product_operations, rows_in

__all__ = ["quantized_conv2d", "quantized_fully_connected", "rescale"]


def _convolution_operations(call: Call) -> int:
    """Taps that meet the padding count too, as is usual."""
    pixels = math.prod(operands_in(call.inputs, call.parameters).shape[:-1])
    return 2 * pixels * call.inputs["weights"].size


LAYERS = (
    Layer(
        quantized_fully_connected,
        {"x": Role.ACTIVATION, "weights": Role.CONSTANT},
        ("y",),
        {"y": allowance.outputs},
        variants=variants.FULLY_CONNECTED,
        explain=allowance.explanation,
        choices={"output_stage": OUTPUT_STAGES},
        derived_names=[names.OF_STAGE],
        operations=product_operations,
        arithmetic=lambda call: "int8",
        groups=rows_in,
        reduction="y",
        blocks=Blocks(blocks.lost, blocks.idle),
        output_axes=("row", "column"),
        declarable_arithmetics=ARITHMETICS,
        legal_twins=allowance.in_other_stages,
    ),
    Layer(
        quantized_conv2d,
        {"x": Role.ACTIVATION, "weights": Role.CONSTANT},
        ("y",),
        {"y": allowance.outputs},
        variants=variants.CONVOLUTION,
        explain=allowance.explanation,
        choices={"output_stage": OUTPUT_STAGES},
        derived_names=[names.OF_CONVOLUTION, names.OF_STAGE],
        operations=_convolution_operations,
        arithmetic=lambda call: "int8",
        groups=lambda call: len(call.inputs["x"]),
        reduction="y",
        blocks=Blocks(blocks.lost, blocks.idle),
        output_axes=("row", "column", "channel"),
        declarable_arithmetics=ARITHMETICS,
        legal_twins=allowance.in_other_stages,
    ),
    Layer(
        rescale,
        {"sums": Role.ACTIVATION},
        ("y",),
        {"y": allowance.outputs},
        variants=variants.RESCALE,
        derived_names=[names.OF_RESCALE, names.OF_STAGE],
        blocks=Blocks(lambda outcome, index: np.empty((0, index.size)), lambda call: np.empty(0)),
        output_axes=("row", "channel"),
        declarable_arithmetics=ARITHMETICS,
        legal_twins=allowance.in_other_stages,
        choices={"output_stage": OUTPUT_STAGES},
    ),
)
