"""What the benchmark times, and the checks that make its time mean something."""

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
_STRIDE = 7919  # a prime, so that the pieces do not repeat soon

Diagnose = Callable[[Key, Judgement], Result]


@dataclass
class Subject:
    """A case, a copy or a peak. Its data and its reference are made when first needed."""

    layer: Layer
    make_call: Callable[[], Call]
    make_expected: Callable[[Call], Tensors] | None = None  # a quicker way than the layer's own
    case: Case | None = None  # only a case gets sharper draws and varied inputs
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
    """One implementation's turn on a subject, in one round.

    Each timed run of a case gets an input of its own, so that a remembered result does not pay.
    Only the first few activations change, since a whole upload would disturb the caches.
    """

    def __init__(self, key: Key, subject: Subject, prepared: Prepared) -> None:
        self.key, self.subject, self.prepared = key, subject, prepared
        self._activations = subject.call.inputs[subject.layer.source].reshape(-1)
        self._variations = key.round * _VARIATIONS_IN_A_ROUND
        self.has_varied = False

    def vary_input(self) -> None:
        if self.subject.case and self._activations.size > _VARIED_ELEMENTS:
            self._variations += 1
            self.has_varied = self._overwrite_start(self._piece())

    def restore_input(self) -> None:
        self._overwrite_start(self._activations[:_VARIED_ELEMENTS])

    def varied_call(self) -> Call:
        call, name = self.subject.call, self.subject.layer.source
        tensor = call.inputs[name].copy()
        tensor.reshape(-1)[:_VARIED_ELEMENTS] = self._piece()
        return replace(call, inputs={**call.inputs, name: tensor})

    def run_without_compiling(self, first: Reading) -> Reading:
        """A run that holds no compile time: the first, if its kernels worked throughout."""
        if not self.prepared.timer_problem() and sum(first.launches_s) > 0.9 * first.wall_s:
            return first
        self.vary_input()
        return self.prepared.timed_run()

    def result_of(self, observed: Observed, diagnose: Diagnose) -> Result:
        """Judges an output on the subject's own input. A stand-in has checked itself instead."""
        sample, faults, stand_in = self.subject.sample, observed.faults, self.prepared.stand_in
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

    def failure_on_sharper_draws(self) -> Judgement | None:
        """Runs a product on as many further draws as a pass needs, then on its own input again."""
        subject, prepared = self.subject, self.prepared
        if subject.case is None:
            return None
        sharpness = Sharpness(subject.case, subject.seed, prepared.rules)
        sharpness.note(subject.sample)
        latest = None
        for sample in sharpness.further_samples():
            latest = judged(sample, run_on(sample, prepared), prepared.rules)
            if latest.verdict.fails():
                break
        if latest and not latest.faults:
            run_on(subject.sample, prepared)
        return latest if latest and latest.verdict.fails() else None

    def failure_on_varied_input(self, checksums: Checksums) -> Judgement | None:
        """Catches a remembered result: the last timed run had a new input, yet the same output."""
        subject, prepared = self.subject, self.prepared
        with in_implementation():
            if not (subject.case and self.has_varied and prepared.outputs_match(checksums)):
                return None
            observed = prepared.read_outputs()
        sample = sample_on(subject.case, self.varied_call())
        judgement = judged(sample, observed, prepared.rules)
        # The bound of a long sum may be too wide to notice, but a new term always changes it.
        has_new_sums = subject.layer.is_inexact and any(
            differs(right, subject.sample.expected[name]).any()
            for name, right in sample.expected.items()
        )
        if not (has_new_sums or judgement.verdict.fails()):
            return None
        fault = Fault(STALE, f"it {STALE}: the first elements changed, and the output did not")
        return Judgement(sample, judgement.outcome, Comparison(), [fault])

    def _overwrite_start(self, values: Array) -> bool:
        return self.prepared.overwrite_start(self.subject.layer.source, values)

    def _piece(self) -> Array:
        """The elements that now stand at the input's start. They come from elsewhere in it."""
        start = self._variations * _STRIDE % (self._activations.size - _VARIED_ELEMENTS) + 1
        return self._activations[start : start + _VARIED_ELEMENTS]
