"""The programs that `tuned` builds for the quick tier, so that new kernels get checked unasked."""

import functools

from suite.datasets.selection import Selection
from suite.impl.catalog import DESIGNS
from suite.reference.layer import BATCHED_WEIGHTS


@functools.cache
def designs():
    cases = [case for case in Selection().validation_cases() if 0 < case.size < 1 << 20]
    cases = [case for case in cases if case.arrangement.keys() <= {BATCHED_WEIGHTS}]
    calls = ((case, case.call()) for case in sorted(cases, key=lambda case: case.size))
    return [(case, DESIGNS[case.layer](**call.inputs, **call.parameters)) for case, call in calls]


def launches_of(design, target):
    return [*design.plan_preparation(target), *design.plan(target)]


def covering(target):
    """Few cases, whose launches give each kernel every value of every macro. With those."""
    seen, found = set(), []
    for case, design in designs():
        launches = launches_of(design, target)
        if new := {(each.entry, option) for each in launches for option in each.options} - seen:
            seen |= new
            found.append((case, launches))
    return found
