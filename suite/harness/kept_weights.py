"""Runs weights that passed on one row on many rows, and then on one again, as a model does.

A runtime may have packed them for its first kernel. OpenCL kernels may never change them at all.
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
from suite.runs.record import Key

KEPT_WEIGHTS = "wrong only after the same weights met another number of rows"
_FEW_ROWS, _MANY_ROWS = 9, 65  # a short and a long prompt, each one past a power of two
_MOST_OPERATIONS = 1 << 26


def can_reuse_weights(implementation: Implementation, sample: Sample) -> bool:
    """Whether the sample has one row or image, and the implementation can keep its weights."""
    layer, call = sample.layer, sample.call
    has_weights, count_rows = bool(layer.constants), layer.groups  # `groups`: a function or None
    if not (implementation.keeps_weights and has_weights and count_rows):
        return False
    has_elements = all(tensor.size for tensor in call.inputs.values())
    return has_elements and count_rows(call) == 1 and call.inputs[layer.source].ndim > 1


def reuse_failure(key: Key, candidate: Candidate, one_row: Sample) -> Result | None:
    """Runs the weights that passed in `one_row` on more rows. None unless reuse makes them fail."""
    implementation = candidate.implementation
    work = one_row.layer.operations(one_row.call)
    is_cheap = work * _MANY_ROWS <= _MOST_OPERATIONS
    for rows in (_FEW_ROWS, _MANY_ROWS, 1) if is_cheap else (_FEW_ROWS, 1):
        sample = _with_rows(one_row, rows)
        try:
            judgement = Runs(implementation).judge(sample)  # the implementation keeps the weights
        except UnsupportedError:
            continue
        if not judgement.verdict.fails():
            continue
        may_rerun = not judgement.spoils_process  # not after a write into a guard
        if rows > 1 and may_rerun and _fails_on_new_weights(implementation, sample):
            return None  # reuse is not the cause, and the cases with many rows report this fault
        result = described(key, judgement, [Cause(KEPT_WEIGHTS)])
        then = f"{rows} rows" if rows > 1 else "that row again, after more rows"
        return result.with_line(f"It was right on one row, and then wrong on {then}.")
    return None


def _with_rows(sample: Sample, rows: int) -> Sample:
    layer, is_matrix = sample.layer, len(sample.layer.output_axes) == 2
    axis = -2 if is_matrix else 0  # the sample's one row, or its one image or token, is repeated
    inputs = {
        name: tensor if name in layer.constants else tensor.repeat(rows, axis)
        for name, tensor in sample.call.inputs.items()
    }
    call = replace(sample.call, inputs=inputs)
    expected = {output: value.repeat(rows, axis) for output, value in sample.expected.items()}
    return replace(sample, call=call, expected=expected, draw=0, keeps_weights=True)


def _fails_on_new_weights(implementation: Implementation, sample: Sample) -> bool:
    """Whether the sample also fails on weights that are new: the same ones, in another order."""
    layer, inputs = sample.layer, sample.call.inputs
    rolled = {name: np.roll(inputs[name], 1, axis=0) for name in layer.constants}
    call = replace(sample.call, inputs={**inputs, **rolled})
    other = replace(sample, call=call, expected=layer.compute(call), keeps_weights=False)
    return Runs(implementation).judge(other).verdict.fails()
