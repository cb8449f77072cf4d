"""What the rules accept from an integer layer: any of the five output stages that ship."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suite.reference import tolerance
from suite.reference.integer import floats, stages
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, SINGLE_ROUNDING
from suite.reference.integer.stages import STAGES, OutputStage, multipliers_of, outputs_for
from suite.reference.layer import Band, Call, Outcome
from suite.tensor.types import Array

TIES_UPWARD = "double rounding with ties upward"
_USUAL = {
    DOUBLE_ROUNDING: STAGES[DOUBLE_ROUNDING],
    SINGLE_ROUNDING: STAGES[SINGLE_ROUNDING],
    FLOAT: STAGES[FLOAT],
    TIES_UPWARD: OutputStage(stages.double_rounding_up),
    "float64 with ties away from zero": OutputStage(stages.in_float64),
}


def _named_stages() -> Iterator[tuple[str, OutputStage]]:
    """Each output stage, with its usual multiplier first so that a diagnosis prefers that."""
    for name, stage in _USUAL.items():
        yield f"{tolerance.STAGE}: {name}", stage
    for name, stage in _USUAL.items():
        other = np.float32 if stage.precision is np.float64 else np.float64
        rule = f"{tolerance.STAGE}: {name}, from a {other.__name__} multiplier"
        yield rule, replace(stage, precision=other)


LEGAL_STAGES = dict(_named_stages())


def outputs(outcome: Outcome, index: Array) -> Iterator[Band]:
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    given, sums = operands.parameters, operands.sums_at(index)
    channel = index % operands.shape[-1]
    biased = sums.astype(np.int64) + given.bias[channel]
    yield tolerance.anything(tolerance.OVERFLOW, biased != biased.astype(np.int32))
    for arithmetic in outcome.rules.arithmetics:
        yield from floats.bands(arithmetic, outcome.rules, operands, index, biased)
    for name, stage in LEGAL_STAGES.items() if given.output_stage else ():
        rule = name.partition(",")[0]  # one element seldom reveals the multiplier's precision
        yield tolerance.point(rule, outputs_for(sums, given, stage, channel))


def in_other_stages(call: Call) -> Iterator[Call]:
    """The same call with each of the other output stages."""
    if own := call.parameters.get("output_stage", DOUBLE_ROUNDING):
        for stage in (name for name in STAGES if name != own):
            yield replace(call, parameters={**call.parameters, "output_stage": stage})


def explanation(outcome: Outcome, flat: int) -> str:
    operands = operands_in(outcome.call.inputs, outcome.call.parameters)
    given, channel = operands.parameters, flat % operands.shape[-1]
    biased = int(operands.sums_at(np.array([flat]))[0]) + int(given.bias[channel])
    got, wanted = (side["y"].flat[flat] for side in (outcome.returned, outcome.expected))
    if not given.output_stage:
        return f"got {got}, expected {wanted}"
    multiplier = float(multipliers_of(given).real[channel])
    return (
        f"sum and bias {biased} * multiplier {multiplier:.9g} = {biased * multiplier:.12g}, "
        f"zero point {given.zero_point}: got {got}, expected {wanted}"
    )
