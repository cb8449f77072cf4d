"""Finds a product that is right, but in a coarser arithmetic than the one that it declares."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suite.datasets.case import Case
from suite.datasets.matmul.case_type import MatmulCase
from suite.datasets.matmul.patterns import ORDER_FREE
from suite.errors import ImplementationError, UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.places import Cause
from suite.harness.judge import compare
from suite.harness.judgement import Judgement, judged
from suite.harness.sample import Sample
from suite.reference.layer import Call, Tensors

_NOTE = "within its bound here, and exact on its order-free data"
_MOST_WEIGHTS = 1 << 24  # for all runs together


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> list[Cause]:
    if not isinstance(case, MatmulCase) or judgement.faults:
        return []
    try:
        return [
            Cause(f"undeclared precision: {arithmetic} arithmetic", _NOTE)
            for arithmetic in ("float16", "int8")
            if arithmetic != case.arithmetic
            and _is_right_as(replace(case, arithmetic=arithmetic), candidate, judgement)
        ]
    except (UnsupportedError, ImplementationError):
        return []


def _is_right_as(coarser: MatmulCase, candidate: Candidate, judgement: Judgement) -> bool:
    """It is asked as before, and judged by the coarser case's rules."""
    layer, outcome, parameters = judgement.sample.layer, judgement.outcome, coarser.parameters()
    runs = -(-coarser.k // coarser.m) if coarser.arithmetic == "float16" else 1
    if runs * coarser.n * coarser.k > _MOST_WEIGHTS:
        return False
    if compare(layer, replace(outcome, call=Call(outcome.call.inputs, parameters))).refused:
        return False
    with in_implementation():
        prepared = candidate.stand_by.prepare(judgement.sample.problem())
    for inputs in _telling_inputs(coarser, outcome.call.inputs, candidate.seed):
        call = Call(inputs, parameters)
        sample = Sample(layer, call, layer.compute(call))
        with in_implementation():
            prepared.load(inputs, sample.poison())
            prepared.run()
            observed = prepared.read()
        if judged(sample, observed, prepared.rules).verdict.fails():
            return False
    return True


def _telling_inputs(coarser: MatmulCase, failed: Tensors, seed: int) -> Iterator[Tensors]:
    yield replace(coarser, pattern=ORDER_FREE, tensor=None).call(seed).inputs
    # float16's order-free rows are sparse. A lone term at each position shows what they miss.
    for start in range(0, coarser.k, coarser.m) if coarser.arithmetic == "float16" else ():
        x = np.eye(coarser.m, coarser.k, start, np.float32).reshape(coarser.shape)
        yield {**failed, "x": x}
