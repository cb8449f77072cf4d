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
    names = [rule for rule in rules if rule in (*tolerance.FREE_RULES, tolerance.LITERT)]
    if len(names) < len(rules):  # those rules are causes as they are; the rest need a closer look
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
    sufficient = _sufficient_rules(judgement)
    if len(sufficient) > 1 and not is_small:  # smaller cases may tell which of the rules it is
        variants = naming.names_on_similar_cases(case, candidate, _PERMITTED)
        if len(variants) == 1 and variants[0].startswith(tuple(sufficient)):
            return variants
    if sufficient:
        return [" or ".join(sufficient)]
    return [rule for rule in judgement.comparison.rules if rule not in tolerance.FREE_RULES]


def _sufficient_rules(judgement: Judgement) -> list[str]:
    """The rules of which each one alone accepts every difference."""
    layer, outcome, comparison = judgement.sample.layer, judgement.outcome, judgement.comparison
    inexact = [n for n, rule in enumerate(comparison.rules, 1) if rule not in tolerance.FREE_RULES]
    rules_by_output = []
    for name, marks in comparison.marks.items():  # for each element, 0 or its rule's number
        # Some differences are enough to name a rule, so a large output is examined only in part.
        start = int(marks.argmax())  # the first element with the highest rule number
        index = start + np.flatnonzero(np.isin(marks[start : start + _MOST_SEARCHED], inexact))
        if not (index := index[:_MOST_EXAMINED]).size:
            continue
        got, accepted = outcome.returned[name].ravel()[index].astype(np.float64), dict[str, Array]()
        with np.errstate(all="ignore"):
            for band in bands_for(layer, outcome, name, index):
                accepted[band.rule] = band.holds(got) | accepted.get(band.rule, False)
        rules_by_output.append([rule for rule, holds in accepted.items() if holds.all()])
    first_output = rules_by_output[0] if rules_by_output else []
    common = set(first_output).intersection(*rules_by_output) - set(tolerance.FREE_RULES)
    rules = [rule for rule in first_output if rule in common]
    # The bands for flushing contain the other rules' bands, so name flushing only if it is needed.
    return [rule for rule in rules if rule != tolerance.FLUSHED] or rules


def _needs_relaxed_math(judgement: Judgement) -> bool:
    outcome = judgement.outcome
    strict = replace(outcome, rules=replace(outcome.rules, relaxed_math=False))
    return outcome.rules.relaxed_math and bool(compare(judgement.sample.layer, strict).refused)
