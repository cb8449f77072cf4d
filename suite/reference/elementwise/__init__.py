"""Add and multiply, and the `DerivedNames` that a manifest's expressions may use for them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from suite.reference.elementwise import allowance, variants
from suite.reference.elementwise.functions import quantized_add, quantized_mul
from suite.reference.elementwise.operands import ADD, MUL, broadcast_strides, parameters_of
from suite.reference.elementwise.stages import multipliers_of
from suite.reference.integer.allowance import ARITHMETICS, calls_with_other_stages
from suite.reference.integer.operands import OUTPUT_STAGES
from suite.reference.layer import DerivedNames, Layer, Role
from suite.tensor.types import dtype_of


def _strides(values: Mapping[str, Any]) -> tuple[object, ...]:
    a, b, y = (values[name].shape for name in "aby")
    return a != b, broadcast_strides(a, y), broadcast_strides(b, y)


def _output_stage(layer: str, values: Mapping[str, Any]) -> tuple[object, ...]:
    params = parameters_of(layer, dtype_of(values["a"].dtype), values)
    fixed_points = ((factor.multiplier, factor.shift) for factor in multipliers_of(params))
    return *params.clamp, params.left_shift, *(int(part) for pair in fixed_points for part in pair)


_STAGE_NAMES = (
    "lowest highest left_shift a_multiplier a_shift b_multiplier b_shift multiplier shift"
)

LAYERS = tuple(
    Layer(
        function,
        operands={"a": Role.ACTIVATION, "b": Role.ACTIVATION},
        outputs=("y",),
        allowances={"y": partial(allowance.outputs, name)},
        declarable_arithmetics=ARITHMETICS,
        variants=variants.variants_of(name),
        legal_twins=calls_with_other_stages,
        choices={"output_stage": OUTPUT_STAGES},
        derived_names=[
            DerivedNames("broadcasts a_strides b_strides", _strides),
            DerivedNames(_STAGE_NAMES, partial(_output_stage, name)),
        ],
    )
    for name, function in ((ADD, quantized_add), (MUL, quantized_mul))
)
