"""Validates a case, or a configuration to refuse. `contained` turns an error into a result.

Weights that passed on one row are then *reused* on many rows, and on one again, as in a model. A
runtime may have packed them for its first kernel. OpenCL kernels may never change them at all.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from suite import impl
from suite.adapters.interface import Implementation
from suite.datasets.case import USUAL_DRAWS, Case
from suite.datasets.family import Refusal
from suite.errors import ImplementationError, UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.diagnosis import Candidate, diagnosed, diagnosed_error
from suite.harness.diagnosis.describing import described
from suite.harness.diagnosis.places import Cause
from suite.harness.diagnosis.state import INTERMITTENT
from suite.harness.judgement import Judgement, Runs
from suite.harness.result import Replay, Result, contained
from suite.harness.room import require_offered, within_room
from suite.harness.sample import Sample
from suite.reference.layer import Call, Layer, Tensors
from suite.runs.record import Key, RoundTrip, Verdict, record_for

KEPT_WEIGHTS = "wrong only after the same weights met another number of rows"
_FEW_ROWS, _MANY_ROWS = 9, 65  # a short and a long prompt, each one past a power of two
_MOST_OPERATIONS = 1 << 26
_CHUNK = 1 << 20


def validate(key: Key, case: Case, candidate: Candidate, repeat: int = 1) -> Result:
    """Runs the case `repeat` times. Each time runs all of its draws, up to the first failure."""

    def attempt() -> Result:
        require_offered(case, candidate.implementation)
        with within_room(case, candidate.implementation, candidate.device):  # refuses a huge case
            try:
                return _worst_of_runs(key, case, candidate, repeat)
            except ImplementationError as error:
                return diagnosed_error(key, case, candidate, error)
            finally:
                candidate.history.append(case)

    return contained(key, attempt).amended(is_empty=case.is_empty).with_traits_of(case)


@dataclass
class _Tally:
    """What the record keeps of the draws, which may be too large to keep themselves."""

    key: Key
    case: Case
    worst: Judgement | None = None  # None while every draw is exact
    latest: Result | None = None  # the result of the latest exact draw
    fields: dict[str, Any] = field(default_factory=dict)  # of the record, gathered over the draws

    def add(self, judgement: Judgement, is_first_run: bool) -> None:
        sample, comparison, fields = judgement.sample, judgement.comparison, self.fields
        if is_first_run and sample.draw == 0:
            fields["input_digest"] = sample.digest
            if not judgement.verdict.fails():
                returned = judgement.outcome.returned
                fields["round_trip"] = _round_trip(self.case, sample.layer, sample.call, returned)
        # The draws of a sweep are parts of one input, so their counts add up.
        if is_first_run and self.case.draws > USUAL_DRAWS:
            elements = sum(output.size for output in sample.expected.values())
            fields["elements"] = fields.get("elements", 0) + elements
            fields["mismatches"] = fields.get("mismatches", 0) + comparison.mismatches
        # The record keeps the declared arithmetics within whose bounds every draw has stayed.
        always_met = fields.get("arithmetics", comparison.arithmetics)
        fields["arithmetics"] = tuple(name for name in always_met if name in comparison.arithmetics)
        if judgement.verdict is Verdict.EXACT:
            self.latest = described(self.key, judgement)
        elif self.worst is None or (judgement.verdict.fails() and not self.worst.verdict.fails()):
            self.worst = judgement


def _worst_of_runs(key: Key, case: Case, candidate: Candidate, repeat: int) -> Result:
    runs, tally = Runs(candidate.implementation), _Tally(key, case)
    runs_done = runs_failed = 0
    is_process_unfit = False
    one_row_sample = None  # a passed draw whose weights can then be tried on more rows
    while runs_done < repeat and not is_process_unfit:
        for judgement in runs.every_draw(case, candidate.seed):
            tally.add(judgement, is_first_run=not runs_done)
            if judgement.verdict.fails():
                runs_failed, is_process_unfit = runs_failed + 1, judgement.spoils_process
                break
            if _can_reuse_weights(candidate.implementation, judgement.sample):
                one_row_sample = judgement.sample
            del judgement  # a large draw must be gone before the next is made
        runs_done += 1

    reuse_failure = None
    if one_row_sample and runs_failed == 0:
        reuse_failure = _reuse_failure(key, candidate, one_row_sample)
    if reuse_failure:
        result = reuse_failure
    elif tally.worst is None:  # every draw was exact
        assert tally.latest is not None
        result = tally.latest
    elif 0 < runs_failed < runs_done:
        result = replace(described(key, tally.worst), replay=Replay(repeat=repeat))
        result = result.amended(causes=(INTERMITTENT, *result.record.causes))
    else:
        result = diagnosed(case, candidate, key, tally.worst)
    if runs_failed and repeat > 1:
        detail = f"wrong in {runs_failed} of {runs_done} runs: {result.record.detail}"
        result = result.amended(detail=detail)
    result = replace(result, spoils_process=result.spoils_process or is_process_unfit)
    return result.amended(**tally.fields)


def _can_reuse_weights(implementation: Implementation, sample: Sample) -> bool:
    """Whether the sample has one row or image, and the implementation can keep its weights."""
    layer, call = sample.layer, sample.call
    has_weights, count_rows = bool(layer.constants), layer.groups
    if not (implementation.keeps_weights and has_weights and count_rows):
        return False
    has_elements = all(tensor.size for tensor in call.inputs.values())
    return has_elements and count_rows(call) == 1 and call.inputs[layer.source].ndim > 1


def _reuse_failure(key: Key, candidate: Candidate, one_row: Sample) -> Result | None:
    """Runs the weights of `one_row`, which has just passed, on more rows. None if reuse is safe."""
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
            return None  # the cases with that many rows report this fault
        result = described(key, judgement, [Cause(KEPT_WEIGHTS)])
        then = f"{rows} rows" if rows > 1 else "that row again, after more rows"
        return result.with_line(f"It was right on one row, and then wrong on {then}.")
    return None


def _with_rows(sample: Sample, rows: int) -> Sample:
    layer, is_convolution = sample.layer, "channel" in sample.layer.output_axes
    axis = 0 if is_convolution else -2  # the sample's one image, or its one row, is repeated
    inputs = {
        name: tensor if name in layer.constants else tensor.repeat(rows, axis)
        for name, tensor in sample.call.inputs.items()
    }
    call = replace(sample.call, inputs=inputs)
    expected = {output: value.repeat(rows, axis) for output, value in sample.expected.items()}
    return replace(sample, call=call, expected=expected, draw=0, keeps_weights=True)


def _fails_on_new_weights(implementation: Implementation, sample: Sample) -> bool:
    """Whether so many rows also fail on rolled weights, which the implementation has not seen."""
    layer, inputs = sample.layer, sample.call.inputs
    rolled = {name: np.roll(inputs[name], 1, axis=0) for name in layer.constants}
    call = Call({**inputs, **rolled}, sample.call.parameters)
    other = replace(sample, call=call, expected=layer.compute(call), keeps_weights=False)
    return Runs(implementation).judge(other).verdict.fails()


def _round_trip(case: Case, layer: Layer, call: Call, outputs: Tensors) -> RoundTrip | None:
    """How much of a user's tensor survives being quantized and restored."""
    if case.tensor is None or layer.restore is None:
        return None
    largest = error_power = signal_power = 0.0
    count = 0
    with np.errstate(all="ignore"):
        original, restored = call.inputs[layer.source].ravel(), layer.restore(call, outputs).ravel()
        for start in range(0, original.size, _CHUNK):
            signal = original[start : start + _CHUNK].astype(np.float64)
            error = np.abs(restored[start : start + _CHUNK] - signal)
            finite = np.isfinite(error)
            count += int(finite.sum())
            largest = max(largest, float(error.max(initial=0, where=finite)))
            error_power += float(np.square(error).sum(where=finite))
            signal_power += float(np.square(signal).sum(where=finite))
    if not count:
        return None
    error_rms, signal_rms = math.sqrt(error_power / count), math.sqrt(signal_power / count)
    return RoundTrip(case.tensor.label, largest, error_rms, signal_rms, case.codes_in_words)


def check_refusal(key: Key, refusal: Refusal) -> Result:
    def attempt() -> Result:
        with in_implementation():
            status = getattr(impl, refusal.operator).validate(*refusal.infos, **refusal.options)
        if not status and refusal.word in status.reason:  # a status is false if it refuses
            return Result(record_for(key, Verdict.EXACT, detail=f"refused: {status.reason}"))
        detail = f"the reason must name {refusal.word}: {status.reason or 'it was accepted'}"
        return Result(record_for(key, Verdict.FAIL, causes=("not refused",), detail=detail))

    return contained(key, attempt)
