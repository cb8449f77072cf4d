"""Runs an implementation on the draws of a case, and judges each output."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from suite.adapters.interface import Fault, Implementation, Observed, Prepared
from suite.datasets.case import Case
from suite.harness.boundary import in_implementation
from suite.harness.judge import Comparison, compare
from suite.harness.sample import Sample
from suite.harness.sharpness import every_sample
from suite.reference.layer import Outcome, Rules, Tensors
from suite.runs.record import Verdict
from suite.tensor.types import bits_of


@dataclass(frozen=True)
class Judgement:
    sample: Sample
    outcome: Outcome
    comparison: Comparison  # empty where an output has the wrong shape or type
    faults: list[Fault]
    kernels: tuple[str, ...] = ()  # those that computed the outputs

    @property
    def verdict(self) -> Verdict:
        return Verdict.FAIL if self.faults else self.comparison.verdict

    @property
    def spoils_process(self) -> bool:
        return any(fault.touched_guard for fault in self.faults)


class Runs:
    """Runs samples on one prepared case, and judges them."""

    def __init__(self, implementation: Implementation, for_timing: bool = False) -> None:
        self._implementation, self._for_timing = implementation, for_timing
        self._prepared: Prepared | None = None

    def judge(self, sample: Sample, rules: Rules | None = None) -> Judgement:
        problem = sample.problem(self._for_timing)
        with in_implementation():
            prepared = self._prepared = self._prepared or self._implementation.prepare(problem)
            prepared.begin_draw(0 if self._for_timing else sample.draw)
        return judged(sample, run_on(sample, prepared), rules or prepared.rules)

    def every_draw(self, case: Case, seed: int) -> Iterator[Judgement]:
        return map(self.judge, every_sample(case, seed, self._rules))

    def _rules(self) -> Rules:
        assert self._prepared is not None
        return self._prepared.rules


def run_on(sample: Sample, prepared: Prepared) -> Observed:
    poison = sample.poison()
    with in_implementation():
        prepared.load(sample.call.inputs, poison)
        prepared.expect(sample.expected)  # lets a remote device send back only what differs
        prepared.run()
        del poison  # frees its memory before the outputs are read
        return prepared.read()


def judged(sample: Sample, observed: Observed, rules: Rules) -> Judgement:
    outcome = sample.outcome(observed.outputs, rules)
    if misshapen := _misshapen(sample.expected, observed.outputs):
        return Judgement(
            sample, outcome, Comparison(), [*observed.faults, *misshapen], observed.kernels
        )
    comparison, faults = compare(sample.layer, outcome), observed.faults
    if comparison.verdict is Verdict.PERMITTED:  # a wide band may have accepted the poison
        faults = [*faults, *_unwritten(sample, observed.outputs)]
    return Judgement(sample, outcome, comparison, faults, observed.kernels)


def _unwritten(sample: Sample, returned: Tensors) -> list[Fault]:
    """Finds elements that still hold their poison, which the rules may otherwise accept."""
    counts = {
        name: np.count_nonzero(bits_of(returned[name]) == bits_of(poison))
        for name, poison in sample.poison().items()
        if poison.itemsize >= 4  # in a narrower type, a right result may equal the poison
    }
    return [
        Fault("never written", f"{name}: {count:,} elements were never written")
        for name, count in counts.items()
        if count
    ]


def _misshapen(expected: Tensors, returned: Tensors) -> list[Fault]:
    faults = []
    for name, wanted in expected.items():
        got = returned[name]
        if got.dtype != wanted.dtype or got.shape != wanted.shape:
            cause = "wrong type" if got.dtype != wanted.dtype else "wrong shape"
            actual, right = (f"{each.dtype} of shape {each.shape}" for each in (got, wanted))
            faults.append(Fault(cause, f"{name} is {actual}, and must be {right}"))
    return faults
