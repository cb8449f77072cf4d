"""What the rules accept from an integer layer: any of the five output stages that ship."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suite.reference import tolerance
from suite.reference.integer import stages
from suite.reference.integer.functions import Operands, operands_in
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, SINGLE_ROUNDING
from suite.reference.integer.stages import STAGES, Stage, multipliers_of, outputs_for
from suite.reference.layer import Band, Outcome
from suite.tensor.types import Array

TIES_UPWARD = "double rounding with ties upward"
_USUAL = {
    DOUBLE_ROUNDING: STAGES[DOUBLE_ROUNDING],
    SINGLE_ROUNDING: STAGES[SINGLE_ROUNDING],
    FLOAT: STAGES[FLOAT],
    TIES_UPWARD: Stage(stages.double_rounding_up),
    "float64 with ties away from zero": Stage(stages.in_float64),
}


def _named_stages() -> Iterator[tuple[str, Stage]]:
    """Each from its usual multiplier comes first, and so is named where both fit."""
    for name, stage in _USUAL.items():
        yield f"{tolerance.STAGE}: {name}", stage
    for name, stage in _USUAL.items():
        other = np.float32 if stage.precision is np.float64 else np.float64
        rule = f"{tolerance.STAGE}: {name}, from a {other.__name__} multiplier"
        yield rule, replace(stage, precision=other)


LEGAL_STAGES = dict(_named_stages())


def outputs(outcome: Outcome, index: Array) -> Iterator[Band]:
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    given, sums = operands.parameters, _sums_at(operands, index)
    channel = index % operands.shape[-1]
    biased = sums.astype(np.int64) + given.bias[channel]
    yield tolerance.anything(tolerance.OVERFLOW, biased != biased.astype(np.int32))
    for name, stage in LEGAL_STAGES.items() if given.output_stage else ():
        rule = name.partition(",")[0]  # one output seldom tells which multiplier it was
        yield tolerance.point(rule, outputs_for(sums, given, stage, channel))


def explanation(outcome: Outcome, flat: int) -> str:
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    given, channel = operands.parameters, flat % operands.shape[-1]
    biased = int(_sums_at(operands, np.array([flat]))[0]) + int(given.bias[channel])
    got, wanted = (side["y"].flat[flat] for side in (outcome.returned, outcome.expected))
    if not given.output_stage:
        return f"got {got}, expected {wanted}"
    product = biased * float(multipliers_of(given).real[channel])
    return (
        f"sum and bias are {biased}, times the multiplier {product:.12g}, "
        f"zero point {given.zero_point}: got {got}, expected {wanted}"
    )


def _sums_at(operands: Operands, index: Array) -> Array:
    """Only the rows or images that hold these elements are computed."""
    if operands.weights is None:
        return np.asarray(operands.x.ravel()[index])
    axes = 3 if operands.window else 1
    items, inside = np.divmod(index, np.prod(operands.shape[-axes:]))
    needed, place = np.unique(items, return_inverse=True)
    x = operands.x.reshape(-1, *operands.x.shape[-axes:])[needed]
    sums = replace(operands, x=x, shape=(len(x), *operands.shape[-axes:])).sums
    return np.asarray(sums.reshape(len(x), -1)[place, inside])
