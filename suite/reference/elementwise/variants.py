"""Known wrong or different ways to add and multiply. a and b are steps: codes less zero points."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suite.reference.arithmetic import rounded
from suite.reference.elementwise import stages
from suite.reference.elementwise.allowance import legal_stages
from suite.reference.elementwise.functions import Operands, operands_of
from suite.reference.elementwise.operands import ADD, Parameters
from suite.reference.elementwise.stages import STAGES, Stage
from suite.reference.integer.stages import OutputStage, double_rounding
from suite.reference.integer.variants import FAULTS_OF_A_STAGE
from suite.reference.layer import Variant
from suite.reference.mistakes import TRUNCATION, require_applicable
from suite.tensor.types import INT16, Array, code_range

Mistake = Callable[[Operands], Array]

_CODES_WRAP = "codes wrap at 16 bits before they are clamped"


def _by_stage(stage: Stage) -> Mistake:
    return lambda operands: operands.outputs(stage)


def _rounded_by(rounding: Callable[[Array], Array]) -> Mistake:
    return _by_stage(lambda a, b, params: rounding(stages.unrounded(a, b, params, np.float32)))


def _with(changes: Callable[[Parameters], dict[str, Any]]) -> Mistake:
    def outputs(operands: Operands) -> Array:
        params = operands.parameters
        return replace(operands, parameters=replace(params, **changes(params))).outputs()

    return outputs


def _steps_in_own_type(a: Array, b: Array, params: Parameters) -> Array:
    signed = f"i{params.dtype.itemsize}"
    a, b = (steps.astype(signed).astype(np.int64) for steps in (a, b))
    return STAGES[params.output_stage](a, b, params)


def _in_fixed_point_with(fault: Callable[..., Array]) -> Mistake:
    """A runtime has its own fixed-point stage, whichever one the call names."""
    stage = OutputStage(partial(fault, double_rounding))
    return _by_stage(partial(stages.in_integers, stage))


def _terms_rounded_apart(a: Array, b: Array, params: Parameters) -> Array:
    terms = (a, 0 * b), (0 * a, b)
    first, second = (np.rint(stages.unrounded(*term, params, np.float32)) for term in terms)
    return np.asarray(first + second)


def _product_in_16_bits(a: Array, b: Array, params: Parameters) -> Array:
    product = (a * b).astype(np.int16).astype(np.int64)
    return STAGES[params.output_stage](product, np.ones_like(b), params)


def _code_in_16_bits(a: Array, b: Array, params: Parameters, saturates_first: bool) -> Array:
    steps = STAGES[params.output_stage](a, b, params).astype(np.int64)
    if saturates_first:  # then only adding the zero point wraps
        steps = steps.clip(*code_range(INT16))
    return np.asarray(
        (steps + params.zero_point).astype(INT16).astype(np.int64) - params.zero_point
    )


def _repeated_flat(operands: Operands) -> Array:
    """The smaller operand is read at the output's index modulo its size."""
    shape = np.broadcast_shapes(operands.a.shape, operands.b.shape)
    require_applicable(operands.a.size and operands.b.size)
    a, b = np.resize(operands.a, shape), np.resize(operands.b, shape)
    return replace(operands, a=a, b=b).outputs()


def _exchanged(params: Parameters) -> dict[str, Any]:
    scales = {"a_scale": params.b_scale, "b_scale": params.a_scale}
    return scales | {"a_zero_point": params.b_zero_point, "b_zero_point": params.a_zero_point}


_OF_BOTH: list[tuple[str, Mistake]] = [
    (TRUNCATION, _rounded_by(np.trunc)),
    ("rounding down", _rounded_by(np.floor)),
    # Toward zero, negative ties go up, which is legal. So the two look alike.
    ("ties down or toward zero", _rounded_by(lambda y: np.ceil(y - 0.5))),
    ("ties away from zero", _rounded_by(partial(rounded, rounding="half_away"))),
    (
        "undeclared precision: float16 arithmetic",
        _by_stage(partial(stages.in_floats, precision=np.float16)),
    ),
    *((name, _in_fixed_point_with(fault)) for name, fault in FAULTS_OF_A_STAGE),
    ("wrap-around", _with(lambda _: {"clamp": (-(2**31), 2**31 - 1)})),
    (_CODES_WRAP, _by_stage(partial(_code_in_16_bits, saturates_first=False))),
    (_CODES_WRAP, _by_stage(partial(_code_in_16_bits, saturates_first=True))),
    ("clamp ignored", _with(lambda old: {"clamp": code_range(old.dtype)})),
    ("the zero point of a ignored", _with(lambda _: {"a_zero_point": 0})),
    ("the zero point of b ignored", _with(lambda _: {"b_zero_point": 0})),
    ("the output's zero point ignored", _with(lambda _: {"zero_point": 0})),
    ("the parameters of a and b are exchanged", _with(_exchanged)),
    ("b takes the scale of a", _with(lambda old: {"b_scale": old.a_scale})),
    ("a code less its zero point wraps around", _by_stage(_steps_in_own_type)),
    ("an operand is repeated flat, not along its axes", _repeated_flat),
]
_OF_A_SUM = [("each term is rounded to a code of its own", _by_stage(_terms_rounded_apart))]
_OF_A_PRODUCT = [("products wrap at 16 bits", _by_stage(_product_in_16_bits))]


def variants_of(layer: str) -> list[Variant]:
    def as_layer(mistake: Mistake) -> Callable[..., Array]:
        return lambda **arguments: mistake(operands_of(layer, arguments))

    legal = [(name, _by_stage(stage)) for name, stage in legal_stages(layer)]
    own = _OF_A_SUM if layer == ADD else _OF_A_PRODUCT
    return [(name, as_layer(mistake)) for name, mistake in (*legal, *_OF_BOTH, *own)]
