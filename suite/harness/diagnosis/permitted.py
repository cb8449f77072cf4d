"""Says which rule permits a difference. The FREE_RULES accept any value, as for a NaN input."""

from dataclasses import replace

import numpy as np

from suite.datasets.case import Case
from suite.harness.diagnosis import naming
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.evidence import DifferenceKind, Evidence
from suite.harness.diagnosis.places import Cause
from suite.harness.judge import bands_for, compare
from suite.harness.judgement import Judgement
from suite.reference import tolerance
from suite.tensor.types import Array

_PERMITTED = DifferenceKind(is_failure=False, allows_noise=False)  # the differences to explain
_STRETCH_ELEMENTS, _MOST_DIFFERENCES = 1 << 20, 1 << 16  # what is examined of one output


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> list[Cause]:
    rules = judgement.comparison.rules
    if judgement.comparison.is_unavoidable:  # only the rounding that every product has
        return [Cause(rule) for rule in rules]
    need_no_variant = (*tolerance.FREE_RULES, tolerance.LITERT)  # these are named as they are
    names = [rule for rule in rules if rule in need_no_variant]
    if any(rule not in need_no_variant for rule in rules):
        names = [*_inexact_steps(case, candidate, judgement), *names]
    if _needs_relaxed_math(judgement):
        names.insert(0, tolerance.RELAXED)
    return [Cause(name) for name in names]


def _inexact_steps(case: Case, candidate: Candidate, judgement: Judgement) -> list[str]:
    """Names a variant confirmed here or on smaller cases, or else the rules that are needed."""
    is_small = naming.is_small(judgement)  # small enough to compute every variant on it
    if is_small:
        variants = naming.confirmed_variants(case, candidate, Evidence(judgement), _PERMITTED)
        # Any two variants of the output stage together fit almost anything, so they prove nothing.
        if variants and sum(name.startswith(tolerance.STAGE) for name in variants) < 2:
            return variants
    sufficient = _rules_that_suffice_alone(judgement)
    if len(sufficient) > 1 and not is_small:  # smaller cases may tell which of the rules it is
        variants = naming.names_on_similar_cases(case, candidate, _PERMITTED)
        if len(variants) == 1 and variants[0].startswith(tuple(sufficient)):
            return variants  # a legal variant's name begins with its rule's
    if sufficient:
        return [" or ".join(sufficient)]
    return [rule for rule in judgement.comparison.rules if rule not in tolerance.FREE_RULES]


def _rules_that_suffice_alone(judgement: Judgement) -> list[str]:
    numbered_rules = enumerate(judgement.comparison.rules, 1)
    non_free_marks = [mark for mark, rule in numbered_rules if rule not in tolerance.FREE_RULES]
    rules_by_output = []
    for name, marks in judgement.comparison.marks.items():  # each is 0 or a rule's number
        # Only a stretch is examined. An element's mark is the first rule that accepts it, so the
        # stretch starts at the highest mark, whose element the other rules are likely to refuse.
        start = int(marks.argmax())
        is_non_free = np.isin(marks[start : start + _STRETCH_ELEMENTS], non_free_marks)
        index = start + np.flatnonzero(is_non_free)[:_MOST_DIFFERENCES]
        if index.size:
            rules_by_output.append(_rules_accepting_all(judgement, name, index))
    if not rules_by_output:
        return []
    rules = [rule for rule in rules_by_output[0] if all(rule in each for each in rules_by_output)]
    # The bands for flushing contain the other rules' bands, so name flushing only if it is needed.
    if len(rules) > 1 and tolerance.FLUSHED in rules:
        rules.remove(tolerance.FLUSHED)
    return rules


@np.errstate(all="ignore")
def _rules_accepting_all(judgement: Judgement, name: str, index: Array) -> list[str]:
    returned = judgement.outcome.returned[name].ravel()[index].astype(np.float64)
    accepted: dict[str, Array] = {}  # by rule, the elements that any of its bands holds
    for band in bands_for(judgement.sample.layer, judgement.outcome, name, index):
        if band.rule not in tolerance.FREE_RULES:
            accepted[band.rule] = band.holds(returned) | accepted.get(band.rule, False)
    return [rule for rule, is_accepted in accepted.items() if is_accepted.all()]


def _needs_relaxed_math(judgement: Judgement) -> bool:
    outcome = judgement.outcome
    strict = replace(outcome, rules=replace(outcome.rules, relaxed_math=False))
    return outcome.rules.relaxed_math and bool(compare(judgement.sample.layer, strict).refused)
