"""Each known variant is planted as a fault, with itself left out of the diagnosis.

No other name may then be given, unless that rule really gives the same outputs.
"""

import dataclasses
import re

import numpy as np
import pytest
from helpers import every_draw, quick_cases, records

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation
from suite.harness.diagnosis import losses, precision
from suite.harness.judge import differs
from suite.harness.sample import sample_of
from suite.reference import LAYERS
from suite.reference.layer import NotApplicableError

VARIANTS = [(name, n) for name, layer in LAYERS.items() for n in range(len(layer.variants))]
MOST_KINDS, MOST_CASES = 2, 8


def outputs_of(layer, variant, call):
    right = layer.compute(call)
    try:
        outputs = layer.compute(call, variant)
    except NotApplicableError:
        return right
    with np.errstate(all="ignore"):
        return {
            n: np.asarray(outputs[n]).astype(r.dtype).reshape(r.shape) for n, r in right.items()
        }


def are_equal(first, second):
    return not any(differs(first[name], second[name]).any() for name in first)


class Planted(Implementation):
    def __init__(self, layer, variant):
        self._layer, self._variant = layer, variant

    def prepare(self, problem):
        def bind(inputs, outputs):
            call = dataclasses.replace(problem.call, inputs=inputs)
            return lambda: list(outputs_of(self._layer, self._variant, call).values())

        return HostCase(problem, bind)


def telling_cases(layer, variant):
    """A few small ones on which the variant differs from the reference."""
    by_kind = {}
    for case in quick_cases(layer.name):
        is_wanted = case.kind in by_kind or len(by_kind) < MOST_KINDS
        if 0 < case.size < 1 << 15 and is_wanted and len(by_kind.get(case.kind, ())) < MOST_CASES:
            sample = sample_of(case, 0)
            if not are_equal(outputs_of(layer, variant, sample.call), sample.expected):
                by_kind.setdefault(case.kind, []).append(case)
    return [case for cases in by_kind.values() for case in cases]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "number"), VARIANTS)
def test_a_fault_left_out_gets_no_other_name(context, monkeypatch, name, number):
    layer = LAYERS[name]
    own_name, variant = layer.variants[number]
    others = [each for each in layer.variants if each[0] != own_name]
    monkeypatch.setitem(LAYERS, name, dataclasses.replace(layer, variants=others))
    monkeypatch.setattr("suite.harness.sample._cached_sample", sample_of)
    for step in (losses, precision):  # these name no variant
        monkeypatch.setattr(step, "causes", lambda *arguments: [])
    cases = telling_cases(layer, variant)
    for case, record in zip(cases, records(context, Planted(layer, variant), cases), strict=True):
        named = [
            cause
            for cause in record.causes
            if not cause.startswith(("wrong values", "never written", "NaN or infinite"))
        ]
        if record.verdict == "fail" and named:
            run = re.match(r"in run (\d+)", record.detail)
            call = every_draw(case)[int(run[1]) - 1 if run else 0].call
            planted = outputs_of(layer, variant, call)
            calls = call, *layer.legal_twins(call)  # the rule may come with a permitted difference
            rules = [
                outputs_of(layer, other, twin)
                for n, other in others
                if n in named
                for twin in calls
            ]
            # Two rules may each give a part of the outputs.
            for output, values in planted.items():
                # Whether an overflow gives NaN or an infinity depends on the order of the sum.
                unmatched = np.all(
                    [
                        differs(rule[output], values)
                        & (np.isfinite(rule[output]) | np.isfinite(values))
                        for rule in rules
                    ],
                    axis=0,
                )
                assert rules, (own_name, named)
                assert not unmatched.any(), (own_name, named, case.id)
