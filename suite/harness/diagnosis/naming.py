"""Names a known variant only if it explains the implementation's outputs on all like cases.

A variant that fits a few elements of one case proves nothing: most wrong variants fit a few.
"""

from collections.abc import Sequence

import numpy as np

from suite.datasets.case import Case
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.evidence import Evidence, Fit, Question, Suspect
from suite.harness.diagnosis.places import Cause
from suite.harness.judgement import Judgement

# Above this the variants would take long, and smaller cases name the same causes.
MAX_ELEMENTS = 1 << 20
_MOST_VARIANTS = 3
# A variant must explain this much: so many elements, or some in so many cases.
_FEWEST_HITS, _FEWEST_CASES = 16, 2


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> list[Cause]:
    """Of a failure. Empty where no known variants explain it."""
    if judgement.faults or not is_small(judgement):
        return []
    question = Question(about_failures=True, allows_noise=candidate.implementation.has_kernels)
    return [
        Cause(name) for name in confirmed_variants(case, candidate, Evidence(judgement), question)
    ]


def causes_on_like_cases(case: Case, candidate: Candidate) -> list[str]:
    """A hint for a case that is too large to be explained itself."""
    question = Question(about_failures=True, allows_noise=candidate.implementation.has_kernels)
    alike = [each for each in candidate.on_like_cases(case) if not each.has_nan]
    return names_of(alike[0], list(supported_explanation(alike, question))) if alike else []


def is_small(judgement: Judgement) -> bool:
    return sum(each.size for each in judgement.outcome.expected.values()) <= MAX_ELEMENTS


def confirmed_variants(
    case: Case, candidate: Candidate, own: Evidence, question: Question
) -> list[str]:
    """The like cases are run only if some variants explain this one."""
    if not _explanation([own], question):
        return []
    others = [each for each in candidate.on_like_cases(case) if each.case_digest != own.case_digest]
    # What a fault does beside a NaN is an accident of the code, which no variant can foresee.
    others = [each for each in others if own.has_nan or not each.has_nan]
    if not any(_is_credible(suspect, others, question) for suspect in own.suspects(question)):
        return []
    found = supported_explanation([own, *others], question)
    return names_of(own, [suspect for suspect, fits in found.items() if fits[0].hits.any()])


def supported_explanation(
    evidence: Sequence[Evidence], question: Question
) -> dict[Suspect, list[Fit]]:
    found = _explanation(evidence, question)
    for fits in found.values():
        hits = [int(fit.hits.sum()) for fit in fits]
        if sum(hits) < _FEWEST_HITS and np.count_nonzero(hits) < _FEWEST_CASES:
            return {}
    return found


def names_of(evidence: Evidence, suspects: Sequence[Suspect]) -> list[str]:
    names = []
    for variant, region in suspects:
        name = evidence.layer.variants[variant][0]
        if region:
            name += ", only in the tail" if region.is_tail else ", only in the vector body"
        names.append(name)
    return list(dict.fromkeys(names))


def _explanation(evidence: Sequence[Evidence], question: Question) -> dict[Suspect, list[Fit]]:
    """A few suspects that no output contradicts, and that together give every difference."""
    if any(each.differences(question).any() and not each.suspects(question) for each in evidence):
        return {}
    suspects = {suspect for each in evidence for suspect in each.suspects(question)}
    credible = {
        suspect: [each.fits(question, suspect.variant)[suspect] for each in evidence]
        for suspect in sorted(suspects, key=lambda s: (s.region is not None, s.variant, s.region))
        if _is_credible(suspect, evidence, question)
    }
    joined = {suspect: _joined(fits) for suspect, fits in credible.items()}
    chosen: list[Suspect] = []
    # In a long sum, any two variants together change every output, and would fit anything.
    most = 1 if evidence[0].layer.is_inexact else _MOST_VARIANTS
    left = np.ones(sum(int(each.differences(question).sum()) for each in evidence), bool)
    while left.any():
        best = max(joined, key=lambda each: (joined[each].hits & left).sum(), default=None)
        if best is None or len(chosen) == most or not (joined[best].hits & left).any():
            return {}
        chosen.append(best)
        left &= ~(joined[best].hits | joined[best].near_misses)
        # Where two faults meet, neither variant gives the result alone.
        left &= np.sum([joined[each].changes for each in chosen], axis=0) < 2
    return {suspect: credible[suspect] for suspect in chosen}


def _is_credible(suspect: Suspect, evidence: Sequence[Evidence], question: Question) -> bool:
    return all(suspect in each.fits(question, suspect.variant) for each in evidence)


def _joined(fits: list[Fit]) -> Fit:
    return Fit(
        np.concatenate([fit.changes for fit in fits]),
        np.concatenate([fit.hits for fit in fits]),
        np.concatenate([fit.near_misses for fit in fits]),
    )
