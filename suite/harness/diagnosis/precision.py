"""Finds a product that is right, but in a coarser arithmetic than the one that it declares."""

from dataclasses import replace

from suite.datasets.case import Case, Coarser
from suite.errors import ImplementationError, UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.places import Cause
from suite.harness.judge import compare
from suite.harness.judgement import Judgement, judged
from suite.harness.sample import Sample
from suite.reference.layer import Call

_NOTE = "within that arithmetic's bound here, and exact on the data made for it"


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> list[Cause]:
    if judgement.faults:
        return []
    try:
        fitting = [
            coarser.name
            for coarser in case.coarser(judgement.outcome.call.inputs, candidate.seed)
            if _is_right_as(coarser, candidate, judgement)
        ]
    except (UnsupportedError, ImplementationError):
        return []
    # The bounds overlap, so a small case may fit several.
    name = f"undeclared precision: {' or '.join(fitting)} arithmetic"
    return [Cause(name, _NOTE)] if fitting else []


def _is_right_as(coarser: Coarser, candidate: Candidate, judgement: Judgement) -> bool:
    """It is asked as before, and judged by the coarser case's rules."""
    layer, outcome, parameters = judgement.sample.layer, judgement.outcome, coarser.parameters
    if compare(layer, replace(outcome, call=Call(outcome.call.inputs, parameters))).refused:
        return False
    with in_implementation():
        prepared = candidate.diagnosis_copy.prepare(judgement.sample.problem())
    for inputs in coarser.telling_inputs:
        call = Call(inputs, parameters)
        sample = Sample(layer, call, layer.compute(call))
        with in_implementation():
            prepared.load(inputs, sample.poison())
            prepared.run()
            observed = prepared.read()
        if judged(sample, observed, prepared.rules).verdict.fails():
            return False
    return True
