"""Finds a product that is right, but in a coarser arithmetic than the one that it declares."""

from dataclasses import replace

from suite.datasets.case import Case, Coarser
from suite.errors import ImplementationError, UnsupportedError
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.places import Cause
from suite.harness.judge import compare
from suite.harness.judgement import Judgement, Runs
from suite.harness.sample import Sample
from suite.reference.layer import Call, Rules

_NOTE = "within that arithmetic's bound here, and right on the data made for it"


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> list[Cause]:
    if judgement.faults:
        return []
    try:
        fitting = [
            coarser.arithmetic
            for coarser in case.coarser(judgement.outcome.call.inputs, candidate.seed)
            if _is_right_as(coarser, candidate, judgement)
        ]
    except (UnsupportedError, ImplementationError):
        return []
    # A small case may fit several. For an integer layer, float32 is the tightest, so it is named.
    names = "float32" if "float32" in fitting else " or ".join(fitting)
    return [Cause(f"undeclared precision: {names} arithmetic", _NOTE)] if fitting else []


def _is_right_as(coarser: Coarser, candidate: Candidate, judgement: Judgement) -> bool:
    """Whether the implementation passes by the coarser arithmetic's rules, and really uses it."""
    layer, outcome = judgement.sample.layer, judgement.outcome
    coarser_rules = replace(outcome.rules, arithmetics=(coarser.arithmetic,))
    if compare(layer, replace(outcome, rules=coarser_rules)).refused:
        return False

    def fails(call: Call, rules: Rules) -> bool:
        sample = Sample(layer, call, layer.compute(call))
        return Runs(candidate.diagnosis_copy).judge(sample, rules).verdict.fails()

    if any(fails(call, coarser_rules) for call in coarser.calls_to_pass):
        return False
    if not coarser.calls_to_fail:
        return True  # this arithmetic has no further test
    # These calls expose the coarser arithmetic. If all meet the declared rules, it is not in use.
    return any(fails(call, outcome.rules) for call in coarser.calls_to_fail)
