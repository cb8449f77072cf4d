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
_MOST_SEARCHED, _MOST_EXAMINED = 1 << 20, 1 << 16  # elements, and differences among them


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> list[Cause]:
    rules = judgement.comparison.rules
    if judgement.comparison.is_unavoidable:  # only the rounding that every product has
        return [Cause(rule) for rule in rules]
    self_explaining = (*tolerance.FREE_RULES, tolerance.LITERT)
    names = [rule for rule in rules if rule in self_explaining]
    if any(rule not in self_explaining for rule in rules):
        names = [*_inexact_steps(case, candidate, judgement), *names]
    if _needs_relaxed_math(judgement):
        names.insert(0, tolerance.RELAXED)
    return [Cause(name) for name in names]


def _inexact_steps(case: Case, candidate: Candidate, judgement: Judgement) -> list[str]:
    """Names the inexact step by a confirmed variant, or else by the rules that accept it."""
    is_small = naming.is_small(judgement)  # small enough to compute every variant on it
    if is_small:
        variants = naming.confirmed_variants(case, candidate, Evidence(judgement), _PERMITTED)
        # Output stages differ at the same ties, so two of them together fit almost anything.
        if variants and sum(name.startswith(tolerance.STAGE) for name in variants) < 2:
            return variants
    sufficient = _sufficient_rules(judgement)  # each of these alone accepts every difference
    if len(sufficient) > 1 and not is_small:  # smaller cases may tell which of the rules it is
        variants = naming.names_on_similar_cases(case, candidate, _PERMITTED)
        if len(variants) == 1 and variants[0].startswith(tuple(sufficient)):
            return variants  # a legal variant's name begins with its rule's
    if sufficient:
        return [" or ".join(sufficient)]
    return [rule for rule in judgement.comparison.rules if rule not in tolerance.FREE_RULES]


def _sufficient_rules(judgement: Judgement) -> list[str]:
    """The rules of which each one alone accepts every difference."""
    numbered_rules = enumerate(judgement.comparison.rules, 1)
    bounded_marks = [mark for mark, rule in numbered_rules if rule not in tolerance.FREE_RULES]
    rules_by_output = []
    for name, marks in judgement.comparison.marks.items():  # each is 0 or a rule's number
        # A stretch of a large output is enough. It starts where the last rule is first needed.
        start = int(marks.argmax())
        is_bounded = np.isin(marks[start : start + _MOST_SEARCHED], bounded_marks)
        index = start + np.flatnonzero(is_bounded)[:_MOST_EXAMINED]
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
