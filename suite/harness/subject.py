"""What the benchmark times, and the checks that make its time mean something."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from suite.adapters.interface import Checksums, Fault, Prepared
from suite.datasets.case import Case
from suite.harness.boundary import in_implementation
from suite.harness.judge import Comparison, differs
from suite.harness.judgement import Judgement, judged, run_on
from suite.harness.sample import Sample
from suite.harness.sharpness import Sharpness
from suite.harness.varying import Varying
from suite.reference.layer import Call, Layer, Tensors

STALE = "returns an earlier result for a new input"


@dataclass
class Subject:
    """A case, a copy or a peak. Its data and its reference are made when first needed."""

    layer: Layer
    make_call: Callable[[], Call]
    make_expected: Callable[[Call], Tensors] | None = None  # a quicker way than the layer's own
    case: Case | None = None  # only a case gets the two checks below
    seed: int = 0

    @functools.cached_property
    def call(self) -> Call:
        return self.make_call()

    @functools.cached_property
    def sample(self) -> Sample:
        return self.sample_on(self.call)

    def sample_on(self, call: Call) -> Sample:
        expected = (self.make_expected or self.layer.compute)(call)
        is_litert_node = self.case is not None and self.case.is_litert_node
        return Sample(self.layer, call, expected, is_litert_node=is_litert_node)


def failure_on_sharper_draws(subject: Subject, prepared: Prepared) -> Judgement | None:
    """Runs a product on as many further draws as a pass needs, then on its own input again."""
    if subject.case is None:
        return None
    sharpness = Sharpness(subject.case, subject.seed, prepared.rules)
    sharpness.note(subject.sample)
    failure, has_run = None, False
    for sample in sharpness.further_samples():
        judgement, has_run = judged(sample, run_on(sample, prepared), prepared.rules), True
        if judgement.verdict.fails():
            failure = judgement
            break
    if has_run and not (failure and failure.faults):
        run_on(subject.sample, prepared)
    return failure


def failure_on_varied_input(
    subject: Subject, prepared: Prepared, varying: Varying, checksums: Checksums
) -> Judgement | None:
    """Catches a remembered result: the last timed run had another input, yet the same output."""
    with in_implementation():
        if not (varying.has_varied and prepared.outputs_match(checksums)):
            return None
        observed = prepared.read_outputs()
    sample = subject.sample_on(varying.latest_call())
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
