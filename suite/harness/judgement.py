"""Runs an implementation on the draws of a case, and judges each output."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from suite.adapters.interface import Fault, Implementation, Observed, Prepared
from suite.datasets.case import Case
from suite.harness.boundary import in_implementation
from suite.harness.judge import Comparison, compare
from suite.harness.sample import Sample, sample_of
from suite.reference.layer import Outcome, Rules, Tensors
from suite.runs.record import Verdict
from suite.tensor.types import bits_of

# Implementations take turns on a case, and share its draws unless those are huge.
_MOST_SHARED_ELEMENTS = 1 << 25
_shared_sample = functools.lru_cache(maxsize=2)(sample_of)


@dataclass(frozen=True)
class Judgement:
    sample: Sample
    outcome: Outcome
    comparison: Comparison  # empty where an output has the wrong shape or type
    faults: list[Fault]

    @property
    def verdict(self) -> Verdict:
        return Verdict.FAIL if self.faults else self.comparison.verdict

    @property
    def spoils_process(self) -> bool:
        return any(fault.touched_guard for fault in self.faults)


def judgements(
    implementation: Implementation,
    case: Case,
    seed: int,
    draws: Iterable[int],
    for_timing: bool = False,
) -> Iterator[Judgement]:
    """Prepares once, then runs on each draw."""
    source = _shared_sample if case.size < _MOST_SHARED_ELEMENTS else sample_of
    prepared: Prepared | None = None
    for draw in draws:
        sample = source(case, seed, draw)
        problem, poison = sample.problem(for_timing), sample.poison()
        with in_implementation():
            prepared = prepared or implementation.prepare(problem)
            prepared.begin_draw(draw)
            prepared.load(sample.call.inputs, poison)
            prepared.expect(sample.expected)
            prepared.run()
            del poison
            observed = prepared.read()
        yield judged(sample, observed, prepared.rules)
        del sample, problem, observed  # a large draw must be gone before the next is made


def judged(sample: Sample, observed: Observed, rules: Rules) -> Judgement:
    outcome = Outcome(sample.call, sample.expected, observed.outputs, rules)
    if misshapen := _misshapen(sample.expected, observed.outputs):
        return Judgement(sample, outcome, Comparison(), [*observed.faults, *misshapen])
    comparison, faults = compare(sample.layer, outcome), observed.faults
    if comparison.verdict is Verdict.PERMITTED:
        faults = [*faults, *_unwritten(sample, observed.outputs)]
    return Judgement(sample, outcome, comparison, faults)


def _unwritten(sample: Sample, returned: Tensors) -> list[Fault]:
    """Where any value goes, one must still be written. A narrow type may hit the poison."""
    counts = {
        name: np.count_nonzero(bits_of(returned[name]) == bits_of(poison))
        for name, poison in sample.poison().items()
        if poison.itemsize >= 4
    }
    return [
        Fault("never written", f"{name}: {count:,} elements were never written")
        for name, count in counts.items()
        if count
    ]


def _misshapen(expected: Tensors, returned: Tensors) -> list[Fault]:
    return [
        Fault(
            f"wrong {'type' if got.dtype != wanted.dtype else 'shape'}",
            f"{name} is {got.dtype} of shape {got.shape}, "
            f"and must be {wanted.dtype} of shape {wanted.shape}",
        )
        for name, wanted in expected.items()
        if ((got := returned[name]).dtype, got.shape) != (wanted.dtype, wanted.shape)
    ]
