"""Says which rule permits a difference."""

from dataclasses import replace

import numpy as np

from suite.datasets.case import Case
from suite.harness.diagnosis import naming
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.evidence import Evidence, Question
from suite.harness.diagnosis.places import Cause
from suite.harness.judge import bands_for, compare
from suite.harness.judgement import Judgement
from suite.reference import tolerance
from suite.tensor.types import Array

_QUESTION = Question(about_failures=False, allows_noise=False)
_MOST_EXAMINED = 1 << 16


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> list[Cause]:
    rules = judgement.comparison.rules
    if judgement.comparison.is_unavoidable:
        return [Cause(rule) for rule in rules]
    names = [rule for rule in rules if rule in (*tolerance.FREE_RULES, tolerance.LITERT)]
    if len(names) < len(rules):
        names = [*_inexact_steps(case, candidate, judgement), *names]
    if _needs_relaxed_math(judgement):
        names.insert(0, tolerance.RELAXED)
    return [Cause(name) for name in names]


def _inexact_steps(case: Case, candidate: Candidate, judgement: Judgement) -> list[str]:
    """Names the inexact step by a confirmed variant, or else by the rules that accept it."""
    is_small = naming.is_small(judgement)
    if is_small:
        found = naming.confirmed_variants(case, candidate, Evidence(judgement), _QUESTION)
        # Output stages differ at the same ties, so two of them together fit almost anything.
        if found and sum(name.startswith(tolerance.STAGE) for name in found) < 2:
            return found
    sufficient = _sufficient_rules(judgement)
    if len(sufficient) > 1 and not is_small:
        shown = naming.names_on_similar_cases(case, candidate, _QUESTION)
        if len(shown) == 1 and shown[0].startswith(tuple(sufficient)):
            return shown
    if sufficient:
        return [" or ".join(sufficient)]
    return [rule for rule in judgement.comparison.rules if rule not in tolerance.FREE_RULES]


def _sufficient_rules(judgement: Judgement) -> list[str]:
    """The rules of which each one alone accepts every difference."""
    layer, outcome, comparison = judgement.sample.layer, judgement.outcome, judgement.comparison
    inexact = [n for n, rule in enumerate(comparison.rules, 1) if rule not in tolerance.FREE_RULES]
    rules_by_output = []
    for name, marks in comparison.marks.items():
        # Some differences are enough to name a rule, so a large output is examined only in part.
        first = int(marks.argmax())
        index = first + np.flatnonzero(np.isin(marks[first : first + 16 * _MOST_EXAMINED], inexact))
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
    if not outcome.rules.relaxed_math:
        return False
    strict = replace(outcome, rules=replace(outcome.rules, relaxed_math=False))
    return bool(compare(judgement.sample.layer, strict).refused)
