"""Lets one set of prepared weights meet one row, then many, and then one again.

That is how a model is run, a prompt between its tokens. A runtime may pack its weights for the
first kernel that needs them, and then give them to another.
"""

from dataclasses import replace

import numpy as np

from suite.adapters.interface import Implementation
from suite.errors import UnsupportedError
from suite.harness.diagnosis import Candidate
from suite.harness.diagnosis.describing import described
from suite.harness.diagnosis.places import Cause
from suite.harness.judgement import Runs
from suite.harness.result import Result
from suite.harness.sample import Sample
from suite.reference.layer import Call
from suite.runs.record import Key

KEPT_WEIGHTS = "wrong only after the same weights met another number of rows"
_FEW_ROWS, _MANY_ROWS = 9, 65  # a short and a long prompt, each one past a power of two
_MOST_OPERATIONS = 1 << 26


def applies(implementation: Implementation, sample: Sample) -> bool:
    """Whether the sample has one row or image, and the implementation can keep its weights.

    OpenCL kernels need no such test: one that changes its prepared weights fails in any case.
    """
    layer, call = sample.layer, sample.call
    if not (implementation.keeps_weights and layer.constants and layer.groups):
        return False  # the layer must have weights (`constants`) and rows (`groups`)
    has_elements = all(tensor.size for tensor in call.inputs.values())
    return has_elements and layer.groups(call) == 1 and call.inputs[layer.source].ndim > 1


def failure(key: Key, candidate: Candidate, one_row: Sample) -> Result | None:
    """Runs the weights of `one_row`, which has just passed, on more rows. None if all is right."""
    implementation = candidate.implementation
    work = one_row.layer.operations(one_row.call)
    is_cheap = work * _MANY_ROWS <= _MOST_OPERATIONS
    for rows in (_FEW_ROWS, _MANY_ROWS, 1) if is_cheap else (_FEW_ROWS, 1):
        sample = _with_rows(one_row, rows)
        try:
            judgement = Runs(implementation).judge(sample)
        except UnsupportedError:
            continue
        if not judgement.verdict.fails():
            continue
        may_rerun = not judgement.spoils_process  # not after a write into a guard
        if rows > 1 and may_rerun and _fails_anyway(implementation, sample):
            return None  # the cases with that many rows report this fault
        result = described(key, judgement, [Cause(KEPT_WEIGHTS)])
        then = f"{rows} rows" if rows > 1 else "that row again, after more rows"
        return result.with_line(f"It was right on one row, and then wrong on {then}.")
    return None


def _with_rows(sample: Sample, rows: int) -> Sample:
    layer = sample.layer
    axis = 0 if "channel" in layer.output_axes else -2  # a convolution gets more images
    inputs = {
        name: tensor if name in layer.constants else tensor.repeat(rows, axis)
        for name, tensor in sample.call.inputs.items()
    }
    call = replace(sample.call, inputs=inputs)
    expected = {output: value.repeat(rows, axis) for output, value in sample.expected.items()}
    return replace(sample, call=call, expected=expected, draw=0, keeps_weights=True)


def _fails_anyway(implementation: Implementation, sample: Sample) -> bool:
    """Whether so many rows also fail on weights that the implementation has not seen before."""
    layer, inputs = sample.layer, sample.call.inputs
    rolled = {name: np.roll(inputs[name], 1, axis=0) for name in layer.constants}
    call = Call({**inputs, **rolled}, sample.call.parameters)
    other = replace(sample, call=call, expected=layer.compute(call), keeps_weights=False)
    return Runs(implementation).judge(other).verdict.fails()
