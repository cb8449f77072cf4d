"""What the benchmark times, and the checks that make its time mean something.

Before each timed run, the first elements of the input are replaced by a *piece* from elsewhere in
it, so that an implementation cannot return a remembered result.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from suite.adapters.interface import Checksums, Fault, Observed, Prepared, Reading
from suite.datasets.case import Case
from suite.harness.boundary import in_implementation
from suite.harness.judge import Comparison, differs
from suite.harness.judgement import Judgement, judged, run_on
from suite.harness.result import Result
from suite.harness.sample import Sample, sample_on
from suite.harness.sharpness import Sharpness
from suite.reference.layer import Call, Layer, Tensors
from suite.runs.record import Key, Verdict, record_for
from suite.tensor.types import Array

STALE = "returns an earlier result for a new input"
_VARIATIONS_IN_A_ROUND = 128  # more than a round has timed runs
_VARIED_ELEMENTS = 8  # eight elements fill whole bytes in every packed type
_STRIDE = 7919  # elements from one piece to the next: a prime, so that pieces seldom repeat

Diagnose = Callable[[Key, Judgement], Result]


@dataclass
class Subject:
    """A case, or a test of the copy rate or the arithmetic peak. Its data are made on demand."""

    layer: Layer
    make_call: Callable[[], Call]
    make_expected: Callable[[Call], Tensors] | None = None  # a quicker way than the layer's own
    case: Case | None = None  # None for those two tests, which get no extra draws or pieces
    seed: int = 0

    @functools.cached_property
    def call(self) -> Call:
        return self.make_call()

    @functools.cached_property
    def sample(self) -> Sample:
        if self.case:
            return sample_on(self.case, self.call)
        return Sample(self.layer, self.call, (self.make_expected or self.layer.compute)(self.call))


class Turn:
    """One implementation's turn on a subject, in one round."""

    def __init__(self, key: Key, subject: Subject, prepared: Prepared) -> None:
        self.key, self.subject, self.prepared = key, subject, prepared
        self._source = subject.layer.source
        self._input = subject.call.inputs[self._source].reshape(-1)
        self._piece_number = key.round * _VARIATIONS_IN_A_ROUND  # each round has other pieces
        self.has_varied = False

    def vary_input(self) -> None:
        """Writes a new piece, if the implementation can. A whole upload would disturb caches."""
        if self.subject.case and self._input.size > _VARIED_ELEMENTS:  # only cases are varied
            self._piece_number += 1
            self.has_varied = self.prepared.overwrite_start(self._source, self._piece())

    def restore_input(self) -> None:
        self.prepared.overwrite_start(self._source, self._input[:_VARIED_ELEMENTS])

    def reading_without_compile_time(self, first: Reading) -> Reading:
        """Reruns, unless kernels took 90% of the `first` run, which then included no build."""
        if not self.prepared.timer_problem() and sum(first.launches_s) > 0.9 * first.wall_s:
            return first
        self.vary_input()
        return self.prepared.timed_run()

    def result_of(self, observed: Observed, diagnose: Diagnose) -> Result:
        """Judges an output. A stand-in's values are not judged, but its stray writes still fail."""
        sample, faults = self.subject.sample, observed.faults
        stand_in = self.prepared.stand_in  # a sentence on how it differs from the layer, or ""
        if not stand_in:
            return diagnose(self.key, judged(sample, observed, self.prepared.rules))
        record = record_for(
            self.key,
            Verdict.FAIL if faults else Verdict.UNSUPPORTED,
            input_digest=sample.digest,
            causes=tuple(dict.fromkeys(fault.cause for fault in faults)),
            detail="\n".join([*(fault.detail for fault in faults), stand_in]),
        )
        return Result(record, any(fault.touched_guard for fault in faults))

    def failure_on_extra_draws(self) -> Judgement | None:
        """Runs a product on the draws that sharpness.py adds where a wide bound may hide faults."""
        subject, prepared = self.subject, self.prepared
        if subject.case is None:
            return None
        sharpness = Sharpness(subject.case, subject.seed, prepared.rules)
        sharpness.note(subject.sample)
        must_reload_input, failure = False, None
        for sample in sharpness.further_samples():
            must_reload_input = True
            judgement = judged(sample, run_on(sample, prepared), prepared.rules)
            if judgement.faults:
                return judgement  # after a stray write or the like, nothing is timed
            if judgement.verdict.fails():
                failure = judgement  # wrong values may still be timed
                break
        if must_reload_input:
            run_on(subject.sample, prepared)  # loads the input to time again
        return failure

    def failure_on_varied_input(self, checksums: Checksums) -> Judgement | None:
        """Fails if the last run had a new input, yet gave the original output's `checksums`."""
        subject, prepared = self.subject, self.prepared
        if subject.case is None or not self.has_varied:
            return None
        with in_implementation():
            if not prepared.outputs_match(checksums):
                return None  # the output changed with the input, as it should
            observed = prepared.read_outputs()
        call, source = subject.call, self._source
        varied = call.inputs[source].copy()
        varied.reshape(-1)[:_VARIED_ELEMENTS] = self._piece()
        sample = sample_on(subject.case, replace(call, inputs={**call.inputs, source: varied}))
        judgement = judged(sample, observed, prepared.rules)
        is_stale = judgement.verdict.fails()  # an unchanged output may be right for both inputs
        if subject.layer.is_inexact:  # its wide bound may accept both, so compare the references
            for name, expected in sample.expected.items():
                is_stale |= bool(differs(expected, subject.sample.expected[name]).any())
        if not is_stale:
            return None
        fault = Fault(STALE, f"it {STALE}: the first elements changed, and the output did not")
        return Judgement(sample, judgement.outcome, Comparison(), [fault], judgement.kernels)

    def _piece(self) -> Array:
        possible_starts = self._input.size - _VARIED_ELEMENTS
        start = 1 + self._piece_number * _STRIDE % possible_starts  # 0 is the original piece
        return self._input[start : start + _VARIED_ELEMENTS]
